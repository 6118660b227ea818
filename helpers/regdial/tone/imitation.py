"""Write one message as a member of an audience might.

No member has every habit, so a set of them is drawn for each message, at the audience's own rates. The model is told
of that set, and those that code can apply safely are then applied to whatever it wrote.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from random import Random
from typing import Any, NamedTuple

from regdial.corpus.filters import is_unsafe
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.reading.names import common_names, ordinary_words
from regdial.rewriting import spelling
from regdial.rewriting.edits import edit_towards, standardise
from regdial.rewriting.mood import mood_of
from regdial.rewriting.swaps import Edit, apply_edits, apply_tables, find_swaps, fold_and_mask, is_name, opens_sentence
from regdial.rewriting.voices import Place
from regdial.tone.cringe import Review
from regdial.tone.habits import Habits, listed_habits
from regdial.tone.suggesting import mend
from regdial.tone.vocabulary import HARMLESS, STIFF, Use, Vocabulary

_SHORT_WORDS = 8  # in the median message
_LONG_WORDS = 25
_MOST_SHRINKAGE = 0.6
_MOST_WORDS_OFFERED = 3
_MOST_PICTURES_OFFERED = 3
_RARELY = 0.001  # a share of the messages, under which an abbreviation is spelt out
_EVERYONES = ("asap", "fyi", "dm", "dms")  # abbreviations that any audience reads
_FLAGGED_PRICE = 4.0  # more than the rewriter charges for falling back on safe edits
_FOREIGN_PRICE = 1.0  # for each term that the audience never uses
_STRAIN_PRICE = 0.2
_CONTRACTION = re.compile(
    r"\b(?:(?:do|does|did|is|are|was|ca|wo|would|could|should|have)n't|i'm|i've|(?:you|they)'re)\b"
)
_CONTRACTED_IS = re.compile(r"\b(?:it|that|what|there)'s\b")
_SENTENCE_OPENING = re.compile(r"(?:^\W*|[.!?]\s+)([A-Z][a-z]*)(?=['’]|\b)")
_EMOTICON = re.compile(r"(?<!\S)(?:[:;=]-?[()DPp/]|<3|[xX]D|\^_?\^|-_-)$")
_JOINING_COMMA = re.compile(r",(?= (?:but|so|and|or) )")
_GREETS = re.compile(r"(?i)\W*(?:hi|hey|hello|dear|yo|good (?:morning|afternoon|evening))\b")


def _draw(rng: Random, shares: Mapping[str, float], count: int) -> list[str]:
    """Draw up to `count` different keys, each by its share."""
    if not shares:
        return []
    return list(dict.fromkeys(rng.choices(list(shares), list(shares.values()), k=count)))


@lru_cache(maxsize=1024)
def _may_offer(word: str) -> bool:
    return not is_unsafe(word, profanity=False)


def _length_word(typical_words: int, text: str) -> str:
    """A model that is told to make a long text short leaves things out."""
    words = max(typical_words, _MOST_SHRINKAGE * len(text.split()))
    if words <= _SHORT_WORDS:
        return "short"
    return "medium" if words < _LONG_WORDS else "long"


def _mentions(text: str, kind: str) -> bool:
    return bool(re.search(rf"\b(?:{listed_habits()[kind]})", text.lower()))


def _finer_mood(text: str) -> str:
    """A cheerful picture would be wrong after a small trouble, and a flat one after welcome news."""
    mood = mood_of(text)
    if mood != "neutral":
        return mood
    if _mentions(text, "troubles"):
        return "trouble"
    return "good" if _mentions(text, "news") and not _mentions(text, "negations") else mood


def _lower_openings(text: str) -> str:
    """Lower the capital that opens a sentence, unless its word may be a name."""
    for opening in _SENTENCE_OPENING.finditer(text):
        start, end = opening.span(1)
        word = opening[1].lower()
        is_common = word in ordinary_words() and word != "i" and fold_and_mask(text)[start] != '"'
        if is_common and opens_sentence(text, start) and not is_name(text, start, end):
            text = text[:start] + word + text[end:]
    return text


def _find_names(text: str) -> dict[str, str]:
    """Map the lower-case form of each name in `text` to its capitals. A word that also has none is left out."""
    names = {}
    for word in re.finditer(r"\b[A-Z][a-z]\w*", text):
        is_capitalised = not opens_sentence(text, word.start()) or word[0].lower() in common_names()
        if is_capitalised and not re.search(rf"\b{word[0].lower()}\b", text):
            names[word[0].lower()] = word[0]
    return names


def _drop_apostrophes(text: str) -> str:
    """Only from words that cannot then be misread: "we'll" and "I'd" keep theirs."""
    found = [*_CONTRACTION.finditer(fold_and_mask(text)), *_CONTRACTED_IS.finditer(fold_and_mask(text))]
    for word in sorted(found, key=lambda word: -word.start()):
        text = text[: word.start()] + re.sub("['’]", "", text[word.start() : word.end()]) + text[word.end() :]
    return text


def _lower_i(text: str) -> str:
    for word in re.finditer(r"(?<![\w.-])i(?:m|ve)?(?=[ '])", fold_and_mask(text)):
        is_numeral = re.search(r"[A-Z]\w+ $", text[1 : word.start()])  # Part I
        if not is_numeral:
            text = text[: word.start()] + "i" + text[word.start() + 1 :]
    return text


class Imitated(NamedTuple):
    """What an imitation needs to know of its audience."""

    habits: Habits
    vocabulary: Vocabulary
    register: Register
    annotator: Annotator
    check: Callable[[str], Review]


class Imitation:
    """The habits drawn for one message. It is the rewriter's `Voice`. The dials in `fixed` win over any habit."""

    def __init__(self, audience: Imitated, text: str, seed: int, fixed: Register) -> None:
        habits = audience.habits
        self._habits = habits
        self._vocabulary = audience.vocabulary
        self._check = cache(audience.check)  # a rewrite comes back to the same few texts
        self._annotator = audience.annotator
        self._fixed = fixed
        rng = Random(f"{seed} {text}".encode(errors="replace"))

        self._length = _length_word(habits.words, text)
        self._names = _find_names(text)
        self._is_casual = audience.register.formal == 0
        self._case = self._draw_case(rng)
        typing = habits.cases[self._case]
        self._has_stop = rng.random() < typing.stops
        self._has_apostrophes = rng.random() < typing.apostrophes
        self._has_small_i = rng.random() < typing.small_i
        self._has_commas = rng.random() < typing.commas
        self._contracts = rng.random() < habits.contractions
        self._spellings = self._draw_spellings(rng)
        needed = [word for word in self._spellings if re.search(rf"\b{re.escape(word)}\b", standardise(text).lower())]
        self._spellings_needed = {word: self._spellings[word] for word in needed}
        self._words = self._draw_words(rng)
        greets = bool(_GREETS.match(text)) or rng.random() < sum(habits.greetings.values())
        self._greetings = _draw(rng, habits.greetings, 1) if greets else []
        self._pictures = self._draw_pictures(rng, text) if rng.random() < habits.with_picture else []

    def _draw_case(self, rng: Random) -> str:
        """Capitals would make a calm message a shout, unless they are the rule here."""
        if self._habits.usual_case == "upper":
            return "upper"
        shares = {case: typing.share for case, typing in self._habits.cases.items() if case != "upper"}
        return _draw(rng, shares, 1)[0]

    def _draw_spellings(self, rng: Random) -> dict[str, str]:
        """One draw serves all the words, since whoever shortens a rare one also shortens the common ones."""
        reluctance = rng.random()
        listed = self._habits.spellings.items()
        return {word: _draw(rng, forms, 1)[0] for word, forms in listed if reluctance < sum(forms.values())}

    def _draw_words(self, rng: Random) -> list[str]:
        shares = self._vocabulary.favourites | self._habits.fillers
        respellings = {form for forms in listed_habits()["spellings"].values() for form in forms}
        shares = {word: share for word, share in shares.items() if word not in respellings}
        if rng.random() >= sum(shares.values()):
            return []
        return [word for word in _draw(rng, shares, _MOST_WORDS_OFFERED) if _may_offer(word)]

    def _draw_pictures(self, rng: Random, text: str) -> list[str]:
        """Draw among the audience's pictures that are in the text already, or else that suit its mood."""
        own = [picture for picture in self._habits.pictures if not picture.isascii() and picture in text]
        suitable = listed_habits()["moods"].get(_finer_mood(text), "").lower().split()
        shares = {picture: share for picture, share in self._habits.pictures.items() if picture.lower() in suitable}
        return own or _draw(rng, shares, _MOST_PICTURES_OFFERED)

    def _pictures_at(self, place: Place) -> list[str]:
        return self._pictures if place.is_last and not place.is_grave else []

    def describe(self, place: Place, cautious: bool = False) -> dict[str, Any]:
        """The model words a sentence more casually in lower case, and `adapt` can put the capitals back."""
        stops = "always" if self._has_stop else "never"
        loosens = self._is_casual and self._case == "sentence" and not cautious
        return {
            "case": "lower" if loosens else self._case,
            "stops": stops if place.is_last else "sometimes",
            "apostrophes": self._has_apostrophes,
            "length": "long" if cautious else self._length,
            "greetings": self._greetings if place.is_first and not place.is_grave else [],
            "spellings": {} if place.is_grave else self._spellings_needed,
            "words": [] if place.is_grave else self._words,
            "emoji": self._pictures_at(place),
        }

    def adapt(self, text: str, place: Place) -> str:
        text, _ = mend(text, self._check(text), self._check)
        text = self._drop_other_pictures(text, self._pictures_at(place))
        text = self._respell(text, place)
        text = self._type(text, place)
        if not self._has_picture(text):
            text = " ".join([text, *self._pictures_at(place)[:1]])
        return edit_towards(text, self._fixed, self._annotator) if self._fixed != Register() else text

    def _has_picture(self, text: str) -> bool:
        return bool(_EMOTICON.search(text)) or any(picture in text for picture in self._pictures)

    def _drop_other_pictures(self, text: str, wanted: list[str]) -> str:
        others = [edit for edit in spelling.find_decorations(text) if text[edit.start : edit.end] not in wanted]
        emoticon = _EMOTICON.search(text)
        if emoticon and emoticon[0] not in self._habits.pictures:
            others.append(Edit(*emoticon.span(), ""))
        return apply_edits(text, others)

    def _respell(self, text: str, place: Place) -> str:
        """Spell out what this audience would not shorten, and shorten what it would."""
        kept = {use.start for use in self._vocabulary.uses(text) if self._is_at_home(use)}
        text = apply_edits(text, [edit for edit in find_swaps(text, "abbreviations") if edit.start not in kept])
        if self._contracts:
            text = apply_tables(text, "everyday words", "contractions")
        if place.is_grave:
            return text
        for table in ("spoken forms", "shortenings"):  # these know where a word may be shortened
            low = fold_and_mask(text)
            sites = [(edit, low[edit.start : edit.end]) for edit in find_swaps(text, table)]
            edits = [edit._replace(new=self._spellings[word]) for edit, word in sites if word in self._spellings]
            text = apply_edits(text, edits)
        return text

    def _is_at_home(self, use: Use) -> bool:
        """Whether an abbreviation may stay. For a listed spelling, this message's draw decides."""
        term = use.text.lower()
        if any(term in forms for forms in listed_habits()["spellings"].values()):
            return term in self._spellings.values()
        return term in _EVERYONES or use.messages >= _RARELY * self._vocabulary.size

    def _type(self, text: str, place: Place) -> str:
        """Set the commas, the apostrophes, the final stop and the capitals."""
        if not self._has_commas:
            for comma in reversed(list(_JOINING_COMMA.finditer(fold_and_mask(text)))):
                text = text[: comma.start()] + text[comma.end() :]
        text = apply_tables(text, "apostrophes") if self._has_apostrophes else _drop_apostrophes(text)
        ends_in_picture = any(text.endswith(picture) for picture in self._habits.pictures)
        if place.is_last and (self._pictures_at(place) or not self._has_stop):
            text = spelling.drop_full_stop(text)
        elif not ends_in_picture:
            text = spelling.add_closing_mark(text)
        if self._case == "upper":
            return re.sub(r"\{[A-Z]\}", lambda stand_in: stand_in[0].lower(), text.upper())
        if self._case == "lower":
            text = _lower_openings(text)
        elif self._case == "sentence" and not place.is_continuation:
            text = re.sub(r"\b[a-z]\w+", lambda word: self._names.get(word[0], word[0]), text)
            text = spelling.add_capitals(text)
        return _lower_i(text) if self._has_small_i else text

    def fits(self, text: str) -> bool:
        return not self._check(text).flagged

    def price(self, text: str) -> float:
        review = self._check(text)
        marked = [use for use in self._vocabulary.uses(text) if use.tier not in (*HARMLESS, *STIFF)]
        foreign = [use for use in marked if not use.messages]
        price = _STRAIN_PRICE * min(review.strain, 3) + _FOREIGN_PRICE * len(foreign)
        price += reach.distance(self._fixed, Register.of(review.verdict.levels))
        return price + _FLAGGED_PRICE if review.flagged else price
