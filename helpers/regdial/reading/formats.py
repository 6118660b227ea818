"""The one dispatcher: tell what a file is by its content, and hand it to its parser."""

import csv
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any

from regdial.errors import UserError
from regdial.reading import chat_logs
from regdial.reading.columns import SAMPLE_RECORDS, UnclearColumn, choose_columns, names_speaker
from regdial.reading.drafts import is_plain_draft
from regdial.reading.export_records import export_messages, export_of, fields_of
from regdial.reading.exports import EXPORTS, learn_discord_account, learn_discord_channels
from regdial.reading.json_records import (
    Place,
    json_kind,
    keys_by_place,
    line_records,
    outline,
    record_place,
    records_at,
)
from regdial.reading.listing import TAKEOUT_TABLE
from regdial.reading.messages import TOO_LONG, Message, Reading
from regdial.reading.records import conversation_messages, finished, record_messages
from regdial.reading.streams import decoded, lines, seekable, suffix_of
from regdial.reading.subtitles import is_subtitles, subtitle_messages
from regdial.reading.tables import Layout, layout_of, table_records

_RECORD_CHARS = 4_000_000  # room for a record's other fields, beyond its text
_LONG_RECORD_CHARS = 64_000_000  # for a record that is a whole conversation with its tool calls, or a whole account
_TABLES, _LOGS = (".csv", ".tsv", ".tab"), {"log", *(style.format for style in chat_logs.STYLES)}
_SERVICES = {"instagram", *(export.format for export in EXPORTS)}
_X_OPENING = re.compile(r"\s*(?:window\.YTD\.([\w.]+)|Grailbird\.data\.(tweets)\w+)\s*=\s*", re.IGNORECASE)
_NO_MESSAGES = re.compile(r'"messages"\s*:\s*\[\s*\]')
_DISCORD_INDEX = re.compile(r'\s*\{\s*(?:"\d{3,}"\s*:\s*(?:"|null)|\})')  # from channel ids to titles
_TELEGRAM_CHATS = ("chats", "list", None, "messages", None)


def file_messages(stream: IO[bytes], head: bytes, name: str, reading: Reading) -> Iterator[Message]:
    """Every message in one plain file, with those that are dropped or unreadable marked as such."""
    suffix, asked = suffix_of(name), reading.format
    if asked == "parquet" or suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return finished(_parquet(stream, reading, name), reading)
    if asked == "xlsx" or head.startswith(b"PK\3\4"):  # any other zip has been opened by now
        return finished(_workbook(stream, reading, name), reading)
    start, text = decoded(stream, head, name)
    if not start.strip() and len(head) < 1000:
        return iter(())
    if not asked and suffix in (".xml", ".html", ".htm", ".rtf"):
        raise UserError(f"{name} is markup; export it as JSON, or save its text as plain text or CSV.")
    if reading.drafts and is_plain_draft(start, suffix, reading):
        if reading.whole_files:
            return _whole_file(text, reading, name)
        asked = "text"
    if asked != "text" and (messages := _structured(start, text, suffix, reading, name)) is not None:
        return finished(messages, reading)
    if asked not in ("", "text"):
        raise _unlike(reading, name)
    return finished(_plain(start, text, reading, name), reading, stored=False)


def _whole_file(text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    reading.formats["plain text"] += 1
    text.reconfigure(newline="")  # type: ignore[attr-defined]
    yield Message(text.read(), name, is_file=True)


def _unlike(reading: Reading, name: str) -> UserError:
    return UserError(f"{name} has nothing in the format {reading.format}; give another --format, or leave it out.")


def _limit(reading: Reading) -> int:
    return _RECORD_CHARS + min(12 * reading.max_chars, 12_000_000)  # JSON spends 12 characters on an emoji


def _structured(start: str, text: IO[str], suffix: str, reading: Reading, name: str) -> Iterator[Message] | None:
    """The messages of a text file that is more than a document on each line."""
    asked = reading.format
    if opening := _X_OPENING.match(start):
        if not re.match(r"(?i)(community_|deleted_)?tweets?\b|direct_messages?(_group)?\b", opening[1] or opening[2]):
            raise UserError(f"{name} holds no posts or messages of your own; give tweets.js or the whole archive.")
        text.read(opening.end())
        return _document(start[opening.end() :], text, reading, name)
    if asked in ("", "json", "jsonl", "openai", *_SERVICES):
        kind = "lines" if asked == "jsonl" else json_kind(start, ".json" if asked == "json" else suffix)
        if kind == "lines":
            return _records(line_records(text, _limit(reading), name), reading, name, "JSON Lines")
        if kind:
            return _document(start, text, reading, name)
    if asked in ("", "vtt", "srt", "sbv", "zoom") and is_subtitles(start):
        reading.formats["subtitles"] += 1
        return subtitle_messages(lines(text, _limit(reading)), reading, name)
    if asked in ("csv", "tsv"):
        return _table(text, layout_of(start, reading.column, f".{asked}"), reading, name)
    layout = layout_of(start, reading.column, suffix)
    headed = layout.named and len(layout.names) > 1 and (layout.evident or suffix in _TABLES)
    if headed and asked in ("", *_SERVICES):
        return _table(text, layout, reading, name)
    if reading.drafts and not (asked or reading.speaker):
        return _table(text, layout, reading, name) if suffix in _TABLES or _is_table(layout, reading, suffix) else None
    first = start.split("\n", chat_logs.JUDGED_LINES)[: chat_logs.JUDGED_LINES if reading.conversations else 1000]
    style = chat_logs.TRANSCRIPT if asked == "transcript" else None
    if asked in _LOGS or not (asked or (suffix in _TABLES and (layout.header_line or layout.delimiter == "\t"))):
        style = chat_logs.style_of(first, asked, reading.conversations)
    if not (style or asked):
        if suffix in _TABLES or _is_table(layout, reading, suffix):
            return _table(text, layout, reading, name)
        share, in_turn = chat_logs.labelled_share(first)
        if not chat_logs.is_prose(first) if reading.conversations else share >= 0.7 and (in_turn or reading.speaker):
            style = chat_logs.TRANSCRIPT
    return style and chat_logs.log_messages(lines(text, _limit(reading)), style, reading, name)


def _is_table(layout: Layout, reading: Reading, suffix: str) -> bool:
    """Whether a file that is not called a table is one all the same."""
    if reading.conversations:
        return layout.named and any(map(names_speaker, layout.names))
    if len(layout.names) > 1:
        return layout.evident and (bool(reading.column) or (layout.delimiter, suffix) == ("\t", ""))
    # A text file may well begin with the word "message".
    return layout.header_line == 1 and (bool(reading.column) or suffix not in (".txt", ".md", ".log"))


def _plain(start: str, text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    doubt = not reading.format and chat_logs.labelled_share(start.split("\n", 200)[:200])[0] >= 0.5
    hint = " (many look like `Name: text`, which --format transcript would read)" * doubt
    reading.formats[f"plain text, a message on each line{hint}"] += 1
    for number, line in lines(text, reading.max_chars + 1000):  # padding does not count
        if line != "\n":
            problem = TOO_LONG if line is None else None
            yield Message(line or "", f"{name} line {number}", "", None, name, name, None, problem)


def _records(records: Iterator[tuple[str, Any]], reading: Reading, name: str, container: str) -> Iterator[Message]:
    start = list(islice(records, SAMPLE_RECORDS))
    fields = fields_of(record for _, record in start)
    if export := export_of(fields, reading, table=container not in ("JSON Lines", "Parquet")):
        return export_messages(chain(start, records), export, reading, name)
    if TAKEOUT_TABLE.match(name[:1000]) and not reading.column:
        reading.formats["another table of Takeout, left out"] += 1
        return iter(())
    if reading.format in _SERVICES:
        raise _unlike(reading, name)
    return record_messages(chain(start, records), reading, name, container)


def _table(text: IO[str], layout: Layout, reading: Reading, name: str, container: str = "") -> Iterator[Message]:
    records = table_records(lines(text, _limit(reading)), layout, _limit(reading), name)
    return _records(records, reading, name, container or ("TSV" if layout.delimiter == "\t" else "CSV"))


def _chatgpt_place(keys: dict[Place, set[str]]) -> Place | None:
    """Where ChatGPT's conversations lie: its export is a list of them, and one may be saved alone."""
    for place, fields in keys.items():
        if place[-2:-1] == ("mapping",) and "message" in fields:
            return place[:-2]
    return None


def _discord_names(start: str, top: set[str], name: str) -> Callable[[dict, Reading], None] | None:
    """What takes the names from a file of Discord's data package that lists people and holds no messages."""
    file_name = PurePosixPath(name).name
    if file_name == "user.json" and "username" in top and top & {"discriminator", "global_name", "relationships"}:
        return learn_discord_account
    if file_name == "index.json" and _DISCORD_INDEX.match(start):
        return learn_discord_channels
    return None


def _document(start: str, text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    places = outline(start)
    keys = keys_by_place(places)
    top = keys.get((), set())
    if reading.format in ("", "discord") and (learn := _discord_names(start, top, name)):
        for _, record in records_at(text, (), _LONG_RECORD_CHARS, name):
            learn(record, reading)
        return iter(())
    chatgpt_place = _chatgpt_place(keys)
    if chatgpt_place is not None and not reading.column and reading.format not in _SERVICES:
        conversations = records_at(text, chatgpt_place, _LONG_RECORD_CHARS, name)
        reading.formats["ChatGPT's export"] += 1
        return conversation_messages(conversations, reading, name)
    if "about" in top and ("personal_information" in top or "list" in keys.get(("contacts",), ())):
        keys = {_TELEGRAM_CHATS: {"text", "date", "from_id"}}  # a Telegram account, whose chats may lie far in
    for place, fields in keys.items():
        inner = {f"{key}.{one}" for key in fields for one in keys.get((*place, key), ())}
        if export := export_of(fields | inner, reading):
            records = records_at(text, place, _limit(reading), name, person=reading.know)
            return export_messages(records, export, reading, name)
    only_a_heading = top & {"guild", "participants"} or set(places) <= {("name",), ("type",), ("id",)}
    if only_a_heading and "messages" not in top and _NO_MESSAGES.search(start):
        return iter(())  # an export of a chat in which nothing was said
    if start.strip() == "[]":
        return iter(())
    if reading.format in _SERVICES:
        raise _unlike(reading, name)
    place, field = record_place(places, reading.column, name, reading.conversations)
    return record_messages(records_at(text, place, _limit(reading), name, field), reading, name, "JSON")


def _parquet(stream: IO[bytes], reading: Reading, name: str) -> Iterator[Message]:
    import pyarrow.parquet

    try:
        with seekable(stream) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            if not table.metadata.num_rows:
                return
            sample = next(table.iter_batches(SAMPLE_RECORDS)).to_pylist()
            batches = table.iter_batches(1024, columns=_needed(sample, reading, name), use_threads=False)
            rows = chain.from_iterable(batch.to_pylist() for batch in batches)
            records = ((f"{name} row {number}", row) for number, row in enumerate(rows, 1))
            yield from _records(records, reading, name, "Parquet")
    except (pyarrow.ArrowException, UnicodeError):
        raise UserError(f"{name} is not a whole Parquet file; check it, or fetch it again.") from None


def _needed(sample: list[dict], reading: Reading, name: str) -> list[str] | None:
    """The columns to read in full: the text, and those with short cells. Pictures and embeddings stay on disk."""
    try:
        text = choose_columns(sample, reading.column, name).text[0]
    except UnclearColumn:
        return None
    short = (key for key in sample[0] if sum(len(str(record[key])) for record in sample) < 300 * len(sample))
    return list(dict.fromkeys([text, *short]))


def _workbook(stream: IO[bytes], reading: Reading, name: str) -> Iterator[Message]:
    """Each sheet is read as CSV would be. If some have a column named like text, the others are passed over."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    with seekable(stream) as file, ExitStack() as stack:
        sheets = []
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and validations that it does not read
                for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                    sheet.reset_dimensions()  # some programs state them wrongly
                    text = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace"))
                    rows = sheet.iter_rows(values_only=True) if sheet.sheet_state == "visible" else ()
                    csv.writer(text, lineterminator="\n").writerows(
                        [unescape(cell) if type(cell) is str else cell for cell in row] for row in rows
                    )
                    text.seek(0)
                    if (start := text.read(1 << 18)).strip(',"\n'):
                        sheets.append((sheet.title, text, layout_of(start, reading.column, ".csv", ",")))
        except Exception as error:  # a damaged workbook fails in many ways, none of them documented
            cause = type(error).__name__
            raise UserError(f"{name} is not a whole Excel workbook ({cause}); save it as CSV UTF-8.") from None
        for title, text, layout in [sheet for sheet in sheets if sheet[2].named] or sheets[:1]:
            text.seek(0)
            yield from _table(text, layout, reading, f"{name}/{title}", f"Excel's sheet {title!r}")
