"""Hide the names of a file's speakers in what they say. A name that is also an ordinary word goes only where its
capital shows it to be a name; anyone who is only spoken of stays."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from regdial.reading.columns import is_bot
from regdial.reading.messages import Message, Reading

LOOK_AHEAD = 100_000  # messages; people are spoken to before they first speak
_LOOK_AHEAD_CHARS = 20_000_000
_CROWD = 2000  # among so many names, most ordinary words are somebody's
_MOST_WORDS = 6
_FEWEST_LETTERS = 2  # a single letter is an initial, and is not hidden by itself
_FEWEST_CERTAIN_LETTERS = 3  # a shorter word, such as "Al", is hidden only where it is used as a name
# A word of a name is hidden everywhere if its share of English text is below one of these.
_RARE_IF_CAPITALISED = 4e-6  # when the speaker's label gives it a capital
_RARE_OTHERWISE = 1e-9  # below all of `ordinary_words`, so the word must be missing from them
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
    listed = Path(__file__).with_name("common_names.txt").read_text(encoding="utf-8")
    return set(re.sub("#.*", "", listed).split())


@cache
def ordinary_words() -> dict[str, float]:
    """The frequencies of the words met once in a million or more often, less those that are mostly names."""
    from wordfreq import get_frequency_dict

    names = common_names()
    return {word: share for word, share in get_frequency_dict("en", "small").items() if word not in names}


def fold_case(text: str) -> str:
    """In lower case and without accents, as people often type a name."""
    if text.isascii():
        return text.lower()
    return "".join(sign for sign in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(sign))


def _strip_suffix(name: str) -> str:
    """What follows a bracket or a bar is pronouns or an employer."""
    return re.split(r"\s[-–|/]\s|\s?[(\[]|#\d{4}$|(?<=\w)@", name, maxsplit=1)[0].strip()


def is_person(speaker: str) -> bool:
    """Whether a speaker's label may be somebody's name, unlike a role, a number or a bot."""
    name = _strip_suffix(speaker)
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
        """Note a full name, and each word of it, with whether it can only be a name."""
        if not is_person(name):
            return
        name = _strip_suffix(name)
        self._count += 1
        typed = _WORD.findall(unicodedata.normalize("NFC", name))[:_MOST_WORDS]
        words = tuple(map(fold_case, typed))
        common = ordinary_words()
        trust_capitals = self._count < _CROWD
        if len(words) > 1:
            has_rare_word = any(word not in common for word in words)
            self._note(words, certain=has_rare_word or (trust_capitals and name.istitle()))
        for spelt, word in zip(typed, words, strict=True):
            if len(word) < _FEWEST_LETTERS or word in _TITLES or word.isdigit():
                continue
            capitalised = trust_capitals and spelt[0].isupper()
            rare_below = _RARE_IF_CAPITALISED if capitalised else _RARE_OTHERWISE
            certain = len(word) >= _FEWEST_CERTAIN_LETTERS and common.get(word, 0) < rare_below
            if certain or capitalised:
                self._note((word,), certain)

    def _note(self, words: tuple[str, ...], certain: bool) -> None:
        self._certain[words] = certain or self._certain.get(words, False)
        self._firsts.add(words[0])

    def _name_end(self, text: str, tokens: list[re.Match[str]], words: list[str], first: int) -> int | None:
        """Find where in `text` the longest name ends that begins at the token `first`."""
        start = tokens[first].start()
        for last in reversed(range(first, min(first + _MOST_WORDS, len(words)))):
            certain = self._certain.get(tuple(words[first : last + 1]))
            end = tokens[last].end()
            if certain is None or re.search(r"[,!?\n/]", text[start:end]):
                continue
            if certain or _is_handle(text, start) or _used_as_a_name(text, start, end):
                return end
        return None

    def hide(self, text: str, stand_in: str) -> str:
        """Put `stand_in` for each name in `text`. Links and emails are left whole, for scrubbing to find."""
        if not self._firsts or self._firsts.isdisjoint(_WORD.findall(fold_case(text))):
            return text
        composed = unicodedata.normalize("NFC", text)
        tokens = [token for token in _TOKEN.finditer(composed) if not token["address"]]
        words = [fold_case(token[0]) for token in tokens]
        pieces: list[str] = []
        done = 0
        for first, token in enumerate(tokens):
            start = token.start()
            if start < done or words[first] not in self._firsts:
                continue
            end = self._name_end(composed, tokens, words, first)
            if end is None:
                continue
            if _is_handle(composed, start):
                pieces += [composed[done : start - 1], stand_in]
            elif not pieces or composed[done:start] != " ":  # two names in a row are one person's
                pieces += [composed[done:start], stand_in]
            done = end
        if not pieces:
            return text
        return "".join(pieces) + composed[done:]


def _is_handle(text: str, start: int) -> bool:
    return text[start - 1 : start] == "@"


def _used_as_a_name(text: str, start: int, end: int) -> bool:
    """Whether an ordinary word has a capital within a sentence, or opens one as an address: `Will, come here`."""
    if not text[start].isupper() or text[start:end].isupper():
        return False
    before = text[max(0, start - 9) : start].rstrip(" \"'“‘(*")
    within_sentence = before != "" and before[-1] not in ".!?\n"
    return within_sentence or bool(re.match(r"[,:]|['’]s\b|[!?]*$", text[end : end + 9]))


def without_names(messages: Iterable[Message], reading: Reading) -> Iterator[Message]:
    """`messages`, with `<|user|>` for every name that `reading` has met, up to LOOK_AHEAD messages further on."""
    names = Names()
    known = 0
    waiting = deque[Message]()
    chars = 0

    def release_oldest() -> Message:
        nonlocal known, chars
        if known < len(reading.names):
            for name in reading.names_since(known):
                names.add(name)
            known = len(reading.names)
        message = waiting.popleft()
        chars -= len(message.text)
        message.text = names.hide(message.text, "<|user|>")
        return message

    for message in messages:
        if not reading.names:
            yield message
            continue
        waiting.append(message)
        chars += len(message.text)
        while len(waiting) > LOOK_AHEAD or chars > _LOOK_AHEAD_CHARS:
            yield release_oldest()
    while waiting:
        yield release_oldest()
