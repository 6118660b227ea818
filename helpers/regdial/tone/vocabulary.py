"""Which marked terms an audience uses, and what it costs a draft to use others.

Only listed terms count, so a topic word never does. A term costs more the rarer it is in the audience, and more again
if it is out of date.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.repair import fix_matching
from regdial.dials.annotator import Annotator
from regdial.dials.lexicon import Term
from regdial.dials.tally import Tallier, Tally
from regdial.dials.words import (
    NEEDS_NORMALISING,
    SHAPES,
    WORD_SHAPES,
    normalise,
    to_half_width,
    token_pattern,
)
from regdial.reading.names import ordinary_words

DATED = ("dead", "aging")
STIFF = ("stiff", "formal")
SLANG = (*DATED, "craze", "trend", "colloquial")
HARMLESS = ("topic", "colloquial")
_WEIGHTS = {
    "dead": 1.8,
    "aging": 1.5,
    "craze": 1.35,
    "trend": 0.9,
    "emote": 0.6,
    "abbrev": 0.45,
    "colloquial": 0.15,
    "topic": 0.0,
    "stiff": 1.0,
    "formal": 0.35,
}
_DIALS = {"stiff": "formal", "formal": "formal", "emote": "emoji", "abbrev": "abbrev"}  # the other tiers are slang
_CUES = (  # after one of these, "lit" or "fire" is probably slang
    "is are was were be it's its that's thats so too pretty totally super really kinda hella lowkey highkey straight "
    "absolutely looks looking stay getting"
).split()
_CLOSERS = "lol lmao af fr ngl tbh tho though but bro fam rn".split()  # a clause has ended before one of these
_SENTENCE_BORDERS = [SHAPES.index(shape) for shape in ("full stop", "exclamation", "question", "ellipsis", "emoji")]
_FREE_SHARE = 0.015  # of the messages; a term that is so common costs nothing
_FAVOURITE_SHARE = 0.003
_RAREST_SHARE = 1e-4  # no term counts as rarer


class Entry(NamedTuple):
    """What is known of a term. Its spellings share a `family`, and are counted together."""

    family: str
    tier: str  # a key of _WEIGHTS
    is_ambiguous: bool = False
    takes_cue: bool = False  # a cue before it shows that it has its slang sense


class Use(NamedTuple):
    """A marked term in a draft. `messages` is how many of the audience's have it."""

    start: int
    end: int
    text: str
    tier: str
    messages: int
    cost: float

    @property
    def dial(self) -> str:
        return _DIALS.get(self.tier, "slang")


@cache
def _fashions() -> dict[str, Entry]:
    """Read fashions.txt. The first mention of a form decides."""
    entries: dict[str, Entry] = {}
    tier = ""
    for line in Path(__file__).with_name("fashions.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            tier = line.strip("[]")
        elif line and not line.startswith("#"):
            for listed in line.split(", "):
                choices = [word.split("|") for word in listed.rstrip("?").split()]
                forms = [" ".join(form) for form in product(*choices)]
                marks = listed.count("?")
                for form in forms:
                    entries.setdefault(form, Entry(forms[0], tier, is_ambiguous=marks > 0, takes_cue=marks == 1))
    return entries


def _classify(term: Term) -> Entry:
    if term.kind in ("literal", "abbrev?"):
        return Entry(term.term, "topic")
    fashion = _fashions().get(term.term) or _fashions().get(term.term.removeprefix("the "))
    if fashion and term.source != "user":
        return fashion
    if term.kind == "slang?":
        return Entry(term.term, "trend", is_ambiguous=True)
    if term.source == "established":
        return Entry(term.term, "colloquial")
    if term.status in DATED:
        return Entry(term.term, term.status)
    if term.kind == "abbrev":
        usual_form = max((term.term, *term.forms.split("|")), key=lambda form: ordinary_words().get(form, 0))
        return Entry(usual_form, "abbrev")
    return Entry(term.term, "trend" if term.kind == "slang" else term.kind)


class TermFinder:
    """Finds the terms of a lexicon, and the fashions that it lacks. A term that the user removed stays out."""

    def __init__(self, annotator: Annotator) -> None:
        known = {term.term for term in (*annotator.terms, *Annotator.shipped().terms)}
        terms = [Term(form, "slang", "fashions") for form in _fashions() if form not in known]
        with_cue = {f"{cue} {form}" for cue in _CUES for form in _fashions() if " " not in form}
        for term in annotator.terms:  # the lexicon's "is lit" would hide "lit", and take "is lit by" for slang
            forms = [form for form in (term.term, *term.forms.split("|")) if form and form not in with_cue]
            if forms:
                terms.append(term._replace(term=forms[0], forms="|".join(forms[1:])))
        self._tallier = Tallier(terms, _CUES + _CLOSERS)
        self._entries = [_classify(term) for term in terms]
        self._is_ambiguous = np.array([entry.is_ambiguous for entry in self._entries])
        self._takes_cue = np.array([entry.takes_cue for entry in self._entries])
        self.tiers = {entry.family: entry.tier for entry in self._entries}
        self.words = {key.lower() for term in terms for keys in term.spellings() for key in keys}

    def _has_marked_sense(self, tally: Tally) -> np.ndarray:
        """Whether each match has its marked sense. The tallier numbers the words that we gave it from 1."""
        start, end, term = tally.matches
        documents = np.append(tally.document, -1)  # so that the first and the last token have a neighbour
        words = np.append(tally.word, 0)
        shapes = np.append(tally.shape, 0)
        before = start - 1
        is_first = documents[before] != documents[start]
        is_last = documents[end] != documents[start]

        opens_sentence = is_first | np.isin(shapes[before], _SENTENCE_BORDERS)
        closes_sentence = is_last | np.isin(shapes[end], _SENTENCE_BORDERS)
        follows_cue = ~is_first & (words[before] > 0) & (words[before] <= len(_CUES))
        has_closer = (words[end] > len(_CUES)) & (words[end] <= len(_CUES) + len(_CLOSERS))
        has_mark = (shapes[end] >= len(WORD_SHAPES)) & (shapes[end] != SHAPES.index("dash"))
        is_cued = self._takes_cue[term] & follows_cue & (is_last | has_closer | has_mark)
        return ~self._is_ambiguous[term] | is_cued | (opens_sentence & closes_sentence)

    def find_in_each(self, texts: pl.Series) -> list[set[Entry]]:
        """List the marked terms of each text."""
        found: list[set[Entry]] = []
        for tally in self._tallier.of_texts(fix_matching(texts, NEEDS_NORMALISING, normalise)):
            batch: list[set[Entry]] = [set() for _ in tally.counts["tokens"]]
            is_marked = self._has_marked_sense(tally)
            documents = tally.document[tally.matches.start[is_marked]].tolist()
            for document, term in zip(documents, tally.matches.term[is_marked].tolist(), strict=True):
                batch[document].add(self._entries[term])
            found += batch
        return found

    def locate(self, text: str) -> list[tuple[int, int, Entry]]:
        """Find the span of each term in one text. One that has its ordinary sense there is a topic word."""
        tokens = list(token_pattern().finditer(to_half_width(text)))
        tally = self._tallier.of_one([normalise(token[0]) for token in tokens])
        if not len(tally.matches.term):
            return []
        spans = []
        for first, after, term, is_marked in zip(*tally.matches, self._has_marked_sense(tally), strict=True):
            entry = self._entries[term]
            spans.append((tokens[first].start(), tokens[after - 1].end(), entry if is_marked else Entry("", "topic")))
        return spans


@lru_cache(maxsize=4)
def term_finder(annotator: Annotator) -> TermFinder:
    return TermFinder(annotator)


def count_terms(found: Iterable[set[Entry]]) -> Counter[str]:
    """Count the messages that use each family of terms. Topic words are left out, as they tell what is talked of."""
    counts: Counter[str] = Counter()
    for entries in found:
        counts.update({entry.family for entry in entries if entry.tier != "topic"})
    return counts


def _cost(tier: str, share: float) -> float:
    return _WEIGHTS[tier] * math.log(_FREE_SHARE / min(max(share, _RAREST_SHARE), _FREE_SHARE))


class Vocabulary:
    """`counts` gives, for each family of terms, how many of an audience's `size` messages use it."""

    def __init__(self, counts: Mapping[str, int], size: int, annotator: Annotator) -> None:
        self.counts = counts
        self.size = size
        self._finder = term_finder(annotator)
        self._locate = lru_cache(maxsize=8)(self._finder.locate)  # a rewrite asks about one text several times

    def uses(self, draft: str) -> list[Use]:
        """List the draft's terms, with their costs."""
        uses = []
        for start, end, entry in self._locate(draft):
            text = draft[start:end]
            is_name = text.istitle() and draft[:start].rstrip(" ")[-1:].islower() and entry.tier != "emote"
            tier = "topic" if is_name else entry.tier
            messages = self.counts.get(entry.family, 0)
            uses.append(Use(start, end, text, tier, messages, _cost(tier, messages / self.size)))
        return uses

    def price_own(self, entries: Iterable[Entry]) -> tuple[float, float]:
        """Price the slang and the stiffness of one of the audience's messages, as if it had not been counted."""
        slang = 0.0
        stiffness = 0.0
        for entry in sorted(entries):
            cost = _cost(entry.tier, (self.counts.get(entry.family, 0) - 1) / self.size)
            if entry.tier in STIFF:
                stiffness += cost
            else:
                slang += cost
        return slang, stiffness

    def commonest(self, tiers: Sequence[str]) -> list[tuple[str, int]]:
        """List the audience's terms of some tiers with their numbers of messages, the commonest first."""
        terms = [(term, count) for term, count in self.counts.items() if self._finder.tiers.get(term) in tiers]
        return sorted(terms, key=lambda pair: (-pair[1], pair[0]))

    @cached_property
    def favourites(self) -> dict[str, float]:
        """Give the share of the messages for each piece of slang and each abbreviation that is common here."""
        terms = self.commonest((*SLANG, "abbrev"))
        return {term: count / self.size for term, count in terms if count >= max(2, _FAVOURITE_SHARE * self.size)}


def total_cost(uses: Sequence[Use], dilution: float) -> float:
    """Add up the costs. A term is paid for once, and all but the dearest count by the factor `dilution`."""
    costs = sorted({use.text.lower(): use.cost for use in uses}.values())
    return costs[-1] + dilution * sum(costs[:-1]) if costs else 0.0
