"""A dial, and the small JSON file that holds one of your own. A new kind of ruler joins `RULERS`."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from ..errors import UserError
from ..files import FORMAT, check_replaceable, write_json
from .lexicon import Term
from .register import LEVELS, MIN_TOKENS, MOST_LEVELS, RATE_EDGES, reachable_levels
from .tally import Tallier
from .words import keys, token_pattern

LONGEST_NEEDED = 199  # tokens, within which every level of a rate can be reached
# A dial's name is also that of a column, of control tokens and of a key in the results.
_TAKEN = "text source stage language date tokens copy before real asked earlier document all len reserved others"


@dataclass(frozen=True)
class WordList:
    """A ruler: listed words and phrases per 100 tokens, in any case. A rate at an edge takes the higher level."""

    kind: ClassVar[str] = "words"
    is_rate: ClassVar[bool] = True
    words: Sequence[str]
    edges: Sequence[float] = (2.0, 6.0, 14.0)

    def __post_init__(self) -> None:
        listed = isinstance(self.words, list | tuple) and self.words
        if not listed or not all(isinstance(word, str) and any(keys(word)) for word in listed):
            raise UserError("a dial's words must be a list of words or phrases, none of them empty.")
        object.__setattr__(self, "words", tuple(self.words))
        object.__setattr__(self, "edges", tuple(self.edges))
        if not 0 < len(self.edges) < MOST_LEVELS or not all(low < high for low, high in pairwise((0, *self.edges))):
            raise UserError(f"a dial needs 1 to {MOST_LEVELS - 1} edges that rise from above 0, such as [2, 6, 14].")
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

    def evidence(self, tokens: Sequence[str]) -> list[tuple[int, int, float]]:
        """The first token, the token after the last, and the weight of each span that counted."""
        firsts, afters, _ = self._tallier.of_tokens(tokens).matches
        return [(first, after, 1.0) for first, after in zip(firsts, afters, strict=True)]


RULERS = {WordList.kind: WordList}


@dataclass(frozen=True)
class Dial:
    """A shipped dial has no `ruler` of its own: the annotator's lexicon and weights measure it."""

    name: str
    levels: int
    ruler: WordList | None = None

    def __post_init__(self) -> None:
        if self.ruler is None and self.name not in LEVELS:
            raise UserError(f"{self.name!r} is no dial; choose among {', '.join(LEVELS)}, or give a dial's JSON file.")
        if self.ruler and not re.fullmatch("[a-z][a-z0-9]{0,19}", self.name):
            raise UserError(f"{self.name!r} cannot name a dial; use up to 20 lower-case letters and digits.")
        if self.ruler and self.name in (*LEVELS, *_TAKEN.split()):
            raise UserError(f"the name {self.name} is taken; give your dial another.")
        if self.levels != (made := len(self.ruler.edges) + 1 if self.ruler else LEVELS[self.name]):
            raise UserError(f"the ruler of {self.name} makes {made} levels, not {self.levels!r}; say {made}.")

    @property
    def rate_edges(self) -> Sequence[float]:
        """In hits per 100 tokens; empty for a dial that is a score, as `formal` is."""
        return self.ruler.edges if self.ruler and self.ruler.is_rate else RATE_EDGES.get(self.name, ())

    def reachable_levels(self, tokens: int) -> set[int]:
        return reachable_levels(self.name, tokens, self.rate_edges) if self.rate_edges else set(range(self.levels))

    def stored(self) -> dict[str, Any]:
        ruler = self.ruler and {"kind": self.ruler.kind, **asdict(self.ruler)}
        return {"name": self.name, "levels": self.levels, "ruler": ruler}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        ruler = dict(stored["ruler"] or {})
        return cls(stored["name"], stored["levels"], RULERS[ruler.pop("kind")](**ruler) if ruler else None)

    def save(self, path: str | Path) -> None:
        check_replaceable(Path(path), rb'{\s*"format": \d+,\s*"name": "\w+",\s*"levels"', "give the dial a new file")
        write_json(Path(path), self.stored())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:  # not by `read_json`, whose advice is to delete a damaged file: a person may have typed this one
            stored = json.loads(Path(path).expanduser().read_bytes())
            if stored["format"] > FORMAT:
                raise UserError("it comes from a later release; upgrade regdial.")
            return cls.from_stored(stored)
        except UserError as error:
            raise UserError(f"cannot use the dial in {path}: {error}") from None
        except (KeyError, TypeError, ValueError):
            needs = f"format, name, levels and a ruler of the kind {' or '.join(RULERS)}"
            raise UserError(f"{path} is no dial; write a JSON object with {needs}.") from None


SHIPPED_DIALS = tuple(Dial(name, levels) for name, levels in LEVELS.items())


def named_dials(names: Iterable[str | Path]) -> tuple[Dial, ...]:
    """The dials that shipped names and the paths of dial files stand for, in their order. With none, the shipped."""
    dials = []
    for name in map(str, names):
        is_file = name not in LEVELS and Path(name).expanduser().is_file()
        dials.append(Dial.load(name) if is_file else Dial(name, LEVELS.get(name, 0)))
    return tuple(dials) or SHIPPED_DIALS
