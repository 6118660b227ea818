"""Work that outlives a kill. A long stage makes its output in parts, and marks each one that it finishes.

The parts of the output NAME are folders in `.NAME-work/`, each named by a digest of all that decides its content.
A finished part never changes, so a relay can carry it to another machine while the stage goes on.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from regdial.errors import UserError, notice
from regdial.files import digest, read_json, remove, write_json

_RECEIPT = "finished.json"


def work_folder(output: Path) -> Path:
    """Where the parts of `output` are made."""
    return output.resolve().with_name(f".{output.name}-work")


def part_folders(output: Path, recipes: Sequence[Any]) -> list[Path]:
    """A folder for the part that each recipe makes. What other recipes left is deleted."""
    folders = [work_folder(output) / digest(recipe)[:24] for recipe in recipes]
    for stale in set(work_folder(output).glob("*")) - set(folders):
        remove(stale)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    if finished := [folder for folder in folders if read_receipt(folder)]:
        notice(f"Resuming: {len(finished)} of the {len(folders)} parts of {output.name}/ were finished earlier.")
    return folders


def mark_finished(folder: Path, files: Iterable[Path], **facts: Any) -> None:
    """Mark the part in `folder` as finished, with `files` as its content."""
    write_json(folder / _RECEIPT, {"bytes": {file.name: file.stat().st_size for file in files}, **facts})


def read_receipt(folder: Path) -> dict[str, Any] | None:
    """The `bytes` of each file of a part, and its other facts; `None` unless it is finished and whole."""
    try:
        facts = read_json(folder / _RECEIPT)
        sizes = {name: (folder / name).stat().st_size for name in facts["bytes"]}
    except (UserError, FileNotFoundError):
        return None
    return facts if sizes == facts["bytes"] else None


def finished_parts(run_folder: Path) -> dict[Path, list[Path]]:
    """The files of each finished part in a run's folder, by the part's folder."""
    parts = {}
    for receipt in sorted(run_folder.glob(f".*-work/*/{_RECEIPT}")):
        folder = receipt.parent
        if facts := read_receipt(folder):
            parts[folder] = [folder / name for name in facts["bytes"]] + [receipt]
    return parts
