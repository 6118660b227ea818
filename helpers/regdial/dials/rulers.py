"""The ways in which a dial of your own measures a text. A new kind joins `Ruler` and `RULERS`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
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
OPENING, GAP = "<s>", "<any>"  # in a phrase: the start of a sentence, and any one token. No token is spelt like these.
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
        listed = isinstance(self.words, list | tuple) and self.words
        if not listed or not all(isinstance(word, str) and any(token_keys(word)) for word in listed):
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
        """Each text's value. A Series is taken to be long, and worth Polars' set-up."""
        if isinstance(texts, pl.Series):
            counts = [tally.counts for tally in self._tallier.of_texts(texts)]
        else:
            counts = [self._tallier.of_tokens(*map(token_pattern().findall, texts)).counts]
        return np.concatenate([100 * one["slang"] / np.maximum(one["tokens"], MIN_TOKENS) for one in counts])

    def evidence(self, tokens: Sequence[str]) -> Spans:
        firsts, afters, _ = self._tallier.of_tokens(tokens).matches
        return [(first, after, 1.0) for first, after in zip(firsts, afters, strict=True)]

    @cached_property
    def cues(self) -> dict[str, float]:
        """Phrases that a writer can use to move the dial, each with about the levels that it adds."""
        return dict.fromkeys(self.words, 1.0)


@lru_cache(maxsize=2**16)
def _key(token: str) -> str:
    """All numbers are alike, and an address is nothing, so that no phrase holds a personal one."""
    shape, key, _ = classify_token(token)
    return "0" if shape == "number" else key


def _marked(tokens: Sequence[str]) -> Iterator[tuple[int | None, str]]:
    """Each token's place and key, with `OPENING` before each sentence."""
    closed = True
    for at, key in enumerate(map(_key, tokens)):
        if key:
            closes = key in (".", "!", "?")
            if closed and not closes:
                yield None, OPENING
            closed = closes
            yield at, key


def _phrases(words: Sequence[str]) -> list[list[str]]:
    """By their first word: single words, pairs, triples, and pairs round a gap."""
    pairs = [f"{first} {second}" for first, second in pairwise(words)]
    triples = [f"{pair} {third}" for pair, third in zip(pairs, words[2:], strict=False)]
    return [list(words), pairs, triples, [f"{a} {GAP} {c}" for a, c in zip(words, words[2:], strict=False)]]


def phrases_of(text: str) -> tuple[set[str], float]:
    """The phrases in a text, and what each is worth there: less in a longer text."""
    tokens = token_pattern().findall(normalise(text))
    return set().union(*_phrases([key for _, key in _marked(tokens)])) - {OPENING}, _worth(tokens)


def format_phrase(phrase: str) -> str:
    """A phrase as one would quote it: a capital opens a sentence, and dots stand for any one token."""
    said = re.sub(f"{OPENING} (.)", lambda at: at[1].upper(), phrase.replace(GAP, "…")).replace(OPENING, "")
    return re.sub(r" (?=[.,!?])", "", said).strip()


def _worth(tokens: Sized) -> float:
    return 1 / math.sqrt(len(tokens) + _SPARE_TOKENS)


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
        weights, found = self.weights, map(phrases_of, texts)
        sums = [worth * math.fsum([weights[one] for one in some if one in weights]) for some, worth in found]
        return np.clip(np.round(self.base + np.array(sums), 9), 0, 1)

    def evidence(self, tokens: Sequence[str]) -> Spans:
        """Each token's share of the phrases that it is part of. With `base` they add up to the unclipped score."""
        marked, shares, seen = list(_marked(tokens)), np.zeros(len(tokens)), {OPENING}
        for phrases, offsets in zip(
            _phrases([key for _, key in marked]), ((0,), (0, 1), (0, 1, 2), (0, 2)), strict=True
        ):
            for first, phrase in enumerate(phrases):
                if phrase in self.weights and phrase not in seen:
                    seen.add(phrase)
                    places = [at for offset in offsets if (at := marked[first + offset][0]) is not None]
                    places = places or [marked[first + 1][0] or 0]  # a sentence of one token
                    shares[places] += self.weights[phrase] * _worth(tokens) / len(places)
        return [(at, at + 1, shares[at]) for at in shares.nonzero()[0].tolist()]

    def pull(self, words: Sequence[str]) -> float:
        """About how many levels these keys in a row add to a sentence of 12 tokens."""
        level = (self.edges[-1] - self.edges[0]) / (len(self.edges) - 1) if self.edges[1:] else 0.3
        within = set().union(*_phrases(words))
        return math.fsum(self.weights.get(one, 0) for one in within) * _worth(range(12)) / level

    @cached_property
    def cues(self) -> dict[str, float]:
        """Phrases that a writer can use to move the dial, each with its `pull`, strongest first."""
        cues: dict[str, float] = {}
        for words in (phrase.split(" ") for phrase in self.weights):
            said = words[1:] if words[0] == OPENING else words
            if said and all(word.replace("'", "").isalpha() for word in said):
                cues[" ".join(said)] = max(self.pull(words), cues.get(" ".join(said), 0), key=abs)
        return dict(sorted(cues.items(), key=lambda cue: (-abs(cue[1]), cue[0])))


Ruler = WordList | Phrases
RULERS = {WordList.kind: WordList, Phrases.kind: Phrases}
