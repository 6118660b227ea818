"""From records to rows: which field is the text, when it was written, and whether a bot wrote it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, islice
from numbers import Number
from typing import Any, NamedTuple

from ..errors import UserError
from .streams import notice_once

TOO_LONG = "too long"
SAMPLE_RECORDS = 100  # the columns are chosen on these

_TEXT = re.compile(
    r"(full|raw|comment|message|tweet|review|post|self)?(text|body|content)s?|textoriginal"
    r"|(message|msg|comment|tweet|post|sentence|utterance|review|document|caption|conversation|dialogue)s?"
)
_DATE = re.compile(r"date(time)?|time(stamp)?(ms)?|ts|year|(created|published|posted|sent)(at|on|utc|date)?")
_AUTHOR = re.compile(r"(author|user|sender|screen|nick|display)(name)?|from|speaker|login")
_BOT_NAME = re.compile(
    r"(?i:(^|[\W_])bot([\W_]|\d*$)|^(automod(erator)?|(night|moo|fossa|remindme|slack)bot|streamelements|streamlabs"
    r"|mee6|dyno|ubott?u)$)|[a-z\d](Bot|BOT)\d*$"
)
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half an emoji, which no UTF-8 file can hold
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Row(NamedTuple):
    """One document, or the reason why there is none at this place."""

    text: str
    where: str
    problem: str | None = None
    date: str | None = None  # ISO; may be only YYYY or YYYY-MM
    bot: bool = False


class Turn(NamedTuple):
    """One message of a conversation."""

    speaker: str
    text: str


Conversation = list[Turn]


class Bad(NamedTuple):
    """What a parser yields in place of a record that it could not read."""

    problem: str


class UnclearColumn(UserError):
    """The column of text is missing, or may be any of several."""

    def __init__(self, cause: str, columns: Sequence[str]) -> None:
        self.cause, self.columns = cause, columns
        self.listed = ", ".join(repr(column[:40]) for column in columns[:20]) or "none"
        super().__init__(f"{cause}; choose with --column from {self.listed}.")

    def __reduce__(self) -> tuple:  # to come back whole from a worker process
        return UnclearColumn, (self.cause, self.columns)


_MISSING = Bad("no text field")


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def names_text(name: str, column: str) -> bool:
    """Whether `name` is the `column` asked for or, when none is, a usual name for a text column."""
    if column:
        return name == column or plain_name(name) == plain_name(column) != ""
    return len(name) < 40 and bool(_TEXT.fullmatch(plain_name(name)))


def iso_date(value: Any) -> str | None:
    """As much of a date as is certain: `01/02/2024` gives only its year."""
    text = str(value).strip()[:60]
    if found := re.match(r"([12]\d{3})([-/.]?)(0[1-9]|1[0-2])(?:\2(0[1-9]|[12]\d|3[01]))?(?!\d)", text):
        return "-".join(filter(None, found.group(1, 3, 4)))
    if found := re.fullmatch(r"(\d{9,10})(\d{3})?(\.\d*)?", text):  # seconds or milliseconds since 1970
        return datetime.fromtimestamp(int(found[1]), UTC).date().isoformat()
    if found := re.search(r"(?<![\d+])(19|20)\d\d(?!\d)", text):
        return found[0] + next((f"-{n:02}" for n, month in enumerate(_MONTHS, 1) if month in text.lower()), "")
    return None


@lru_cache(4096)
def is_bot(author: str) -> bool:
    return bool(_BOT_NAME.search(author))


def _fields(record: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(record, dict) and len(path) < 4:
        for key, value in record.items():
            yield from _fields(value, (*path, key))
    else:
        yield path, record


def _getter(path: tuple[str, ...]) -> Callable[[Any], Any]:
    def get(record: Any) -> Any:
        for key in path:
            if not isinstance(record, dict):
                return None if record is None else _MISSING
            record = record.get(key, _MISSING)
        return record

    return (lambda record: record.get(path[0], _MISSING)) if len(path) == 1 else get


def _turns(cell: list[Any]) -> list[Any]:
    """A conversation's messages, less system prompts. Telegram's lists are the styled pieces of a single message."""
    records = [turn for turn in cell if isinstance(turn, dict)]
    said = [
        next((turn[key] for key in ("content", "text", "message", "value") if key in turn), _MISSING)
        if isinstance(turn, dict)
        else turn
        for turn in cell
        if not (isinstance(turn, dict) and "system" in (turn.get("role"), turn.get("from")))
    ]
    styled = records and all("type" in turn and "text" in turn for turn in records)
    return ["".join(map(str, said))] if styled else said


def _is_prose(values: list[Any]) -> bool:
    texts = [value[:200] for value in values if isinstance(value, str) and value.strip()]
    return sum(len(re.findall(r"[^\W\d]\S*", text)) for text in texts) > 2.2 * len(texts)


class Columns(NamedTuple):
    """Paths into a record. `bots` are yes-or-no fields; `authors` hold names."""

    text: tuple[str, ...]
    date: tuple[str, ...] | None
    authors: list[tuple[str, ...]]
    bots: list[tuple[str, ...]]


def choose_columns(sample: Sequence[dict], column: str, name: str) -> Columns:
    """Take the column asked for, else the one named like text, else the only one of prose, else ask."""
    values: dict[tuple[str, ...], list[Any]] = {}
    for path, value in chain.from_iterable(map(_fields, sample)):
        values.setdefault(path, []).extend(_turns(value) if isinstance(value, list) else [value])
    dates = [path for path in values if _DATE.fullmatch(plain_name(path[-1]))]
    people = [path for path in values if len(path) < 3 and _AUTHOR.fullmatch(plain_name(path[0]))]
    strings = [path for path in values if any(isinstance(value, str) for value in values[path])]
    if column:
        found = [path for path in values if ".".join(path) == column]
        found = found or [path for path in values if names_text(".".join(path), column)]
        found = found or [path for path in values if names_text(path[-1], column)]
    else:
        named = [path for path in strings if names_text(path[-1], "")]
        named = [path for path in named if len(path) == min(map(len, named))]
        prose = [path for path in named or strings if path not in dates + people and _is_prose(values[path])]
        found = [path for path in named if plain_name(path[-1]) == "text"] or prose or named or strings
        if not named and (blank := [path for path in values if plain_name(path[-1]) == "text" and path not in strings]):
            named = found = blank[:1]  # its first cells are null
        if not (named or prose) and (len(values) > 1 or dates or people):
            found = []
        elif len(found) == 1 < len(values) and not named:
            notice_once(f"{name}: reading the column {'.'.join(found[0])!r}; choose another with --column.")
    if len(found) != 1:
        cause = f"has no column {column!r}" if column and not found else "has no clear text column"
        raise UnclearColumn(f"{name} {cause}", [".".join(path) for path in found or strings or values])
    return Columns(
        found[0],
        next((path for path in sorted(dates, key=len) if any(map(iso_date, values[path]))), None),
        [path for path in people if len(path) == 1 or re.search("name|login", path[-1].lower())],
        [path for path in values if len(path) < 3 and plain_name(path[-1]) in ("bot", "isbot", "authorisbot")],
    )


def rows_of(records: Iterable[tuple[str, Any]], column: str, max_chars: int, name: str) -> Iterator[Row]:
    """Rows from (place, record) pairs, where a record is a dict, a bare string or `Bad`."""
    records = iter(records)
    start = list(islice(records, SAMPLE_RECORDS))
    sample = [record for _, record in start if isinstance(record, dict) and record]
    columns = choose_columns(sample, column, name) if sample else Columns((column or "text",), None, [], [])
    text_of, date_of = _getter(columns.text), columns.date and _getter(columns.date)
    authors, bots = [*map(_getter, columns.authors)], [*map(_getter, columns.bots)]
    for where, record in chain(start, records):
        full = type(record) is dict
        cell = text_of(record) if full else record
        date, bot = None, False
        if full:
            date = iso_date(date_of(record)) if date_of else None
            for get in authors:
                bot = bot or (type(author := get(record)) is str and is_bot(author[:100].strip()))
            for get in bots:
                bot = bot or str(get(record)).lower() in ("true", "1", "yes")
        for text in _turns(cell) if type(cell) is list else (cell,):
            if type(text) is not str:
                if text is None or text != text or record == {}:  # null and NaN are blank cells
                    continue
                if not (full and isinstance(text, Number)):
                    yield Row("", where, text.problem if isinstance(text, Bad) else "not text")
                    continue
            text = str(text).strip()
            if "\r" in text:
                text = text.replace("\r\n", "\n").replace("\r", "\n")
            if len(text) > max_chars:
                yield Row("", where, TOO_LONG)
            elif text:
                yield Row(text if text.isascii() else _SURROGATE.sub("\ufffd", text), where, None, date, bot)
