"""Checkpoints: a folder of safetensors and JSON under a SHA-256 manifest, written atomically and verified on load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regdial.errors import NewerFormat, UserError, notice
from regdial.files import atomic_write, content_digest, files_under, read_json, remove, sha256, write_json
from regdial.runs.folder import Run
from regdial.training.progress import WATCH_STEPS

LOCK_SECONDS = 10  # long enough for the kernel of a killed run to notice and go
BEST = "best"  # the folder of the checkpoint with the lowest validation loss, for a track that keeps one
_WEIGHTS = "weights.safetensors"
_OPTIMIZER = "optimizer.safetensors"
_STATE = "state.json"
_FILES = (_WEIGHTS, _OPTIMIZER, _STATE)


@dataclass
class Snapshot:
    """What a checkpoint holds. The tensors are torch's, but the relay imports this module and must not load torch."""

    weights: dict[str, Any]
    optimizer: dict[str, Any]  # with the random state
    state: dict[str, Any]


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step_"))


def list_checkpoints(home: Path) -> list[Path]:
    """Return the checkpoints in `home`, newest first."""
    return sorted(home.glob("step_" + "[0-9]" * 8), reverse=True)


def save(folder: Path, snapshot: Snapshot) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        with atomic_write(folder) as scratch:
            scratch.mkdir()
            save_file(snapshot.weights, scratch / _WEIGHTS)
            save_file(snapshot.optimizer, scratch / _OPTIMIZER)
            write_json(scratch / _STATE, snapshot.state)
            write_json(scratch / "manifest.json", {"sha256": {name: sha256(scratch / name) for name in _FILES}})
    except (OSError, SafetensorError) as error:
        raise UserError(f"could not save {folder} ({error}); free some disk, and the same command resumes.") from None


def find_damage(folder: Path) -> str | None:
    """Say what is wrong with a checkpoint, if anything."""
    try:
        expected = read_json(folder / "manifest.json")["sha256"]
        return next((f"{name} fails its SHA-256" for name in _FILES if sha256(folder / name) != expected[name]), None)
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except NewerFormat:
        raise
    except (UserError, KeyError):
        return "manifest.json is unreadable"


def _load_tensors(file: Path) -> dict[str, Any]:
    """The file is memory-mapped, so its tensors are copied, and it can then be deleted."""
    from safetensors.torch import load_file

    return {name: tensor.clone() for name, tensor in load_file(file).items()}


def load(folder: Path) -> Snapshot:
    return Snapshot(_load_tensors(folder / _WEIGHTS), _load_tensors(folder / _OPTIMIZER), read_json(folder / _STATE))


def newest_intact(home: Path) -> Path | None:
    """Return the newest checkpoint that verifies. Damaged ones after it are renamed, with a notice."""
    damaged: dict[Path, str] = {}
    for folder in list_checkpoints(home):
        if problem := find_damage(folder):
            damaged[folder] = problem
            continue
        for bad, problem in damaged.items():
            notice(f"Checkpoint {bad.name} is damaged ({problem}); falling back to {folder.name}.")
            remove(home / f"damaged_{bad.name}")
            bad.rename(home / f"damaged_{bad.name}")
        return folder
    if damaged:
        bad, problem = next(iter(damaged.items()))
        raise UserError(f"{bad} is damaged ({problem}) and no earlier one is whole; delete {home} to start again.")
    return None


def discard(folder: Path) -> None:
    """Delete a checkpoint, renaming it first so that a kill cannot leave half of one."""
    gone = folder.with_name(".discarded")
    remove(gone)
    remove(folder.rename(gone))


def rotate(home: Path, may_delete: Callable[[Path], bool]) -> None:
    """Delete old checkpoints. The newest two stay, and so does the first in each of the watchdog's last 3 windows."""
    folders = list_checkpoints(home)
    first_in_window = {step_of(folder) // WATCH_STEPS: folder for folder in folders}
    for_rollback = list(first_in_window.values())[:3]
    for folder in folders[2:]:
        if folder not in for_rollback and may_delete(folder):
            discard(folder)
    for leftover in home.glob(".step_*"):  # of a save that was killed
        remove(leftover)


def _move_training(source: Path, target: Path) -> None:
    for name in ("model", "checkpoints", "results/training.json"):
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            remove(target / name)
            (source / name).rename(target / name)


def _stored_key(run: Run) -> str | None:
    """Return the key of the data and settings that the run's present training came from, if it has any."""
    if newest := newest_intact(run / "checkpoints"):
        return read_json(newest / _STATE)["key"]
    if (run / "results/training.json").exists() and (run / "model").exists():
        return read_json(run / "results/training.json")["key"]
    if files_under(run / "model"):
        return content_digest(run / "model")  # nothing says what it was trained on
    return None


def archive_stale(run: Run) -> None:
    """Move a model and checkpoints of other data or settings to `superseded/`, and bring back any that fit again."""
    with run.lock("training", LOCK_SECONDS):
        stored_key = _stored_key(run)
        key = run.stamps.key("06")
        if stored_key is not None and stored_key != key:
            archive = f"superseded/{stored_key[:12]}"
            _move_training(run.folder, run / archive)
            notice(f"The data or settings changed, so the earlier training is now in {archive}.")
        if not list_checkpoints(run / "checkpoints"):
            _move_training(run / f"superseded/{key[:12]}", run.folder)
