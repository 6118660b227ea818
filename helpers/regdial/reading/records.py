"""Messages from records of no known export, whose columns are told by name, and the last step for every message."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from numbers import Number
from typing import Any, NamedTuple

from regdial.errors import UserError
from regdial.reading import markup
from regdial.reading.columns import (
    SAMPLE_RECORDS,
    THREAD,
    TITLE,
    Bad,
    Columns,
    Field,
    UnclearColumn,
    choose_columns,
    is_bot,
    names_text,
    names_thread,
    numbered,
    plain_name,
    title_column,
)
from regdial.reading.dates import day_comes_first, iso_date
from regdial.reading.dialogues import NOT_SPEECH, is_parts, joined_parts, kind_dropped, listed_turns, turns_of
from regdial.reading.messages import BOT, DELETED, MEDIA, MOST_NAMES, TOO_LONG, Message, Reading

__all__ = ["Conversation", "Row", "Turn", "UnclearColumn", "names_text", "rows_of"]

Records = Iterable[tuple[str, Any]]  # a place, and a dict, a list, a bare string or `Bad`
_MISSING = Bad("no text field")
_STAND_INS = {"[deleted]": DELETED, "[removed]": DELETED, "<Media omitted>": MEDIA}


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
    def get(record: Any) -> Any:
        for key in path:
            if not isinstance(record, dict):
                return None if record is None else _MISSING
            record = record.get(key, _MISSING)
        return record

    return (lambda record: record.get(path[0], _MISSING)) if len(path) == 1 else get


def _not_a_string(cell: Any, message: Message, in_a_record: bool) -> list[Message]:
    """The messages in a cell that holds a list, a number, or nothing."""
    if type(cell) is list and not is_parts(cell):
        turns = listed_turns(cell, message.where, labels=False)
        for turn in turns:
            turn.date, turn.thread = turn.date or message.date, message.where
            turn.dropped = turn.dropped or message.dropped
        return turns or [message]
    if type(cell) is list:
        message.text = joined_parts(cell)
    elif cell is None or cell != cell:  # null and NaN are blank cells
        pass
    elif in_a_record and isinstance(cell, Number):
        message.text = str(cell)
    elif not message.dropped:
        message.problem = cell.problem if isinstance(cell, Bad) else "not text"
    return [message]


def _flat(records: Records, sample: list[dict], columns: Columns, title: str | None, name: str) -> Iterator[Message]:
    """A message for each record."""
    text_of, date_of = _getter(columns.text), columns.date and _getter(columns.date)
    authors, bots = [*map(_getter, columns.authors)], [*map(_getter, columns.bots)]
    day_first = day_comes_first(map(date_of, sample)) if date_of else None
    keys = dict.fromkeys(chain.from_iterable(sample))
    threads = [key for key in keys if key == THREAD or (key != columns.text[0] and names_thread(key))]
    channel = next((key for key in threads if plain_name(key).startswith(("channel", "room"))), TITLE)
    kinds = bool(authors) and not keys.keys().isdisjoint(("type", "subtype"))
    for where, record in records:
        message = Message("", where, "", None, name, name, is_record=True)
        cell = record
        if type(record) is dict:
            if not record:
                yield message
                continue
            cell = text_of(record)
            if date_of:
                message.date = iso_date(date_of(record), day_first)
            for get in authors:
                if type(who := get(record)) in (str, int) and who != "":
                    message.speaker = str(who)
                    by_kind = kind_dropped(record) if kinds else None
                    message.dropped = NOT_SPEECH.get(message.speaker.lower(), by_kind)
                    break
            else:
                if authors and THREAD not in record:  # a phone's export leaves its owner's cell blank
                    message.speaker = "unknown"
            for get in bots:
                if str(get(record)).lower() in ("true", "1", "yes"):
                    message.dropped = BOT
            if threads:
                message.thread = str([name, *map(record.get, threads)])
                message.channel = str(record.get(channel) or name)
            if title and type(heading := record.get(title)) is str:
                cell = f"{heading.strip()}\n{cell.strip()}" if type(cell) is str and cell not in _STAND_INS else heading
        if type(cell) is str:
            message.text = cell
            yield message
        else:
            yield from _not_a_string(cell, message, type(record) is dict)


def conversation_messages(records: Records, reading: Reading, name: str) -> Iterator[Message]:
    """A conversation for each record. Its thread is its place, which tells a reader that it has ended."""
    for where, record in records:
        if (turns := turns_of(record, where, reading.column, reading.conversations)) is None:
            yield Message("", where, problem=record.problem if isinstance(record, Bad) else "no text field")
        for turn in turns or ():
            turn.channel, turn.thread = name, where
            yield turn


def record_messages(records: Records, reading: Reading, name: str, container: str) -> Iterator[Message]:
    """The messages in records that each hold a conversation, or one message. `container` is CSV, JSON or the like."""
    records = iter(records)
    start = list(islice(records, SAMPLE_RECORDS))
    sound = [record for _, record in start if record and not isinstance(record, Bad)]
    talks = sum(turns_of(record, "", reading.column, reading.conversations) is not None for record in sound)
    if talks and (2 * talks >= len(sound) or reading.conversations):
        reading.formats[f"{container}, a conversation in each record"] += 1
        return conversation_messages(chain(start, records), reading, name)
    if any(type(record) is list for record in sound):  # rows without a header
        rows = ((where, numbered(record)) for where, record in chain(start, records))
        return record_messages(rows, reading, name, container)
    sample = [record for record in sound if type(record) is dict]
    bare = Columns((reading.column or "text",), None, [], [])
    columns = choose_columns(sample, reading.column, name) if sample else bare
    if reading.conversations and start and not columns.authors:
        keys = ", ".join(key for key in islice(sample[0], 12) if key not in (THREAD, TITLE))[:200] if sample else ""
        cause = start[0][1].problem if not sound and isinstance(start[0][1], Bad) else "no speaker and text"
        cure = "give `turns` or `messages`, or columns named speaker and text"
        raise UserError(f"{start[0][0]}: {cause}{keys and f' among {keys}'}; {cure}.")
    title = None if reading.column else title_column(sample, columns.text)
    text = repr(".".join(columns.text)[:40])
    read = (f", columns {title!r} and {text}" if title else f", column {text}") if sample else ""
    read += f", speakers in {'.'.join(columns.authors[0])!r}" if columns.authors else ""
    reading.formats[container + read] += 1
    return _flat(chain(start, records), sample, columns, title, name)


@lru_cache(4096)
def plain_speaker(name: str) -> str:
    """One spelling for a name, whatever spaces, direction marks and accents an export gives it."""
    name = unicodedata.normalize("NFC", markup.unmangled(name[:200]))
    shown = "".join(sign for sign in name if unicodedata.category(sign) not in ("Cf", "Cs") or sign == "\u200d")
    return " ".join(shown.split()).removeprefix("~").strip()


def finished(messages: Iterable[Message], reading: Reading, stored: bool = True) -> Iterator[Message]:
    """Trim each message, and resolve what is plainly markup if a service `stored` it. A blank one is no message."""
    names, counts, max_chars = reading.names, reading.resolved, reading.max_chars
    for message in messages:
        if message.speaker:
            message.speaker = plain_speaker(message.speaker)
            if message.speaker not in names and len(names) < MOST_NAMES:
                names[message.speaker] = message.speaker
        text = message.text
        text = text.strip() if text.isascii() else markup.visible(text, counts)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if len(text) > max_chars:
            text, message.problem = "", None if message.dropped else TOO_LONG
        elif stored and not (reading.drafts and message.is_record):
            if ":" in text or "<" in text or "\u2068" in text:
                text = markup.resolved(text, markup.ANYWHERE, counts)
            if not text.isascii():
                text = text.replace("\xa0", " ").replace("\u202f", " ")
            if text in _STAND_INS:
                message.dropped = _STAND_INS[text]
        keeps_place = reading.every_record and message.is_record
        if keeps_place and message.dropped and not reading.speaker:
            message.problem = message.dropped
            message.dropped = None
        if text or message.dropped or message.problem or keeps_place:
            message.text = text
            yield message


def as_rows(messages: Iterable[Message]) -> Iterator[Row]:
    """Messages as documents, without their speakers. A bot's line stays, marked, so that a corpus can count it."""
    for message in messages:
        if message.dropped is None or (message.dropped == BOT and message.text):
            bot = message.dropped == BOT or (message.speaker != "" and is_bot(message.speaker))
            yield Row._make((message.text, message.where, message.problem, message.date, bot))


def rows_of(records: Records, column: str, max_chars: int, name: str) -> Iterator[Row]:
    """Rows from (place, record) pairs, where a record is a dict, a bare string or `Bad`."""
    reading = Reading(column, max_chars)
    yield from as_rows(finished(record_messages(records, reading, name, "records"), reading, stored=False))
