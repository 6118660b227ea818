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
from regdial.relay.state import INTERMEDIATE, LAST_READER, Relay, State, spent
from regdial.relay.stores import Blob
from regdial.runs.folder import Run

BUNDLE_BYTES = 10**9  # of small files that travel together


class Damaged(UserError):
    """A stored file is missing, or does not match its hash."""


@contextmanager
def bundled(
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
        digest, stem = sha256(zipped), re.sub(r"\W", "_", label)
        yield Blob(path=f"relay/{run}/{stem}-{digest[:16]}.zip", sha256=digest, bytes=zipped.stat().st_size), zipped


def grouped(units: Iterable[list[Path]]) -> Iterator[list[Path]]:
    """Lists of files, joined until each fills a bundle."""
    files, size = list[Path](), 0
    for unit in units:
        files, size = files + unit, size + sum(file.stat().st_size for file in unit)
        if size >= BUNDLE_BYTES:
            yield files
            files, size = [], 0
    if files:
        yield files


def send(relay: Relay, run: str, label: str, root: Path, files: Iterable[Path], salt: str) -> Blob:
    """Upload a bundle, ready for the commit that names it."""
    with bundled(run, label, root, files, salt) as (blob, zipped):
        relay.patiently(lambda: relay.store.upload(blob["path"], zipped))
    return blob


def receive(relay: Relay, blob: Blob, root: Path) -> None:
    """Download a bundle, check it, and unpack it under `root`, where each file appears whole."""
    root.mkdir(parents=True, exist_ok=True)
    damaged = Damaged(f"{blob['path']} in {relay.store.name} is missing or damaged; restore it, or start a new store.")
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        zipped = Path(scratch, "bundle.zip")
        try:
            relay.patiently(lambda: relay.store.download(blob["path"], zipped))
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


def send_outputs(relay: Relay, state: State, run: Run, stages: Sequence[str]) -> dict[str, Blob]:
    """Upload what these notebooks left, by name. Each shard goes alone, to be fetched when training needs it."""
    bundles: dict[str, list[Path]] = {}
    for path in (path for stage in stages for path in run.stages[stage].writes):
        if LAST_READER.get(path) in stages:
            continue
        if path in INTERMEDIATE:
            groups = grouped([file] for file in files_under(run / path))
            bundles |= {f"{path}/{number}": files for number, files in enumerate(groups)}
        elif path == "shards":
            bundles |= {file.relative_to(run.folder).as_posix(): [file] for file in files_under(run / path)}
        else:
            bundles[path] = files_under(run / path)
    stamps = [run / f"stamps/{stage}.json" for stage in stages]
    stamped = max(stamp.stat().st_mtime for stamp in stamps)  # anything later is of a training outside the relay
    records = [file for name in ("results", "figures") for file in files_under(run / name)]
    executed = [file for file in files_under(run / "notebooks") if file.name[:2] in stages]
    bundles[f"records/{stages[-1]}"] = [*stamps, *executed, *(f for f in records if f.stat().st_mtime <= stamped)]
    salt = f"ending {len(state['endings'])}"  # steady, so that a second try sends nothing twice
    return {name: send(relay, state["run"], name, run.folder, files, salt) for name, files in bundles.items()}


def restore(relay: Relay, state: State, folder: Path, shards: bool = False) -> Run:
    """Rebuild the run's folder from the store, by default without the token shards."""
    write_json(folder / "run.json", state["request"])
    unread = set(spent(state))
    for name, blob in state["files"].items():
        lazy = name.startswith("shards/") and not name.endswith(".json") and not shards
        if lazy or name in unread or name.startswith("sent/"):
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
