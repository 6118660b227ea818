"""From a path to text: compression, archives and encodings, told by content and never unpacked whole."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..errors import UserError, notice

_HEAD_BYTES = 1 << 18  # what formats and encodings are judged on
_MAX_NESTING = 4  # a gzipped file in a gzipped tar is three deep
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip", ".tar", ".tgz"}
_DATA = {".txt", ".text", ".md", ".log", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".jl", ".parquet"}
_PAPERWORK = re.compile(r"(readme|licen[cs]e|dataset_(infos?|dict))(\.|$)", re.IGNORECASE)
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a]")
_NOT_TEXT_OPENINGS = (b"%PDF-", b"\0\0\0")  # the second opens a video

notice_once = cache(notice)  # a run opens each file twice: to check it, and to read it


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


def _zstd(stream: IO[bytes]) -> IO[bytes]:
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(stream, "zstd"))


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _zstd,
}


def _decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None)


def open_binary(path: str | Path) -> IO[bytes]:
    """A file's bytes, decompressed if it is gzip, bzip2, xz or Zstandard."""
    with open(path, "rb") as file:
        opener = _decompressor(file.read(8))
    return opener(str(path)) if opener else open(path, "rb")  # type: ignore[arg-type]


def suffix_of(name: str) -> str:
    """The suffix that tells the format: `.csv` for `Chat.CSV.gz`."""
    return next((s for s in reversed(PurePosixPath(name.lower()).suffixes) if s not in _PACKED), "")


def is_data(name: str, size: int) -> bool:
    """Whether to read a file met in a folder or an archive. Says so when it is skipped, unless it is hidden."""
    path = PurePosixPath(name)
    if any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts):
        return False
    wanted = path.suffix.lower() in _DATA | _PACKED and not _PAPERWORK.match(path.name)
    if not (wanted and size):
        notice_once(f"Skipped {name!r}: {'it is empty' if wanted else 'not a data file'}.")
    return wanted and size > 0


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Zip and Parquet keep their index at the end, so a pipe or a decompressed stream is spooled to disk."""
    source = stream
    while isinstance(source, io.BufferedReader):
        source = source.raw
    if isinstance(source, io.FileIO) and source.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(stream, spool)
        yield spool


def members(stream: IO[bytes], name: str, depth: int = 0) -> Iterator[tuple[str, bytes, IO[bytes]]]:
    """The name, first bytes and whole content of each plain file in `stream`."""
    if depth > _MAX_NESTING:
        raise UserError(f"{name} is packed more than {_MAX_NESTING} layers deep; unpack it first.")
    stream = io.BufferedReader(stream, _HEAD_BYTES)  # type: ignore[type-var]
    head = stream.peek()  # a pipe cannot seek back
    workbook = UserError(f"{name} is a workbook or an office document; save it as CSV UTF-8 or as plain text.")
    if opener := _decompressor(head):
        yield from members(opener(stream), name, depth + 1)
    elif head.startswith(b"\xd0\xcf\x11\xe0"):
        raise workbook
    elif head.startswith((b"PK\3\4", b"PK\5\6")):
        with seekable(stream) as file, zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise workbook
            for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
                if not entry.is_dir() and is_data(inner := f"{name}/{entry.filename}", entry.file_size):
                    if entry.flag_bits & 1:
                        raise UserError(f"{inner} needs a password; unpack it first.")
                    yield from members(archive.open(entry), inner, depth + 1)
    elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for item in tar:
                if item.isfile() and is_data(inner := f"{name}/{item.name.removeprefix('./')}", item.size):
                    yield from members(tar.extractfile(item) or io.BytesIO(), inner, depth + 1)
    else:
        yield name, head, stream


def decoded(stream: IO[bytes], head: bytes, name: str) -> tuple[str, IO[str]]:
    """The first characters and the whole text, with every line ending as `\\n`.

    Each byte that is not UTF-8 is read as Windows-1252, so a file pasted together from both comes out right.
    """
    encoding = json.detect_encoding(head)  # UTF-8, UTF-16 or UTF-32, with a byte-order mark or without
    errors = "windows-1252" if encoding.startswith("utf-8") else "replace"
    start = io.TextIOWrapper(io.BytesIO(head), encoding, errors).read()
    if head.startswith(_NOT_TEXT_OPENINGS) or len(_NOT_TEXT.findall(start[:8192])) > 2 + len(start[:8192]) / 25:
        raise UserError(f"{name} is not text; give plain text, CSV, TSV, JSON, JSON Lines or Parquet.")
    return start, io.TextIOWrapper(stream, encoding, errors)


def lines(text: IO[str], limit: int) -> Iterator[tuple[int, str | None]]:
    """Numbered lines. One longer than `limit` is passed over piece by piece, and comes as None."""
    for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
        if len(line) <= limit or line[-1] == "\n":
            yield number, line.lstrip("\ufeff")  # files joined end to end keep their marks
            continue
        while (rest := text.readline(1 << 16)) and rest[-1] != "\n":
            pass
        yield number, None
