"""Files that appear whole or not at all, carry a format version, and can be compared by content."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from regdial.errors import NewerFormat, UserError

FORMAT = 1  # of every stored JSON file; Parquet, shards and weights are versioned by the JSON beside them


def own_cache() -> Path:
    """Return the folder for what regdial downloads or can make again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "regdial")
    return Path(os.environ.get("REGDIAL_CACHE") or usual).expanduser()


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def check_replaceable(path: Path, opening: bytes, cure: str) -> None:
    """Refuse a path that the user gave for a file, unless it is free, empty, or begins with the pattern `opening`."""
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise UserError(f"{blocker} is a file, not a folder; {cure}.")
    if path.is_file():
        with path.open("rb") as handle:
            head = handle.read(4096)
        if head and not re.match(opening, head):
            raise UserError(f"{path} exists and regdial did not write it; {cure}.")
    elif path.exists():
        kind = "folder" if path.is_dir() else "device or pipe"
        raise UserError(f"{path} is a {kind}, not a file; {cure}.")


def _flush_to_disk(path: Path) -> None:
    for file in files_under(path):
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it is flushed and renamed to `path` if the block succeeds.

    A file replaces only a file, and a folder only a folder, with all that was in it.
    """
    is_device = path.exists() and not path.is_file() and not path.is_dir()
    if path.name in ("", "..") or is_device:
        raise UserError(f"{path} cannot be replaced; give a new name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    displaced = path.with_name(f".{path.name}.displaced")
    remove(scratch)
    try:
        yield scratch
        if path.exists() and path.is_dir() != scratch.is_dir():
            kind = "folder" if path.is_dir() else "file"
            raise UserError(f"{path} is a {kind} and would be lost; give a new name.")
        _flush_to_disk(scratch)
        if path.is_dir():  # a folder cannot be renamed over another
            remove(displaced)
            path.rename(displaced)
        scratch.replace(path)
        remove(displaced)
    except Exception as error:  # safetensors and Polars report a full disk with errors of their own
        if isinstance(error, UserError) or shutil.disk_usage(path.parent).free:
            raise
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
    finally:
        remove(scratch)


def files_under(path: Path) -> list[Path]:
    """`path` itself if it is a file, else the files below it in a fixed order, without hidden ones."""
    if not path.is_dir():
        return [path] if path.exists() else []
    found = {file.relative_to(path).parts: file for file in path.rglob("*") if file.is_file()}
    return [found[parts] for parts in sorted(found) if not any(part.startswith(".") for part in parts)]


def sha256(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def digest(value: Any) -> str:
    """The SHA-256 of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def content_digest(path: Path) -> str:
    """A digest of a file, or of a folder's names and contents, wherever it lies."""
    return digest([(file.relative_to(path).as_posix(), sha256(file)) for file in files_under(path)])


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 with the same bytes on every system."""
    with atomic_write(path) as scratch:
        scratch.write_bytes(text.encode(errors="backslashreplace"))  # a file name may hold a lone surrogate


def write_json(path: Path, value: dict[str, Any]) -> None:
    """Store `value` with the format version."""
    write_text(path, json.dumps({"format": FORMAT, **value}, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored. A damaged file, or one from a later release, is refused."""
    try:
        value = json.loads(path.read_bytes())
        version = int(value.pop("format"))
    except FileNotFoundError:
        raise UserError(f"{path} is missing; run the step that writes it.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged; delete it and run the step that writes it again.") from None
    if version > FORMAT:
        raise NewerFormat(f"{path} has format {version} and this release reads up to {FORMAT}; upgrade regdial.")
    return value
