"""CSV and TSV as spreadsheets and scripts write them: any usual delimiter, title rows, no header, stray quotes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from regdial.reading.columns import Bad, names_text
from regdial.reading.messages import TOO_LONG

_Lines = Iterator[tuple[int, str | None]]
_MAX_TITLE_ROWS = 20
_ONE_COLUMN = "\x1f"  # as a delimiter, so that a comma is only a comma
_NAME = re.compile(r"(?!.*[.!?]$)[^\W\d][^\s]{0,39}( \S{1,20}){0,2}")


class Layout(NamedTuple):
    """How a table is written. Its rows start after line `header_line`."""

    delimiter: str
    names: list[str]
    header_line: int
    named: bool = False  # the header names a text column
    evident: bool = False  # so regular that it is a table whatever the file is called


def _swallowed(held: list[tuple[int, str | None]], delimiter: str, width: int) -> bool:
    """Whether a record of several lines is whole rows, caught between one stray quote and the next."""
    rows = [(line or "").split(delimiter) for _, line in held]
    if width < 2 or any(len(row) != width or not row[0].strip() for row in rows):
        return False
    numbered = {row[0].strip().isdigit() for row in rows}
    return len(numbered) == 1 if delimiter == "\t" else numbered == {True} and len(rows) > 2


def _cells(lines: _Lines, delimiter: str, limit: int) -> Iterator[tuple[int, int, list[str] | Bad]]:
    """Each record with its first and last line. A quote that never closes costs one row, not the rest of the file."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limit))
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
    held: list[tuple[int, str | None]] = []

    def feed(source: _Lines) -> Iterator[str]:
        size = 0
        for number, line in source:
            size = (size if held else 0) + len(line or "")
            held.append((number, line))
            if line is None or size > limit:
                raise csv.Error
            yield line

    def alone(line: str | None) -> list[str] | Bad:
        if line is None:
            return Bad(TOO_LONG)
        try:
            return next(csv.reader([line], **dialect), [])
        except csv.Error as error:  # TSV often has no quoting, and `"Hi" she said` is a quotation
            literal = delimiter == "\t" or "end of data" not in str(error)
            return line.rstrip("\n").split(delimiter) if literal else Bad("unclosed quote")

    again: list[tuple[int, str | None]] = []
    while True:
        try:
            for cells in csv.reader(feed(chain(again, lines)), **dialect):
                if len(held) > 1 and _swallowed(held, delimiter, len(cells)):
                    yield from ((number, number, (line or "").rstrip("\n").split(delimiter)) for number, line in held)
                else:
                    yield held[0][0], held[-1][0], cells
                held.clear()
            return
        except csv.Error:
            again = [held.pop()] if len(held) > 1 else []  # the line that broke it may open a sound record
            yield from ((number, number, alone(line)) for number, line in held)
            held.clear()


def _is_header(row: list[str], rows: list[list[str]], column: str) -> bool:
    """Whether `row` names a text column. A `comment` that recurs down a column, or follows a number, is a value."""
    places = [n for n, cell in enumerate(row) if names_text(cell, column) and not column.isdigit()]
    if not places or (row is not rows[0] and re.fullmatch(r"\d[\d\W]*", row[0])):
        return False
    echoes = sum(other != row and other[places[0] :][:1] == [row[places[0]]] for other in rows)
    return echoes < 2 + len(rows) // 10 and max(map(len, row)) < 200


def _layout(start: str, delimiter: str, column: str) -> tuple[float, Layout]:
    """The share of rows that `delimiter` cuts to one width, and the table that it gives."""
    records = islice(_cells(enumerate(io.StringIO(start), 1), delimiter, len(start)), 200)
    ends = {end: [cell.strip() for cell in row] for _, end, row in records if type(row) is list and any(row)}
    if re.match(r'"?sep=', start, re.IGNORECASE):
        ends.pop(1, None)
    rows = list(ends.values())
    width, count = (Counter(len(row) for row in reversed(rows) if len(row) > 1).most_common(1) or [(1, 0)])[0]
    share = count / max(len(rows), 1)
    prose = start.count(f"{delimiter} ") > 0.9 * start.count(delimiter)  # "yes, please" is not two cells
    evident = share >= 0.5 and not prose
    candidates = list(islice(ends, _MAX_TITLE_ROWS))
    first_full_row = next((end for end, row in ends.items() if sum(map(bool, row)) >= width), None)
    if first_full_row and first_full_row not in candidates:  # under a long preamble
        candidates.append(first_full_row)
    if headers := [end for end in candidates if _is_header(ends[end], rows, column)]:
        cells = {end: sum(map(bool, ends[end])) for end in headers}  # a title such as "Messages" fills one
        end = headers[0] if prose else max(headers, key=lambda end: (cells[end] > 1) + (cells[end] >= width))
        if len(ends[end]) > 1:
            return share, Layout(delimiter, ends[end], end, True, evident)
        if share < 0.8 or prose or not re.fullmatch(r"[A-Z].*s", ends[end][0]):  # else a title, such as "Comments"
            return 0, Layout(_ONE_COLUMN, ends[end], end, True, evident)
    if share < 0.6 or prose:
        return 0, Layout(_ONE_COLUMN, ["1"], 0)
    filled = Counter(sum(map(bool, row)) for row in reversed(rows)).most_common(1)[0][0]
    end, top = next((end, row) for end, row in ends.items() if sum(map(bool, row)) >= filled)
    recurs = any(a and a == b for row in rows if row != top for a, b in zip(top, row, strict=False))
    if all(_NAME.fullmatch(cell) for cell in top if cell) and not recurs:
        return share, Layout(delimiter, top, end, False, evident)
    return share, Layout(delimiter, [str(n + 1) for n in range(width)], 0, False, evident)


def layout_of(start: str, column: str, suffix: str, delimiter: str = "") -> Layout:
    """The likeliest layout of a table that begins with `start`."""
    if delimiter:
        return _layout(start, delimiter, column)[1]
    if stated := re.match(r'"?sep=(.)"?\W*?\n', start, re.IGNORECASE):
        layout = _layout(start, stated[1], column)[1]
        return layout._replace(header_line=max(layout.header_line, 1), named=True, evident=True)
    tried = [_layout(start, delimiter, column) for delimiter in ("\t,;|" if suffix in (".tsv", ".tab") else ",\t;|")]
    if suffix in (".tsv", ".tab") and "\t" not in start and not any(t.named and t.names[1:] for _, t in tried):
        return tried[0][1]
    if column and not any(layout.named for _, layout in tried) and (usual := layout_of(start, "", suffix)).named:
        return usual  # so that a mistyped column is answered with the real names
    return max(tried, key=lambda pair: (pair[1].named and len(pair[1].names) > 1, pair[1].named, pair[0]))[1]


def table_records(lines: _Lines, layout: Layout, limit: int, name: str) -> Iterator[tuple[str, Any]]:
    """The place and record of each row under the header."""
    seen = Counter(layout.names)
    names = [cell if cell and seen[cell] == 1 else f"{cell} {n}".strip() for n, cell in enumerate(layout.names, 1)]
    width = len(names)
    for number, _, cells in _cells(islice(lines, layout.header_line, None), layout.delimiter, limit):
        record: Any = cells
        if type(cells) is list:
            blank = not "".join(cells).strip(" \t,;" if width == 1 else None)
            if blank or (layout.header_line and cells == layout.names):
                continue  # files joined end to end repeat their header
            if len(cells) <= width or not any(cells[width:]):
                record = dict(zip(names, cells, strict=False))
            else:
                record = Bad("too many cells")
        yield f"{name} line {number}", record
