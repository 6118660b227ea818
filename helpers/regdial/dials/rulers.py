"""The ways in which a dial of your own measures a text. A new kind joins `Ruler` and `RULERS`.

A `words` ruler counts listed words per 100 tokens, in any case and without inflections. A `phrases` ruler is `base`,
plus the `weights` of the distinct phrases divided by the root of (tokens + 8), clipped to 0-1. A phrase has one to
three tokens, where `<s>` is the start of a sentence, `<any>` is any token and `0` is any number.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import ClassVar

import numpy as np
import polars as pl

from regdial.dials.lexicon import Term
from regdial.dials.register import MIN_TOKENS, MOST_LEVELS, reachable_levels
from regdial.dials.tally import Tallier
from regdial.dials.words import classify_token, normalise, token_keys, token_pattern
from regdial.errors import UserError

LONGEST_NEEDED = 199  # tokens, within which every level of a rate can be reached
# No token is spelt like these two parts of a phrase.
OPENING = "<s>"  # the start of a sentence
GAP = "<any>"  # any one token
_OFFSETS = ((0,), (0, 1), (0, 1, 2), (0, 2))  # of the words in each form of phrase that `_list_phrases` makes
_SPARE_TOKENS = 8  # added to a text's length, so that one word alone is weak evidence

Spans = list[tuple[int, int, float]]  # the first token, the token after the last, and a weight


def _check_edges(edges: Sequence[float], top: float, example: str) -> None:
    if not 0 < len(edges) < MOST_LEVELS or not all(low < high for low, high in pairwise((0, *edges, top))):
        raise UserError(f"a dial needs 1 to {MOST_LEVELS - 1} edges that rise from above 0, such as {example}.")


@dataclass(frozen=True)
class WordList:
    """A rate: listed words and phrases per 100 tokens, in any case. A rate at an edge takes the higher level."""

    kind: ClassVar[str] = "words"
    is_rate: ClassVar[bool] = True
    words: Sequence[str]
    edges: Sequence[float] = (2.0, 6.0, 14.0)

    def __post_init__(self) -> None:
        is_list = isinstance(self.words, list | tuple) and len(self.words) > 0
        if not is_list or not all(isinstance(word, str) and any(token_keys(word)) for word in self.words):
            raise UserError("a dial's words must be a list of words or phrases, none of them empty.")
        object.__setattr__(self, "words", tuple(self.words))
        object.__setattr__(self, "edges", tuple(self.edges))
        _check_edges(self.edges, math.inf, "[2, 6, 14]")
        if len(reachable_levels("", LONGEST_NEEDED, self.edges)) <= len(self.edges):
            raise UserError(f"the edges {list(self.edges)} leave a level out of reach; space them 0.6 or more, to 100.")

    @cached_property
    def _tallier(self) -> Tallier:
        return Tallier([Term(word.lower(), "slang", "dial") for word in self.words])  # any one kind would do

    def raw(self, texts: Sequence[str] | pl.Series) -> np.ndarray:
        """Measure each text. A Series is taken to be long, and worth Polars' set-up."""
        if isinstance(texts, pl.Series):
            batches = [tally.counts for tally in self._tallier.of_texts(texts)]
        else:
            batches = [self._tallier.of_tokens(*map(token_pattern().findall, texts)).counts]
        return np.concatenate([100 * counts["slang"] / np.maximum(counts["tokens"], MIN_TOKENS) for counts in batches])

    def evidence(self, tokens: Sequence[str]) -> Spans:
        firsts, afters, _ = self._tallier.of_tokens(tokens).matches
        return [(first, after, 1.0) for first, after in zip(firsts, afters, strict=True)]

    @cached_property
    def cues(self) -> dict[str, float]:
        """Phrases that a writer can use to move the dial, each with about the levels that it adds."""
        return dict.fromkeys(self.words, 1.0)


@lru_cache(maxsize=2**16)
def _phrase_key(token: str) -> str:
    """All numbers are alike, and an address is nothing, so that no phrase holds a personal one."""
    shape, key, _ = classify_token(token)
    return "0" if shape == "number" else key


def _mark_openings(tokens: Sequence[str]) -> Iterator[tuple[int | None, str]]:
    """Yield each token's place and key, with `OPENING`, which has no place, before each sentence."""
    between_sentences = True
    for place, key in enumerate(map(_phrase_key, tokens)):
        if not key:
            continue
        ends_sentence = key in (".", "!", "?")
        if between_sentences and not ends_sentence:
            yield None, OPENING
        between_sentences = ends_sentence
        yield place, key


def _list_phrases(words: Sequence[str]) -> list[list[str]]:
    """List the single words, the pairs, the triples and the pairs round a gap, each in the order of its first word."""
    pairs = [f"{first} {second}" for first, second in pairwise(words)]
    triples = [f"{pair} {third}" for pair, third in zip(pairs, words[2:], strict=False)]
    gapped = [f"{first} {GAP} {third}" for first, third in zip(words, words[2:], strict=False)]
    return [list(words), pairs, triples, gapped]


def _phrase_worth(token_count: int) -> float:
    return 1 / math.sqrt(token_count + _SPARE_TOKENS)


def phrases_of(text: str) -> tuple[set[str], float]:
    """Find the phrases in a text, and what each is worth there: less in a longer text."""
    tokens = token_pattern().findall(normalise(text))
    keys = [key for _, key in _mark_openings(tokens)]
    phrases = set().union(*_list_phrases(keys)) - {OPENING}
    return phrases, _phrase_worth(len(tokens))


def format_phrase(phrase: str) -> str:
    """Write a phrase as one would quote it: a capital opens a sentence, and dots stand for any one token."""
    text = phrase.replace(GAP, "…")
    text = re.sub(f"{OPENING} (.)", lambda match: match[1].upper(), text)
    text = text.replace(OPENING, "")
    return re.sub(r" (?=[.,!?])", "", text).strip()


@dataclass(frozen=True)
class Phrases:
    """A score from 0 to 1: `base`, and the weight of each phrase that the text has, once, times its worth there."""

    kind: ClassVar[str] = "phrases"
    is_rate: ClassVar[bool] = False
    base: float
    edges: Sequence[float]
    weights: Mapping[str, float] = field(hash=False, repr=False)
    asides: Sequence[str] = ()  # what its texts set off at the start of a sentence ("Sorry, …"), and that moves it

    def __post_init__(self) -> None:
        numbers = [self.base, *self.weights.values()] if isinstance(self.weights, dict) else []
        if len(numbers) < 2 or not all(isinstance(one, int | float) and abs(one) < 1e6 for one in numbers):
            raise UserError("a dial's base must be a number, and its weights an object of phrases and numbers.")
        if isinstance(self.asides, str) or not all(isinstance(one, str) and one.strip() for one in self.asides):
            raise UserError("a dial's asides must be a list of words or phrases, none of them empty.")
        object.__setattr__(self, "asides", tuple(self.asides))
        object.__setattr__(self, "edges", tuple(self.edges))
        _check_edges(self.edges, 1, "[0.3, 0.5, 0.7], and stay below 1")

    def raw(self, texts: Sequence[str] | pl.Series) -> np.ndarray:
        """Score each text."""
        weights = self.weights
        sums = []
        for phrases, worth in map(phrases_of, texts):
            sums.append(worth * math.fsum([weights[phrase] for phrase in phrases if phrase in weights]))
        return np.round(self.base + np.array(sums), 9).clip(0, 1)

    def evidence(self, tokens: Sequence[str]) -> Spans:
        """Give each token its share of the phrases that it is in. With `base` they add up to the unclipped score."""
        marked = list(_mark_openings(tokens))
        keys = [key for _, key in marked]
        worth = _phrase_worth(len(tokens))
        shares = np.zeros(len(tokens))
        seen = {OPENING}
        for phrases, offsets in zip(_list_phrases(keys), _OFFSETS, strict=True):
            for first, phrase in enumerate(phrases):
                if phrase not in self.weights or phrase in seen:
                    continue
                seen.add(phrase)
                parts = [marked[first + offset] for offset in offsets]
                places = [place for place, _ in parts if place is not None]
                if not places:  # two openings round a sentence of one token, which takes the share
                    places = [marked[first + 1][0] or 0]
                shares[places] += self.weights[phrase] * worth / len(places)
        return [(place, place + 1, shares[place]) for place in shares.nonzero()[0].tolist()]

    def levels_added(self, words: Sequence[str]) -> float:
        """Estimate how many levels these keys in a row add to a sentence of 12 tokens."""
        gaps = len(self.edges) - 1
        level_width = (self.edges[-1] - self.edges[0]) / gaps if gaps else 0.3
        phrases = set().union(*_list_phrases(words))
        weight = math.fsum(self.weights.get(phrase, 0) for phrase in phrases)
        return weight * _phrase_worth(12) / level_width

    @cached_property
    def cues(self) -> dict[str, float]:
        """Phrases that a writer can use to move the dial, each with the levels that it adds, the strongest first."""
        cues: dict[str, float] = {}
        for phrase in self.weights:
            keys = phrase.split(" ")
            words = keys[1:] if keys[0] == OPENING else keys
            if words and all(word.replace("'", "").isalpha() for word in words):
                cue = " ".join(words)
                cues[cue] = max(self.levels_added(keys), cues.get(cue, 0), key=abs)
        return dict(sorted(cues.items(), key=lambda item: (-abs(item[1]), item[0])))


Ruler = WordList | Phrases
RULERS = {WordList.kind: WordList, Phrases.kind: Phrases}
