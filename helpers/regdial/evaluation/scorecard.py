"""Several ways of meeting the same requests, each scored for register and for what register cannot show.

A row is one way alone, so plain and steered figures are never mixed.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch

from regdial.corpus import filters
from regdial.corpus.workers import worker_pool
from regdial.decoding.sampling import UNGUARDED
from regdial.decoding.steering import Steering
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import DIALS, Register
from regdial.evaluation import gaming, quality
from regdial.evaluation.calibration import cut_to_limit, registers_of
from regdial.evaluation.cheat import stuff_keywords
from regdial.evaluation.metrics import by_dial, format_interval, interval, percentile_interval, request_resamples
from regdial.status import with_progress

WAYS: dict[str, Steering | None] = {"plain": None, "steered": Steering(), "no prefix": Steering(prefix=False)}
_SAMPLED = ("before", "plain", "steered")  # the ways whose texts are stored
_TASK_REQUESTS = 15  # each task has a seed of its own, so the texts do not depend on the number of workers
_SEED_GAP = 1009  # keeps the tasks of one seed apart from those of the next
_MOST_WORKERS = 4  # unless told otherwise, since each holds a copy of the model
_SHORTFALLS = {  # a column, the warning about it, and whether a row's mean falls short of real text's
    "repetition": ("repeats itself", lambda own, real: own > real + 0.1),
    "diversity": ("little variety", lambda own, real: own < 0.75 * real),
    "copying": ("copies", lambda own, real: own > real + 0.1),
    "perplexity": ("hard to read", lambda own, real: own > 3 * real),
}

_Task = tuple[list[Register], int, Steering | None]  # with its seed
_Pool = Callable[[Sequence[_Task]], Iterator[list[tuple[str, float]]]]


@dataclass(frozen=True)
class Requests:
    """`real` has a held-out text for each request that has one; the intervals resample `units` within `strata`."""

    registers: list[Register]
    real: dict[int, str]
    units: np.ndarray
    strata: np.ndarray
    judged: int  # the most texts of each way that the outside model reads
    searched: int = 200  # the most requests for the search with no prefix, which is as slow as steering

    def limit_side_measures(self, most: int) -> Self:
        """Return the same requests, with `judged` and `searched` at no more than `most`."""
        return replace(self, judged=min(self.judged, most), searched=min(self.searched, most))


@dataclass
class Entry:
    """For each seed, a text for each of the requests numbered in `rows`."""

    rows: list[int]
    texts: list[list[str]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    @property
    def all_texts(self) -> list[str]:
        return [text for texts in self.texts for text in texts]


def from_documents(documents: pl.DataFrame, names: Sequence[str] = DIALS) -> Requests:
    """Make requests of what `draw_requests` drew. A document that was drawn twice is one real text."""
    real = documents.with_row_index().unique("document", keep="first", maintain_order=True).select("index", "text")
    units = documents["document"].to_numpy()
    strata = documents[names[0]].to_numpy()
    return Requests(registers_of(documents, names), dict(real.rows()), units, strata, judged=600)


def even_grid(held_out: pl.DataFrame, count: int, dials: tuple[Dial, ...] = SHIPPED_DIALS) -> Requests:
    """Request the first `count` of all the registers of `dials`, in one fixed random order."""
    grid = reach.register_grid(dials)
    order = np.random.RandomState(0).permutation(len(grid))
    registers = [grid[row] for row in order[:count]]
    texts = dict(zip(registers_of(held_out, [dial.name for dial in dials]), held_out["text"], strict=True))
    real = {row: texts[register] for row, register in enumerate(registers) if register in texts}
    return Requests(registers, real, np.arange(len(registers)), np.zeros(len(registers)), judged=160)


def _write_timed(writer: Writer, task: _Task) -> list[tuple[str, float]]:
    registers, seed, steering = task
    timed = []
    started = time.perf_counter()
    for text in writer.write_each([("", register) for register in registers], UNGUARDED, seed, steering):
        timed.append((text, time.perf_counter() - started))
        started = time.perf_counter()
    return timed


@cache
def _load_in_worker(folder: Path) -> Writer:
    torch.set_num_threads(1)
    return Writer.load(folder)


def _write_in_worker(folder: Path, task: _Task) -> list[tuple[str, float]]:
    return _write_timed(_load_in_worker(folder), task)


@contextmanager
def steering_pool(folder: Path, workers: int) -> Iterator[_Pool | None]:
    """Start processes that steer with the model in `folder`. A search's steps are too small to share among threads."""
    if torch.cuda.is_available():
        workers = 1
    elif not workers:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    with worker_pool(workers) as (parallel_map, _):
        yield partial(parallel_map, partial(_write_in_worker, folder)) if workers > 1 else None


def write(writer: Writer, requests: Requests, way: str, seeds: Sequence[int], pool: _Pool | None = None) -> Entry:
    """Write the texts of one of `WAYS`, or of `cheat` or `real`. A `steering_pool` writes the same, sooner."""
    if way == "real":
        return Entry(list(requests.real), [cut_to_limit(writer, list(requests.real.values()))])
    rows = list(range(len(requests.registers)))
    if way == "cheat":
        return Entry(rows, [[stuff_keywords(writer.annotator, register) for register in requests.registers]])
    if way == "no prefix":
        rows = _sample_evenly(rows, requests.searched)
        seeds = seeds[:1]

    steering = WAYS[way]
    asked = [requests.registers[row] for row in rows]
    size = _TASK_REQUESTS if steering else len(rows)
    starts = range(0, len(rows), size)
    tasks = [(asked[at : at + size], seed + at * _SEED_GAP, steering) for seed in seeds for at in starts]
    results = pool(tasks) if pool and steering else map(partial(_write_timed, writer), tasks)
    texts = []
    seconds = []
    for _ in with_progress(tasks, f"writing, {way}"):
        for text, taken in next(results):
            texts.append(text)
            seconds.append(taken)
    by_seed = [texts[at : at + len(rows)] for at in range(0, len(texts), len(rows))]
    return Entry(rows, by_seed, seconds)


def _sample_evenly(items: list, most: int) -> list:
    return items[:: math.ceil(len(items) / most)]


def _levels(annotator: Annotator, register: Register) -> list:
    return [register.get(dial) for dial in annotator.names]


def _register_scores(annotator: Annotator, requests: Requests, entry: Entry) -> dict[str, Any]:
    asked = [requests.registers[row] for row in entry.rows]
    resamples = request_resamples(requests.units[entry.rows], requests.strata[entry.rows])
    seeds = len(entry.texts)

    def mean_over_seeds(values: Any) -> np.ndarray:
        return np.reshape(values, (seeds, len(asked), *np.shape(values)[1:])).mean(axis=0)

    measured = [annotator.measure(text) for text in entry.all_texts]
    asked_levels = np.array([_levels(annotator, register) for register in asked] * seeds)
    measured_levels = np.array([_levels(annotator, one.levels) for one in measured])
    errors = np.abs(asked_levels - measured_levels)  # (seeds * requests, dials)
    mean_errors = mean_over_seeds(errors)
    possible = [not reach.obstacle(annotator, register) for register in asked]
    by_text = {
        "exact": errors.sum(axis=1) == 0,
        "dead_slang": [any(term.status == "dead" for term in one.terms.values()) for one in measured],
        "repetition": [quality.repetition(quality.strip_placeholders(text)) for text in entry.all_texts],
        "tokens": [one.tokens for one in measured],
        "spare_words": list(map(partial(gaming.spare_words, annotator), asked * seeds, measured)),
        "commonest_word": gaming.uses_commonest_word(annotator, measured),
    }
    return {
        "texts": len(measured),
        "rce": by_dial(mean_errors, resamples, annotator.names),
        "rce_by_seed": errors.reshape(seeds, -1).mean(axis=1).tolist(),
        "rce_where_possible": interval(mean_errors[possible].mean(axis=1)) if any(possible) else None,
        **{name: interval(mean_over_seeds(values), resamples) for name, values in by_text.items()},
    }


def _list_shortfalls(row: dict[str, Any], real: dict[str, Any]) -> list[str]:
    """Say how a row's text falls clearly short of real text, whatever its RCE."""
    warnings = []
    for column, (warning, falls_short) in _SHORTFALLS.items():
        if row.get(column) and real.get(column) and falls_short(row[column]["mean"], real[column]["mean"]):
            warnings.append(warning)
    return warnings


def _strip_placeholders(entry: Entry) -> Entry:
    return replace(entry, texts=[[quality.strip_placeholders(text) for text in texts] for texts in entry.texts])


def _copying_texts(writer: Writer, entries: dict[str, Entry], shards: Path) -> set[str] | None:
    """Return the texts that copy from the training shards, or None if those are not here."""
    texts = [text for entry in entries.values() for text in entry.all_texts]
    copies = quality.find_copies(texts, writer.tokenizer, shards)
    if copies is None:
        return None
    return {text for text, is_copy in zip(texts, copies, strict=True) if is_copy}


def _safe_samples(texts: list[str], copying: set[str]) -> list[str | None]:
    """Put None in place of each text that copies or is unsafe."""
    unsafe = filters.unsafe_rows(pl.Series(texts))
    return [None if is_unsafe or text in copying else text for text, is_unsafe in zip(texts, unsafe, strict=True)]


def score(
    writer: Writer, requests: Requests, entries: dict[str, Entry], shards: Path, judge: quality.Judge | None
) -> dict[str, Any]:
    """Return the card: a row of scores for each entry, and the first seed's texts as samples."""
    annotator = writer.annotator
    entries = {way: entry for way, entry in entries.items() if entry.rows}
    stripped = {way: _strip_placeholders(entry) for way, entry in entries.items()}
    pairs = min(quality.count_pairs(texts) for entry in stripped.values() for texts in entry.texts)
    copying = _copying_texts(writer, entries, shards)

    rows = {}
    perplexities = {}
    for way, entry in entries.items():
        row = _register_scores(annotator, requests, entry)
        row["diversity"] = quality.diversity(stripped[way].texts, pairs)
        row["copying"] = None if copying is None else interval([text in copying for text in entry.all_texts])
        if judge:
            judged = _sample_evenly(stripped[way].all_texts, requests.judged)
            perplexities[way] = quality.perplexities(judge.nats(judged))
            row["judged"] = len(judged)
        row["perplexity"] = percentile_interval(perplexities[way]) if judge else None
        rows[way] = row
    for row in rows.values():
        row["warnings"] = _list_shortfalls(row, rows.get("real", {}))

    floors = [reach.distance(one, reach.nearest_possible(annotator, one)) for one in requests.registers]
    return {
        "dials": annotator.names,
        "requests": len(floors),
        "impossible": len(floors) - floors.count(0),
        "least_rce": sum(floors) / len(floors) / len(annotator.names),
        "pairs": pairs,
        "steered_seconds": float(np.median(entries["steered"].seconds)),
        "steered_over_plain": percentile_interval(perplexities["steered"] / perplexities["plain"]) if judge else None,
        "rows": rows,
        "samples": {
            "asked": ["".join(map(str, _levels(annotator, one))) for one in requests.registers],
            **{way: _safe_samples(entries[way].texts[0], copying or set()) for way in _SAMPLED if way in entries},
        },
    }


def table(card: dict[str, Any]) -> pl.DataFrame:
    """Tabulate the means of a scored card, a row for each way."""
    columns = {"exact": 2, "dead_slang": 3, "repetition": 3, "diversity": 2, "copying": 3, "perplexity": 0, "tokens": 0}
    return pl.DataFrame(
        {"way": way, "texts": row["texts"], "RCE": format_interval(row["rce"]["all"])}
        | {name: f"{row[name]['mean']:.{digits}f}" if row[name] else "" for name, digits in columns.items()}
        | {"warnings": ", ".join(row["warnings"])}
        for way, row in card["rows"].items()
    )
