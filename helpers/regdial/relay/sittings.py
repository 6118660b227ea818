"""A relay with no Hub and no token: the store is a folder in the notebook's output, attached to its next sitting.

`pack` writes a small notebook and a seed, which holds our code and the store as it begins. The seed is a zip under
another suffix, because Kaggle unpacks an uploaded `.zip`.

Only the live Kaggle can show whether a notebook may attach its own output, and whether `run.regdial` arrives unchanged.
An output may be mounted as one `_output_.zip`, which works as well.
"""

import random
import tempfile
import zipfile
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.files import atomic_write, check_replaceable, digest, files_under, write_text
from regdial.model_lookup import is_hub_name
from regdial.places import run_folder
from regdial.relay import actions, packing, remote
from regdial.relay.bundles import is_occupied
from regdial.relay.platforms import open_platform
from regdial.relay.state import Relay, State, current_step, new_state, next_job, parse_state
from regdial.relay.stores import STATE_FILE, FolderStore, StoreFull
from regdial.runs.folder import Run
from regdial.series.attached import Attached, copy_file, file_names, folders_holding, reporting_damage
from regdial.series.forecast import SESSION_SECONDS, stage_seconds
from regdial.settings import RECIPE

NOTEBOOK = "sitting.ipynb"
SEED = "run.regdial"
STORE = "store"
_REQUIREMENTS = "requirements.txt"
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

began = time.monotonic()
seeds = glob("{SEED}") or glob("../input/**/{SEED}", recursive=True)
assert len(seeds) == 1, f"Attach one {SEED}, the file that `regdial relay pack` wrote; there are {{len(seeds)}}."
home = tempfile.mkdtemp(prefix="regdial-code-")
zipfile.ZipFile(seeds[0]).extractall(home)
sys.path.insert(0, home)"""
_INSTALL = f"""from pathlib import Path
from regdial.install import install_missing

install_missing(Path(home, "{_REQUIREMENTS}").read_text(encoding="utf-8").splitlines())"""
_SIT = """from regdial.relay.sittings import sit

sit(home, SECONDS, began)"""
_PLATFORM_OF_JOB = {"prepare": "kaggle-cpu", "train": "local", "export": "kaggle-cpu"}  # a platform that can do each


class _Output(FolderStore):
    """Stands for the notebook's output while the run is checked."""

    def free_bytes(self) -> int:
        return _OUTPUT_BYTES


def _check_folder(out: Path) -> None:
    """Refuse a folder that holds anything but an earlier pack."""
    for name, opening in _OPENINGS.items():
        check_replaceable(out / name, opening, "give --out another folder")
    if others := sorted(path.name for path in out.glob("[!.]*") if path.name not in _OPENINGS):
        raise UserError(f"{out} already holds '{others[0]}'; give --out a new folder.")


def _identity(run: Run) -> str:
    """Packed again with the same options, it is the same run. One under way keeps the recipe that it began on."""
    if run.request.get("recipe") == RECIPE:
        return digest(run.request | {"recipe": 3 if run.profile == "rewrite" else 2})
    return digest(run.request)


def _fill_store(run: Run, folder: Path) -> None:
    """Fill a store. The user's own files are prepared here, so that only tokens and held-out text travel."""
    relay = Relay(_Output(folder), rng=random.Random(_identity(run)))
    has_own_files = run.terms or run.chats or any(Path(name).is_absolute() for name in (*run.data, *run.dials))
    try:
        if run.done("04") or has_own_files:
            actions.start(relay, run)
        else:
            first = new_state(relay.nonce()[:8], run.request)
            relay.store.create()
            relay.update(lambda state: state.update({"prepare_here": False}), first=first)
            actions.resume(relay, {}, ["local"])
    except StoreFull:
        raise UserError("this run needs more than the 20 GB of a notebook's output; use `relay start`.") from None


def _write_seed(store: Path, seed: Path) -> None:
    """Zip the store, the package and the list of its requirements."""
    stored = {file: file.relative_to(store.parent) for file in files_under(store)}
    with atomic_write(seed) as scratch, zipfile.ZipFile(scratch, "w", strict_timestamps=False) as archive:
        for file, name in (stored | packing.package_files()).items():
            archive.write(file, name)
        archive.writestr(zipfile.ZipInfo(_REQUIREMENTS), "\n".join(packing.requirements()))


def pack(run: Run, out: Path, platform: str) -> None:
    """Write into `out` the notebook and the seed for `run`, which may be a draft."""
    seconds = min(open_platform(platform).limit_seconds, SESSION_SECONDS) - _MARGIN_SECONDS
    _check_folder(out)
    if run.base and not is_hub_name(run.base):
        raise UserError("a sitting cannot reach a base on this machine; give --base a Hub repo.")
    with tempfile.TemporaryDirectory() as scratch:
        _fill_store(run, Path(scratch, STORE))
        _write_seed(Path(scratch, STORE), out / SEED)
    cells = [
        {"cell_type": "markdown", "source": _ABOUT, "metadata": {}},
        packing.code_cell(f"SECONDS = {seconds:.0f}  # the longest that this sitting may take", "parameters"),
        *map(packing.code_cell, (_UNPACK, _INSTALL, _SIT)),
    ]
    write_text(out / NOTEBOOK, packing.notebook_text(cells))


def _read_state(folder: Attached) -> State:
    with reporting_damage(folder):
        text = (folder / STATE_FILE).read_text(encoding="utf-8", errors="replace")
    return parse_state(text, str(folder))


def _progress(state: State) -> tuple[int, int, int]:
    """How far a run has got, in a form that sorts."""
    return len(state["stages"]), current_step(state), len(state["files"])


def _attached_copies(run: str) -> list[tuple[Attached, State]]:
    """The attached stores of `run`. If there are only others, to begin afresh would drop what the user attached."""
    copies = []
    refusals = []
    for folder in folders_holding(STATE_FILE):
        try:
            state = _read_state(folder)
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
    own = Path(STORE)
    first = _read_state(seed)
    copies: list[tuple[Attached, State]] = []  # of two that are as far, the earlier is taken
    if (own / STATE_FILE).is_file() and _read_state(own)["run"] == first["run"]:
        copies.append((own, _read_state(own)))
    elif is_occupied(own):
        raise UserError(f"{own.resolve()} holds other files; move it away, and run this cell again.")
    copies += [(seed, first), *_attached_copies(first["run"])]
    best, state = max(copies, key=lambda copy: _progress(copy[1]))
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

    slow = run.settings.device == "auto" and stage_seconds(run, "06").on_cpu > SESSION_SECONDS
    return slow and devices.device_type(run.settings) == "cpu"


def _do_jobs(relay: Relay, run: Run, seconds: float, began: float) -> str:
    """Run a session for each job that the run is ready for. Return what the user should do if it is unfinished."""
    at_start = _progress(relay.read())
    advice = "attach this version's output as an input, and run it again"
    for job, platform in _PLATFORM_OF_JOB.items():
        if next_job(relay.read()) != job:
            continue
        if job == "train" and _wants_gpu(run):
            return f"turn on a GPU, {advice}"
        try:
            remote.run_session(relay, platform, "", seconds, began)
        except UserError as error:
            if _progress(relay.read()) == at_start:
                raise
            notice(f"{error} The work until then is saved.")  # a version that fails may keep no output
            advice = f"mend that, {advice}"
    return advice


def sit(home: str, seconds: float, began: float) -> None:
    """Prepare, train and export for what is left of `seconds` since `began`. The seed is unpacked in `home`."""
    remote.pass_on_to_children(home)
    relay = _take_store(Path(home, STORE))
    run = Run(Path(), relay.read()["request"])
    advice = _do_jobs(relay, run, seconds, began)
    state = relay.read()
    if "06" in state["stages"]:
        trained = actions.fetch(relay, run_folder(run.profile, ""))
        print(f"The trained run is in {trained.folder}.")
    if next_job(state):
        print(f"The run is at step {current_step(state):,} of {run.settings.total_steps:,} and not finished; {advice}.")
    else:
        print("The run is finished.")
