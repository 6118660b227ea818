"""Measure a text's register. The same text always gets the same levels; sarcasm and quotation are invisible to it."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from itertools import islice
from operator import add
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from regdial.corpus.repair import fix_matching
from regdial.dials import formality
from regdial.dials.dial import SHIPPED_DIALS, Dial, own_dials
from regdial.dials.evidence import TENTHS_ALONE, Evidence, Hit, find_hits, locate_hits
from regdial.dials.lexicon import SHIPPED, Term, read_lexicon, write_lexicon
from regdial.dials.register import MIN_TOKENS, RATE_EDGES, Register, checked_level
from regdial.dials.tally import Tallier, Tally
from regdial.dials.words import NEEDS_NORMALISING, SHAPES, normalise, to_half_width, token_pattern
from regdial.errors import UserError
from regdial.files import atomic_write, digest, read_json, write_json

_VERSION = 1  # of the rules in code; raise it when the same lexicon and weights would measure differently
_FILES = {"annotator.json", "lexicon.tsv", "findings.json"}  # all that an annotator's folder may hold
_SURROGATE = re.compile("[\ud800-\udfff]")
_FEWEST_IN_BATCH = 50  # texts; fewer are not worth Polars' set-up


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
    """Dials in order, with the lexicon and weights that measure the shipped ones. A model is judged by its own."""

    version = _VERSION

    def __init__(
        self, terms: Iterable[Term], weights: formality.Weights, dials: Iterable[Dial] = SHIPPED_DIALS
    ) -> None:
        self.terms = sorted(terms)
        self.weights = weights
        self.dials = tuple(dials)
        self.names = tuple(dial.name for dial in self.dials)
        self.levels = {dial.name: dial.levels for dial in self.dials}
        if not self.dials or len(self.levels) < len(self.dials):
            raise UserError(f"the dials are [{', '.join(self.names)}]; give at least one, and each name once.")
        self._rulers = {dial.name: dial.ruler for dial in self.dials if dial.ruler}

        # A dial's edges are the raw values at which its levels begin, from level 1 up. They are kept in two forms:
        # tuples are quicker to search for one text, and arrays for many.
        own_edges = {name: ruler.edges for name, ruler in self._rulers.items()}
        self._edge_tuples = RATE_EDGES | {"formal": weights.edges} | own_edges
        self.edges = {name: np.array(self._edge_tuples[name]) for name in self.names}

        # The tallier gives 0 to any word that it does not know, then numbers `weights.words` from 1, and then the
        # lexicon's other words. Only `weights.words` weigh anything.
        self._tallier = Tallier(self.terms, weights.words)
        self._word_weights = np.zeros(self._tallier.size)
        self._word_weights[1 : len(weights.words) + 1] = list(weights.words.values())

    @staticmethod
    @cache
    def shipped(classic: bool = False) -> "Annotator":
        """Load the annotator that comes with the package."""
        if classic:
            return Annotator(read_lexicon(SHIPPED), formality.CLASSIC)
        return Annotator.load(SHIPPED)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load the annotator that `save` stored in `folder`."""
        path = Path(folder, "annotator.json")
        stored = read_json(path)
        if stored.get("version") != _VERSION:
            cure = "run notebook 03 again"
            raise UserError(f"{path} follows other rules than this release (version {_VERSION}); {cure}.")
        with suppress(KeyError, TypeError):
            weights = formality.Weights(stored["signals"], stored["words"], tuple(stored["edges"]))
            dials = map(Dial.from_stored, stored["dials"]) if "dials" in stored else SHIPPED_DIALS
            annotator = cls(read_lexicon(path.parent), weights, dials)
            if annotator.digest == stored["digest"]:
                return annotator
        cure = "run notebook 03 again, and change terms with --terms"
        raise UserError(f"{path.parent} is damaged or was edited; {cure}.")

    def save(self, folder: str | Path) -> None:
        """Store the lexicon, weights and dials, in place of any annotator that is there."""
        if others := {path.name for path in Path(folder).glob("*")} - _FILES:
            raise UserError(f"{folder} holds {min(others)}, which would be lost; give the annotator a new folder.")
        stored = {"version": _VERSION, "digest": self.digest, **self.weights._asdict()} | self._stored_dials()
        with atomic_write(Path(folder)) as scratch:
            write_lexicon(scratch, self.terms)
            write_json(scratch / "annotator.json", stored)

    def _stored_dials(self) -> dict[str, list]:
        """The shipped dials are left out, so that an annotator of release 0.1.0 keeps its digest."""
        return {} if self.dials == SHIPPED_DIALS else {"dials": [dial.stored() for dial in self.dials]}

    @cached_property
    def digest(self) -> str:
        """A hash that changes whenever the rules, the lexicon, the weights or the dials do."""
        return digest([_VERSION, self.terms, self.weights, *self._stored_dials().values()])

    def with_dials(self, dials: Iterable[Dial | str | Path]) -> "Annotator":
        """Make an annotator with more dials, or their files, after these. One that it has already changes nothing."""
        known = {dial.name: dial for dial in self.dials}
        for dial in own_dials(dials):
            if known.setdefault(dial.name, dial) != dial:
                cure = "leave one out, or fit yours under another name"
                raise UserError(f"two different dials are named {dial.name}, and a model keeps its own; {cure}.")
        return self if len(known) == len(self.dials) else _build_with_dials(self, tuple(known.values()))

    def check(self, register: Register) -> Register:
        """Return `register`, or refuse it if it sets a dial or a level that this annotator lacks."""
        for dial, level in register.items():
            if dial not in self.levels:
                cure = f"choose among {', '.join(self.names)}, or add its file with --dial"
                raise UserError(f"this model has no dial {dial[:40]}; {cure}.")
            checked_level(dial, level, self.levels[dial])
        return register

    def restrict(self, register: Register) -> Register:
        """Drop from `register` the dials that this annotator lacks, as a preset may have."""
        return Register.of((dial, level) for dial, level in register.items() if dial in self.levels)

    def registers(self, annotated: pl.DataFrame) -> list[Register]:
        """Read the levels in each row of a frame that has this annotator's columns."""
        return [Register.of(row) for row in annotated.select(self.names).iter_rows(named=True)]

    def measure(self, text: str, *, evidence: bool = True) -> Measurement:
        """Measure one text, and find the evidence for its levels. Leaving that out saves a third of the time."""
        if not isinstance(text, str):
            raise UserError(f"measure takes one text, not a {type(text).__name__}; for many, use annotate.")
        return self._measure_alone(text, self.names if evidence else ())

    def measure_all(self, texts: Sequence[str], *, evidence_of: Container[str] = ()) -> list[Measurement]:
        """Do as `measure` for each text, several times as fast. Only the dials in `evidence_of` get evidence."""
        batch = [text for text in dict.fromkeys(texts) if _is_normal(text)]
        found = {}
        if len(batch) >= _FEWEST_IN_BATCH:
            found = dict(zip(batch, self._measure_together(batch, evidence_of), strict=True))
        return [found.get(text) or self._measure_alone(text, evidence_of) for text in texts]

    def _measure_alone(self, text: str, evidence_of: Container[str]) -> Measurement:
        tally = self._tallier.of_one(_split_tokens(text))
        values, parts = self._raw_values(tally)
        for name, ruler in self._rulers.items():
            values[name] = ruler.raw([normalise(text)])[0]
        raw = {dial: float(values[dial]) for dial in self.names}
        levels = tuple(bisect_right(self._edge_tuples[dial], raw[dial]) for dial in self.names)
        hits = self._find_hits(tally, [text], evidence_of)
        spans, terms = locate_hits(text, hits.get(0, ()))
        signals = {name: float(part) for name, part in parts.items() if part}
        return Measurement(_register_of(self.names, levels), raw, tally.counts["tokens"], spans, signals, terms)

    def _measure_together(self, texts: list[str], evidence_of: Container[str]) -> Iterator[Measurement]:
        done = 0
        for tally in self._tallier.of_texts(pl.Series(texts)):
            lengths = tally.counts["tokens"].tolist()
            batch = texts[done : done + len(lengths)]
            done += len(batch)
            values, parts = self._raw_values(tally)
            values |= {name: ruler.raw(batch) for name, ruler in self._rulers.items()}
            raw_rows = _to_rows(values[dial] for dial in self.names)
            level_rows = _to_rows(self.edges[dial].searchsorted(values[dial], side="right") for dial in self.names)
            signal_rows = _nonzero_by_row(parts)
            hits = self._find_hits(tally, batch, evidence_of)
            for row, text in enumerate(batch):
                levels = _register_of(self.names, level_rows[row])
                raw = dict(zip(self.names, raw_rows[row], strict=True))
                spans, terms = locate_hits(text, hits.get(row, ()))
                yield Measurement(levels, raw, lengths[row], spans, signal_rows[row], terms)

    def _find_hits(self, tally: Tally, texts: list[str], evidence_of: Container[str]) -> dict[int, list[Hit]]:
        """Find the tokens that move those dials in each of `texts`, by the text's number."""
        dials = [dial for dial in self.names if dial in evidence_of]
        if not dials:
            return {}
        worth = np.atleast_1d(formality.occurrence_worth(tally.counts) / formality.WORD_UNIT)
        token_weights = {
            "emoji": tally.shape == SHAPES.index("emoji"),
            "elong": tally.runs,
            "formal": self._word_weights[tally.word] * worth[tally.document],
        }
        hits = find_hits(tally, self.terms, token_weights, dials)
        for name in self._rulers.keys() & dials:
            for row, text in enumerate(texts):
                spans = self._rulers[name].evidence(_split_tokens(text))
                hits[row] += [Hit(first, after, name, weight) for first, after, weight in spans]
        return hits

    def annotate(self, texts: Sequence[str] | pl.Series) -> pl.DataFrame:
        """Make a row for each text: a level for each dial, `<dial>_raw`, and `tokens`. A missing text is empty."""
        series = fix_matching(_to_series(texts).fill_null(""), NEEDS_NORMALISING, normalise)
        return self._build_frame(self._tallier.of_texts(series), series)

    def annotate_few(self, texts: Sequence[str]) -> pl.DataFrame:
        """Do as `annotate` without its few milliseconds of set-up, for a handful of texts at a time."""
        if isinstance(texts, str):
            texts = [texts]
        texts = [normalise(text) for text in texts]
        tally = self._tallier.of_tokens(*map(token_pattern().findall, texts))
        return self._build_frame([tally], texts)

    def _build_frame(self, tallies: Iterable[Tally], texts: Sequence[str] | pl.Series) -> pl.DataFrame:
        batches = []
        for tally in tallies:
            values, _ = self._raw_values(tally)
            batches.append(values | {"tokens": tally.counts["tokens"]})
        raw = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        raw |= {name: ruler.raw(texts) for name, ruler in self._rulers.items()}
        columns = {dial: self.edges[dial].searchsorted(raw[dial], side="right").astype(np.int8) for dial in self.names}
        columns |= {f"{dial}_raw": raw[dial] for dial in self.names}
        columns["tokens"] = raw["tokens"].astype(np.int32)
        return pl.DataFrame(columns)

    def _raw_values(self, tally: Tally) -> tuple[dict[str, Any], dict[str, Any]]:
        """Compute each shipped dial's raw value, and the parts of the formality score."""
        xp = formality.arithmetic(tally.counts)
        tenths = _count_tenths_of_hits(tally.counts, xp)
        tokens = xp.maximum(tally.counts["tokens"], MIN_TOKENS)
        raw = {dial: 10 * hits / tokens for dial, hits in tenths.items()}

        parts = self._formality_parts(tally, tenths["abbrev"] / 10, xp)
        total = xp.round(reduce(add, parts.values()), 9)  # not `sum`, which adds floats and arrays in different ways
        score = xp.clip(total, 0, 1)
        parts["clipped to 0-1"] = score - total
        raw["formal"] = score
        if not self.weights.classic:  # the ratings hold no emoji, so this is a rule and not a fit
            ceiling = xp.where(raw["emoji"] >= RATE_EDGES["emoji"][1], self.weights.edges[1] - 0.01, 1)
            raw["formal"] = xp.minimum(score, ceiling)
            parts["emoji ceiling"] = raw["formal"] - score
        return raw, parts

    def _formality_parts(self, tally: Tally, abbreviations: Any, xp: Any) -> dict[str, Any]:
        """Weigh each signal, and add the part that the words' own weights make."""
        counts = tally.counts
        if self.weights.classic:
            signals = formality.classic_signals(counts, abbreviations)
        else:
            signals = formality.signals(counts)
        parts = {name: signals[name] * weight for name, weight in self.weights.signals.items()}

        word_weights = self._word_weights.take(tally.word)
        word_sums: Any
        if xp is np:
            word_sums = np.bincount(tally.document, word_weights, len(counts["tokens"]))
        else:
            word_sums = np.bincount(tally.document, word_weights, 1).item()
        parts["words"] = word_sums * formality.occurrence_worth(counts) / formality.WORD_UNIT
        return parts


def _split_tokens(text: str) -> list[str]:
    tokens = token_pattern().findall(to_half_width(text))
    return tokens if text.isascii() else [normalise(token) for token in tokens]


def _is_normal(text: str) -> bool:
    """Whether Polars, given the text as it is, finds the tokens of `_split_tokens`."""
    return text.isascii() or (normalise(text) == text and not _SURROGATE.search(text))


@lru_cache(maxsize=4096)
def _register_of(names: tuple[str, ...], levels: tuple[int, ...]) -> Register:
    return Register.of(zip(names, levels, strict=True))


def _to_rows(columns: Iterable[np.ndarray]) -> list[tuple]:
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _nonzero_by_row(columns: dict[str, np.ndarray]) -> list[dict[str, float]]:
    """Make a dict of each row, without its zeros."""
    table = np.column_stack(list(columns.values()))
    rows, places = table.nonzero()
    names = np.array(list(columns), object)[places].tolist()
    pairs = zip(names, table[rows, places].tolist(), strict=True)
    return [dict(islice(pairs, count)) for count in np.count_nonzero(table, axis=1).tolist()]


def _count_tenths_of_hits(counts: formality.Counts, xp: Any) -> dict[str, Any]:
    """Count each rate's hits in whole tenths, so that a rate can land exactly on an edge."""
    tenths = {"emoji": 10 * (counts["emoji"] + counts["emote"]), "elong": 10 * counts["runs"]}
    for dial, alone in TENTHS_ALONE.items():
        each_ambiguous = xp.where(counts[dial], 10, alone)
        tenths[dial] = 10 * counts[dial] + counts[f"{dial}?"] * each_ambiguous
    return tenths


def _to_series(texts: Sequence[str] | pl.Series) -> pl.Series:
    if hasattr(texts, "columns") or hasattr(texts, "column_names") or isinstance(texts, dict):
        raise UserError('annotate takes texts, not a table; give it the column that holds them, as frame["text"].')
    if isinstance(texts, str):
        texts = [texts]
    try:
        return pl.Series(texts, dtype=pl.String)
    except TypeError:
        raise UserError("annotate takes texts; convert each value with str(), or leave it out.") from None
    except UnicodeEncodeError:
        return pl.Series([_SURROGATE.sub("\ufffd", text or "") for text in texts])


@lru_cache(maxsize=8)
def _build_with_dials(base: Annotator, dials: tuple[Dial, ...]) -> Annotator:
    """This is cached, since building an annotator takes as long as measuring a few hundred texts."""
    return Annotator(base.terms, base.weights, dials)
