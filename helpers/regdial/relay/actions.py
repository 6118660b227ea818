"""What the user does to a run: start it, resume it, end its plateau, branch another ending, and bring it home."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.relay.bundles import is_occupied, restore, send_outputs
from regdial.relay.lease import end_lease
from regdial.relay.ledger import queued_sessions
from regdial.relay.packing import share_package
from regdial.relay.platforms import open_platform
from regdial.relay.preflight import check_reach, check_run
from regdial.relay.state import PREPARATION_STAGES, Relay, State, commit_stages, live_holder, new_state, settings_of
from regdial.relay.stores import Blob, FolderStore, NoStore
from regdial.runs.folder import Run
from regdial.settings import Settings, requested_settings
from regdial.settings.tracks import STAGES

_SCHEDULE = ("steps", "decay_share")  # what a second ending may change


def _parse_platform(entry: str) -> tuple[str, float | None]:
    """The name in `NAME` or `NAME=HOURS`, and its cap in hours a week."""
    name, equals, hours = entry.partition("=")
    if not equals:
        return name, None
    if not hours.replace(".", "", 1).isdecimal() or float(hours) == 0:
        raise UserError(f"--platform {entry} does not give hours a week; write, say, {name}=10.")
    return name, float(hours)


def _choose_platforms(relay: Relay, entries: Sequence[str]) -> dict[str, float | None]:
    """The platforms that `entries` name, with their caps. Kaggle's CPU sessions come with either accelerator."""
    default = "local" if isinstance(relay.store, FolderStore) else "kaggle-gpu"
    caps = {}
    for entry in entries or [default]:
        name, cap = _parse_platform(entry)
        check_reach(relay, name)
        caps[name] = cap
    if any(name.startswith("kaggle-") for name in caps):
        caps.setdefault("kaggle-cpu", None)
    return caps


def _set_up_platforms(relay: Relay, state: State) -> State:
    """Put in place what the sessions of the run's platforms need."""
    platforms = [open_platform(name) for name in state["platforms"]]
    if any(platform.packed for platform in platforms):
        state = share_package(relay, state)
    for platform in platforms:
        platform.set_up(relay, state)
    return state


def stored_run(relay: Relay, replacing: bool) -> State | None:
    """The run that the store holds. One that nothing has been spent on gives way when `replacing`."""
    try:
        if relay.with_retries(relay.store.read).text is None:
            return None
    except NoStore:
        return None
    state = relay.read()
    if state["stages"] or state["sessions"]:
        return state
    if replacing or state["prepare_here"]:  # with `prepare_here` and no stages, its start was cut short
        return None
    return state


def _prepares_here(run: Run, platforms: dict[str, float | None], asked: str) -> bool:
    """Whether this machine prepares the corpus. Unasked, Kaggle prepares one that is streamed from the Hub."""
    has_dial_files = any(Path(dial).is_absolute() for dial in run.dials)
    has_data_files = any(not name.startswith("hf:") for name in run.data)
    has_own_files = run.terms or run.chats or has_dial_files or has_data_files
    kaggle_can = "kaggle-cpu" in platforms and not has_own_files
    if asked == "kaggle" and not kaggle_can:
        raise UserError("--prepare kaggle needs a Kaggle platform and no files of your own; use --prepare here.")
    if asked:
        return asked == "here"
    is_streamed = bool(run.data) or run.settings.sources == "hub"
    return not (kaggle_can and is_streamed) or run.done("04")


def _store_prepared_stages(relay: Relay, state: State, run: Run) -> State:
    """Upload what this machine has prepared, and record it unless a session has begun."""

    def write(edit: Callable[[State], None], added: Sequence[Blob]) -> State:
        def unless_overtaken(state: State) -> None:
            if state["sessions"]:
                raise UserError("a session began meanwhile and prepares the corpus itself; see `regdial relay status`.")
            edit(state)

        return relay.update(unless_overtaken, added)

    stages = [stage for stage in PREPARATION_STAGES if stage in run.stages]
    files = send_outputs(relay, state, run, stages)
    return commit_stages(write, stages, files)


def start(relay: Relay, run: Run, platforms: Sequence[str] = (), prepare: str = "") -> State:
    """Begin a run in an empty store. Unless `prepare` is "kaggle", its corpus is prepared in `run`'s folder."""
    first = new_state(relay.nonce()[:8], run.request)
    first["platforms"] = _choose_platforms(relay, platforms)
    first["prepare_here"] = _prepares_here(run, first["platforms"], prepare)
    check_run(relay, first)
    if first["prepare_here"] and not run.done("04"):
        from regdial.series.runner import run_series

        run_series(run, ["04"])  # only this saves `run`, and the store is written once the data has been accepted
    relay.with_retries(relay.store.create)

    def edit(state: State) -> None:
        if state["stages"] or state["sessions"]:
            raise UserError(f"{relay.store.name} has just been given a run; choose another --store.")
        state["request"] = run.request
        state["platforms"] = first["platforms"]
        state["prepare_here"] = first["prepare_here"]

    state = relay.update(edit, first=first)
    state = _set_up_platforms(relay, state)
    if state["prepare_here"]:
        state = _store_prepared_stages(relay, state, run)
    return state


def _changed_request(state: State, overrides: dict[str, Any], branch: bool) -> dict[str, Any]:
    """The stored request with `overrides`. They may change how the work is done, and in a branch the schedule."""
    request = state["request"]
    before = settings_of(state)
    after = requested_settings(request, overrides)
    for spec in fields(Settings):
        may_change = spec.metadata["stage"] is None or (branch and spec.name in _SCHEDULE)
        if not may_change and getattr(after, spec.name) != getattr(before, spec.name):
            cure = "add --branch for another ending" if spec.name in _SCHEDULE else "choose another --store"
            raise UserError(f"the stored run has {spec.name}={getattr(before, spec.name)}; {cure}.")
    changed = {key: getattr(after, key) for key in overrides}
    return request | {"overrides": request["overrides"] | changed}


def _return_to_plateau(state: State, now: float) -> None:
    """Make the plateau's checkpoint the current one. A finished model is kept among the endings."""
    if state["plateau"] is None:
        raise UserError("the run has not begun its decay, so there is no plateau to branch from yet.")
    if live_holder(state, now) or queued_sessions(state):
        raise UserError("a session is queued or at work; branch once it has ended.")
    end_lease(state, "lost")
    if "06" in state["stages"]:
        state["endings"].append({"request": state["request"], "files": state["files"]})
    undone = {name for stage in ("06", "07", "08") for name in (*STAGES[stage].writes, f"records/{stage}")}
    state["files"] = {name: blob for name, blob in state["files"].items() if name not in undone}
    state["stages"] = [stage for stage in state["stages"] if stage in PREPARATION_STAGES]
    state["checkpoints"] = [state["plateau"]]
    state["decay"] = False


def resume(relay: Relay, overrides: dict[str, Any], platforms: Sequence[str] = (), branch: bool = False) -> State:
    """Lift a halt, and change the platforms or how the work is done. With `branch`, go back to the plateau."""
    chosen = _choose_platforms(relay, platforms) if platforms else None

    def edit(state: State) -> None:
        request = _changed_request(state, overrides, branch)
        if branch:
            _return_to_plateau(state, relay.now())
        state["request"] = request
        state["halted"] = None
        state["resumed_at"] = len(state["sessions"])
        if chosen:
            state["platforms"] = chosen

    preview = relay.read()
    edit(preview)
    check_run(relay, preview)
    _set_up_platforms(relay, preview)  # before the halt is lifted, so that the next session finds a renewed token
    return relay.update(edit)


def finish(relay: Relay) -> str:
    """Ask for the decay to begin, and say when it will. The holder learns of it at its next heartbeat."""
    state = relay.read()
    if state["plateau"] and state["checkpoints"][0]["decay_start"] is not None:
        return f"The decay began at step {state['plateau']['step']:,} already."
    relay.update(lambda state: state.update({"decay": True}))
    return "The decay begins at the next heartbeat, or with the next session."


def _was_fetched_to(folder: Path, model: Blob) -> bool:
    try:
        return read_json(folder / "relay.json") == model
    except (UserError, OSError):  # a mark that cannot be read is not ours
        return False


def fetch(relay: Relay, folder: Path | None = None, ending: int = 0) -> Run:
    """Download the finished run, or an earlier `ending` counted from 1, without its shards and checkpoints."""
    state = relay.read()
    endings = state["endings"]
    if not 0 <= ending <= len(endings):
        raise UserError(f"--ending {ending} does not exist; the run has {len(endings)} earlier endings.")
    if ending:
        state["request"] = endings[ending - 1]["request"]
        state["files"] = endings[ending - 1]["files"]
    elif "06" not in state["stages"]:
        raise UserError("the run has no model yet; `regdial relay status` shows how far it is.")
    if folder is None:
        number = ending or len(endings) + 1
        folder = Path(f"outputs/relay-{state['run']}-{number}")
    model = state["files"]["model"]
    if is_occupied(folder) and not _was_fetched_to(folder, model):
        raise UserError(f"{folder} holds other files; give --out a new folder.")
    write_json(folder / "relay.json", dict(model))
    return restore(relay, state, folder)
