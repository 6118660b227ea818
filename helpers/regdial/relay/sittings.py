"""A relay with no Hub and no token: the store is a folder in the notebook's output, attached to its next sitting.

`pack` writes a small notebook and a seed, which holds our code and the store as it begins. The seed is a zip under
another suffix, because Kaggle unpacks an uploaded `.zip`.
"""

import json
import os
import random
import tempfile
import zipfile
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.files import atomic_write, check_replaceable, digest, files_under, write_text
from regdial.model_lookup import is_hub_name
from regdial.places import run_folder
from regdial.relay import actions, packing, remote
from regdial.relay.platforms import open_platform
from regdial.relay.state import Relay, State, current_step, new_state, next_job, parse_state
from regdial.relay.stores import STATE_FILE, FolderStore, StoreFull
from regdial.runs.folder import Run
from regdial.series.alone import SESSION_SECONDS, stage_seconds
from regdial.series.attached import Attached, copy_file, file_names, folders_holding, reading

NOTEBOOK, SEED, STORE = "sitting.ipynb", "run.regdial", "store"
_OPENINGS = {
    NOTEBOOK: rb'\{"cells": \[\{"cell_type": "markdown", "source": "# One sitting of a regdial run',
    SEED: rb"(?s)PK\x03\x04.{26}store/RUN_STATE\.json",
}
_OUTPUT_BYTES = 20 * 10**9  # the most that Kaggle saves
_MARGIN_SECONDS = 1200  # for the machine's start, and for copying the finished run
_ABOUT = f"""# One sitting of a regdial run

1. Attach `{SEED}` as an input. In Settings, turn on the internet and choose GPU T4 x2.
2. Choose **Save Version → Save & Run All**. The sitting stops in time, and its last line says where the run stands.
3. If the run is not finished, attach this notebook's output as another input, and save a version again."""
_UNPACK = f"""import sys, tempfile, time, zipfile
from glob import glob

began, home = time.monotonic(), tempfile.mkdtemp(prefix="regdial-code-")
seeds = glob("{SEED}") or glob("../input/**/{SEED}", recursive=True)
if len(seeds) != 1:
    raise RuntimeError(f"Attach one {SEED}, the file that `regdial relay pack` wrote; there are {{len(seeds)}}.")
zipfile.ZipFile(seeds[0]).extractall(home)
sys.path.insert(0, home)
from regdial.install import install_missing
"""


class _Output(FolderStore):
    """Stands for the notebook's output while the run is checked."""

    def free_bytes(self) -> int:
        return _OUTPUT_BYTES


def _check_folder(out: Path) -> None:
    for name, opening in _OPENINGS.items():
        check_replaceable(out / name, opening, "give --out another folder")
    if others := sorted(path.name for path in out.glob("[!.]*") if path.name not in _OPENINGS):
        raise UserError(f"{out} already holds '{others[0]}'; give --out a new folder.")


def _begin(run: Run, folder: Path) -> None:
    """Fill a store. The user's own files are prepared here, so that only tokens and held-out text travel."""
    relay = Relay(_Output(folder), dice=random.Random(digest(run.request)))  # packed again, it is still the same run
    own = [*run.data, *run.dials, str(run.terms), (run.chats or {}).get("path", "")]
    try:
        if run.done("04") or any(Path(name).is_absolute() for name in own):
            actions.start(relay, run)
        else:
            first = new_state(relay.nonce()[:8], run.request)
            relay.store.create()
            relay.update(lambda state: state.update({"prepare_here": False}), first=first)
            actions.resume(relay, {}, ["local"])
    except StoreFull:
        raise UserError("this run needs more than the 20 GB of a notebook's output; use `relay start`.") from None


def pack(run: Run, out: Path, platform: str) -> None:
    """Write into `out` the notebook and the seed for `run`, which may be a draft."""
    seconds = min(open_platform(platform).limit_seconds, SESSION_SECONDS) - _MARGIN_SECONDS
    _check_folder(out)
    if run.base and not is_hub_name(run.base):
        raise UserError("a sitting cannot reach a base on this machine; give --base a Hub repo.")
    with tempfile.TemporaryDirectory() as scratch:
        _begin(run, Path(scratch, STORE))
        stored = {file: file.relative_to(scratch) for file in files_under(Path(scratch))}
        names = stored | packing.package_files(large=False) | packing.package_files(large=True)
        with atomic_write(out / SEED) as seed, zipfile.ZipFile(seed, "w", strict_timestamps=False) as archive:
            for file, name in names.items():
                archive.write(file, name)
    cells = [
        {"cell_type": "markdown", "source": _ABOUT, "metadata": {}},
        packing.code_cell(f"SECONDS = {seconds:.0f}  # the longest that this sitting may take", "parameters"),
        packing.code_cell(f"{_UNPACK}\ninstall_missing({json.dumps(packing.requirements())})"),
        packing.code_cell("from regdial.relay.sittings import sit\n\nsit(home, SECONDS, began)"),
    ]
    write_text(out / NOTEBOOK, packing.notebook_text(cells))


def _read(folder: Attached) -> State:
    with reading(folder):
        text = (folder / STATE_FILE).read_text(encoding="utf-8", errors="replace")
    return parse_state(text, str(folder))


def _reach(state: State) -> tuple[int, int, int]:
    return len(state["stages"]), current_step(state), len(state["files"])


def _attached_copies(run: str) -> list[tuple[Attached, State]]:
    """The attached stores of `run`. If there are only others, to begin afresh would drop what the user attached."""
    copies, refusals = [], []
    for folder in folders_holding(STATE_FILE):
        try:
            state = _read(folder)
        except UserError as error:
            refusals.append(error)
            continue
        if state["run"] == run:
            copies.append((folder, state))
        else:
            cure = f"attach the {SEED} that began it, or detach that output to begin a new run"
            refusals.append(UserError(f"{folder} holds a run that was packed with other options or data; {cure}."))
    if refusals and not copies:
        raise refusals[0]
    return copies


def _take_store(seed: Path) -> Relay:
    """Make ./store the furthest copy of the seed's run: the one that is there, an attached one, or the seed's own."""
    own, first = Path(STORE), _read(seed)
    copies: list[tuple[Attached, State]] = []  # of two that are as far, the earlier is taken
    if (own / STATE_FILE).is_file() and _read(own)["run"] == first["run"]:
        copies.append((own, _read(own)))
    elif own.is_file() or any(own.glob("*")):
        raise UserError(f"{own.resolve()} holds other files; move it away, and run this cell again.")
    copies += [(seed, first), *_attached_copies(first["run"])]
    best, state = max(copies, key=lambda copy: _reach(copy[1]))
    if best is seed:
        notice("This is the run's first sitting. If it should not be, stop it, and attach the last one's output.")
    else:
        notice(f"Going on from {best}, at step {current_step(state):,}.")
    if best is not own:
        with atomic_write(own) as scratch:
            for name in file_names(best):
                copy_file(best, name, scratch)
    return Relay(FolderStore(own))


def _wants_gpu(run: Run) -> bool:
    """Whether this machine has only CPUs, on which the training would outlast a session."""
    from regdial.training import devices

    slow = run.settings.device == "auto" and stage_seconds(run, "06")[0] > SESSION_SECONDS
    return slow and devices.device_type(run.settings) == "cpu"


def sit(home: str, seconds: float, began: float) -> None:
    """Prepare, train and export for what is left of `seconds` since `began`. The seed is unpacked in `home`."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (home, os.environ.get("PYTHONPATH"))))
    relay = _take_store(Path(home, STORE))
    state = before = relay.read()
    run, next_step = Run(Path(), state["request"]), "attach this version's output as an input, and run it again"
    for job, platform in (("prepare", "kaggle-cpu"), ("train", "local"), ("export", "kaggle-cpu")):
        if next_job(state) != job:
            continue
        if job == "train" and _wants_gpu(run):
            next_step = f"turn on a GPU, {next_step}"
            break
        try:
            remote.run_session(relay, platform, "", seconds, began)
        except UserError as error:
            if _reach(relay.read()) == _reach(before):
                raise
            notice(f"{error} The work until then is saved.")  # a version that fails may keep no output
            next_step = f"mend that, {next_step}"
        state = relay.read()
    if "06" in state["stages"]:
        print(f"The trained run is in {actions.fetch(relay, run_folder(run.profile, '')).folder}.")
    where = f"at step {current_step(state):,} of {run.settings.steps:,}"
    print(f"The run is {where} and not finished; {next_step}." if next_job(state) else "The run is finished.")
