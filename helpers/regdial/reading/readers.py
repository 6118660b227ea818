"""A path goes in and messages come out, as a stream. Documents are one view of them; `transcripts` has the other.

A bad row is named and counted; it never stops the rest.
"""

import lzma
import multiprocessing
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TypeVar

from regdial.errors import UserError, notice
from regdial.files import files_under
from regdial.reading.account_data import without_account_data
from regdial.reading.columns import is_bot
from regdial.reading.formats import file_messages
from regdial.reading.listing import Listing, notice_once
from regdial.reading.messages import BOT, MOST_NAMES, Message, Reading
from regdial.reading.names import without_names
from regdial.reading.records import Row, as_rows
from regdial.reading.streams import unpack_members
from regdial.reading.tidying import normalise_speaker
from regdial.status import StatusLine

_MESSAGES_PER_STATUS = 4096

_T = TypeVar("_T")
_Files = Sequence[tuple[Path | None, str]]  # None stands for standard input


def read_messages(path: str | Path, reading: Reading | None = None) -> Iterator[Message]:
    """What people typed in a file, a folder or standard input (`-`), in the file's order.

    `reading` says how to read, and counts what was left out. Its summary goes to standard error at the end.
    """
    messages = every_message(path, reading or Reading())
    return (message for message in messages if not (message.dropped or message.problem))


def read_documents(path: str | Path, reading: Reading, hide_names: bool = False) -> Iterator[Row]:
    """The messages without their speakers, with a row too for each bot's line and each record that is unreadable."""
    messages = every_message(path, reading)
    return as_rows(without_names(messages, reading) if hide_names else messages)


def read(path: str | Path, column: str = "", max_chars: int = 20_000) -> Iterator[Row]:
    """The rows of a file, a folder or standard input (`-`), in order. Blank rows are not rows."""
    return read_documents(path, Reading(column, max_chars, quiet=True))


def read_files(files: _Files, reading: Reading) -> Iterator[Row]:
    """The rows, if any, that a corpus takes from what `data_files` listed. The speakers' names are hidden.

    A run reads a folder a file at a time and in several processes, so the main one tells each kind of file once.
    """
    messages = parse_files(files, partial(file_messages, reading=reading))
    messages = count_messages(messages, reading)
    rows = as_rows(without_names(messages, reading))
    first = list(islice(rows, 1))
    if first and not reading.quiet and not multiprocessing.parent_process():
        notice_once(f"{reading.describe_formats('--data')}.")
    yield from chain(first, rows)


def every_message(path: str | Path, reading: Reading) -> Iterator[Message]:
    """The messages at `path`, dropped and unreadable ones included, with progress on the way and a summary after."""
    files: _Files
    if str(path) == "-":
        path = "stdin"
        files = [(None, path)]
    else:
        files = data_files(Path(path).expanduser())
    name = Path(path).name or str(path)
    progress = _Progress(files)
    messages = parse_files(files, partial(file_messages, reading=reading), progress.opened)
    messages = count_messages(messages, reading)
    if reading.quiet or not reading.progress:
        yield from messages
    else:
        with closing(StatusLine()) as status:
            for message in messages:
                status.show(f"Reading {name}: {reading.found:,} messages{progress.format_share()}")
                yield message
                yield from islice(messages, _MESSAGES_PER_STATUS - 1)
    if not reading.found:
        _refuse_empty(reading, path, name)
    if not reading.quiet:
        notice(reading.summary(name))


def _refuse_empty(reading: Reading, path: str | Path, name: str) -> None:
    """Say why no message was found, unless the caller has rows to show or an error of its own."""
    if reading.speaker:
        others = ", ".join(repr(other[:40]) for other in islice(reading.names, 12))
        cure = f"choose --speaker from {others}" if others else "it names no speakers, so leave --speaker out"
        raise UserError(f"{name} has no message from {reading.speaker!r}; {cure}.")
    if reading.conversations or reading.unreadable or reading.dropped[BOT]:
        return
    reasons = ", ".join(+reading.dropped)
    only = f" that a person typed (left out: {reasons})" if reasons else ""
    raise UserError(f"{path} holds no text{only}; give at least one document.")


def count_messages(messages: Iterable[Message], reading: Reading) -> Iterator[Message]:
    """Mark bots' lines and other speakers', and count every message's fate in `reading`."""
    wanted = normalise_speaker(reading.speaker).casefold()
    speakers = reading.speakers
    aliases = {wanted, *(alias.casefold() for alias in reading.aliases)}
    seen = 0
    for message in messages:
        speaker = message.speaker
        if wanted and not (message.dropped or message.problem):
            if seen != len(reading.names):  # an id or a handle may be known by the name that was asked for
                recent = reading.names_since(seen)
                aliases |= {reading.names[alias].casefold() for alias in recent if alias.casefold() == wanted}
                seen = len(reading.names)
            message.dropped = None if speaker.casefold() in aliases else "other speakers"
        elif speaker and not (message.dropped or reading.conversations) and is_bot(speaker):
            message.dropped = BOT  # in a conversation a bot may be the partner, so `corpus.turns` decides
        if reason := message.dropped or message.problem:
            reading.dropped[reason] += 1
            if not message.dropped:
                reading.unreadable += 1
        else:
            reading.found += 1
            if speaker and (len(speakers) < MOST_NAMES or speaker in speakers):
                speakers[speaker] += 1
        yield message


class _Progress:
    """How far a list of files has been read."""

    def __init__(self, files: _Files) -> None:
        self._total_bytes = sum(file.stat().st_size for file, _ in files if file)
        self._earlier_bytes = 0  # in the files before this one
        self._file_bytes = 0
        self._stream: IO[bytes] | None = None

    def opened(self, file: Path, stream: IO[bytes]) -> None:
        self._earlier_bytes += self._file_bytes
        self._file_bytes = file.stat().st_size
        self._stream = stream

    def format_share(self) -> str:
        """Give the end of the status line, which is empty for a pipe."""
        if not self._total_bytes:
            return ""
        position = self._file_bytes
        if self._stream and self._file_bytes and not self._stream.closed:
            position = self._stream.tell()
        share = (self._earlier_bytes + position) / self._total_bytes
        return f", {min(share, 1):.0%} of it"


def parse_files(
    files: _Files,
    parse: Callable[[IO[bytes], bytes, str], Iterable[_T]],
    opened: Callable[[Path, IO[bytes]], None] = lambda file, stream: None,
) -> Iterator[_T]:
    """What `parse` makes of the content, first bytes and name of each plain file within `files`."""
    for file, name in files:
        try:
            with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
                if file:
                    opened(file, stream)
                for inner, head, content in unpack_members(stream, name):
                    yield from parse(content, head, inner)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"{name} cannot be read ({cause}); check the file, or fetch it again.") from None
        except NotImplementedError:
            raise UserError(f"{name} uses a zip method that Python lacks; unpack it first.") from None


def data_files(path: Path) -> list[tuple[Path, str]]:
    """The files to read at `path`, each with the name that messages call it by."""
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path.")
    if not path.is_dir():
        return [(path, path.name)]
    named = {file.relative_to(path).as_posix(): file for file in files_under(path)}
    title = path.resolve().name
    with closing(Listing(title, without_account_data(named, title))) as listing:
        found = [(named[name], name) for name in listing.ordered if listing.wants(name, named[name].stat().st_size)]
    if not found:
        raise UserError(f"{path} holds no data files; give a folder of text, CSV, TSV, JSON or Parquet files.")
    return found
