"""Checkpoints: a folder of safetensors and JSON under a SHA-256 manifest, written aside and verified on load."""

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
_FILES = ("weights.safetensors", "optimizer.safetensors", "state.json")


@dataclass
class Snapshot:
    """Of torch's tensors. The relay lists and verifies checkpoints, so importing this module does not load torch."""

    weights: dict[str, Any]
    optimizer: dict[str, Any]  # with the random state
    state: dict[str, Any]


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step_"))


def list_checkpoints(home: Path) -> list[Path]:
    """The checkpoints in `home`, newest first."""
    return sorted(home.glob("step_" + "[0-9]" * 8), reverse=True)


def save(folder: Path, snapshot: Snapshot) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        with atomic_write(folder) as scratch:
            scratch.mkdir()
            save_file(snapshot.weights, scratch / _FILES[0])
            save_file(snapshot.optimizer, scratch / _FILES[1])
            write_json(scratch / _FILES[2], snapshot.state)
            write_json(scratch / "manifest.json", {"sha256": {name: sha256(scratch / name) for name in _FILES}})
    except (OSError, SafetensorError) as error:
        raise UserError(f"could not save {folder} ({error}); free some disk, and the same command resumes.") from None


def find_damage(folder: Path) -> str | None:
    """What is wrong with a checkpoint, if anything."""
    try:
        expected = read_json(folder / "manifest.json")["sha256"]
        return next((f"{name} fails its SHA-256" for name in _FILES if sha256(folder / name) != expected[name]), None)
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except NewerFormat:
        raise
    except (UserError, KeyError):
        return "manifest.json is unreadable"


def load(folder: Path) -> Snapshot:
    from safetensors.torch import load_file

    mapped = (load_file(folder / name) for name in _FILES[:2])  # copied, so that the files can be deleted
    weights, optimizer = ({name: tensor.clone() for name, tensor in tensors.items()} for tensors in mapped)
    return Snapshot(weights, optimizer, read_json(folder / _FILES[2]))


def newest_intact(home: Path) -> Path | None:
    """The newest checkpoint that verifies. Damaged ones after it are renamed out of the way, with a notice."""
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
    for bad, problem in damaged.items():
        raise UserError(f"{bad} is damaged ({problem}) and no earlier one is whole; delete {home} to start again.")
    return None


def discard(folder: Path) -> None:
    """Delete a checkpoint, renaming it first so that a kill cannot leave half of one."""
    gone = folder.with_name(".discarded")
    remove(gone)
    remove(folder.rename(gone))


def rotate(home: Path, may_delete: Callable[[Path], bool]) -> None:
    """Keep the newest two, and for the watchdog the first of each of the latest three stretches that it looks at."""
    folders = list_checkpoints(home)
    firsts = {step_of(folder) // WATCH_STEPS: folder for folder in folders}
    for folder in folders[2:]:
        if folder not in list(firsts.values())[:3] and may_delete(folder):
            discard(folder)
    for leftover in home.glob(".step_*"):  # of a save that was killed
        remove(leftover)


def archive_stale(run: Run) -> None:
    """Move a model and checkpoints of other data or settings to `superseded/`, and bring back any that fit again."""

    def move(source: Path, target: Path) -> None:
        for name in ("model", "checkpoints", "results/training.json"):
            if (source / name).exists():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                remove(target / name)
                (source / name).rename(target / name)

    with run.lock("training", LOCK_SECONDS):
        newest, key = newest_intact(run / "checkpoints"), run.stamps.key("06")
        record = newest / "state.json" if newest else run / "results/training.json"
        old = key
        if record.exists() and (newest or (run / "model").exists()):
            old = read_json(record)["key"]
        elif files_under(run / "model"):
            old = content_digest(run / "model")  # nothing says what it was trained on
        if old != key:
            move(run.folder, run / f"superseded/{old[:12]}")
            notice(f"The data or settings changed, so the earlier training is now in superseded/{old[:12]}.")
        if not list_checkpoints(run / "checkpoints"):
            move(run / f"superseded/{key[:12]}", run.folder)
