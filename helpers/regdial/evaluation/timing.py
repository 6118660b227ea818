"""Measure the time and the memory that calls take."""

import time
from collections.abc import Callable, Mapping
from itertools import accumulate
from statistics import median
from typing import Any

import torch


def time_in_turns(calls: Mapping[str, Callable[[int], Any]], rounds: int, warmup: int = 1) -> dict[str, float]:
    """Return the median seconds of each call, which is given the round's number. The first rounds are not counted.

    The calls take turns, so that a busy spell on the machine slows them alike.
    """
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(warmup + rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            call(number)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: median(taken[warmup:]) for name, taken in seconds.items()}


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """Return the most tensor memory in use during `call`, beyond what was in use before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]  # type: ignore[union-attr]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))  # freeing is a negative count
