"""CSV and TSV as spreadsheets and scripts write them: any usual delimiter, title rows, no header, stray quotes.

`csv` splits the rows. We choose the delimiter, as `csv.Sniffer` and CleverCSV split a single column of text.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from regdial.reading.columns import BadRecord, is_text_field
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


def _swallows_rows(held: list[tuple[int, str | None]], delimiter: str, width: int) -> bool:
    """Whether a record of several lines is whole rows, caught between one stray quote and the next."""
    rows = [(line or "").split(delimiter) for _, line in held]
    if width < 2 or any(len(row) != width or not row[0].strip() for row in rows):
        return False
    numbered = [row[0].strip().isdigit() for row in rows]
    if delimiter == "\t":
        return all(numbered) or not any(numbered)
    return all(numbered) and len(rows) > 2


def _parse_csv(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _split_literally(line: str, delimiter: str) -> list[str]:
    return line.rstrip("\n").split(delimiter)


def _parse_one_line(line: str | None, delimiter: str) -> list[str] | BadRecord:
    """Read a line of a broken record as a row of its own."""
    if line is None:
        return BadRecord(TOO_LONG)
    try:
        return next(_parse_csv([line], delimiter), [])
    except csv.Error as error:  # TSV often has no quoting, and `"Hi" she said` is a quotation
        if delimiter != "\t" and "end of data" in str(error):
            return BadRecord("unclosed quote")
        return _split_literally(line, delimiter)


def _split_rows(lines: _Lines, delimiter: str, limit: int) -> Iterator[tuple[int, int, list[str] | BadRecord]]:
    """Each record with its first and last line. A quote that never closes costs one row, not the rest of the file."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limit))
    held: list[tuple[int, str | None]] = []  # the lines of the record that is being read

    def feed(source: _Lines) -> Iterator[str]:
        size = 0
        for number, line in source:
            if not held:
                size = 0
            held.append((number, line))
            if line is None:
                raise csv.Error
            size += len(line)
            if size > limit:
                raise csv.Error
            yield line

    again: list[tuple[int, str | None]] = []
    while True:
        try:
            for cells in _parse_csv(feed(chain(again, lines)), delimiter):
                if len(held) > 1 and _swallows_rows(held, delimiter, len(cells)):
                    for number, line in held:
                        yield number, number, _split_literally(line or "", delimiter)
                else:
                    yield held[0][0], held[-1][0], cells
                held.clear()
            return
        except csv.Error:
            again = [held.pop()] if len(held) > 1 else []  # the line that broke it may open a sound record
            for number, line in held:
                yield number, number, _parse_one_line(line, delimiter)
            held.clear()


def _is_header(row: list[str], rows: list[list[str]], column: str) -> bool:
    """Whether `row` names a text column. A `comment` that recurs down a column, or follows a number, is a value."""
    places = [n for n, cell in enumerate(row) if is_text_field(cell, column) and not column.isdigit()]
    if not places or (row is not rows[0] and re.fullmatch(r"\d[\d\W]*", row[0])):
        return False
    place = places[0]
    echoes = [other for other in rows if other != row and len(other) > place and other[place] == row[place]]
    return len(echoes) < 2 + len(rows) // 10 and max(map(len, row)) < 200


def _count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _sample_rows(start: str, delimiter: str) -> dict[int, list[str]]:
    """Read the first rows that are not empty, each under the number of its last line."""
    lines = enumerate(io.StringIO(start), 1)
    records = islice(_split_rows(lines, delimiter, len(start)), 200)
    sample = {end: [cell.strip() for cell in row] for _, end, row in records if type(row) is list and any(row)}
    if re.match(r'"?sep=', start, re.IGNORECASE):  # Excel's note of the delimiter
        sample.pop(1, None)
    return sample


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """Return the commonest number of cells above one, and the share of the rows that have it."""
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    if not widths:
        return 1, 0
    width, count = widths.most_common(1)[0]
    return width, count / len(rows)


def _find_header(sample: dict[int, list[str]], width: int, column: str, prose: bool) -> int | None:
    """Find the last line of the row that names a text column, which may lie under some title rows."""
    rows = list(sample.values())
    candidates = list(islice(sample, _MAX_TITLE_ROWS))
    first_full_row = next((end for end, row in sample.items() if _count_filled(row) >= width), None)
    if first_full_row and first_full_row not in candidates:  # under a long preamble
        candidates.append(first_full_row)
    headers = [end for end in candidates if _is_header(sample[end], rows, column)]
    if not headers:
        return None
    if prose:
        return headers[0]

    def fullness(end: int) -> tuple[bool, bool]:
        filled = _count_filled(sample[end])  # a title such as "Messages" fills one cell
        return filled > 1, filled >= width

    return max(headers, key=fullness)


def _find_other_header(sample: dict[int, list[str]]) -> int | None:
    """Find a header that names no text column: the first full row, if it looks like names that never recur."""
    rows = list(sample.values())
    usually_filled, _ = Counter(map(_count_filled, reversed(rows))).most_common(1)[0]
    end = next(end for end, row in sample.items() if _count_filled(row) >= usually_filled)
    top = sample[end]
    for row in rows:
        if row != top and any(name and name == cell for name, cell in zip(top, row, strict=False)):
            return None
    return end if all(_NAME.fullmatch(cell) for cell in top if cell) else None


def _try_delimiter(start: str, delimiter: str, column: str) -> tuple[float, Layout]:
    """The share of rows that `delimiter` cuts to one width, and the table that it gives."""
    sample = _sample_rows(start, delimiter)
    width, share = _usual_width(list(sample.values()))
    prose = start.count(f"{delimiter} ") > 0.9 * start.count(delimiter)  # "yes, please" is not two cells
    evident = share >= 0.5 and not prose
    if end := _find_header(sample, width, column, prose):
        names = sample[end]
        if len(names) > 1:
            return share, Layout(delimiter, names, end, named=True, evident=evident)
        is_title = share >= 0.8 and not prose and re.fullmatch(r"[A-Z].*s", names[0])  # such as "Comments"
        if not is_title:
            return 0, Layout(_ONE_COLUMN, names, end, named=True, evident=evident)
    if share < 0.6 or prose:
        return 0, Layout(_ONE_COLUMN, ["1"], 0)
    if end := _find_other_header(sample):
        return share, Layout(delimiter, sample[end], end, evident=evident)
    numbers = [str(number) for number in range(1, width + 1)]
    return share, Layout(delimiter, numbers, 0, evident=evident)


def _names_several(layout: Layout) -> bool:
    return layout.named and len(layout.names) > 1


def layout_of(start: str, column: str, suffix: str, delimiter: str = "") -> Layout:
    """The likeliest layout of a table that begins with `start`."""
    if delimiter:
        _, layout = _try_delimiter(start, delimiter, column)
        return layout
    if stated := re.match(r'"?sep=(.)"?\W*?\n', start, re.IGNORECASE):
        _, layout = _try_delimiter(start, stated[1], column)
        return layout._replace(header_line=max(layout.header_line, 1), named=True, evident=True)

    called_tsv = suffix in (".tsv", ".tab")
    delimiters = "\t,;|" if called_tsv else ",\t;|"  # the first wins a tie
    tried = [_try_delimiter(start, delimiter, column) for delimiter in delimiters]
    layouts = [layout for _, layout in tried]
    if called_tsv and "\t" not in start and not any(map(_names_several, layouts)):
        return layouts[0]
    if column and not any(layout.named for layout in layouts):
        usual = layout_of(start, "", suffix)
        if usual.named:
            return usual  # so that a mistyped column is answered with the real names

    def rank(attempt: tuple[float, Layout]) -> tuple[bool, bool, float]:
        share, layout = attempt
        return _names_several(layout), layout.named, share

    _, best = max(tried, key=rank)
    return best


def table_records(lines: _Lines, layout: Layout, limit: int, name: str) -> Iterator[tuple[str, Any]]:
    """The place and record of each row under the header."""
    seen = Counter(layout.names)
    names = [cell if cell and seen[cell] == 1 else f"{cell} {n}".strip() for n, cell in enumerate(layout.names, 1)]
    width = len(names)
    padding = " \t,;" if width == 1 else None
    header = layout.names if layout.header_line else None
    body = islice(lines, layout.header_line, None)
    for number, _, cells in _split_rows(body, layout.delimiter, limit):
        record: Any = cells
        if type(cells) is list:
            blank = not "".join(cells).strip(padding)
            if blank or cells == header:
                continue  # files joined end to end repeat their header
            if len(cells) <= width or not any(cells[width:]):
                record = dict(zip(names, cells))  # noqa: B905 (a keyword would make the call much slower)
            else:
                record = BadRecord("too many cells")
        yield f"{name} line {number}", record
