"""Which marked words an audience uses, and what it costs a draft to use others.

A term costs more the rarer it is there, and more again if it is out of date. Each of the audience's own messages is
priced as if it had not been seen, so those prices show what is normal.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from wordfreq import get_frequency_dict

from regdial.corpus.repair import fix_matching
from regdial.dials.annotator import Annotator
from regdial.dials.lexicon import Term
from regdial.dials.tally import Tallier, Tally
from regdial.dials.words import NEEDS_NORMALISING, WORD_SHAPES, normalise, to_half_width, token_pattern

DATED = ("dead", "aging")
_WEIGHTS = {"dead": 1.8, "aging": 1.5, "craze": 1.35, "trend": 0.9, "office": 0.8, "emote": 0.6}
_WEIGHTS |= {"slang": 0.45, "abbrev": 0.45}
_DOUBTFUL = 0.15  # the weight of a term that probably has its ordinary sense
_DIALS = {"office": "formal", "emote": "emoji", "abbrev": "abbrev"}  # the others are slang
_CUES = (  # after one of these, "lit" or "fire" is probably slang
    "is are was were be it's its that's thats so too pretty totally super really kinda hella lowkey highkey straight "
    "absolutely looks looking stay getting"
).split()
_GOES_ON = "by up with on to from of at a an the upon into".split()  # unless one of these follows: "is lit by"
_OWN, _RAREST = 0.015, 1e-4  # shares of the messages: a term that is so common is free, and none counts as rarer
_PRIOR_MESSAGES, _PRIOR_WORDS = 1000, 12  # general English counts as so many messages of so many words
_STRANGE_BELOW = 1e-7  # an unlisted word's frequency in English
_STRANGE_SHARE, _STRANGE_MOST = 0.08, 3.0  # such a word costs 1 where this share of the messages has a new one
_PLAIN_WORD = re.compile("[a-z]{5,}")


class Entry(NamedTuple):
    """What is known of a term. Its spellings share a `family`, and are counted together."""

    family: str
    tier: str  # a key of _WEIGHTS, or empty for a term that costs nothing
    ambiguous: bool = False
    cued: bool = False  # a cue before it, or no word beside it, settles the doubt


class Use(NamedTuple):
    """A marked word in a draft. `messages` is how many of the audience's have it; an unlisted word has no `tier`."""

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
    entries, tier = dict[str, Entry](), ""
    for line in Path(__file__).with_name("fashions.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            tier = line.strip("[]")
        elif line and not line.startswith("#"):
            for listed in line.split(", "):
                choices = (word.split("|") for word in listed.removesuffix("?").split())
                forms, doubt = [" ".join(form) for form in product(*choices)], listed.endswith("?")
                entries = dict.fromkeys(forms, Entry(forms[0], tier * (tier in _WEIGHTS), doubt, doubt)) | entries
    return entries


def _entry(term: Term) -> Entry:
    kind = term.kind.removesuffix("?")
    if term.kind in ("literal", "abbrev?"):
        return Entry(term.term, "")
    if term.source != "user" and (
        entry := _fashions().get(term.term) or _fashions().get(term.term.removeprefix("the "))
    ):
        return entry
    if term.status in DATED:
        return Entry(term.term, term.status)
    new = kind == "slang" and term.source not in ("established", "drifted")
    return Entry(term.term, "trend" if new else kind, term.kind == "slang?")


@lru_cache(maxsize=4)
def _listed(annotator: Annotator) -> tuple[Tallier, list[Entry]]:
    """The lexicon, and the fashions that it lacks. A term that the user removed stays out."""
    known = {term.term for term in (*annotator.terms, *Annotator.shipped().terms)}
    terms = [Term(form, "slang", "fashions") for form in _fashions() if form not in known]
    cued = {f"{cue} {form}" for cue in _CUES for form in _fashions() if " " not in form}
    for term in annotator.terms:  # the lexicon's "is lit" would hide "lit", and take "is lit by" for slang
        if forms := [form for form in (term.term, *term.forms.split("|")) if form and form not in cued]:
            terms.append(term._replace(term=forms[0], forms="|".join(forms[1:])))
    return Tallier(terms, _CUES + _GOES_ON), list(map(_entry, terms))


class Vocabulary:
    """The terms in some messages. `strain` gives each message's price, in their order."""

    def __init__(self, texts: Sequence[str], annotator: Annotator) -> None:
        self._tallier, self._entries = _listed(annotator)
        self._english, self._size = get_frequency_dict("en"), len(texts)
        families, self._family = np.unique([entry.family for entry in self._entries], return_inverse=True)
        self._names: list[str] = families.tolist()
        self._weight = np.array([_WEIGHTS.get(entry.tier, 0) for entry in self._entries])
        self._ambiguous, self._cued = np.array([entry[2:] for entry in self._entries]).T
        self._prior = _PRIOR_WORDS * np.array([self._english.get(entry.family, 0) for entry in self._entries])

        series = pl.Series("text", [text.encode(errors="replace").decode() for text in texts], pl.String)
        series, done, batches = fix_matching(series, NEEDS_NORMALISING, normalise), 0, []
        for tally in self._tallier.of_texts(series):
            start, _, term = tally.matches
            batches.append(np.stack([tally.document[start] + done, term, self._doubtful(tally)]))
            done += len(tally.counts["tokens"])
        message, term, doubtful = np.concatenate(batches, axis=1)
        _, once = np.unique(np.stack([message, self._sense(term, doubtful)]), axis=1, return_index=True)
        message, term, doubtful = message[once], term[once], doubtful[once]
        self._uses = np.bincount(self._sense(term, doubtful), minlength=2 * len(families))
        costs = self._costs(term, doubtful, self._uses[self._sense(term, doubtful)] - 1)
        self.strain = np.bincount(message, costs, len(texts)) + self._strange_costs(series)

    def _strange_costs(self, texts: pl.Series) -> np.ndarray:
        """Note the unlisted words, and price each message that has one of its own. In a room of typos that is cheap."""
        pattern = token_pattern().pattern.replace(r"\b", r"(?-u:\b)")
        words = texts.str.extract_all(pattern).alias("word").to_frame().with_row_index().explode("word")
        words = words.filter(pl.col("word").str.contains("^[A-Za-z]{5,}$"))
        words = words.group_by(key=pl.col("word").str.to_lowercase()).agg(
            pl.col("index").first(), pl.col("word").first(), messages=pl.col("index").n_unique()
        )
        self._seen = set(words["key"])
        alone = words.filter(pl.col("messages") == 1).select("index", "word").iter_rows()
        has_one = np.zeros(len(texts))
        has_one[[index for index, word in alone if self._is_strange(word)]] = 1
        self._strange_cost = min(_STRANGE_SHARE * len(texts) / (has_one.sum() + 1), _STRANGE_MOST)
        return has_one * self._strange_cost

    def _is_strange(self, word: str) -> bool:
        rare = _PLAIN_WORD.fullmatch(word) and self._english.get(word, 0) < _STRANGE_BELOW
        return bool(rare) and not re.search(r"(.)\1\1", word)  # a stretch has a dial of its own

    def _doubtful(self, tally: Tally) -> np.ndarray:
        """Whether each match probably has its ordinary sense. The tallier numbers the words that we gave it from 1."""
        start, end, term = tally.matches
        word, document = np.append(tally.word, 0), np.append(tally.document, -1)
        before, after = (word[place] * (document[place] == document[start]) for place in (start - 1, end))
        cue = (before > 0) & (before <= len(_CUES)) & ~((after > len(_CUES)) & (after <= len(_CUES + _GOES_ON)))
        is_word = np.append(tally.shape < len(WORD_SHAPES), False)
        beside = [is_word[place] & (document[place] == document[start]) for place in (start - 1, end)]
        return self._ambiguous[term] & ~((cue | ~np.any(beside, axis=0)) & self._cued[term])

    def _sense(self, term: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
        """A room that lights fires does not thereby call things lit, so the two senses are counted apart."""
        return 2 * self._family[term] + doubtful

    def _costs(self, term: np.ndarray, doubtful: np.ndarray, uses: np.ndarray) -> np.ndarray:
        prior = np.where(self._ambiguous[term] & (doubtful == 0), 0, self._prior[term])
        share = np.maximum(uses / self._size, (uses + _PRIOR_MESSAGES * prior) / (self._size + _PRIOR_MESSAGES))
        weight = np.where(doubtful, _DOUBTFUL, self._weight[term])
        return weight * np.log(_OWN / share.clip(_RAREST, _OWN))

    def uses(self, draft: str) -> list[Use]:
        """The draft's terms, and its rare words that the audience never wrote. What is repeated is paid for once."""
        found = list(token_pattern().finditer(to_half_width(draft)))
        tally = self._tallier.of_one([normalise(token[0]) for token in found])
        (start, end, term), doubtful = tally.matches, self._doubtful(tally)
        counts = self._uses[self._sense(term, doubtful)]
        uses, listed = [], set[int]()
        for first, after, index, doubt, count, cost in zip(
            start, end, term, doubtful, counts.tolist(), self._costs(term, doubtful, counts).tolist(), strict=True
        ):
            listed.update(range(first, after))
            if tier := self._entries[index].tier:
                left, right = found[first].start(), found[after - 1].end()
                uses.append(Use(left, right, draft[left:right], "slang" if doubt else tier, count, cost))
        for place, token in enumerate(found):
            if place not in listed and token[0] not in self._seen and self._is_strange(token[0]):
                uses.append(Use(*token.span(), draft[token.start() : token.end()], "", 0, self._strange_cost))
        return sorted(uses)

    def commonest(self) -> list[tuple[str, str, int]]:
        """Each term that the audience surely uses: its name, its tier and its messages, the commonest first."""
        tiers = {entry.family: entry.tier for entry in self._entries}
        counted = zip(self._names, self._uses[::2].tolist(), strict=True)
        found = [(name, tiers[name], count) for name, count in counted if count and tiers[name]]
        return sorted(found, key=lambda one: -one[2])


def strain_of(uses: Sequence[Use], dilution: float = 1.0) -> float:
    """A draft's price. Its unlisted words count as one, and all but the dearest term count by `dilution`."""
    costs = sorted({use.tier and use.text.lower(): use.cost for use in uses}.values())
    return costs[-1] + dilution * sum(costs[:-1]) if costs else 0.0
