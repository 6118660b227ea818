"""A run's files travel as uncompressed zips, fetched by SHA-256.

Each zip is salted with a comment. Without it a bit-exact successor would upload the very bytes that a paused
predecessor is about to purge, and the Hub deletes by content.
"""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.files import atomic_write, files_under, sha256, write_json
from regdial.relay.state import LAST_READER, Relay, State, unneeded_files
from regdial.relay.stores import Blob
from regdial.runs.folder import Run

BUNDLE_BYTES = 10**9  # of small files that travel together


class Damaged(UserError):
    """A stored file is missing, or does not match its hash."""


@contextmanager
def temporary_bundle(
    run: str, label: str, root: Path, files: Iterable[Path], salt: str, near: Path | None = None
) -> Iterator[tuple[Blob, Path]]:
    """A temporary zip of `files`, named from `root`, and its address. The same files and salt give the same bytes."""
    with tempfile.TemporaryDirectory(dir=near, prefix=".") as scratch:
        zipped = Path(scratch, "bundle.zip")
        with zipfile.ZipFile(zipped, "w") as archive:
            archive.comment = f"{run} {salt}".encode()
            for file in files:
                entry = zipfile.ZipInfo(file.relative_to(root).as_posix())
                with file.open("rb") as source, archive.open(entry, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target, 1 << 20)
        digest = sha256(zipped)
        stem = re.sub(r"\W", "_", label)
        yield Blob(path=f"relay/{run}/{stem}-{digest[:16]}.zip", sha256=digest, bytes=zipped.stat().st_size), zipped


def group_into_bundles(units: Iterable[list[Path]]) -> Iterator[list[Path]]:
    """Join lists of files until each fills a bundle. The files of one list stay together."""
    files: list[Path] = []
    size = 0
    for unit in units:
        files.extend(unit)
        size += sum(file.stat().st_size for file in unit)
        if size >= BUNDLE_BYTES:
            yield files
            files = []
            size = 0
    if files:
        yield files


def send(relay: Relay, run: str, label: str, root: Path, files: Iterable[Path], salt: str) -> Blob:
    """Upload a bundle, ready for the commit that names it."""
    with temporary_bundle(run, label, root, files, salt) as (blob, zipped):
        relay.with_retries(lambda: relay.store.upload(blob["path"], zipped))
    return blob


def receive(relay: Relay, blob: Blob, root: Path) -> None:
    """Download a bundle, check it, and unpack it under `root`, where each file appears whole."""
    root.mkdir(parents=True, exist_ok=True)
    damaged = Damaged(f"{blob['path']} in {relay.store.name} is missing or damaged; restore it, or start a new store.")
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        zipped = Path(scratch, "bundle.zip")
        try:
            relay.with_retries(lambda: relay.store.download(blob["path"], zipped))
        except FileNotFoundError:
            raise damaged from None
        if sha256(zipped) != blob["sha256"]:
            raise damaged
        with zipfile.ZipFile(zipped) as archive:
            for name in archive.namelist():
                if not (root / name).resolve().is_relative_to(root.resolve()):
                    raise damaged
                with atomic_write(root / name) as target, archive.open(name) as source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink, 1 << 20)


def _bundles_of_output(run: Run, path: str) -> dict[str, list[Path]]:
    """The files of one output, by the name of their bundle. Each shard goes alone, to be fetched when it is needed."""
    files = files_under(run / path)
    if path in LAST_READER:
        groups = group_into_bundles([file] for file in files)
        return {f"{path}/{number}": group for number, group in enumerate(groups)}
    if path == "shards":
        return {file.relative_to(run.folder).as_posix(): [file] for file in files}
    return {path: files}


def _records_of(run: Run, stages: Sequence[str]) -> list[Path]:
    """The stamps, executed notebooks, results and figures that `stages` left."""
    stamps = [run / f"stamps/{stage}.json" for stage in stages]
    notebooks = [file for file in files_under(run / "notebooks") if file.name[:2] in stages]
    stamped_at = max(stamp.stat().st_mtime for stamp in stamps)  # anything later is of a training outside the relay
    reports = files_under(run / "results") + files_under(run / "figures")
    return stamps + notebooks + [file for file in reports if file.stat().st_mtime <= stamped_at]


def send_outputs(relay: Relay, state: State, run: Run, stages: Sequence[str]) -> dict[str, Blob]:
    """Upload what `stages` left and later ones will read, and return each bundle by its name."""
    bundles: dict[str, list[Path]] = {}
    for stage in stages:
        for path in run.stages[stage].writes:
            if LAST_READER.get(path) not in stages:
                bundles |= _bundles_of_output(run, path)
    bundles[f"records/{stages[-1]}"] = _records_of(run, stages)
    salt = f"ending {len(state['endings'])}"  # steady, so that a second try sends nothing twice
    return {name: send(relay, state["run"], name, run.folder, files, salt) for name, files in bundles.items()}


def is_occupied(folder: Path) -> bool:
    """Whether `folder` is a file or holds anything, so that unpacking a run there might replace the user's own."""
    return folder.is_file() or any(folder.glob("*"))


def restore(relay: Relay, state: State, folder: Path, shards: bool = False) -> Run:
    """Rebuild the run's folder from the store, by default without the token shards."""
    write_json(folder / "run.json", state["request"])
    unneeded = set(unneeded_files(state))
    for name, blob in state["files"].items():
        is_shard = name.startswith("shards/") and not name.endswith(".json")
        if (is_shard and not shards) or name in unneeded or name.startswith("sent/"):
            continue
        try:
            receive(relay, blob, folder)
        except Damaged:
            if not name.startswith("work/"):
                raise
            notice(f"{blob['path']} is damaged in the store, so its parts are made again.")
    run = Run(folder, state["request"])
    run.stamps.seal()
    return run
