"""Several ways of meeting the same requests, each scored for register and for what register cannot show.

A row is one way alone, so plain and steered figures are never mixed.
"""

import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from ..corpus import filters
from ..dials import reach
from ..dials.register import DIALS, Register
from ..writing.sampling import Sampling
from ..writing.steering import Steering
from ..writing.writer import Writer
from . import quality
from .cheat import stuffed
from .evaluation import cut_to_limit, registers_of
from .metrics import by_dial, interval, request_resamples, shown, spread

WAYS: dict[str, Steering | None] = {"plain": None, "steered": Steering(), "no prefix": Steering(prefix=False)}
_BASELINE_REQUESTS = 200  # the search with no prefix is as slow as steering, so it gets these many, and one seed


@dataclass(frozen=True)
class Requests:
    """`real` has a held-out text for each request that has one; the intervals resample `units` within `strata`."""

    registers: list[Register]
    real: dict[int, str]
    units: np.ndarray
    strata: np.ndarray
    judged: int  # the most texts of each way that the outside model reads


@dataclass
class Entry:
    """For each seed, a text for each of the requests numbered in `rows`."""

    rows: list[int]
    texts: list[list[str]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    @property
    def all_texts(self) -> list[str]:
        return [text for texts in self.texts for text in texts]


def from_documents(documents: pl.DataFrame) -> Requests:
    """The published protocol, from what `draw_requests` drew. A document that was drawn twice is one real text."""
    real = documents.with_row_index().unique("document", keep="first", maintain_order=True).select("index", "text")
    units, strata = documents["document"].to_numpy(), documents["slang"].to_numpy()
    return Requests(registers_of(documents), dict(real.rows()), units, strata, judged=600)


def even_grid(held_out: pl.DataFrame, count: int) -> Requests:
    """The first `count` of all 960 settings, in one fixed random order."""
    registers = [reach.ALL_SETTINGS[row] for row in np.random.RandomState(0).permutation(960)[:count]]
    texts = {Register(*levels): text for text, *levels in held_out.select("text", *DIALS).iter_rows()}
    real = {row: texts[register] for row, register in enumerate(registers) if register in texts}
    return Requests(registers, real, np.arange(count), np.zeros(count), judged=160)


def write(writer: Writer, requests: Requests, way: str, seeds: Sequence[int]) -> Entry:
    """The texts of one of `WAYS`, or of `cheat` or `real`."""
    if way == "real":
        return Entry(list(requests.real), [cut_to_limit(writer, list(requests.real.values()))])
    rows = list(range(len(requests.registers)))
    if way == "cheat":
        return Entry(rows, [[stuffed(writer.annotator, register) for register in requests.registers]])
    if way == "no prefix":
        rows, seeds = rows[:: -(-len(rows) // _BASELINE_REQUESTS)], seeds[:1]
    entry = Entry(rows)
    for seed in seeds:
        entry.texts.append([])
        started = time.perf_counter()
        for text in writer.write_each([("", requests.registers[row]) for row in rows], Sampling(), seed, WAYS[way]):
            entry.texts[-1].append(text)
            entry.seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
    return entry


def _register_scores(writer: Writer, requests: Requests, entry: Entry) -> dict[str, Any]:
    rows, registers = np.tile(entry.rows, len(entry.texts)), requests.registers
    resamples = request_resamples(requests.units[entry.rows], requests.strata[entry.rows])

    def over_seeds(values: Any) -> np.ndarray:
        return np.reshape(values, (len(entry.texts), len(entry.rows), *np.shape(values)[1:])).mean(axis=0)

    measured = [writer.annotator.measure(text) for text in entry.all_texts]
    errors = np.abs(np.array([astuple(registers[row]) for row in rows]) - [astuple(one.levels) for one in measured])
    possible = [not reach.obstacle(writer.annotator, registers[row]) for row in entry.rows]
    shares = {
        "exact": errors.sum(axis=1) == 0,
        "dead_slang": [any(term.status == "dead" for term in one.terms.values()) for one in measured],
        "repetition": [quality.repetition(quality.readable(text)) for text in entry.all_texts],
        "tokens": [one.tokens for one in measured],
    }
    return {
        "texts": len(rows),
        "rce": by_dial(over_seeds(errors), resamples),
        "rce_by_seed": errors.reshape(len(entry.texts), -1).mean(axis=1).tolist(),
        "rce_where_possible": interval(over_seeds(errors)[possible].mean(axis=1)) if any(possible) else None,
        **{name: interval(over_seeds(values), resamples) for name, values in shares.items()},
    }


def warnings(row: dict[str, Any], real: dict[str, Any]) -> list[str]:
    """How a row's text falls clearly short of real text, whatever its RCE."""
    own, theirs = ({name: (one.get(name) or {}).get("mean", np.nan) for name in _WATCHED} for one in (row, real))
    return [said for name, (said, fails) in _WATCHED.items() if fails(own[name], theirs[name])]


_WATCHED = {
    "repetition": ("repeats itself", lambda own, real: own > real + 0.1),
    "diversity": ("little variety", lambda own, real: own < 0.75 * real),
    "copying": ("copies", lambda own, real: own > real + 0.1),
    "perplexity": ("hard to read", lambda own, real: own > 3 * real),
}


def score(
    writer: Writer, requests: Requests, entries: dict[str, Entry], shards: Path, judge: quality.Judge | None
) -> dict[str, Any]:
    """A row for each entry, and the first seed's texts, less any that copies or is unsafe."""
    entries = {way: entry for way, entry in entries.items() if entry.rows}
    rows = {way: _register_scores(writer, requests, entry) for way, entry in entries.items()}
    read = {way: replace(e, texts=[list(map(quality.readable, t)) for t in e.texts]) for way, e in entries.items()}
    pairs = min(quality.pair_count(texts) for entry in read.values() for texts in entry.texts)
    everything = [text for entry in entries.values() for text in entry.all_texts]
    copies = quality.copied(everything, writer.tokenizer, shards)
    copying = set() if copies is None else {text for text, copy in zip(everything, copies, strict=True) if copy}
    perplexities = {}
    for way, entry in entries.items():
        rows[way]["diversity"] = quality.diversity(read[way].texts, pairs)
        rows[way]["copying"] = None if copies is None else interval([text in copying for text in entry.all_texts])
        if judge:
            texts = read[way].all_texts
            perplexities[way] = quality.perplexities(judge.nats(texts[:: -(-len(texts) // requests.judged)]))
        rows[way]["perplexity"] = spread(perplexities[way]) if judge else None
    for row in rows.values():
        row["warnings"] = warnings(row, rows.get("real", {}))
    floor = [reach.distance(one, reach.nearest_possible(writer.annotator, one)) for one in requests.registers]

    def stored(entry: Entry) -> list[str | None]:
        unsafe = filters.unsafe_rows(pl.Series(entry.texts[0]))
        return [None if bad or text in copying else text for text, bad in zip(entry.texts[0], unsafe, strict=True)]

    return {
        "requests": len(floor),
        "impossible": sum(map(bool, floor)),
        "least_rce": sum(floor) / len(floor) / len(DIALS),
        "pairs": pairs,
        "steered_seconds": median(entries["steered"].seconds),
        "steered_over_plain": spread(perplexities["steered"] / perplexities["plain"]) if judge else None,
        "rows": rows,
        "samples": {
            "asked": ["".join(map(str, astuple(register))) for register in requests.registers],
            **{way: stored(entries[way]) for way in ("plain", "steered")},
        },
    }


def table(card: dict[str, Any]) -> pl.DataFrame:
    """The means of a scored card, a row for each way."""
    columns = {"exact": 2, "dead_slang": 3, "repetition": 3, "diversity": 2, "copying": 3, "perplexity": 0, "tokens": 0}
    return pl.DataFrame(
        {"way": way, "RCE": shown(row["rce"]["all"])}
        | {name: f"{row[name]['mean']:.{digits}f}" if row[name] else "" for name, digits in columns.items()}
        | {"warnings": ", ".join(row["warnings"])}
        for way, row in card["rows"].items()
    )
