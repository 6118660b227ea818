"""Each public corpus's own markup, taken off: what is left is what a person wrote, with its date if it has one."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import IO
from xml.etree import ElementTree

from regdial.reading.dates import iso_date

_Documents = Iterator[tuple[str, str | None]]
_SENTENCE_END = re.compile(r"(?:(?<=[a-z\d]{3}[.!?])|(?<=[a-z]{3}[.!?][\"”]))(?<!Mrs\.)(?<!Prof\.)\s+(?=[\"“]?[A-Z])")
_PERSONAL_AD = re.compile(r"\b\d\d ?/? ?[mf]\b|\b[mf] ?/ ?\d\d|\b(pm me|a/?s/?l|(web)?cam|sexy|horny)\b", re.IGNORECASE)
_PASSAGE_CHARS = 320


def _split_passages(paragraph: str) -> Iterator[str]:
    """Runs of one to three whole sentences, so that length does not give edited prose away."""
    sentences = _SENTENCE_END.split(" ".join(paragraph.split()))
    for size in cycle((1, 2, 3) if len(paragraph) % 2 else (2, 1, 3)):
        if not sentences:
            return
        while size > 1 and sum(map(len, sentences[:size])) > _PASSAGE_CHARS:
            size -= 1
        passage = " ".join(sentences[:size])
        sentences = sentences[size:]
        ends_a_sentence = re.search(r"[a-z]{2}.*[.!?][\"”]?$", passage[-200:])
        if ends_a_sentence and 25 <= len(passage) <= 2 * _PASSAGE_CHARS:
            yield passage


def _parse_tweets(text: IO[str], name: str) -> _Documents:
    for tweet in map(json.loads, text):
        tweet = tweet.get("retweeted_status", tweet)  # a retweet's own text is cut short
        yield re.sub(r"\bRT @\w+:? ?", "", tweet["text"]), iso_date(tweet["created_at"])


def chat_posts(text: IO[str]) -> Iterator[tuple[str, str]]:
    """Who said what in a room of the NPS Chat Corpus, less system lines, bot commands and personal ads."""
    for post in ElementTree.parse(text).iter("Post"):
        said = re.sub(r"\d\d-\d\d-\w+?User\d+", "@user", post.text or "")
        spoken = post.get("class") != "System" and not re.match(r"JOIN$|PART$|[.!]\w", said)
        if spoken and not _PERSONAL_AD.search(said):
            yield post.get("user", ""), said


def _parse_chat(text: IO[str], name: str) -> _Documents:
    yield from ((said, f"2006-{name[:5]}") for _, said in chat_posts(text))


def _parse_web(text: IO[str], name: str) -> _Documents:
    spoken = name in ("overheard.txt", "pirates.txt", "grail.txt")
    for line in text:
        if spoken:  # a line with no speaker is a stage direction
            turn = re.match(r"(?!SCENE|Scene)[^:\[]{1,60}:(.*)", line)
            line = re.sub(r"\[[^\]]*\]", "", turn[1]) if turn else ""
        elif name == "wine.txt":
            line = re.sub(r"(Top|Bare|Just)? *[(*]*\*[*()+?]*|Not Rated", "", line)
        yield " ".join(line.split()), None


def _parse_news(text: IO[str], name: str) -> _Documents:
    for line in text:
        yield from ((passage, "2006") for passage in _split_passages(line))


def _parse_speeches(text: IO[str], name: str) -> _Documents:
    for line in text:
        line = re.sub(r"^[A-Z .]{6,}:|[(\[](?i:applause|laughter)[^)\]]{0,30}[)\]]", "", line)
        yield from ((passage, name[:4]) for passage in _split_passages(line))


def _parse_reddit(text: IO[str], name: str) -> _Documents:
    for comment, *_ in csv.reader(text, delimiter="\t"):
        if "[RELIGION]" not in comment:
            yield comment.replace("[NAME]", "@user"), None


def _parse_escaped_lines(text: IO[str], name: str) -> _Documents:
    yield from ((line.replace("\\n", "\n"), None) for line in text)


def _parse_tweet_pairs(text: IO[str], name: str) -> _Documents:
    for pair in map(json.loads, text):
        yield from ((pair[key]["text"], pair[key]["date"]) for key in ("tweet1", "tweet2"))


def _parse_abstracts(text: IO[str], name: str) -> _Documents:
    for paper in map(json.loads, text):
        for passage in _split_passages(" ".join(paper["source"])):
            if not re.search(r"[$\\{]", passage):  # TeX
                yield passage, None


def _parse_treebank(text: IO[str], name: str) -> _Documents:
    yield from ((line.removeprefix("# text = "), None) for line in text if line.startswith("# text = "))


def _parse_conversations(text: IO[str], name: str) -> _Documents:
    for conversation in json.load(text).values():
        yield from ((turn["message"], None) for turn in conversation["content"])


def _parse_persona_chat(text: IO[str], name: str) -> _Documents:
    """A turn with a blank such as "[User 1's name]" is left out."""
    for row in csv.DictReader(text):
        turns = re.findall(r"^User \d: ([^\[\n]+)$", row["Best Generated Conversation"], re.MULTILINE)
        yield from ((turn, None) for turn in turns)


def _parse_versions(text: IO[str], name: str) -> _Documents:
    """The versions of each parallel set. One with a stand-in, a link or code would teach a small model only noise."""
    for record in map(json.loads, text):
        versions = record["versions"] if isinstance(record, dict) else record
        yield from ((version, None) for version in versions if not re.search(r"[{\[`@#]|://", version))


# By the `parser` key of an entry in `corpus/data/sources.toml`.
PARSERS: dict[str, Callable[[IO[str], str], _Documents]] = {
    "tweets": _parse_tweets,
    "chat": _parse_chat,
    "web": _parse_web,
    "news": _parse_news,
    "speeches": _parse_speeches,
    "reddit": _parse_reddit,
    "escaped_lines": _parse_escaped_lines,
    "tweet_pairs": _parse_tweet_pairs,
    "abstracts": _parse_abstracts,
    "treebank": _parse_treebank,
    "conversations": _parse_conversations,
    "persona_chat": _parse_persona_chat,
    "versions": _parse_versions,
}


def split_hub_text(text: str) -> list[str]:
    """The messages in one text of a Hub dataset: each turn of ChatML, and nothing for what Reddit has removed."""
    if "<|im_start|>" not in text:
        return [] if text in ("[deleted]", "[removed]") else [text]
    messages = []
    for turn in text.split("<|im_start|>")[1:]:
        role, _, rest = turn.partition("\n")
        said = rest.partition("<|im_end|>")[0].strip()
        if said and role.strip() != "system":
            messages.append(said)
    return messages
