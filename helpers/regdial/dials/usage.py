"""How often words are used where: the pinned corpora behind dates and weights, and the discovery of new terms."""

import html
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl
from wordfreq import zipf_frequency

from regdial.corpus.filters import is_unsafe
from regdial.dials.lexicon import ORDINARY_ZIPF, Term
from regdial.dials.words import classify_token, token_pattern
from regdial.reading.downloads import pinned_file
from regdial.reading.readers import read
from regdial.reading.streams import open_binary

_SEARCHES = (
    "eyes face_with_steam_from_nose face_with_tears_of_joy fire loudly_crying_face melting_face skull "
    "smiling_face_with_heart-eyes smiling_face_with_tear thinking_face"
)
_TWEETEVAL = "emotion/train emotion/val emotion/test irony/train irony/val irony/test sentiment/val sentiment/test"
CHAT = {  # by the last year that each corpus covers
    "2015": ["nus-sms/smsCorpus_en_2015.03.09_all.xml.gz"],
    "2017": [f"tweeteval/{name}_text.txt.gz" for name in _TWEETEVAL.split()],
    "2019": [f"goemotions/{name}.tsv.gz" for name in ("train", "dev", "test")],
    "2023": [f"tweets-with-emoji/{name}.csv.gz" for name in _SEARCHES.split()],
}


def pinned_text(local: str) -> str:
    """The whole of a pinned text file."""
    with open_binary(pinned_file(local)) as file:
        return file.read().decode(errors="replace")


def pinned_texts(files: Iterable[str]) -> pl.Series:
    """The distinct documents in some files of the pinned corpora."""
    texts: list[str] = []
    for local in files:
        if ".xml" in local:
            texts += map(html.unescape, re.findall("<text>(.*?)</text>", pinned_text(local)))
        elif ".csv" in local:
            texts += pl.read_csv(pinned_text(local).encode(), infer_schema=False)["Text"].drop_nulls().to_list()
        elif ".tar" in local:
            texts += (row.text for row in read(pinned_file(local), max_chars=1_000_000))
        elif ".jsonl" in local:
            texts += (" ".join(json.loads(line)["source"]) for line in pinned_text(local).strip().split("\n"))
        else:
            texts += (line.split("\t")[0] for line in pinned_text(local).split("\n"))
    return pl.Series("text", texts).unique(maintain_order=True)


def dated_tweets() -> pl.DataFrame:
    """`text` and `date` (a month of 2019 or 2020) of the TempoWiC tweets."""
    lines = "\n".join(pinned_text(f"tempowic/{name}.data.jl.gz") for name in ("train", "validation")).split("\n")
    tweets = (json.loads(line)[key] for line in lines if line for key in ("tweet1", "tweet2"))
    dates = {tweet["text"]: tweet["date"] for tweet in tweets}
    return pl.DataFrame({"text": list(dates), "date": list(dates.values())})


class Proposal(NamedTuple):
    """A word that may belong in the lexicon, with a guess at its kind. `lift` is its frequency over the baseline's."""

    term: str
    kind: str
    documents: int
    lift: float


def _spellings(texts: Iterable[str]) -> tuple[dict[str, Counter[tuple[str, bool]]], int]:
    """For each word, the documents that spell it each way, alone or not; and the number of words. Tags are skipped."""
    spellings: dict[str, Counter[tuple[str, bool]]] = defaultdict(Counter)
    total = 0
    for text in texts:
        tokens = [token for token in token_pattern().findall(re.sub(r"[#$]\w+", "", text)) if token.isalnum()]
        total += len(tokens)
        for key, token in {classify_token(token).key: token for token in tokens}.items():
            spellings[key][token, len(set(tokens)) == 1 or tokens.count(token) > 2] += 1
    return spellings, max(total, 1)


def discover(texts: Iterable[str], known: Sequence[Term], baseline: Iterable[str] | None = None) -> list[Proposal]:
    """Words in three or more of `texts` that are neither English nor `known`, the most striking first.

    The baseline is other texts, or else general English. Names and jargon get through, so a person should choose.
    """
    spellings, total = _spellings(texts)
    before, total_before = _spellings(() if baseline is None else baseline)
    taken = {spelling[0].lower() for term in known for spelling in term.spellings() if len(spelling) == 1}
    proposals = []
    for key, ways in spellings.items():
        if (count := ways.total()) < 3 or len(key) < 2 or key in taken or key[0].isdigit() or classify_token(key).runs:
            continue
        zipf = zipf_frequency(key, "en")
        rate = 10 ** (max(zipf, 2) - 9) if baseline is None else (before[key].total() + 0.5) / total_before
        (term, _), _ = ways.most_common(1)[0]
        alone = sum(uses for (_, by_itself), uses in ways.items() if by_itself) / count
        emote = not term.islower() and (alone >= 0.2 or re.search("(?<!^Mc)(?<=[a-z])[A-Z]", term))
        named = not term.islower() and not emote
        if zipf < ORDINARY_ZIPF and not named and (lift := count / total / rate) >= 3 and not is_unsafe(key):
            kind = "emote" if emote else "slang" if re.search("[aeiouy]", key) else "abbrev"
            proposals.append(Proposal(term, kind, count, round(lift, 1)))
    return sorted(proposals, key=lambda found: (-found.documents * math.log(found.lift), found.term))


def terms_file(proposals: Iterable[Proposal]) -> str:
    """`proposals` in the format of the user's file of terms."""
    lines = (f"{f'{found.kind}: {found.term}':<32} # in {found.documents} texts\n" for found in proposals)
    return "# Proposed terms. Delete the names and the jargon, and correct the kinds.\n" + "".join(lines)
