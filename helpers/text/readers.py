"""Read documents from the files people have, as a stream. A bad row is named and counted; it never stops the rest."""

import json
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from helpers.errors import UserError
from helpers.files import files_under
from helpers.text.records import SAMPLE_RECORDS, TOO_LONG, Bad, Row, choose_columns, names_text, rows_of
from helpers.text.streams import decoded, is_data, lines, members, open_binary, seekable, suffix_of
from helpers.text.tables import layout_of, table_records

__all__ = ["Row", "data_files", "open_binary", "read", "read_files"]

_RECORD_CHARS = 4_000_000  # room for a record's other fields, beyond its text
_JSON_LINES = (".jsonl", ".ndjson", ".jl")
_SURROGATE = re.compile("[\ud800-\udfff]")
_Records = Iterator[tuple[str, Any]]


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
    for file, name in files:
        try:
            with file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
                for inner, head, content in members(stream, name):
                    yield from _rows(content, head, inner, column, max_chars)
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
        return rows_of(_parquet(stream, name, column), column, max_chars, name)
    start, text = decoded(stream, head, name)
    if not start.strip() and len(head) < 1000:
        return iter(())
    if suffix in (".xml", ".html", ".htm", ".rtf"):
        raise UserError(f"{name} is markup; save its text as plain text, CSV or JSON Lines.")
    if kind := _json_kind(start, suffix):
        records = _json_lines(text, limit, name) if kind == "lines" else _json(text, start, column, limit, name)
        return _without_surrogates(rows_of(records, column, max_chars, name))
    layout = layout_of(start, column, suffix)
    one_column = layout.header_line == 1 and (column or suffix not in (".txt", ".md", ".log"))
    evident = (layout.named or column) and len(layout.names) > 1 or layout.named and one_column
    if suffix in (".csv", ".tsv", ".tab") or evident:
        return rows_of(table_records(lines(text, limit), layout, limit, name), column, max_chars, name)
    return _plain(text, max_chars, name)


def _plain(text: IO[str], max_chars: int, name: str) -> Iterator[Row]:
    for number, line in lines(text, max_chars + 1000):  # padding does not count
        if line is None or len(line := line.strip()) > max_chars:
            yield Row("", f"{name} line {number}", TOO_LONG)
        elif line:
            yield Row(line, f"{name} line {number}")


def _parsed(line: str) -> Any:
    try:
        return _DECODE(line)
    except (ValueError, RecursionError):
        return Bad("broken JSON")


_DECODE = json.JSONDecoder(strict=False).decode


def _json_kind(start: str, suffix: str) -> str | None:
    """`lines`, `whole`, or None for what is not JSON, such as a chat log whose lines open with `[12:01]`."""
    first = [line for line in start.split("\n", 40)[:40] if line.strip()]
    objects = sum(line[0] == "{" and type(_parsed(line)) is dict for line in first)
    opens = re.match(r'\s*(\[\s*)*\{\s*"[^\n]*?"\s*:|\s*\[\s*"[^\n]*?"\s*[,\]]', start[:2000])
    if len(first) > 1 and (objects > len(first) / 2 or (objects and type(_parsed(first[0])) is dict)):
        return "lines"
    if suffix in _JSON_LINES:
        return "whole" if opens and re.match(r"\s*(\[|\{\n)", start) else "lines"
    return "whole" if suffix == ".json" or (opens and suffix not in (".csv", ".tsv")) else None


def _json_lines(text: IO[str], limit: int, name: str) -> _Records:
    for number, line in lines(text, limit):
        if line is None or line.strip():
            yield f"{name} line {number}", Bad(TOO_LONG) if line is None else _parsed(line)


def _json_path(start: str, column: str) -> tuple[str, bool]:
    """Where the records lie, as an ijson prefix, and whether they are the values of an object there."""
    import ijson

    sizes: Counter[str] = Counter()
    with suppress(ijson.JSONError, UnicodeError):  # `start` stops in mid-air
        for prefix, event, value in ijson.parse(start.encode(), multiple_values=True, buf_size=256):
            if event == "string":
                sizes[prefix] += len(value)
            elif len(prefix) > 1000:
                break
    paths = [prefix.split(".") for prefix, _ in sizes.most_common()] or [["item"]]
    named = [path for path in paths if names_text(path[-1], column.rpartition(".")[2])]
    named = named or [path for path in paths if len(path) == 2 and names_text(path[0], column)]
    path = next((path for path in named if "item" in path), (named or paths)[0]) if start.count("{") > 1 else paths[0]
    if "item" in path:
        last = len(path) - path[::-1].index("item")
        return ".".join(path[: last - (path[-2:] == ["item", "item"])]), False
    if len(path) == 2 and path[1].isdigit():  # pandas: {"text": {"0": ...}}
        return path[0], True
    keyed = sum(other[:-2] + other[-1:] == path[:-2] + path[-1:] for other in paths if len(other) > 1) > 1
    return (".".join(path[:-2]), True) if keyed else ("", False)


def _json(text: IO[str], start: str, column: str, limit: int, name: str) -> _Records:
    import ijson

    number = pending = 0

    def chunk(size: int) -> bytes:
        nonlocal pending
        if (pending := pending + size) > limit + (1 << 20):
            raise UserError(f"{name} has no complete item in {limit:,} characters; save it as JSON Lines.")
        return text.read(size).encode()

    prefix, keyed = _json_path(start, column)
    parse = ijson.kvitems if keyed else ijson.items
    try:
        for number, item in enumerate(parse(SimpleNamespace(read=chunk), prefix, multiple_values=True), 1):
            item, pending = item[1] if keyed else item, 0
            yield f"{name} item {number}", {str(n): v for n, v in enumerate(item, 1)} if type(item) is list else item
    except (ijson.JSONError, UnicodeError):
        raise UserError(f"{name} is not valid JSON after item {number}; mend it, or save it as JSON Lines.") from None


def _without_surrogates(rows: Iterator[Row]) -> Iterator[Row]:
    """JSON can spell half an emoji, which no UTF-8 file can hold."""
    for row in rows:
        whole = row.text.isascii() or not _SURROGATE.search(row.text)
        yield row if whole else row._replace(text=_SURROGATE.sub("\ufffd", row.text))


def _parquet(stream: IO[bytes], name: str, column: str) -> _Records:
    import pyarrow.parquet

    try:
        with seekable(stream) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            if not table.metadata.num_rows:
                return
            chosen = choose_columns(next(table.iter_batches(SAMPLE_RECORDS)).to_pylist(), column, name)
            needed = {path[0] for path in (chosen.text, chosen.date, *chosen.authors, *chosen.bots) if path}
            batches = table.iter_batches(1024, columns=sorted(needed), use_threads=False)
            for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
                yield f"{name} row {number}", record
    except pyarrow.ArrowException:
        raise UserError(f"{name} is not a whole Parquet file; check it, or fetch it again.") from None
