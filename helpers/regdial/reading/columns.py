"""Which field of a record is the text, and which tell its speaker, its date and its thread."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from regdial.errors import UserError
from regdial.reading.dates import iso_date

SAMPLE_RECORDS = 100  # the columns are chosen on these
TURN_LISTS = ("turns", "messages", "conversations", "conversation", "dialogue", "dialog", "content", "edus")
THREAD, TITLE = "\0thread", "\0title"  # fields that a record gains from its place in a JSON document

Field = tuple[str, ...]  # the keys that lead to a value

_TEXT = re.compile(
    r"(full|raw|comment|message|tweet|review|post|self)?(text|body|content)s?|textoriginal"
    r"|(message|msg|comment|tweet|post|sentence|utterance|review|document|caption|conversation|dialogue)s?"
)
_DATE = re.compile(
    r"date(time)?|time(stamp)?(ms)?|ts|year|(comment|message)?(created?|published|posted|sent)(at|on|utc|date|time(stamp)?)?"
)
_SPEAKER = re.compile(
    r"(speaker|role|from|author|sender|user|nick|agent|character|person|who|creator|commenter|login|screen|display)"
    r"((display|user|screen)?name|id)?|name"
)
_THREAD = re.compile(r"(conversation|conv|dialog(ue)?|thread|chat|session|channel|room)(id|no|number|name)?")
_BOT_NAME = re.compile(
    r"(?i:(^|[\W_])bot([\W_]|\d*$)|^(automod(erator)?|(night|moo|fossa|remindme|slack)bot|streamelements|streamlabs"
    r"|mee6|dyno|ubott?u)(#\d{4})?$)|[a-z\d](Bot|BOT)\d*(#\d{4})?$"
)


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


class Columns(NamedTuple):
    """Paths into a record. `bots` are yes-or-no fields; `authors` hold names, the likeliest speaker first."""

    text: Field
    date: Field | None
    authors: list[Field]
    bots: list[Field]


@lru_cache(4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def names_text(name: str, column: str) -> bool:
    """Whether `name` is the `column` asked for or, when none is, a usual name for a text column."""
    if column:
        return name == column or plain_name(name[:500]) == plain_name(column) != ""
    return len(name) < 40 and bool(_TEXT.fullmatch(plain_name(name)))


def names_speaker(name: str) -> bool:
    return len(name) < 40 and bool(_SPEAKER.fullmatch(plain_name(name)))


def names_thread(name: str) -> bool:
    return len(name) < 40 and bool(_THREAD.fullmatch(plain_name(name)))


@lru_cache(4096)
def is_bot(author: str) -> bool:
    return bool(_BOT_NAME.search(author))


def numbered(record: Any) -> Any:
    """A row without a header, with its cells named from 1. Any other record stays as it is."""
    return {str(number): cell for number, cell in enumerate(record, 1)} if type(record) is list else record


def _fields(record: Any, path: Field = ()) -> Iterator[tuple[Field, Any]]:
    if isinstance(record, dict) and len(path) < 4:
        for key, value in record.items():
            if key not in (THREAD, TITLE):
                yield from _fields(value, (*path, key))
    else:
        yield path, record


def _texts(cell: Any, depth: int = 0) -> list[Any]:
    """The cell, or what the turns or parts in it say."""
    if isinstance(cell, dict):
        cell = next((cell[key] for key in ("content", "text", "message", "value") if key in cell), None)
    if type(cell) is list and depth < 3:
        return [text for one in cell[:20] for text in _texts(one, depth + 1)]
    return [cell]


def _is_prose(values: list[Any]) -> bool:
    texts = [value[:200] for value in values if isinstance(value, str) and value.strip()]
    return sum(len(re.findall(r"[^\W\d]\S*", text)) for text in texts) > 2.2 * len(texts)


def _people(paths: Sequence[Field]) -> list[Field]:
    """The fields that may name a speaker. A name comes before an id, and a bare `name` last."""
    found = [path for path in paths if len(path) < 3 and names_speaker(path[0])]
    found = [path for path in found if len(path) == 1 or re.search("name$|login|role|^id$", plain_name(path[1]))]
    return sorted(found, key=lambda path: (plain_name(path[-1]).endswith("id"), plain_name(path[0]) == "name"))


def choose_columns(sample: Sequence[dict], column: str, name: str) -> Columns:
    """Take the column asked for, else the one named like text, else the only one of prose, else ask."""
    values: dict[Field, list[Any]] = {}
    for path, value in chain.from_iterable(map(_fields, sample)):
        values.setdefault(path, []).extend(_texts(value))
    dates = [path for path in values if _DATE.fullmatch(plain_name(path[-1]))]
    people = _people(list(values))
    strings = [path for path in values if any(isinstance(value, str) for value in values[path])]
    if column:
        found = [path for path in values if ".".join(path) == column]
        found = found or [path for path in values if names_text(".".join(path), column)]
        found = found or [path for path in values if names_text(path[-1], column)]
    else:
        named = [path for path in strings if names_text(path[-1], "")]
        named = named or [path for path in strings if people and plain_name(path[-1]) in ("value", "line")]
        named = [path for path in named if len(path) == min(map(len, named))]
        prose = [path for path in named or strings if path not in dates + people and _is_prose(values[path])]
        found = [path for path in named if plain_name(path[-1]) == "text"] or prose or named or strings
        blank = [path for path in values if plain_name(path[-1]) in ("text", "selftext") and path not in strings]
        if blank and not named:
            named = found = blank[:1]  # its first cells are null
        if not (named or prose) and (len(values) > 1 or dates or people):
            found = []
    if len(found) != 1:
        cause = f"has no column {column!r}" if column and not found else "has no clear text column"
        raise UnclearColumn(f"{name} {cause}", [".".join(path) for path in found or strings or values])
    return Columns(
        found[0],
        next((path for path in sorted(dates, key=len) if any(map(iso_date, values[path]))), None),
        [path for path in people if path != found[0] and any(type(value) in (str, int) for value in values[path])],
        [path for path in values if len(path) < 3 and plain_name(path[-1]) in ("bot", "isbot", "authorisbot")],
    )


def title_column(sample: Sequence[dict], text: Field) -> str | None:
    """The column of a post's title, if it was typed with the body: each row has its own, and the body may be blank."""
    title = next((key for record in sample for key in record if plain_name(key) in ("title", "posttitle")), None)
    titles = [record[title] for record in sample if type(record.get(title)) is str and record[title].strip()]
    if len(text) > 1 or title == text[0] or not titles or len(set(titles)) < 0.8 * len(titles):
        return None
    blank = any(record.get(title) and record.get(text[0]) in ("", None) for record in sample)
    return title if blank or plain_name(text[0]) in ("selftext", "body", "postbody", "posttext") else None
