"""Tokens a second, and the hours that each profile would train for here.

A profile is timed on its own model, micro-batch and ranks, uncompiled. Where time does not allow that, its speed is
the last timed one's, scaled by the arithmetic that a token takes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from regdial.checkup.probes import on_ranks, random_batch
from regdial.checkup.runner import Finding
from regdial.errors import UserError
from regdial.llama.config import Shape
from regdial.settings import PROFILES, Settings
from regdial.settings.tracks import LLAMA, TrackSpec
from regdial.tokens.loader import Batch
from regdial.training import devices, distributed
from regdial.training.plan import make_plan
from regdial.training.track import Learning

_PASSES = 1, 1, 3  # in the steps taken; the first warms up
_BUILD_SECONDS = 2e-8  # for each parameter, to draw the first weights
_CARRIED = ("device", "precision", "fsdp", "deterministic")  # from the user's settings to every profile


@dataclass(frozen=True)
class Trial:
    """How to time a profile without taking a whole step of it."""

    parameters: int
    flops_per_token: int
    pass_tokens: int  # on all ranks together
    learner: Callable[[], Learning]
    batch: Callable[[int], Batch]  # of so many passes
    fsdp: bool = False


def step_seconds(trial: Trial, passes: int) -> float:
    """Of a step of so many passes. Steps of one pass and of three tell the cost of a pass from that of the update."""
    learner, seconds = trial.learner(), []
    for count in _PASSES:
        batch, started = trial.batch(min(count, passes)), time.perf_counter()
        learner.train_step(batch, 1e-4)
        seconds.append(time.perf_counter() - started)
    _, one, most = seconds
    each = max(most - one, most / 3) / 2  # on a busy machine the longer step can seem no longer
    return most + max(passes - _PASSES[-1], 0) * each


def _line(name: str, row: dict[str, Any]) -> str:
    if "refused" in row:
        return f"  {name:<19}does not fit: {row['refused']}"
    how = ("timed" if row["timed"] else "estimated") + ", with FSDP2" * row["fsdp"]
    return f"  {name:<19}{row['tokens_per_second']:>10,.0f} tokens/s{row['hours']:>12,.2f} hours   {how}"


def forecast(track: TrackSpec, trial_of: Callable[[Settings], Trial], asked: Settings, seconds: float) -> Finding:
    """A row for each profile of `track`, smallest first."""
    until, hardware = time.monotonic() + 0.7 * seconds, f"{distributed.world_size()} x {devices.choose(asked).name}"
    carried: dict[str, Any] = {name: getattr(asked, name) for name in _CARRIED} | {"compile": "off"}
    profiles = {name: replace(one, **carried) for name, one in PROFILES.items() if one.track is track}
    rows: dict[str, dict[str, Any]] = {name: {} for name in profiles}
    trials, flops_per_second = {}, 0.0
    for name, settings in profiles.items():  # planned while the device is still empty
        try:
            trials[name] = trial_of(settings)
        except UserError as error:
            rows[name]["refused"] = str(error)
    for name, trial in trials.items():
        settings, work = profiles[name], sum(_PASSES) * trial.pass_tokens * trial.flops_per_token
        cost = _BUILD_SECONDS * trial.parameters + work / flops_per_second if flops_per_second else 0
        if timed := not cost or time.monotonic() + 2 * cost < until:
            taken = step_seconds(trial, -(-settings.step_tokens // trial.pass_tokens))
            flops_per_second = trial.flops_per_token * settings.step_tokens / taken
        rate = flops_per_second / trial.flops_per_token
        hours = settings.steps * settings.step_tokens / rate / 3600
        rows[name] = {"tokens_per_second": rate, "hours": hours, "timed": timed, "fsdp": trial.fsdp}
    lines = [f"training on {hardware}, uncompiled:", *(_line(name, row) for name, row in rows.items())]
    return Finding("ok", "\n".join(lines), {"hardware": hardware, "profiles": rows})


def _trial(settings: Settings) -> Trial:
    shape = Shape.of(settings)
    plan = make_plan(shape, settings, devices.choose(settings), distributed.world_size())
    flops, windows = (
        shape.flops_per_token + 2 * shape.block_weights * settings.recompute,
        plan.micro_batch * distributed.world_size(),
    )
    learner = partial(distributed.Leader, shape, settings, plan)
    return Trial(
        shape.parameters, flops, windows * shape.context, learner, lambda n: random_batch(shape, n * windows), plan.fsdp
    )


def speed(settings: Settings, seconds: float) -> Finding | None:
    return on_ranks(distributed.choose_world_size(settings), partial(forecast, LLAMA, _trial, settings, seconds))
