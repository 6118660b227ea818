"""Instruments for the speed notebook. Contestants take turns, so that a busy spell on the machine slows them alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, cycle, islice
from statistics import median
from typing import Any, Protocol

import numpy as np
import polars as pl
import torch

from ..dials.register import Register
from ..run.settings import Settings
from ..tokens.loader import Batch, Loader
from ..tokens.shards import pack
from ..tokens.tokenizer import Tokenizer
from ..training.progress import learning_rate, plateau_steps

_TICKS = 1_000_000  # a race follows the schedule by the clock, in this many parts


class Contestant(Protocol):
    def learn(self, batch: Batch, rate: float) -> tuple[float, bool]: ...
    def assess(self, batch: Batch) -> float: ...


def packed_batches(documents: pl.DataFrame, tokenizer: Tokenizer, context: int, windows: int) -> Callable[[int], Batch]:
    """Batch number n of `documents`, with their prefixes, packed into windows of any length."""
    documents = documents.sample(min(len(documents), 5000), shuffle=True, seed=0)
    rows = zip(documents["text"], documents.select(list(tokenizer.levels)).iter_rows(named=True), strict=True)
    framed = (tokenizer.prefix(Register.of(levels)) + tokenizer.encode(text) for text, levels in rows)
    stock = list(pack(framed, context, tokenizer.end, tokenizer.pad))
    return lambda n: Batch.of(np.array(list(islice(cycle(stock), n * windows, (n + 1) * windows))), tokenizer)


def in_turns(calls: Mapping[str, Callable[[int], Any]], rounds: int, warmup: int = 1) -> dict[str, float]:
    """The median seconds of each call, which is given the round's number. The first rounds are not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(warmup + rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            call(number)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: median(taken[warmup:]) for name, taken in seconds.items()}


def matmul_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The most floating-point operations a second that a few square matrix products reach."""
    rates = []
    for size in (1024, 2048) if device.type == "cpu" else (4096, 8192):
        a, product = (torch.randn(size, size).to(device, dtype) for _ in range(2))
        multiply = partial(lambda a, product, _: torch.mm(a, a.T, out=product), a, product)
        rates += [2 * size**3 / in_turns({"product": multiply}, rounds=3)["product"] for _ in range(10)]
    return max(rates)


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """The most tensor memory in use during `call`, beyond what was in use before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]  # type: ignore[union-attr]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def race(
    build: Callable[[], Contestant],
    loader: Loader,
    settings: Settings,
    seconds: float,
    target: float | None = None,
    give_up: float = 0.0,
) -> list[dict[str, float]]:
    """Train on the ramp stage with the settings' schedule stretched over `seconds`; returns the validation curve.

    Building the contestant, and any compiling, is on the clock; validating is not. With a `target` the run ends when it
    gets there, and if the schedule runs out first it goes on at the final rate until `give_up` seconds.
    """
    validation = loader.validation("ramp", 128)
    loader.cursor["ramp"] = settings.seed * loader.windows["ramp"]  # each seed reads in another epoch's order
    clocked = replace(settings, steps=_TICKS, warmup_steps=round(_TICKS * settings.warmup_steps / settings.steps))
    started = time.perf_counter()
    contestant, curve, tokens = build(), [], 0
    spent = time.perf_counter() - started
    early, late = np.arange(0.2, 0.85, 0.2), np.arange(0.9 if target else 1.0, max(give_up / seconds, 1) + 1e-9, 0.025)
    for mark in seconds * np.concatenate([early, late]):
        while spent < mark:
            started = time.perf_counter()
            batch = loader.take("ramp", settings.batch)
            contestant.learn(batch, learning_rate(int(_TICKS * spent / seconds), clocked, plateau_steps(clocked)))
            spent, tokens = spent + time.perf_counter() - started, tokens + batch.inputs.size
        curve.append({"seconds": spent, "tokens": tokens, "loss": contestant.assess(validation)})
        if target and curve[-1]["loss"] <= target:
            break
    return curve
