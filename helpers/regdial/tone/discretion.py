"""What a page or a file that will be passed around may show. In doubt it shows less."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import polars as pl
from wordfreq import word_frequency

from regdial.corpus.scrubbing import PLACEHOLDERS, scrub
from regdial.errors import printable
from regdial.reading.names import Names, common_names, fold_case, is_person, ordinary_words
from regdial.rewriting.swaps import opens_sentence
from regdial.rewriting.tables import pattern

_NAME = "[name]"
_STAND_INS = dict(zip(PLACEHOLDERS, (_NAME, "[link]", "[email]", "[phone]", "[address]", "[account]"), strict=True))
_WORD = re.compile(r"(?P<stand_in><\|\w+\|>)|[@#][\w-]+|\w+(?:['’](?!s\b)\w+)?")
_NOT_NAMES = set(
    """monday tuesday wednesday thursday friday saturday sunday january february march july september october november
    december i i'm i'll i've i'd english christmas easter halloween discord twitch slack reddit youtube zoom""".split()
)
_MONTHS_AND_NAMES = ("april", "may", "june", "august")
_DATE_BEFORE = re.compile(r"(?:\d\w*|\b(?:in|of|until|since|next|this|last|early|late))[ -]$", re.IGNORECASE)
_ADDRESSES = re.compile(
    r"\b(?:hi|hey|hello|thanks|thx|thank you|ask|tell|ping|cc|dm|message|dear|bye|sorry|welcome|congrats|call|text|"
    r"email|well done|props to|thanks to|shout-?out to|talk to|speak to),? $",
    re.IGNORECASE,
)
_ACTS = re.compile(r"['’]s\b|[,:]| (?:and|is|has|was|will|said|says|can|wants|needs|got|did|won|made|just|\w{3,}ed)\b")
_FUNCTION_WORD = "$DET|$PREP|$SUBJECT|$LINK|$WH|$CLAUSE|$AUX|(?:all|everyone|me|us|them|him|not|here|there)"
_EVERYDAY = 1e-4  # a frequency; so common a word is no name for its capital alone
_UNKNOWN = 1e-7  # a frequency; a rarer word may be a handle
_CROWD = 2000  # among so many names, most ordinary words are somebody's


@cache
def _word_names() -> set[str]:
    listed = Path(__file__).with_name("word_names.txt").read_text(encoding="utf-8")
    return set(re.sub("#.*", "", listed).split())


def _name_parts(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\w+", fold_case(name)) + re.findall(r"[^\W\d_]{3,}", fold_case(spaced))


class Discretion:
    """Knows some people's names, and the messages whose rare words may be private. A saved audience has neither."""

    def __init__(self, names: Iterable[str] = (), texts: pl.Series | None = None) -> None:
        self._people = [name for name in names if is_person(name)]
        self._texts = texts
        self._parts = {part for name in self._people for part in _name_parts(name)}

    def with_names(self, names: Iterable[str]) -> "Discretion":
        return Discretion([*self._people, *names], self._texts)

    def is_name(self, term: str) -> bool:
        """Whether a term from our own lists is a member's name here. In a crowd nobody is known by such a word."""
        return len(self._people) < _CROWD and fold_case(term) in self._parts

    def mask(self, drafts: Sequence[str], public: set[str]) -> list[str]:
        """Put a stand-in for each name, handle, contact detail and private word. `public` has the lexicon's words."""
        names = Names(self._people)
        readable = [printable(draft.encode(errors="replace").decode()) for draft in drafts]
        scrubbed = scrub(pl.Series([names.hide(draft, PLACEHOLDERS[0]) for draft in readable], dtype=pl.String))
        used = self._words_used()
        masked = [_WORD.sub(lambda word: self._mask_word(word, public, used), draft) for draft in scrubbed]
        return [re.sub(r"\[name\](?: \[name\])+", _NAME, draft) for draft in masked]

    def _words_used(self) -> set[str] | None:
        if self._texts is None:
            return None
        return set(self._texts.str.to_lowercase().str.extract_all(r"\w+").explode().unique())

    def _mask_word(self, word: re.Match[str], public: set[str], used: set[str] | None) -> str:
        if word["stand_in"]:
            return _STAND_INS.get(word[0], word[0])
        if word[0][0] in "@#" and not word[0][1:].isdigit():
            return _NAME
        key = fold_case(word[0]).replace("’", "'")
        is_function_word = key not in _word_names() and pattern(_FUNCTION_WORD).fullmatch(key)
        if key[0].isdigit() or key[0] == "#" or key in _NOT_NAMES or is_function_word:
            return word[0]
        if self._is_used_as_name(key, word, public):
            return _NAME
        unstretched = {re.sub(r"(.)\1{2,}", length, key) for length in (r"\1", r"\1\1")}
        if any(form in ordinary_words() or form in public for form in unstretched):
            return word[0]
        may_be_private = used is None or word[0].lower() in used
        return "[word]" if may_be_private or word_frequency(key, "en") < _UNKNOWN else word[0]

    def _is_used_as_name(self, key: str, word: re.Match[str], public: set[str]) -> bool:
        """A name that is also an ordinary word is told by its capital, or by the words around it."""
        text = word.string
        before = text[max(0, word.start() - 20) : word.start()]
        after = text[word.end() : word.end() + 20]
        if key in common_names():
            return True
        if key in _MONTHS_AND_NAMES and (_DATE_BEFORE.search(before) or re.match(r" \d", after)):
            return False
        is_inside = not opens_sentence(text, word.start()) and not before.endswith(("\n", ": "))
        is_addressed = bool(_ADDRESSES.search(before))
        if key in _word_names() or self.is_name(key):
            if word[0][0].isupper() and not text.isupper():
                return is_inside or not pattern(r" (?:$SUBJECT|$DET|everyone|all\b)").match(after.lower())
            is_a_thing = pattern("(?:$DET|$SUBJECT) $").search(before.lower())
            is_rare = ordinary_words().get(key, 0) < _EVERYDAY
            return is_addressed or (not is_a_thing and (is_rare or bool(_ACTS.match(after))))
        if not word[0].istitle() or key in public and not is_addressed:
            return False
        if key not in ordinary_words():
            return True
        return is_inside and (is_addressed or ordinary_words()[key] < _EVERYDAY or bool(_ACTS.match(after)))
