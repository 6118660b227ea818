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
from regdial.dials.register import DIALS, MIN_TOKENS, Register
from regdial.evaluation import quality
from regdial.evaluation.calibration import cut_to_limit, registers_of
from regdial.evaluation.metrics import by_dial, format_interval, interval, request_resamples, spread
from regdial.status import with_progress

WAYS: dict[str, Steering | None] = {"plain": None, "steered": Steering(), "no prefix": Steering(prefix=False)}
_TASK_REQUESTS = 15  # each task has a seed of its own, so the texts do not depend on the number of workers
_SEED_GAP = 1009  # keeps the tasks of one seed apart from those of the next
_MOST_WORKERS = 4  # unless told otherwise, since each holds a copy of the model
_STUFFING = {"slang": "rizz", "abbrev": "tbh", "elong": "sooo", "emoji": "💀"}

_Task = tuple[list[Register], int, Steering | None]  # with its seed
_Team = Callable[[Sequence[_Task]], Iterator[list[tuple[str, float]]]]


@dataclass(frozen=True)
class Requests:
    """`real` has a held-out text for each request that has one; the intervals resample `units` within `strata`."""

    registers: list[Register]
    real: dict[int, str]
    units: np.ndarray
    strata: np.ndarray
    judged: int  # the most texts of each way that the outside model reads
    searched: int = 200  # the most requests for the search with no prefix, which is as slow as steering

    def thinned(self, most: int) -> Self:
        """The same requests, with no more than `most` in those two slow side measures."""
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
    """The published protocol, from what `draw_requests` drew. A document that was drawn twice is one real text."""
    real = documents.with_row_index().unique("document", keep="first", maintain_order=True).select("index", "text")
    units, strata = documents["document"].to_numpy(), documents[names[0]].to_numpy()
    return Requests(registers_of(documents, names), dict(real.rows()), units, strata, judged=600)


def even_grid(held_out: pl.DataFrame, count: int, dials: tuple[Dial, ...] = SHIPPED_DIALS) -> Requests:
    """The first `count` of all the settings of `dials`, in one fixed random order."""
    settings = reach.register_grid(dials)
    registers = [settings[row] for row in np.random.RandomState(0).permutation(len(settings))[:count]]
    texts = dict(zip(registers_of(held_out, [dial.name for dial in dials]), held_out["text"], strict=True))
    real = {row: texts[register] for row, register in enumerate(registers) if register in texts}
    return Requests(registers, real, np.arange(len(registers)), np.zeros(len(registers)), judged=160)


@cache
def stuff_keywords(annotator: Annotator, register: Register) -> str:
    """The cheat: just enough of one word for each rate, after the mix of two fillers that has the formality asked."""
    aim = reach.nearest_possible(annotator, register)
    length = max(reach.shortest_length(aim, annotator.dials), MIN_TOKENS)
    words = []
    listed = {dial.name: next(iter(dial.ruler.cues)) for dial in annotator.dials if dial.ruler and dial.rate_edges}
    for dial, word in (_STUFFING | listed).items():
        if level := aim.get(dial):
            faint = dial == "slang" and level == 1 and length == MIN_TOKENS
            words += ["cap" if faint else word] * math.ceil(annotator.edges[dial][level - 1] * length / 100)
    spare = max(length - len(words) - 1, 0)
    tries = [" ".join(["Consequently"] * n + ["stuff"] * (spare - n) + words) + "." for n in range(spare + 1)]
    for cues in (dial.ruler.cues for dial in annotator.dials if dial.ruler and not dial.rate_edges):
        ends = sorted(cues, key=cues.__getitem__)  # a fitted score is stuffed with its strongest phrases
        openings = [[], *(some for count in (1, 2, 4) for some in (ends[:count], ends[-count:]))]
        tries = [" ".join([*opening, text]) for opening in openings for text in tries[:: 1 + len(tries) // 40]]
    scores = Register.of({dial.name: aim.get(dial.name) or 0 for dial in annotator.dials if not dial.rate_edges})
    missed = [reach.distance(scores, levels) for levels in annotator.registers(annotator.annotate_few(tries))]
    return tries[missed.index(min(missed))]


def _timed_texts(writer: Writer, task: _Task) -> list[tuple[str, float]]:
    registers, seed, steering = task
    timed, started = [], time.perf_counter()
    for text in writer.write_each([("", register) for register in registers], UNGUARDED, seed, steering):
        timed.append((text, time.perf_counter() - started))
        started = time.perf_counter()
    return timed


@cache
def _workers_writer(folder: Path) -> Writer:
    torch.set_num_threads(1)
    return Writer.load(folder)


def _in_worker(folder: Path, task: _Task) -> list[tuple[str, float]]:
    return _timed_texts(_workers_writer(folder), task)


@contextmanager
def steering_team(folder: Path, workers: int) -> Iterator[_Team | None]:
    """Processes that steer with the model in `folder`. A search's steps are too small to share among threads."""
    workers = 1 if torch.cuda.is_available() else workers or min(os.cpu_count() or 1, _MOST_WORKERS)
    with worker_pool(workers) as (parallel_map, _):
        yield partial(parallel_map, partial(_in_worker, folder)) if workers > 1 else None


def write(writer: Writer, requests: Requests, way: str, seeds: Sequence[int], team: _Team | None = None) -> Entry:
    """The texts of one of `WAYS`, or of `cheat` or `real`. A `steering_team` writes the same, sooner."""
    if way == "real":
        return Entry(list(requests.real), [cut_to_limit(writer, list(requests.real.values()))])
    rows = list(range(len(requests.registers)))
    if way == "cheat":
        return Entry(rows, [[stuff_keywords(writer.annotator, register) for register in requests.registers]])
    if way == "no prefix":
        rows, seeds = _evenly(rows, requests.searched), seeds[:1]
    asked, size = [requests.registers[row] for row in rows], _TASK_REQUESTS if WAYS[way] else len(rows)
    starts = range(0, len(rows), size)
    tasks = [(asked[at : at + size], seed + at * _SEED_GAP, WAYS[way]) for seed in seeds for at in starts]
    done = team(tasks) if team and WAYS[way] else map(partial(_timed_texts, writer), tasks)
    texts, seconds = zip(*(pair for _ in with_progress(tasks, f"writing, {way}") for pair in next(done)), strict=True)
    return Entry(rows, [list(texts[at : at + len(rows)]) for at in range(0, len(texts), len(rows))], list(seconds))


def _evenly(items: list, most: int) -> list:
    return items[:: math.ceil(len(items) / most)]


def _levels(annotator: Annotator, register: Register) -> list:
    return [register.get(dial) for dial in annotator.names]


def _register_scores(writer: Writer, requests: Requests, entry: Entry) -> dict[str, Any]:
    annotator, asked = writer.annotator, [requests.registers[row] for row in entry.rows]
    resamples = request_resamples(requests.units[entry.rows], requests.strata[entry.rows])

    def over_seeds(values: Any) -> np.ndarray:
        return np.reshape(values, (len(entry.texts), len(entry.rows), *np.shape(values)[1:])).mean(axis=0)

    measured = [annotator.measure(text) for text in entry.all_texts]
    pairs = zip(asked * len(entry.texts), measured, strict=True)
    errors = np.abs([np.subtract(_levels(annotator, own), _levels(annotator, one.levels)) for own, one in pairs])
    possible = [not reach.obstacle(annotator, register) for register in asked]
    shares = {
        "exact": errors.sum(axis=1) == 0,
        "dead_slang": [any(term.status == "dead" for term in one.terms.values()) for one in measured],
        "repetition": [quality.repetition(quality.readable(text)) for text in entry.all_texts],
        "tokens": [one.tokens for one in measured],
    }
    return {
        "texts": len(measured),
        "rce": by_dial(over_seeds(errors), resamples, annotator.names),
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
            judged = _evenly(read[way].all_texts, requests.judged)
            perplexities[way], rows[way]["judged"] = quality.perplexities(judge.nats(judged)), len(judged)
        rows[way]["perplexity"] = spread(perplexities[way]) if judge else None
    for row in rows.values():
        row["warnings"] = warnings(row, rows.get("real", {}))
    floor = [reach.distance(one, reach.nearest_possible(writer.annotator, one)) for one in requests.registers]

    def stored(entry: Entry) -> list[str | None]:
        unsafe = filters.unsafe_rows(pl.Series(entry.texts[0]))
        return [None if bad or text in copying else text for text, bad in zip(entry.texts[0], unsafe, strict=True)]

    return {
        "dials": writer.annotator.names,
        "requests": len(floor),
        "impossible": sum(map(bool, floor)),
        "least_rce": sum(floor) / len(floor) / len(writer.annotator.names),
        "pairs": pairs,
        "steered_seconds": float(np.median(entries["steered"].seconds)),
        "steered_over_plain": spread(perplexities["steered"] / perplexities["plain"]) if judge else None,
        "rows": rows,
        "samples": {
            "asked": ["".join(map(str, _levels(writer.annotator, one))) for one in requests.registers],
            **{way: stored(entries[way]) for way in ("plain", "steered")},
        },
    }


def table(card: dict[str, Any]) -> pl.DataFrame:
    """The means of a scored card, a row for each way."""
    columns = {"exact": 2, "dead_slang": 3, "repetition": 3, "diversity": 2, "copying": 3, "perplexity": 0, "tokens": 0}
    return pl.DataFrame(
        {"way": way, "texts": row["texts"], "RCE": format_interval(row["rce"]["all"])}
        | {name: f"{row[name]['mean']:.{digits}f}" if row[name] else "" for name, digits in columns.items()}
        | {"warnings": ", ".join(row["warnings"])}
        for way, row in card["rows"].items()
    )
