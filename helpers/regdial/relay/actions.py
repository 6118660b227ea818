"""What the user does to a run: start it, resume it, end its plateau, branch another ending, and bring it home."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from regdial.errors import UserError, notice
from regdial.files import read_json, write_json
from regdial.model_lookup import is_hub_name
from regdial.relay.bundles import restore, send_outputs
from regdial.relay.lease import end_lease
from regdial.relay.ledger import queued
from regdial.relay.packing import share_package
from regdial.relay.platforms import open_platform
from regdial.relay.state import Relay, State, commit_stages, live_holder, new_state, settings_of
from regdial.relay.stores import Blob, FolderStore, NoStore, StoreFull
from regdial.runs.folder import Run
from regdial.settings import Settings, requested_settings
from regdial.settings.tracks import STAGES
from regdial.tracks import shape_of

_PREPARATION = ("01", "02", "03", "04")
_SCHEDULE = ("steps", "decay_share")  # what a second ending may change
_T4_PARAMETER_TOKENS = 125_851_392 * 14_000  # a second: the published 125m run on two T4s
_T4_BYTES = 13 * 10**9  # what the planner will use of its 15
_DOCUMENT_BYTES = 940  # in the store as notebook 04 ends: its input, its finished parts and its shards


def check_reach(relay: Relay, platform: str) -> None:
    if open_platform(platform).name != "local" and isinstance(relay.store, FolderStore):
        raise UserError(f"{platform} cannot reach a folder on this machine; give --store a Hub repo, as OWNER/NAME.")


def _platforms(relay: Relay, names: Sequence[str]) -> dict[str, float | None]:
    """`NAME` or `NAME=HOURS`, checked. Kaggle's CPU sessions come with either accelerator."""
    on_disk, chosen = isinstance(relay.store, FolderStore), dict[str, float | None]()
    for entry in names or ["local" if on_disk else "kaggle-gpu"]:
        name, capped, hours = entry.partition("=")
        if capped and not (hours.replace(".", "", 1).isdecimal() and float(hours)):
            raise UserError(f"--platform {entry} does not give hours a week; write, say, {name}=10.")
        check_reach(relay, name)
        chosen[name] = float(hours) if capped else None
    if any(name.startswith("kaggle-") for name in chosen):
        chosen.setdefault("kaggle-cpu")
    return chosen


def _base(state: State) -> str:
    return Run(Path(), state["request"]).base


def _shape(state: State) -> Any:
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

    if not isinstance(shape := _shape(state), Shape):
        return
    settings, t4 = settings_of(state), Device(torch.device("cuda"), "fp16", "T4")
    if (needed := least_memory(shape, settings, t4, min(settings.ranks or gpus, gpus))) > _T4_BYTES:
        cure = "choose a smaller profile, or kaggle-gpu with both its T4s"
        raise UserError(f"the model needs about {needed / 1e9:.0f} GB of a T4, which can spare 13; {cure}.")


def _forecast(relay: Relay, state: State) -> None:
    """Check the storage, and print what the run will cost."""
    settings, current = settings_of(state), state["checkpoints"][0] if state["checkpoints"] else None
    parameters, tokens = _shape(state).parameters, settings.steps * settings.step_tokens
    # Weights and two moments in fp32: the current checkpoint, the one before, the plateau's and one on its way.
    learning = parameters // 25 if settings.base else parameters  # adapters are a few per cent of their base
    needed = 12 * learning * (4 - len(state["checkpoints"]) - bool(state["plateau"])) + 2 * 4 * parameters
    if "04" not in state["stages"]:
        needed = max(2 * tokens + needed, 0 if state["prepare_here"] else _DOCUMENT_BYTES * settings.documents)
    if needed > (free := relay.patiently(relay.store.free_bytes)):
        cure = "free some, or give a paid Hub plan's size with --storage GB"
        raise StoreFull(f"the run needs about {needed / 1e9:.1f} GB and the store has {free / 1e9:.1f}; {cure}.")
    notice(f"Storage: about {needed / 1e9:,.2f} GB more is needed, and {free / 1e9:,.0f} GB is free.")

    measured = current and current["tokens_per_second"]
    speed = measured or _T4_PARAMETER_TOKENS / parameters
    hours = max(0, tokens - (current["tokens_seen"] if current else 0)) / speed / 3600
    basis = "the speed measured last" if measured else "the published speed of two T4s, scaled by size"
    span = f"about {hours:,.1f}" if hours >= 0.1 else "under 0.1"
    notice(f"Training: {parameters:,} parameters, {tokens:,} tokens; {span} hours to go at {basis}.")
    weekly = 0.0
    for name, cap in state["platforms"].items():
        platform = open_platform(name)
        if "train" in platform.jobs:
            quota = platform.quota()
            allowed = min(quota.allowed, cap or math.inf) if quota else cap or platform.weekly_hours
            weekly += allowed
            if allowed < math.inf:
                left = f", {max(0, quota.allowed - quota.used - quota.reserved):.1f} left now" if quota else ""
                notice(f"Quota: {name} has {allowed:g} hours a week{left}.")
    if 0 < weekly < math.inf:
        notice(f"At {weekly:g} hours a week that is {hours / weekly:.1f} weeks.")


def _set_up(relay: Relay, state: State) -> State:
    platforms = [open_platform(name) for name in state["platforms"]]
    if any(platform.packed for platform in platforms):
        state = share_package(relay, state)
    for platform in platforms:
        platform.set_up(relay, state)
    return state


def _check(relay: Relay, state: State) -> None:
    track, base = settings_of(state).track, _base(state)
    for platform in map(open_platform, state["platforms"]):
        platform.check()
        if platform.device not in ("auto", *track.devices):
            raise UserError(f"a {track.name} run does not train on {platform.name}; choose --platform kaggle-gpu.")
        if platform.device == "cuda":
            _check_fit(state, 2 if platform.name == "kaggle-gpu" else 1)
        if platform.name != "local" and base and not is_hub_name(base):
            raise UserError(f"{platform.name} cannot reach a base on this machine; give --base a Hub repo.")
        if platform.caution:
            notice(f"Note: {platform.caution}")
    _forecast(relay, state)
    with suppress(NoStore):  # a store is made only once the data has been accepted, so that a refusal leaves none
        if relay.patiently(relay.store.read).head:
            relay.patiently(relay.store.create)


def stored_run(relay: Relay, replacing: bool) -> State | None:
    """The run that the store holds. One that nothing has been spent on gives way when `replacing`."""
    try:
        if relay.patiently(relay.store.read).text is None:
            return None
    except NoStore:
        return None
    state = relay.read()
    return state if state["stages"] or state["sessions"] or not (replacing or state["prepare_here"]) else None


def start(relay: Relay, run: Run, platforms: Sequence[str] = (), prepare: str = "") -> State:
    """Begin a run in an empty store. Unless `prepare` is "kaggle", its corpus is prepared in `run`'s folder."""
    first = new_state(relay.nonce()[:8], run.request)
    first["platforms"] = _platforms(relay, platforms)
    dial_files = [dial for dial in run.dials if Path(dial).is_absolute()]
    own_files = run.terms or run.chats or dial_files or any(not name.startswith("hf:") for name in run.data)
    can_send = "kaggle-cpu" in first["platforms"] and not own_files
    if prepare == "kaggle" and not can_send:
        raise UserError("--prepare kaggle needs a Kaggle platform and no files of your own; use --prepare here.")
    streamed = bool(run.data) or run.settings.sources == "hub"
    first["prepare_here"] = prepare == "here" or not (prepare or (can_send and streamed and not run.done("04")))
    _check(relay, first)
    if first["prepare_here"] and not run.done("04"):
        from regdial.series.runner import run_series

        run_series(run, ["04"])  # only this saves `run`, and the store is written once the data has been accepted
    relay.patiently(relay.store.create)

    def edit(state: State) -> None:
        if state["stages"] or state["sessions"]:
            raise UserError(f"{relay.store.name} has just been given a run; choose another --store.")
        state.update({"request": run.request, "platforms": first["platforms"], "prepare_here": first["prepare_here"]})

    state = _set_up(relay, relay.update(edit, first=first))
    if not state["prepare_here"]:
        return state
    prepared = [stage for stage in _PREPARATION if stage in run.stages]

    def write(edit: Callable[[State], None], added: Sequence[Blob]) -> State:
        def unless_overtaken(state: State) -> None:
            if state["sessions"]:
                raise UserError("a session began meanwhile and prepares the corpus itself; see `regdial relay status`.")
            edit(state)

        return relay.update(unless_overtaken, added)

    return commit_stages(write, prepared, send_outputs(relay, state, run, prepared))


def resume(relay: Relay, overrides: dict[str, Any], platforms: Sequence[str] = (), branch: bool = False) -> State:
    """Lift a halt, and change the platforms or how the work is done. With `branch`, go back to the plateau."""
    chosen = _platforms(relay, platforms) if platforms else None

    def edit(state: State) -> None:
        request, before = state["request"], settings_of(state)
        after = requested_settings(request, overrides)
        for spec in fields(Settings):
            free = spec.metadata["stage"] is None or (branch and spec.name in _SCHEDULE)
            if not free and getattr(after, spec.name) != getattr(before, spec.name):
                cure = "add --branch for another ending" if spec.name in _SCHEDULE else "choose another --store"
                raise UserError(f"the stored run has {spec.name}={getattr(before, spec.name)}; {cure}.")
        changed = {key: getattr(after, key) for key in overrides}
        state["request"] = request | {"overrides": request["overrides"] | changed}
        state.update({"halted": None, "resumed_at": len(state["sessions"]), "platforms": chosen or state["platforms"]})
        if not branch:
            return
        if state["plateau"] is None:
            raise UserError("the run has not begun its decay, so there is no plateau to branch from yet.")
        if live_holder(state, relay.now()) or queued(state):
            raise UserError("a session is queued or at work; branch once it has ended.")
        end_lease(state, "lost")
        prepared = [stage for stage in state["stages"] if stage in _PREPARATION]
        late = {path for number in ("06", "07", "08") for path in (*STAGES[number].writes, f"records/{number}")}
        if "06" in state["stages"]:
            state["endings"].append({"request": request, "files": state["files"]})
        state["files"] = {name: blob for name, blob in state["files"].items() if name not in late}
        state.update({"stages": prepared, "checkpoints": [state["plateau"]], "decay": False})

    preview = relay.read()
    edit(preview)
    _check(relay, preview)
    _set_up(relay, preview)  # before the halt is lifted, so that the next session finds a renewed token
    return relay.update(edit)


def finish(relay: Relay) -> str:
    """Ask for the decay to begin. The holder learns of it at its next heartbeat."""
    state = relay.read()
    if state["plateau"] and state["checkpoints"][0]["decay_start"] is not None:
        return f"The decay began at step {state['plateau']['step']:,} already."
    relay.update(lambda state: state.update({"decay": True}))
    return "The decay begins at the next heartbeat, or with the next session."


def fetch(relay: Relay, folder: Path | None = None, ending: int = 0) -> Run:
    """Download the finished run, or an earlier `ending` counted from 1, without its shards and checkpoints."""
    state = relay.read()
    if not 0 <= ending <= len(state["endings"]):
        raise UserError(f"--ending {ending} does not exist; the run has {len(state['endings'])} earlier endings.")
    if ending:
        state.update(state["endings"][ending - 1])  # type: ignore[typeddict-item]
    elif "06" not in state["stages"]:
        raise UserError("the run has no model yet; `regdial relay status` shows how far it is.")
    folder = folder or Path(f"outputs/relay-{state['run']}-{ending or len(state['endings']) + 1}")
    mark, fetched_before = folder / "relay.json", False
    with suppress(UserError, OSError):  # a mark that cannot be read is not ours
        fetched_before = read_json(mark) == state["files"]["model"]
    if (folder.is_file() or any(folder.glob("*"))) and not fetched_before:
        raise UserError(f"{folder} holds other files; give --out a new folder.")
    write_json(mark, dict(state["files"]["model"]))
    return restore(relay, state, folder)
