"""Turn records of no known export into messages, telling their columns by name, and turn messages into rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from numbers import Number
from typing import Any, NamedTuple

from regdial.errors import UserError
from regdial.reading.columns import (
    SAMPLE_RECORDS,
    THREAD,
    TITLE,
    BadRecord,
    Columns,
    Field,
    choose_columns,
    is_bot,
    is_thread_field,
    normalise_field,
    number_cells,
    title_column,
)
from regdial.reading.dates import day_comes_first, iso_date
from regdial.reading.dialogues import NOT_SPEECH, is_parts, join_parts, listed_turns, turns_of, why_not_typed
from regdial.reading.messages import BOT, Message, Reading
from regdial.reading.tidying import STAND_INS, tidy_messages

Records = Iterable[tuple[str, Any]]  # a place, and a dict, a list, a bare string or `BadRecord`
_MISSING = BadRecord("no text field")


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


def _getter(path: Field) -> Callable[[Any], Any]:
    """Make a function that takes the value at `path` from a record."""

    def get_top(record: dict) -> Any:
        return record.get(path[0], _MISSING)

    def get_nested(record: Any) -> Any:
        for key in path:
            if not isinstance(record, dict):
                return None if record is None else _MISSING
            record = record.get(key, _MISSING)
        return record

    return get_top if len(path) == 1 else get_nested


def _read_other_cell(cell: Any, message: Message, in_a_record: bool) -> list[Message]:
    """The messages in a cell that holds a list, a number, or nothing."""
    if type(cell) is list and not is_parts(cell):
        turns = listed_turns(cell, message.where, labels=False)
        for turn in turns:
            turn.date = turn.date or message.date
            turn.thread = message.where
            turn.dropped = turn.dropped or message.dropped
        return turns or [message]
    if type(cell) is list:
        message.text = join_parts(cell)
    elif cell is None or cell != cell:  # null and NaN are blank cells
        pass
    elif in_a_record and isinstance(cell, Number):
        message.text = str(cell)
    elif not message.dropped:
        message.problem = cell.problem if isinstance(cell, BadRecord) else "not text"
    return [message]


def _join_title(title: Any, body: Any) -> Any:
    """Put a post's title above its body. It stands alone if the body is gone."""
    if type(title) is not str:
        return body
    if type(body) is str and body not in STAND_INS:
        return f"{title.strip()}\n{body.strip()}"
    return title


def _set_speaker(message: Message, record: dict, authors: list[Callable[[Any], Any]], has_kinds: bool) -> None:
    """Take the first author's field that is filled in. With `has_kinds`, a record may say that it is a notice."""
    for get_author in authors:
        author = get_author(record)
        if type(author) in (str, int) and author != "":
            message.speaker = str(author)
            by_kind = why_not_typed(record) if has_kinds else None
            message.dropped = NOT_SPEECH.get(message.speaker.lower(), by_kind)
            return
    if THREAD not in record:  # a phone's export leaves its owner's cell blank
        message.speaker = "unknown"


def _single_messages(
    records: Records, sample: list[dict], columns: Columns, title: str | None, name: str
) -> Iterator[Message]:
    """Make a message of each record."""
    get_text = _getter(columns.text)
    get_date = _getter(columns.date) if columns.date else None
    authors = [_getter(path) for path in columns.authors]
    bot_flags = [_getter(path) for path in columns.bots]
    day_first = day_comes_first(map(get_date, sample)) if get_date else None
    keys = dict.fromkeys(chain.from_iterable(sample))
    threads = [key for key in keys if key == THREAD or (key != columns.text[0] and is_thread_field(key))]
    channel = next((key for key in threads if normalise_field(key).startswith(("channel", "room"))), TITLE)
    has_kinds = "type" in keys or "subtype" in keys

    for where, record in records:
        message = Message("", where, "", None, name, name)
        message.is_record = True
        cell = record
        if type(record) is dict:
            if not record:
                yield message
                continue
            cell = get_text(record)
            if title:
                cell = _join_title(record.get(title), cell)
            if get_date:
                message.date = iso_date(get_date(record), day_first)
            if authors:
                _set_speaker(message, record, authors, has_kinds)
            for get_flag in bot_flags:
                if str(get_flag(record)).lower() in ("true", "1", "yes"):
                    message.dropped = BOT
            if threads:
                message.thread = str([name, *map(record.get, threads)])
                message.channel = str(record.get(channel) or name)
        if type(cell) is str:
            message.text = cell
            yield message
        else:
            yield from _read_other_cell(cell, message, in_a_record=type(record) is dict)


def conversation_messages(records: Records, reading: Reading, name: str) -> Iterator[Message]:
    """A conversation for each record. Its thread is its place, which tells a reader that it has ended."""
    for where, record in records:
        turns = turns_of(record, where, reading.column, reading.conversations)
        if turns is None:
            yield Message("", where, problem=record.problem if isinstance(record, BadRecord) else "no text field")
        for turn in turns or ():
            turn.channel = name
            turn.thread = where
            yield turn


def _no_speakers_error(first: tuple[str, Any], sound: list[Any], sample: list[dict]) -> UserError:
    where, record = first
    cause = record.problem if not sound and isinstance(record, BadRecord) else "no speaker and text"
    if sample:
        keys = ", ".join(key for key in islice(sample[0], 12) if key not in (THREAD, TITLE))
        if keys:
            cause += f" among {keys[:200]}"
    return UserError(f"{where}: {cause}; give `turns` or `messages`, or columns named speaker and text.")


def _describe_columns(columns: Columns, title: str | None) -> str:
    text = ".".join(columns.text)[:40]
    description = f", columns {title!r} and {text!r}" if title else f", column {text!r}"
    if columns.authors:
        description += f", speakers in {'.'.join(columns.authors[0])!r}"
    return description


def record_messages(records: Records, reading: Reading, name: str, container: str) -> Iterator[Message]:
    """The messages in records that each hold a conversation, or one message. `container` is CSV, JSON or the like."""
    records = iter(records)
    start = list(islice(records, SAMPLE_RECORDS))
    records = chain(start, records)
    sound = [record for _, record in start if record and not isinstance(record, BadRecord)]
    talks = [record for record in sound if turns_of(record, "", reading.column, reading.conversations) is not None]
    if talks and (2 * len(talks) >= len(sound) or reading.conversations):
        reading.formats[f"{container}, a conversation in each record"] += 1
        return conversation_messages(records, reading, name)
    if any(type(record) is list for record in sound):  # rows without a header
        rows = ((where, number_cells(record)) for where, record in records)
        return record_messages(rows, reading, name, container)

    sample = [record for record in sound if type(record) is dict]
    if sample:
        columns = choose_columns(sample, reading.column, name)
    else:  # the records are bare strings
        columns = Columns((reading.column or "text",), date=None, authors=[], bots=[])
    if reading.conversations and start and not columns.authors:
        raise _no_speakers_error(start[0], sound, sample)
    title = None if reading.column else title_column(sample, columns.text)
    description = _describe_columns(columns, title) if sample else ""
    reading.formats[container + description] += 1
    return _single_messages(records, sample, columns, title, name)


def as_rows(messages: Iterable[Message]) -> Iterator[Row]:
    """Messages as documents, without their speakers. A bot's line stays, marked, so that a corpus can count it."""
    for message in messages:
        if message.dropped is None or (message.dropped == BOT and message.text):
            bot = message.dropped == BOT or (message.speaker != "" and is_bot(message.speaker))
            yield Row._make((message.text, message.where, message.problem, message.date, bot))


def rows_of(records: Records, column: str, max_chars: int, name: str) -> Iterator[Row]:
    """Rows from (place, record) pairs, where a record is a dict, a bare string or `BadRecord`."""
    reading = Reading(column, max_chars)
    messages = record_messages(records, reading, name, "records")
    yield from as_rows(tidy_messages(messages, reading, stored=False))
