"""Hide the names of a file's speakers in what they say. A name that is also an ordinary word goes only where its
capital shows it to be a name; anyone who is only spoken of stays."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from regdial.reading.columns import is_bot
from regdial.reading.messages import Message, Reading

LOOK_AHEAD, _LOOK_AHEAD_CHARS = 100_000, 20_000_000  # people are spoken to before they first speak
_CROWD = 2000  # among so many names, most ordinary words are somebody's
_MOST_WORDS = 6
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(
    r"(?P<address>(?<![\w.+-])[\w.+-]{1,64}[@＠][\w-]+\.\S+|(?<![\w-])[\w-]{1,64}(?:\.[a-z]{2,9}/|://)\S*|<\|\w+\|>)|\w+"
)
_ROLE = re.compile(
    r"(?:user|assistant|human|gpt|model|system|agent|speaker|person|first|second|me|you|unknown|anonymous|guest"
    r"|deleted (?:user|account)|(?:facebook|instagram) user)[ _]?\w?|[\W\d]*|.",
    re.IGNORECASE,
)
_TITLES = {"mr", "mrs", "ms", "dr", "prof", "the", "mom", "mum", "dad", "work", "home", "iphone", "ipad", "van", "de"}


@cache
def common_names() -> set[str]:
    """The frequent words that are mostly names."""
    return set(re.sub("#.*", "", Path(__file__).with_name("common_names.txt").read_text(encoding="utf-8")).split())


@cache
def ordinary_words() -> dict[str, float]:
    """The frequencies of the words met once in a million or more often, less those that are mostly names."""
    from wordfreq import get_frequency_dict

    names = common_names()
    return {word: share for word, share in get_frequency_dict("en", "small").items() if word not in names}


def _folded(text: str) -> str:
    """In lower case and without accents, as people often type a name."""
    if text.isascii():
        return text.lower()
    return "".join(sign for sign in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(sign))


def _bare(name: str) -> str:
    """What follows a bracket or a bar is pronouns or an employer."""
    return re.split(r"\s[-–|/]\s|\s?[(\[]|#\d{4}$|(?<=\w)@", name, maxsplit=1)[0].strip()


def is_person(speaker: str) -> bool:
    """Whether a speaker's label may be somebody's name, unlike a role, a number or a bot."""
    name = _bare(speaker)
    return not (_ROLE.fullmatch(name) or is_bot(name))


class Names:
    """The names to hide. The cost of a text does not grow with their number."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._certain: dict[tuple[str, ...], bool] = {}  # words, and whether they can only be a name
        self._firsts: set[str] = set()
        self._count = 0
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        """A full name, and each part of it."""
        if not is_person(name):
            return
        name = _bare(name)
        self._count += 1
        typed = _WORD.findall(unicodedata.normalize("NFC", name))[:_MOST_WORDS]
        words, common = tuple(map(_folded, typed)), ordinary_words()
        if len(words) > 1:
            self._note(words, any(word not in common for word in words) or (name.istitle() and self._count < _CROWD))
        for spelt, word in zip(typed, words, strict=True):
            proper = spelt[0].isupper() and self._count < _CROWD
            certain = len(word) > 2 and common.get(word, 0) < (4e-6 if proper else 1e-9)
            if (certain or proper) and len(word) > 1 and word not in _TITLES and not word.isdigit():
                self._note((word,), certain)

    def _note(self, words: tuple[str, ...], certain: bool) -> None:
        self._certain[words] = certain or self._certain.get(words, False)
        self._firsts.add(words[0])

    def hidden(self, text: str, stand_in: str) -> str:
        """`text` with `stand_in` for each name. Links and emails are left whole, for scrubbing to find."""
        if not self._firsts or self._firsts.isdisjoint(_WORD.findall(_folded(text))):
            return text
        typed, text = text, unicodedata.normalize("NFC", text)
        tokens = [token for token in _TOKEN.finditer(text) if not token["address"]]
        words = [_folded(token[0]) for token in tokens]
        pieces, done = list[str](), 0
        for first, token in enumerate(tokens):
            if token.start() < done or words[first] not in self._firsts:
                continue
            for last in reversed(range(first, min(first + _MOST_WORDS, len(words)))):
                if (certain := self._certain.get(tuple(words[first : last + 1]))) is None:
                    continue
                start, end = token.start(), tokens[last].end()
                if re.search(r"[,!?\n/]", text[start:end]):
                    continue
                handle = text[start - 1 : start] == "@"
                if certain or handle or _used_as_a_name(text, start, end):
                    gap = text[done : start - handle]
                    pieces += [] if pieces and gap == " " and not handle else [gap, stand_in]
                    done = end
                    break
        return "".join(pieces) + text[done:] if pieces else typed


def _used_as_a_name(text: str, start: int, end: int) -> bool:
    """Whether an ordinary word has a capital within a sentence, or opens one as an address: `Will, come here`."""
    if not text[start].isupper() or text[start:end].isupper():
        return False
    before = text[max(0, start - 9) : start].rstrip(" \"'“‘(*")
    return (before != "" and before[-1] not in ".!?\n") or bool(re.match(r"[,:]|['’]s\b|[!?]*$", text[end : end + 9]))


def without_names(messages: Iterable[Message], reading: Reading) -> Iterator[Message]:
    """`messages`, with `<|user|>` for every name that `reading` has met, up to LOOK_AHEAD messages further on."""
    names, known = Names(), 0
    waiting, chars = deque[Message](), 0

    def released() -> Message:
        nonlocal known, chars
        if known < len(reading.names):
            for name in reversed(list(islice(reversed(reading.names), len(reading.names) - known))):
                names.add(name)
            known = len(reading.names)
        chars -= len((message := waiting.popleft()).text)
        message.text = names.hidden(message.text, "<|user|>")
        return message

    for message in messages:
        if not reading.names:
            yield message
            continue
        waiting.append(message)
        chars += len(message.text)
        while len(waiting) > LOOK_AHEAD or chars > _LOOK_AHEAD_CHARS:
            yield released()
    while waiting:
        yield released()
