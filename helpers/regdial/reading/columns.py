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
# Fields that a record gains from its place in a JSON document. No real key begins with a null character.
THREAD = "\0thread"
TITLE = "\0title"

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


class BadRecord(NamedTuple):
    """What a parser yields in place of a record that it could not read."""

    problem: str


class UnclearColumn(UserError):
    """The column of text is missing, or may be any of several."""

    def __init__(self, cause: str, columns: Sequence[str]) -> None:
        self.cause = cause
        self.columns = columns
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
def normalise_field(name: str) -> str:
    """Spell a field's name in lower case and without signs, so that `Created At` equals `created_at`."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_text_field(name: str, column: str) -> bool:
    """Whether `name` is the `column` asked for or, when none is, a usual name for a text column."""
    if column:
        wanted = normalise_field(column)
        return name == column or (wanted != "" and normalise_field(name[:500]) == wanted)
    return len(name) < 40 and bool(_TEXT.fullmatch(normalise_field(name)))


def is_speaker_field(name: str) -> bool:
    return len(name) < 40 and bool(_SPEAKER.fullmatch(normalise_field(name)))


def is_thread_field(name: str) -> bool:
    return len(name) < 40 and bool(_THREAD.fullmatch(normalise_field(name)))


@lru_cache(4096)
def is_bot(author: str) -> bool:
    return bool(_BOT_NAME.search(author))


def number_cells(record: Any) -> Any:
    """A row without a header, with its cells named from 1. Any other record stays as it is."""
    return {str(number): cell for number, cell in enumerate(record, 1)} if type(record) is list else record


def _walk_fields(record: Any, path: Field = ()) -> Iterator[tuple[Field, Any]]:
    """Yield each value in a nested record, with the keys that lead to it."""
    if isinstance(record, dict) and len(path) < 4:
        for key, value in record.items():
            if key not in (THREAD, TITLE):
                yield from _walk_fields(value, (*path, key))
    else:
        yield path, record


def _cell_texts(cell: Any, depth: int = 0) -> list[Any]:
    """The cell, or what the turns or parts in it say."""
    if isinstance(cell, dict):
        cell = next((cell[key] for key in ("content", "text", "message", "value") if key in cell), None)
    if type(cell) is list and depth < 3:
        return [text for one in cell[:20] for text in _cell_texts(one, depth + 1)]
    return [cell]


def _is_prose(values: list[Any]) -> bool:
    """Tell whether a column's cells average more than about two words, unlike names and labels."""
    texts = [value[:200] for value in values if isinstance(value, str) and value.strip()]
    words = sum(len(re.findall(r"[^\W\d]\S*", text)) for text in texts)
    return words > 2.2 * len(texts)


def _speaker_fields(paths: Sequence[Field]) -> list[Field]:
    """The fields that may name a speaker. A name comes before an id, and a bare `name` last."""
    found = [path for path in paths if len(path) < 3 and is_speaker_field(path[0])]
    found = [path for path in found if len(path) == 1 or re.search("name$|login|role|^id$", normalise_field(path[1]))]
    return sorted(
        found, key=lambda path: (normalise_field(path[-1]).endswith("id"), normalise_field(path[0]) == "name")
    )


def _match_column(paths: Sequence[Field], column: str) -> list[Field]:
    """Find the column that was asked for: by its exact path, else by its path respelt, else by its last key."""
    exact = [path for path in paths if ".".join(path) == column]
    respelt = [path for path in paths if is_text_field(".".join(path), column)]
    by_last_key = [path for path in paths if is_text_field(path[-1], column)]
    return exact or respelt or by_last_key


def _guess_text_columns(
    values: dict[Field, list[Any]], strings: list[Field], dates: list[Field], people: list[Field]
) -> list[Field]:
    """List the columns that are likeliest to hold the text. The choice is clear if there is exactly one."""
    named = [path for path in strings if is_text_field(path[-1], "")]
    if not named and people:
        named = [path for path in strings if normalise_field(path[-1]) in ("value", "line")]
    if not named:
        blank = [path for path in values if normalise_field(path[-1]) in ("text", "selftext") and path not in strings]
        if blank:  # its first cells are null
            return blank[:1]
    shallowest = min(map(len, named), default=0)
    named = [path for path in named if len(path) == shallowest]
    called_text = [path for path in named if normalise_field(path[-1]) == "text"]
    prose = [path for path in named or strings if path not in dates + people and _is_prose(values[path])]
    if named or prose:
        return called_text or prose or named
    is_only_column = len(values) <= 1 and not dates and not people
    return strings if is_only_column else []


def choose_columns(sample: Sequence[dict], column: str, name: str) -> Columns:
    """Take the column asked for, else the one named like text, else the only one of prose, else ask."""
    values: dict[Field, list[Any]] = {}
    for path, value in chain.from_iterable(map(_walk_fields, sample)):
        values.setdefault(path, []).extend(_cell_texts(value))
    paths = list(values)
    dates = [path for path in paths if _DATE.fullmatch(normalise_field(path[-1]))]
    people = _speaker_fields(paths)
    strings = [path for path in paths if any(isinstance(value, str) for value in values[path])]

    found = _match_column(paths, column) if column else _guess_text_columns(values, strings, dates, people)
    if len(found) != 1:
        cause = f"has no column {column!r}" if column and not found else "has no clear text column"
        choices = found or strings or paths
        raise UnclearColumn(f"{name} {cause}", [".".join(path) for path in choices])

    text = found[0]
    readable_dates = (path for path in sorted(dates, key=len) if any(map(iso_date, values[path])))
    authors = [path for path in people if path != text and any(type(value) in (str, int) for value in values[path])]
    bots = [path for path in paths if len(path) < 3 and normalise_field(path[-1]) in ("bot", "isbot", "authorisbot")]
    return Columns(text, next(readable_dates, None), authors, bots)


def title_column(sample: Sequence[dict], text: Field) -> str | None:
    """The column of a post's title, if it was typed with the body: each row has its own, and the body may be blank."""
    title = next((key for record in sample for key in record if normalise_field(key) in ("title", "posttitle")), None)
    titles = [record[title] for record in sample if type(record.get(title)) is str and record[title].strip()]
    if len(text) > 1 or title == text[0] or not titles:
        return None
    if len(set(titles)) < 0.8 * len(titles):
        return None
    blank = any(record.get(title) and record.get(text[0]) in ("", None) for record in sample)
    return title if blank or normalise_field(text[0]) in ("selftext", "body", "postbody", "posttext") else None
