"""Work that outlives a kill. A long stage makes its output in parts, and vouches for each one that it finishes.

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
    return output.resolve().with_name(f".{output.name}-work")


def part_folders(output: Path, recipes: Sequence[Any]) -> list[Path]:
    """A folder for the part that each recipe makes. What other recipes left is deleted."""
    folders = [work_folder(output) / digest(recipe)[:24] for recipe in recipes]
    for stale in set(work_folder(output).glob("*")) - set(folders):
        remove(stale)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    if done := sum(read_receipt(folder) is not None for folder in folders):
        notice(f"Resuming: {done} of the {len(folders)} parts of {output.name}/ were finished earlier.")
    return folders


def mark_finished(folder: Path, files: Iterable[Path], **facts: Any) -> None:
    """Mark the part in `folder` as finished, with `files` as its content."""
    write_json(folder / _RECEIPT, {"bytes": {file.name: file.stat().st_size for file in files}, **facts})


def read_receipt(folder: Path) -> dict[str, Any] | None:
    """The `bytes` of each file of a part, and its other facts; `None` unless it is finished and whole."""
    try:
        facts = read_json(folder / _RECEIPT)
        return facts if all((folder / name).stat().st_size == size for name, size in facts["bytes"].items()) else None
    except (UserError, FileNotFoundError):
        return None


def finished_parts(run_folder: Path) -> dict[Path, list[Path]]:
    """The files of each finished part in a run's folder, by the part's folder."""
    receipts = {file: read_receipt(file.parent) for file in sorted(run_folder.glob(f".*-work/*/{_RECEIPT}"))}
    return {file.parent: [*map(file.with_name, facts["bytes"]), file] for file, facts in receipts.items() if facts}
