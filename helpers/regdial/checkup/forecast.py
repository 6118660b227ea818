"""Tokens a second, and the hours that each profile would train for here.

A profile is timed on its own model, micro-batch and ranks, uncompiled. Where time does not allow that, its speed is
the last timed one's, scaled by the arithmetic that a token takes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

from regdial.checkup.probes import on_ranks, random_batch
from regdial.checkup.result import CheckResult
from regdial.errors import UserError
from regdial.llama.config import Shape
from regdial.settings import PROFILES, Settings
from regdial.settings.tracks import LLAMA, TrackSpec
from regdial.tokens.loader import Batch
from regdial.training import devices, distributed
from regdial.training.plan import make_plan
from regdial.training.track import Trainable

_PASSES = (1, 1, 3)  # in the steps taken; the first warms up
_BUILD_SECONDS = 2e-8  # for each parameter, to draw the first weights
_CARRIED = ("device", "precision", "fsdp", "deterministic")  # from the user's settings to every profile


@dataclass(frozen=True)
class Trial:
    """How to time a profile without taking a whole step of it."""

    parameters: int
    flops_per_token: int
    pass_tokens: int  # on all ranks together
    learner: Callable[[], Trainable]
    batch: Callable[[int], Batch]  # of so many passes
    fsdp: bool = False


def step_seconds(trial: Trial, passes: int) -> float:
    """Estimate the time of a step of `passes`. Steps of one pass and of three tell a pass's cost from the update's."""
    learner = trial.learner()
    seconds = []
    for count in _PASSES:
        batch = trial.batch(min(count, passes))
        started = time.perf_counter()
        learner.train_step(batch, 1e-4)
        seconds.append(time.perf_counter() - started)
    _, short_step, long_step = seconds
    per_pass = max(long_step - short_step, long_step / 3) / 2  # on a busy machine the long step can seem no longer
    return long_step + max(passes - _PASSES[-1], 0) * per_pass


def _format_row(name: str, row: dict[str, Any]) -> str:
    if "refused" in row:
        return f"  {name:<19}does not fit: {row['refused']}"
    how = "timed" if row["timed"] else "estimated"
    if row["fsdp"]:
        how += ", with FSDP2"
    return f"  {name:<19}{row['tokens_per_second']:>10,.0f} tokens/s{row['hours']:>12,.2f} hours   {how}"


def _has_time_for(trial: Trial, flops_per_second: float, deadline: float) -> bool:
    """The first trial is always timed. A later one is if twice its expected time is left."""
    if not flops_per_second:
        return True
    flops = sum(_PASSES) * trial.pass_tokens * trial.flops_per_token
    expected = _BUILD_SECONDS * trial.parameters + flops / flops_per_second
    return time.monotonic() + 2 * expected < deadline


def forecast(track: TrackSpec, trial_of: Callable[[Settings], Trial], asked: Settings, seconds: float) -> CheckResult:
    """Report a row for each profile of `track`, smallest first."""
    deadline = time.monotonic() + 0.7 * seconds
    hardware = f"{distributed.world_size()} x {devices.choose(asked).name}"
    carried: dict[str, Any] = {name: getattr(asked, name) for name in _CARRIED} | {"compile": "off"}
    profiles = {name: replace(one, **carried) for name, one in PROFILES.items() if one.track is track}
    rows: dict[str, dict[str, Any]] = {name: {} for name in profiles}
    trials = {}
    for name, settings in profiles.items():  # planned while the device is still empty
        try:
            trials[name] = trial_of(settings)
        except UserError as error:
            rows[name]["refused"] = str(error)

    flops_per_second = 0.0
    for name, trial in trials.items():
        settings = profiles[name]
        timed = _has_time_for(trial, flops_per_second, deadline)
        if timed:
            passes = ceil(settings.step_tokens / trial.pass_tokens)
            flops_per_second = trial.flops_per_token * settings.step_tokens / step_seconds(trial, passes)
        tokens_per_second = flops_per_second / trial.flops_per_token
        hours = settings.steps * settings.step_tokens / tokens_per_second / 3600
        rows[name] = {"tokens_per_second": tokens_per_second, "hours": hours, "timed": timed, "fsdp": trial.fsdp}
    lines = [f"training on {hardware}, uncompiled:", *(_format_row(name, row) for name, row in rows.items())]
    return CheckResult("ok", "\n".join(lines), {"hardware": hardware, "profiles": rows})


def _llama_trial(settings: Settings) -> Trial:
    shape = Shape.of(settings)
    ranks = distributed.world_size()
    plan = make_plan(shape, settings, devices.choose(settings), ranks)
    windows = plan.micro_batch * ranks
    flops = shape.flops_per_token
    if settings.recompute:  # the blocks' forward pass runs twice
        flops += 2 * shape.block_weights
    return Trial(
        parameters=shape.parameters,
        flops_per_token=flops,
        pass_tokens=windows * shape.context,
        learner=partial(distributed.Leader, shape, settings, plan),
        batch=lambda passes: random_batch(shape, passes * windows),
        fsdp=plan.fsdp,
    )


def speed(settings: Settings, seconds: float) -> CheckResult | None:
    return on_ranks(distributed.choose_world_size(settings), partial(forecast, LLAMA, _llama_trial, settings, seconds))
