"""From a path to text: compression, archives and encodings, told by content and never unpacked whole.

Archives are told by their first bytes, since `is_zipfile` and `is_tarfile` must seek, which a pipe cannot.
The encoding is not left to charset-normalizer, which garbles short texts in Windows-1252.
"""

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
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from regdial.errors import UserError
from regdial.reading.account_data import without_account_data
from regdial.reading.listing import PACKED, Listing

_Member = tuple[str, bytes, IO[bytes]]  # a name, the first bytes, and the whole content

_HEAD_BYTES = 1 << 18  # what formats and encodings are judged on
_MAX_NESTING = 4  # a gzipped file in a gzipped tar is three deep
_MAX_MEMBERS = 100_000
_FREE_BYTES = 32 << 20  # any file may unpack to this size
_MAX_GROWTH = 500  # beyond that, unpacking may multiply a file's size by so much
_OLD_OFFICE_OPENING = b"\xd0\xcf\x11\xe0"
_ZIP_OPENINGS = (b"PK\3\4", b"PK\5\6")  # the second opens an empty one
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a]")
_UNDECODED_WORD = re.compile("[\udc80-\udcff]{3,}")  # bytes in a row that are not UTF-8
_NOT_TEXT_OPENINGS = (b"%PDF-", b"\0\0\0")  # the second opens a video


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


class _Unnamed(io.BufferedReader):
    """xopen trusts a name before the content, and a browser may unpack `a.gz` without renaming it."""

    name = None


def _decompress(stream: _Unnamed) -> Any:
    """The content of gzip, bzip2, xz or Zstandard. Any other stream is given back itself."""
    from xopen import xopen

    return xopen(stream, "rb", threads=0)


@contextmanager
def open_binary(path: str | Path) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed if it is gzip, bzip2, xz or Zstandard."""
    with _Unnamed(io.FileIO(path)) as file, _decompress(file) as content:
        yield content


def suffix_of(name: str) -> str:
    """The suffix that tells the format: `.csv` for `Chat.CSV.gz`."""
    suffixes = PurePosixPath(name.lower()).suffixes
    return next((suffix for suffix in reversed(suffixes) if suffix not in PACKED), "")


@contextmanager
def as_seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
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


class _CountingStream(io.RawIOBase):
    """A stream that reports how much is read from it."""

    def __init__(self, stream: IO[bytes], report: Callable[[int], None]) -> None:
        self._stream = stream
        self._report = report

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
        self._name = name
        self._packed = packed
        self._unpacked = 0
        self._members = 0

    def arrived(self, size: int) -> None:
        self._packed += size

    def unpacked(self, size: int) -> None:
        self._unpacked += size
        self.expect(0)

    def expect(self, size: int, unpack_members: int = 0) -> None:
        """Refuse by what an archive says of itself, before any of it is unpacked."""
        self._members += unpack_members
        if self._members > _MAX_MEMBERS:
            raise UserError(f"{self._name} holds over {_MAX_MEMBERS:,} files; unpack it, and give the folder.")
        if self._unpacked + size > max(_FREE_BYTES, _MAX_GROWTH * self._packed):
            cure = "if you trust it, unpack it first"
            raise UserError(f"{self._name} unpacks to over {_MAX_GROWTH} times its size; {cure}.")


def unpack_members(stream: IO[bytes], name: str) -> Iterator[_Member]:
    """The name, first bytes and whole content of each plain file in `stream`. No member is written under its name."""
    if stream.seekable():
        position = stream.tell()
        size = stream.seek(0, os.SEEK_END)
        stream.seek(position)
        return _unpack(stream, name, 0, _Limits(name, size))
    limits = _Limits(name, 0)
    return _unpack(_CountingStream(stream, limits.arrived), name, 0, limits)


def _office_error(name: str) -> UserError:
    return UserError(f"{name} is an old workbook or an office document; save it as CSV UTF-8, xlsx or plain text.")


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _unpack(source: Any, name: str, depth: int, limits: _Limits) -> Iterator[_Member]:
    """Take off one layer of compression or archive, and go on with what is inside."""
    if depth > _MAX_NESTING:
        raise UserError(f"{name} is packed more than {_MAX_NESTING} layers deep; unpack it first.")
    if depth:
        source = _CountingStream(source, limits.unpacked)
    stream = _Unnamed(source, _HEAD_BYTES)
    head = stream.peek()  # a pipe cannot seek back
    content = _decompress(stream)
    if content is not stream:
        yield from _unpack(content, name, depth + 1, limits)
    elif head.startswith(_OLD_OFFICE_OPENING):
        raise _office_error(name)
    elif head.startswith(_ZIP_OPENINGS):
        yield from _unpack_zip(stream, head, name, depth, limits)
    elif _is_tar(head):
        yield from _unpack_tar(stream, name, depth, limits)
    else:
        yield name, head, stream


def _unpack_zip(stream: IO[bytes], head: bytes, name: str, depth: int, limits: _Limits) -> Iterator[_Member]:
    """An Excel workbook is a zip too, and is given back whole."""
    with as_seekable(stream) as file, zipfile.ZipFile(file) as archive:
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        limits.expect(sum(entry.file_size for entry in entries.values()), len(archive.infolist()))
        if "xl/workbook.xml" in entries:
            yield name, head, file
            return
        if "[Content_Types].xml" in entries or "mimetype" in entries:
            raise _office_error(name)
        names = sorted(without_account_data(entries, name))
        with closing(Listing(name, names, f"{name}/")) as listing:
            wanted = [entries[inner] for inner in listing.ordered if listing.wants(inner, entries[inner].file_size)]
        for entry in wanted:
            if entry.flag_bits & 1:
                raise UserError(f"{name}/{entry.filename} needs a password; unpack it first.")
            yield from _unpack(archive.open(entry), f"{name}/{entry.filename}", depth + 1, limits)


def _unpack_tar(stream: IO[bytes], name: str, depth: int, limits: _Limits) -> Iterator[_Member]:
    with tarfile.open(fileobj=stream, mode="r|") as tar, closing(Listing(name, (), f"{name}/")) as listing:
        for item in tar:
            limits.expect(item.size, 1)
            inner = item.name.removeprefix("./")
            if item.isfile() and listing.wants(inner, item.size):
                yield from _unpack(tar.extractfile(item), f"{name}/{inner}", depth + 1, limits)


def _is_other_script(head: bytes) -> bool:
    """Whether whole words are not UTF-8, as in Russian or Japanese. In Windows-1252 such bytes are single accents."""
    if head.isascii():
        return False
    text = head.decode("utf-8", "surrogateescape")
    in_words = sum(len(word) for word in _UNDECODED_WORD.findall(text) if len(set(word)) > 2)
    not_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return in_words >= 6 and 3 * in_words > not_ascii


def decode_text(stream: IO[bytes], head: bytes, name: str) -> tuple[str, IO[str]]:
    """The first characters and the whole text, with every line ending as `\\n`.

    Each byte that is not UTF-8 is read as Windows-1252, so a file pasted together from both comes out right.
    """
    encoding = json.detect_encoding(head)  # UTF-8, UTF-16 or UTF-32, with a byte-order mark or without
    errors = "windows-1252" if encoding.startswith("utf-8") else "replace"
    start = io.TextIOWrapper(io.BytesIO(head), encoding, errors).read()
    sample = start[:8192]
    controls = len(_NOT_TEXT.findall(sample))
    if head.startswith(_NOT_TEXT_OPENINGS) or controls > 2 + len(sample) / 25:
        raise UserError(f"{name} is not text; give plain text, CSV, TSV, JSON, JSON Lines or Parquet.")
    if encoding == "utf-8" and _is_other_script(head):
        raise UserError(f"{name} is in an encoding other than Unicode or Windows-1252; save it as UTF-8.")
    return start, io.TextIOWrapper(stream, encoding, errors)


def numbered_lines(text: IO[str], limit: int) -> Iterator[tuple[int, str | None]]:
    """Numbered lines. One longer than `limit` is passed over piece by piece, and comes as None."""
    read_line = partial(text.readline, limit + 1)
    for number, line in enumerate(iter(read_line, ""), 1):
        if len(line) <= limit or line[-1] == "\n":
            yield number, line.lstrip("\ufeff")  # files joined end to end keep their marks
            continue
        while line and line[-1] != "\n":
            line = text.readline(1 << 16)
        yield number, None
