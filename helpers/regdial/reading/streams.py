"""From a path to text: compression, archives and encodings, told by content and never unpacked whole."""

import codecs
import io
import json
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from regdial.errors import UserError
from regdial.reading.account_data import without_account_data
from regdial.reading.listing import PACKED, Listing, is_data, notice_once

__all__ = ["decoded", "is_data", "lines", "members", "notice_once", "open_binary", "seekable", "suffix_of"]

_HEAD_BYTES = 1 << 18  # what formats and encodings are judged on
_MAX_NESTING = 4  # a gzipped file in a gzipped tar is three deep
_MAX_MEMBERS = 100_000
_MAX_GROWTH, _FREE_BYTES = 500, 32 << 20  # beyond these bytes, unpacking may multiply a file's size by so much
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a]")
_UNDECODED_WORD = re.compile("[\udc80-\udcff]{3,}")  # bytes in a row that are not UTF-8
_NOT_TEXT_OPENINGS = (b"%PDF-", b"\0\0\0")  # the second opens a video


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


class _Unnamed(io.BufferedReader):
    """xopen trusts a name before the content, and a browser may unpack `a.gz` without renaming it."""

    name = None


def _decompressed(stream: _Unnamed) -> Any:
    """The content of gzip, bzip2, xz or Zstandard. Any other stream is given back itself."""
    from xopen import xopen

    return xopen(stream, "rb", threads=0)


@contextmanager
def open_binary(path: str | Path) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed if it is gzip, bzip2, xz or Zstandard."""
    with _Unnamed(io.FileIO(path)) as file, _decompressed(file) as content:
        yield content


def suffix_of(name: str) -> str:
    """The suffix that tells the format: `.csv` for `Chat.CSV.gz`."""
    return next((s for s in reversed(PurePosixPath(name.lower()).suffixes) if s not in PACKED), "")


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


class _Counted(io.RawIOBase):
    """A stream that reports how much is read from it."""

    def __init__(self, stream: IO[bytes], report: Callable[[int], None]) -> None:
        self._stream, self._report = stream, report

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        except Exception as error:  # each decompressor has errors of its own
            raise error if isinstance(error, UserError | OSError) else OSError(str(error)) from None
        self._report(size)
        return size


class _Limits:
    """What one file has unpacked to, through all its layers."""

    def __init__(self, name: str, packed: int) -> None:
        self._name, self._packed = name, packed
        self._unpacked = self._members = 0

    def arrived(self, size: int) -> None:
        self._packed += size

    def unpacked(self, size: int) -> None:
        self._unpacked += size
        self.expect(0)

    def expect(self, size: int, members: int = 0) -> None:
        """Refuse by what an archive says of itself, before any of it is unpacked."""
        self._members += members
        if self._members > _MAX_MEMBERS:
            raise UserError(f"{self._name} holds over {_MAX_MEMBERS:,} files; unpack it, and give the folder.")
        if self._unpacked + size > max(_FREE_BYTES, _MAX_GROWTH * self._packed):
            cure = "if you trust it, unpack it first"
            raise UserError(f"{self._name} unpacks to over {_MAX_GROWTH} times its size; {cure}.")


def members(stream: IO[bytes], name: str, depth: int = 0) -> Iterator[tuple[str, bytes, IO[bytes]]]:
    """The name, first bytes and whole content of each plain file in `stream`. No member is written under its name."""
    if stream.seekable():
        at, limits = stream.tell(), _Limits(name, stream.seek(0, os.SEEK_END))
        stream.seek(at)
        return _members(stream, name, depth, limits)
    limits = _Limits(name, 0)
    return _members(_Counted(stream, limits.arrived), name, depth, limits)


def _members(source: Any, name: str, depth: int, limits: _Limits) -> Iterator[tuple[str, bytes, IO[bytes]]]:
    if depth > _MAX_NESTING:
        raise UserError(f"{name} is packed more than {_MAX_NESTING} layers deep; unpack it first.")
    stream = _Unnamed(_Counted(source, limits.unpacked) if depth else source, _HEAD_BYTES)
    head = stream.peek()  # a pipe cannot seek back
    office = UserError(f"{name} is an old workbook or an office document; save it as CSV UTF-8, xlsx or plain text.")
    content = _decompressed(stream)
    if content is not stream:
        yield from _members(content, name, depth + 1, limits)
    elif head.startswith(b"\xd0\xcf\x11\xe0"):
        raise office
    elif head.startswith((b"PK\3\4", b"PK\5\6")):
        with seekable(stream) as file, zipfile.ZipFile(file) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
            limits.expect(sum(entry.file_size for entry in entries.values()), len(archive.infolist()))
            if "xl/workbook.xml" in entries:
                yield name, head, file
                return
            if {"[Content_Types].xml", "mimetype"} & set(entries):
                raise office
            names = sorted(without_account_data(entries, name))
            with closing(Listing(name, names, f"{name}/")) as listing:
                wanted = [entries[inner] for inner in listing.ordered if listing.wants(inner, entries[inner].file_size)]
            for entry in wanted:
                if entry.flag_bits & 1:
                    raise UserError(f"{name}/{entry.filename} needs a password; unpack it first.")
                yield from _members(archive.open(entry), f"{name}/{entry.filename}", depth + 1, limits)
    elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
        with tarfile.open(fileobj=stream, mode="r|") as tar, closing(Listing(name, (), f"{name}/")) as listing:
            for item in tar:
                limits.expect(item.size, 1)
                if item.isfile() and listing.wants(inner := item.name.removeprefix("./"), item.size):
                    yield from _members(tar.extractfile(item), f"{name}/{inner}", depth + 1, limits)
    else:
        yield name, head, stream


def _is_other_script(head: bytes) -> bool:
    """Whether whole words are not UTF-8, as in Russian or Japanese. In Windows-1252 such bytes are single accents."""
    if head.isascii():
        return False
    text = head.decode("utf-8", "surrogateescape")
    in_words = sum(len(word) for word in _UNDECODED_WORD.findall(text) if len(set(word)) > 2)
    not_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return in_words >= 6 and 3 * in_words > not_ascii


def decoded(stream: IO[bytes], head: bytes, name: str) -> tuple[str, IO[str]]:
    """The first characters and the whole text, with every line ending as `\\n`.

    Each byte that is not UTF-8 is read as Windows-1252, so a file pasted together from both comes out right.
    """
    encoding = json.detect_encoding(head)  # UTF-8, UTF-16 or UTF-32, with a byte-order mark or without
    errors = "windows-1252" if encoding.startswith("utf-8") else "replace"
    start = io.TextIOWrapper(io.BytesIO(head), encoding, errors).read()
    if head.startswith(_NOT_TEXT_OPENINGS) or len(_NOT_TEXT.findall(start[:8192])) > 2 + len(start[:8192]) / 25:
        raise UserError(f"{name} is not text; give plain text, CSV, TSV, JSON, JSON Lines or Parquet.")
    if encoding == "utf-8" and _is_other_script(head):
        raise UserError(f"{name} is in an encoding other than Unicode or Windows-1252; save it as UTF-8.")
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
