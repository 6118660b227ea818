"""Before a run spends anything: a check of its platforms, memory and storage, and a forecast of its time."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from regdial.errors import UserError, notice
from regdial.model_lookup import is_hub_name
from regdial.relay.launching import Platform
from regdial.relay.platforms import open_platform
from regdial.relay.state import Relay, State, current_checkpoint, settings_of
from regdial.relay.stores import FolderStore, NoStore, StoreFull
from regdial.runs.folder import Run
from regdial.series.forecast import T4_PARAMETER_TOKENS_A_SECOND
from regdial.tracks import shape_of

_T4_BYTES = 13 * 10**9  # what the planner will use of its 15
_DOCUMENT_BYTES = 940  # in the store as notebook 04 ends: its input, its finished parts and its shards
_CHECKPOINTS_STORED = 4  # the current one, the one before, the plateau's, and one on its way


def check_reach(relay: Relay, platform: str) -> None:
    """Refuse a platform whose machines cannot reach the store."""
    if open_platform(platform).name != "local" and isinstance(relay.store, FolderStore):
        raise UserError(f"{platform} cannot reach a folder on this machine; give --store a Hub repo, as OWNER/NAME.")


def _base(state: State) -> str:
    return Run(Path(), state["request"]).base


def _shape(state: State) -> Any:
    """The size of the run's model. Of a base, only the config is downloaded."""
    from regdial.llama.folder import read_shape
    from regdial.model_lookup import find_model

    settings = settings_of(state)
    if base := _base(state):
        return replace(read_shape(find_model(base, weights=False)), context=settings.context)
    return shape_of(settings)


def _check_fit(state: State, gpus: int) -> None:
    """Refuse a Llama that `gpus` T4s cannot hold even one window at a time."""
    import torch

    from regdial.llama.model import Shape
    from regdial.training.devices import Device
    from regdial.training.plan import least_memory

    shape = _shape(state)
    if not isinstance(shape, Shape):
        return
    settings = settings_of(state)
    t4 = Device(torch.device("cuda"), "fp16", "T4")
    ranks = min(settings.ranks or gpus, gpus)
    needed = least_memory(shape, settings, t4, ranks)
    if needed > _T4_BYTES:
        cure = "choose a smaller profile, or kaggle-gpu with both its T4s"
        raise UserError(f"the model needs about {needed / 1e9:.0f} GB of a T4, which can spare 13; {cure}.")


def _check_platform(platform: Platform, state: State) -> None:
    """Refuse a platform that lacks credentials, or that cannot train this run."""
    track = settings_of(state).track
    base = _base(state)
    platform.check()
    if platform.device not in ("auto", *track.devices):
        raise UserError(f"a {track.name} run does not train on {platform.name}; choose --platform kaggle-gpu.")
    if platform.device == "cuda":
        _check_fit(state, gpus=2 if platform.name == "kaggle-gpu" else 1)
    if platform.name != "local" and base and not is_hub_name(base):
        raise UserError(f"{platform.name} cannot reach a base on this machine; give --base a Hub repo.")
    if platform.caution:
        notice(f"Note: {platform.caution}")


def _bytes_needed(state: State, parameters: int) -> int:
    """How much more the store will hold at its fullest."""
    settings = settings_of(state)
    trained = parameters // 25 if settings.base else parameters  # adapters are a few per cent of their base
    checkpoint_bytes = 3 * 4 * trained  # weights and two moments, in fp32
    if settings.dialogue:
        checkpoint_bytes *= 2  # the best checkpoint travels with each
    checkpoints_to_come = _CHECKPOINTS_STORED - len(state["checkpoints"])
    if state["plateau"]:
        checkpoints_to_come -= 1
    model_bytes = 2 * 4 * parameters  # the model and its export
    needed = checkpoints_to_come * checkpoint_bytes + model_bytes
    if "04" in state["stages"]:
        return needed
    shard_bytes = 2 * settings.total_steps * settings.step_tokens
    preparation_bytes = 0 if state["prepare_here"] else _DOCUMENT_BYTES * settings.documents
    return max(needed + shard_bytes, preparation_bytes)


def _check_storage(relay: Relay, state: State, parameters: int) -> None:
    needed = _bytes_needed(state, parameters)
    free = relay.with_retries(relay.store.free_bytes)
    if needed > free:
        cure = "free some, or give a paid Hub plan's size with --storage GB"
        raise StoreFull(f"the run needs about {needed / 1e9:.1f} GB and the store has {free / 1e9:.1f}; {cure}.")
    notice(f"Storage: about {needed / 1e9:,.2f} GB more is needed, and {free / 1e9:,.0f} GB is free.")


def _forecast_hours(state: State, parameters: int) -> float:
    """Print and return the hours of training that remain."""
    settings = settings_of(state)
    checkpoint = current_checkpoint(state)
    tokens = settings.total_steps * settings.step_tokens
    tokens_seen = checkpoint["tokens_seen"] if checkpoint else 0
    if checkpoint and checkpoint["tokens_per_second"]:
        speed = checkpoint["tokens_per_second"]
        basis = "the speed measured last"
    else:
        speed = T4_PARAMETER_TOKENS_A_SECOND / parameters
        basis = "the published speed of two T4s, scaled by size"
    hours = max(0, tokens - tokens_seen) / speed / 3600
    span = f"about {hours:,.1f}" if hours >= 0.1 else "under 0.1"
    notice(f"Training: {parameters:,} parameters, {tokens:,} tokens; {span} hours to go at {basis}.")
    return hours


def _report_quota(platform: Platform, cap: float | None) -> float:
    """Print and return the hours a week that the run may use on `platform`."""
    quota = platform.quota()
    if quota:
        allowed = min(quota.allowed, cap or math.inf)
        left = f", {quota.left:.1f} left now"
    else:
        allowed = cap or platform.weekly_hours
        left = ""
    if allowed < math.inf:
        notice(f"Quota: {platform.name} has {allowed:g} hours a week{left}.")
    return allowed


def check_run(relay: Relay, state: State) -> None:
    """Refuse a run that its platforms or its store cannot carry, and print what it will cost."""
    platforms = [open_platform(name) for name in state["platforms"]]
    for platform in platforms:
        _check_platform(platform, state)
    parameters = _shape(state).parameters
    _check_storage(relay, state, parameters)
    hours = _forecast_hours(state, parameters)
    weekly_hours = 0.0
    for platform in platforms:
        if "train" in platform.jobs:
            weekly_hours += _report_quota(platform, cap=state["platforms"][platform.name])
    if 0 < weekly_hours < math.inf:
        notice(f"At {weekly_hours:g} hours a week that is {hours / weekly_hours:.1f} weeks.")
    with suppress(NoStore):  # a store is made only once the data has been accepted, so that a refusal leaves none
        if relay.with_retries(relay.store.read).head:
            relay.with_retries(relay.store.create)  # for one that exists, this checks that it is private
