"""Measure a text's register. The same text always gets the same levels; sarcasm and quotation are invisible to it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import UserError
from ..files import aside, digest, read_json, write_json
from . import formality
from .lexicon import SHIPPED, Term, read_lexicon, write_lexicon
from .register import AMBIGUOUS_WEIGHT, DIALS, MIN_TOKENS, RATE_EDGES, Register
from .tally import Tallier, Tally
from .words import SHAPES, token_pattern

_VERSION = 1  # of the rules in code; raise it when the same lexicon and weights would measure differently
_DIAL_OF = {"slang": "slang", "slang?": "slang", "abbrev": "abbrev", "abbrev?": "abbrev", "emote": "emoji"}
_TENTHS_ALONE = {"slang": round(10 * AMBIGUOUS_WEIGHT), "abbrev": 0}  # with no unambiguous term of the kind beside it
_SURROGATE = re.compile("[\ud800-\udfff]")


class Evidence(NamedTuple):
    """A span of the text and what it adds to a dial: hits for the four rates, a part of the score for `formal`."""

    start: int
    end: int
    text: str
    dial: str
    weight: float


@dataclass(frozen=True)
class Measurement:
    """`signals` holds the named parts of the formality score, which add up to it; `terms`, the lexicon's rows found."""

    levels: Register
    raw: dict[str, float]
    tokens: int
    evidence: tuple[Evidence, ...]
    signals: dict[str, float]
    terms: dict[Evidence, Term]


class Annotator:
    """A lexicon and formality weights: the ruler that a model learns and is judged by."""

    version = _VERSION

    def __init__(self, terms: Iterable[Term], weights: formality.Weights) -> None:
        self.terms, self.weights = sorted(terms), weights
        self.formal_edges = weights.edges
        self._edges = {dial: np.array(edges) for dial, edges in (RATE_EDGES | {"formal": weights.edges}).items()}
        self._tallier = Tallier(self.terms, weights.words)
        self._word_weights = np.zeros(self._tallier.size)
        self._word_weights[1 : len(weights.words) + 1] = list(weights.words.values())

    @staticmethod
    @cache
    def shipped(classic: bool = False) -> Annotator:
        """The annotator that comes with the package."""
        return Annotator(read_lexicon(SHIPPED), formality.CLASSIC) if classic else Annotator.load(SHIPPED)

    @classmethod
    def load(cls, folder: str | Path) -> Annotator:
        """The annotator that `save` stored in `folder`."""
        path = Path(folder, "annotator.json")
        stored = read_json(path)
        if stored.get("version") != _VERSION:
            raise UserError(
                f"{path} follows other rules than this release (version {_VERSION}); run notebook 03 again."
            )
        try:
            weights = formality.Weights(stored["signals"], stored["words"], tuple(stored["edges"]))
            annotator = cls(read_lexicon(path.parent), weights)
            if annotator.digest == stored["digest"]:
                return annotator
        except (KeyError, TypeError):
            pass
        raise UserError(
            f"{path.parent} is damaged or was edited; run notebook 03 again, and change terms with --terms."
        )

    def save(self, folder: str | Path) -> None:
        """Store the lexicon, weights and edges."""
        with aside(Path(folder)) as scratch:
            write_lexicon(scratch, self.terms)
            write_json(
                scratch / "annotator.json", {"version": _VERSION, "digest": self.digest, **self.weights._asdict()}
            )

    @cached_property
    def digest(self) -> str:
        """Changes whenever the rules, the lexicon or the weights do."""
        return digest([_VERSION, self.terms, self.weights])

    def measure(self, text: str) -> Measurement:
        """The levels of one text, with the evidence for them."""
        found = list(token_pattern().finditer(text))
        tally = self._tallier.of_tokens([token[0] for token in found])
        raw, parts = self._raw(tally)

        def span(first: int, after: int, dial: str, weight: float) -> Evidence:
            start, end = found[first].start(), found[after - 1].end()
            return Evidence(start, end, text[start:end], dial, float(weight))

        terms = {}
        for first, after, index in zip(*tally.matches, strict=True):
            if dial := _DIAL_OF.get((term := self.terms[index]).kind):
                tenths = _TENTHS_ALONE[dial] if term.kind.endswith("?") and not tally.counts[dial][0] else 10
                if tenths:
                    terms[span(first, after, dial, tenths / 10)] = term
        worth = formality.scale(tally.counts)[0] / formality.WORD_UNIT
        by_token = {
            "emoji": tally.shape == SHAPES.index("emoji"),
            "elong": tally.runs,
            "formal": self._word_weights[tally.word] * worth,
        }
        spans = [span(at, at + 1, dial, row[at]) for dial, row in by_token.items() for at in row.nonzero()[0].tolist()]
        return Measurement(
            Register(*(self._levels(dial, raw[dial]).item() for dial in DIALS)),
            {dial: raw[dial].item() for dial in DIALS},
            tally.counts["tokens"].item(),
            tuple(sorted([*terms, *spans])),
            {name: part.item() for name, part in parts.items() if part[0]},
            terms,
        )

    def annotate(self, texts: Sequence[str] | pl.Series) -> pl.DataFrame:
        """A row for each text: a level for each dial, `<dial>_raw`, and `tokens`. A missing text counts as empty."""
        try:
            series = pl.Series(texts, dtype=pl.String)
        except UnicodeEncodeError:
            series = pl.Series([_SURROGATE.sub("\ufffd", text or "") for text in texts])
        return pl.concat(map(self._frame, self._tallier.of_texts(series.fill_null(""))), rechunk=True)

    def annotate_few(self, texts: Sequence[str]) -> pl.DataFrame:
        """`annotate` without its few milliseconds of set-up, for a handful of texts at a time."""
        return self._frame(self._tallier.of_tokens(*map(token_pattern().findall, texts)))

    def _frame(self, tally: Tally) -> pl.DataFrame:
        raw, _ = self._raw(tally)
        columns = {dial: self._levels(dial, raw[dial]).astype(np.int8) for dial in DIALS}
        columns |= {f"{dial}_raw": raw[dial] for dial in DIALS}
        return pl.DataFrame(columns | {"tokens": tally.counts["tokens"].astype(np.int32)})

    def _levels(self, dial: str, raw: np.ndarray) -> np.ndarray:
        return self._edges[dial].searchsorted(raw, side="right")

    def _raw(self, tally: Tally) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each dial's raw value, and the parts of the formality score."""
        counts = tally.counts
        tenths = {"emoji": 10 * (counts["emoji"] + counts["emote"]), "elong": 10 * counts["runs"]}
        for dial, alone in _TENTHS_ALONE.items():  # whole tenths, so that a rate lands exactly on an edge
            tenths[dial] = 10 * counts[dial] + counts[f"{dial}?"] * np.where(counts[dial], 10, alone)
        floor = np.maximum(counts["tokens"], MIN_TOKENS)
        raw = {dial: 10 * hits / floor for dial, hits in tenths.items()}

        classic = self.weights.classic
        values = formality.classic_signals(counts, tenths["abbrev"] / 10) if classic else formality.signals(counts)
        parts = {name: values[name] * weight for name, weight in self.weights.signals.items()}
        words = np.bincount(tally.document, self._word_weights.take(tally.word), len(floor))
        parts["words"] = words * formality.scale(counts) / formality.WORD_UNIT
        total = np.round(sum(parts.values()), 9)
        score = np.clip(total, 0, 1)
        parts["clipped to 0-1"] = score - total
        raw["formal"] = score
        if not classic:  # the ratings hold no emoji, so this is a rule and not a fit
            ceiling = np.where(raw["emoji"] >= RATE_EDGES["emoji"][1], self.formal_edges[1] - 0.01, 1)
            raw["formal"] = np.minimum(score, ceiling)
            parts["emoji ceiling"] = raw["formal"] - score
        return raw, parts
