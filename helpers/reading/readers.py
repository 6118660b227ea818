"""Read documents from the files people have, as a stream. A bad row is named and counted; it never stops the rest."""

import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from ..errors import UserError
from ..files import files_under
from .json_records import document_records, json_kind, line_records
from .records import SAMPLE_RECORDS, TOO_LONG, Row, choose_columns, rows_of
from .streams import decoded, is_data, lines, members, open_binary, seekable, suffix_of
from .tables import layout_of, table_records

__all__ = ["Row", "data_files", "open_binary", "parse_files", "read", "read_files"]

_T = TypeVar("_T")
_RECORD_CHARS = 4_000_000  # room for a record's other fields, beyond its text


def read(path: str | Path, column: str = "", max_chars: int = 20_000) -> Iterator[Row]:
    """The rows of a file, a folder or standard input (`-`), in order. Blank rows are not rows."""
    files = [(None, "stdin")] if str(path) == "-" else data_files(Path(path).expanduser())
    rows = read_files(files, column, max_chars)
    if not (first := next(rows, None)):
        raise UserError(f"{'stdin' if str(path) == '-' else path} holds no text; give at least one document.")
    yield first
    yield from rows


def read_files(files: Sequence[tuple[Path | None, str]], column: str, max_chars: int) -> Iterator[Row]:
    """The rows, if any, of what `data_files` listed. None stands for standard input."""
    return parse_files(files, partial(_rows, column=column, max_chars=max_chars))


def parse_files(
    files: Sequence[tuple[Path | None, str]], parse: Callable[[IO[bytes], bytes, str], Iterable[_T]]
) -> Iterator[_T]:
    """What `parse` makes of the content, first bytes and name of each plain file within `files`."""
    for file, name in files:
        try:
            with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
                for inner, head, content in members(stream, name):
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
    named = [(file, file.relative_to(path).as_posix()) for file in files_under(path)]
    if found := [(file, name) for file, name in named if is_data(name, file.stat().st_size)]:
        return found
    raise UserError(f"{path} holds no data files; give a folder of text, CSV, TSV, JSON or Parquet files.")


def _rows(stream: IO[bytes], head: bytes, name: str, column: str, max_chars: int) -> Iterator[Row]:
    suffix, limit = suffix_of(name), _RECORD_CHARS + 12 * max_chars  # JSON spends 12 characters on an emoji
    if suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return _parquet(stream, column, max_chars, name)
    start, text = decoded(stream, head, name)
    if not start.strip() and len(head) < 1000:
        return iter(())
    if suffix in (".xml", ".html", ".htm", ".rtf"):
        raise UserError(f"{name} is markup; save its text as plain text, CSV or JSON Lines.")
    if kind := json_kind(start, suffix):
        whole = kind == "whole"
        records = document_records(text, start, column, limit, name) if whole else line_records(text, limit, name)
        return rows_of(records, column, max_chars, name)
    layout = layout_of(start, column, suffix)
    if len(layout.names) > 1:
        evident = layout.evident and (layout.named or bool(column) or (layout.delimiter, suffix) == ("\t", ""))
    else:  # a text file may well begin with the word "message"
        evident = layout.header_line == 1 and (bool(column) or suffix not in (".txt", ".md", ".log"))
    if suffix in (".csv", ".tsv", ".tab") or evident:
        return rows_of(table_records(lines(text, limit), layout, limit, name), column, max_chars, name)
    return _plain(text, max_chars, name)


def _plain(text: IO[str], max_chars: int, name: str) -> Iterator[Row]:
    for number, line in lines(text, max_chars + 1000):  # padding does not count
        if line is None or len(line := line.strip()) > max_chars:
            yield Row("", f"{name} line {number}", TOO_LONG)
        elif line:
            yield Row(line, f"{name} line {number}")


def _parquet(stream: IO[bytes], column: str, max_chars: int, name: str) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with seekable(stream) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            if not table.metadata.num_rows:
                return
            chosen = choose_columns(next(table.iter_batches(SAMPLE_RECORDS)).to_pylist(), column, name)
            needed = {path[0] for path in (chosen.text, chosen.date, *chosen.authors, *chosen.bots) if path}
            batches = table.iter_batches(1024, columns=sorted(needed), use_threads=False)
            records = enumerate((record for batch in batches for record in batch.to_pylist()), 1)
            placed = ((f"{name} row {number}", record) for number, record in records)
            yield from rows_of(placed, ".".join(chosen.text), max_chars, name)
    except (pyarrow.ArrowException, UnicodeError):
        raise UserError(f"{name} is not a whole Parquet file; check it, or fetch it again.") from None
