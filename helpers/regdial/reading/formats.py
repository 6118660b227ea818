"""The one dispatcher: tell what a file is by its content, and hand it to its parser."""

import csv
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from regdial.errors import UserError
from regdial.reading import chat_logs
from regdial.reading.columns import SAMPLE_RECORDS, UnclearColumn, choose_columns, is_speaker_field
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
from regdial.reading.records import conversation_messages, record_messages
from regdial.reading.streams import as_seekable, decode_text, numbered_lines, suffix_of
from regdial.reading.subtitles import is_subtitles, subtitle_messages
from regdial.reading.tables import Layout, layout_of, table_records
from regdial.reading.tidying import tidy_messages

_RECORD_CHARS = 4_000_000  # room for a record's other fields, beyond its text
_LONG_RECORD_CHARS = 64_000_000  # for a record that is a whole conversation with its tool calls, or a whole account
_TABLES = (".csv", ".tsv", ".tab")
_LOGS = {"log", *(style.format for style in chat_logs.STYLES)}
_SERVICES = {"instagram", *(export.format for export in EXPORTS)}
_X_OPENING = re.compile(r"\s*(?:window\.YTD\.([\w.]+)|Grailbird\.data\.(tweets)\w+)\s*=\s*", re.IGNORECASE)
_X_OWN_WORDS = re.compile(r"(?i)(community_|deleted_)?tweets?\b|direct_messages?(_group)?\b")
_NO_MESSAGES = re.compile(r'"messages"\s*:\s*\[\s*\]')
_DISCORD_INDEX = re.compile(r'\s*\{\s*(?:"\d{3,}"\s*:\s*(?:"|null)|\})')  # from channel ids to titles
_TELEGRAM_CHATS = ("chats", "list", None, "messages", None)


def file_messages(stream: IO[bytes], head: bytes, name: str, reading: Reading) -> Iterator[Message]:
    """Every message in one plain file, with those that are dropped or unreadable marked as such."""
    suffix = suffix_of(name)
    asked = reading.format
    if asked == "parquet" or suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return tidy_messages(_read_parquet(stream, reading, name), reading)
    if asked == "xlsx" or head.startswith(b"PK\3\4"):  # any other zip has been opened by now
        return tidy_messages(_read_workbook(stream, reading, name), reading)
    start, text = decode_text(stream, head, name)
    if not start.strip() and len(head) < 1000:
        return iter(())
    if not asked and suffix in (".xml", ".html", ".htm", ".rtf"):
        raise UserError(f"{name} is markup; export it as JSON, or save its text as plain text or CSV.")
    if reading.drafts and is_plain_draft(start, suffix, reading):
        if reading.whole_files:
            return _read_whole_file(text, reading, name)
        asked = "text"
    if asked != "text":
        messages = _read_structured(start, text, suffix, reading, name)
        if messages is not None:
            return tidy_messages(messages, reading)
    if asked not in ("", "text"):
        raise _wrong_format_error(reading, name)
    return tidy_messages(_read_lines(start, text, reading, name), reading, stored=False)


def _read_whole_file(text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    reading.formats["plain text"] += 1
    text.reconfigure(newline="")  # type: ignore[attr-defined]
    yield Message(text.read(), name, is_file=True)


def _wrong_format_error(reading: Reading, name: str) -> UserError:
    return UserError(f"{name} has nothing in the format {reading.format}; give another --format, or leave it out.")


def _record_limit(reading: Reading) -> int:
    return _RECORD_CHARS + min(12 * reading.max_chars, 12_000_000)  # JSON spends 12 characters on an emoji


def _read_structured(start: str, text: IO[str], suffix: str, reading: Reading, name: str) -> Iterator[Message] | None:
    """The messages of a text file that is more than a document on each line."""
    asked = reading.format
    if opening := _X_OPENING.match(start):
        return _read_x_archive(opening, text, reading, name)
    if asked in ("", "json", "jsonl", "openai", *_SERVICES):
        kind = _json_kind_asked(start, suffix, asked)
        if kind == "lines":
            return _read_records(line_records(text, _record_limit(reading), name), reading, name, "JSON Lines")
        if kind:
            return _read_json_document(start, text, reading, name)
    if asked in ("", "vtt", "srt", "sbv", "zoom") and is_subtitles(start):
        reading.formats["subtitles"] += 1
        return subtitle_messages(numbered_lines(text, _record_limit(reading)), reading, name)
    if asked in ("csv", "tsv"):
        return _read_table(text, layout_of(start, reading.column, f".{asked}"), reading, name)
    return _read_table_or_log(start, text, suffix, reading, name)


def _read_x_archive(opening: re.Match[str], text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    """X writes JSON after a JavaScript assignment, whose variable tells what the file holds."""
    variable = opening[1] or opening[2]
    if not _X_OWN_WORDS.match(variable):
        raise UserError(f"{name} holds no posts or messages of your own; give tweets.js or the whole archive.")
    text.read(opening.end())
    return _read_json_document(opening.string[opening.end() :], text, reading, name)


def _json_kind_asked(start: str, suffix: str, asked: str) -> str | None:
    if asked == "jsonl":
        return "lines"
    return json_kind(start, ".json" if asked == "json" else suffix)


def _read_table_or_log(start: str, text: IO[str], suffix: str, reading: Reading, name: str) -> Iterator[Message] | None:
    """Try the surest sign first: a header, then a log's stamps, then a table without a header, then `Name:` lines."""
    asked = reading.format
    layout = layout_of(start, reading.column, suffix)
    has_header = layout.named and len(layout.names) > 1 and (layout.evident or suffix in _TABLES)
    if has_header and asked in ("", *_SERVICES):
        return _read_table(text, layout, reading, name)
    is_table = suffix in _TABLES or _is_table(layout, reading, suffix)
    if reading.drafts and not asked and not reading.speaker:
        return _read_table(text, layout, reading, name) if is_table else None

    judged = chat_logs.JUDGED_LINES if reading.conversations else 1000
    first_lines = start.split("\n", judged)[:judged]
    surely_a_table = suffix in _TABLES and (layout.header_line or layout.delimiter == "\t")
    style = None
    if asked == "transcript":
        style = chat_logs.TRANSCRIPT
    elif asked in _LOGS or (not asked and not surely_a_table):
        style = chat_logs.style_of(first_lines, asked, reading.conversations)
    if not style and not asked:
        if is_table:
            return _read_table(text, layout, reading, name)
        if _is_transcript(first_lines, reading):
            style = chat_logs.TRANSCRIPT
    if not style:
        return None
    return chat_logs.log_messages(numbered_lines(text, _record_limit(reading)), style, reading, name)


def _is_transcript(first_lines: list[str], reading: Reading) -> bool:
    if reading.conversations:
        return not chat_logs.is_prose(first_lines)
    share, take_turns = chat_logs.labelled_share(first_lines)
    return share >= 0.7 and (take_turns or bool(reading.speaker))


def _is_table(layout: Layout, reading: Reading, suffix: str) -> bool:
    """Whether a file that is not called a table is one all the same."""
    if reading.conversations:
        return layout.named and any(map(is_speaker_field, layout.names))
    if len(layout.names) > 1:
        return layout.evident and (bool(reading.column) or (layout.delimiter, suffix) == ("\t", ""))
    # A text file may well begin with the word "message".
    return layout.header_line == 1 and (bool(reading.column) or suffix not in (".txt", ".md", ".log"))


def _read_lines(start: str, text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    share, _ = chat_logs.labelled_share(start.split("\n", 200)[:200])
    hint = ""
    if share >= 0.5 and not reading.format:
        hint = " (many look like `Name: text`, which --format transcript would read)"
    reading.formats[f"plain text, a message on each line{hint}"] += 1
    for number, line in numbered_lines(text, reading.max_chars + 1000):  # padding does not count
        if line != "\n":
            problem = TOO_LONG if line is None else None
            yield Message(line or "", f"{name} line {number}", "", None, name, name, None, problem)


def _read_records(records: Iterator[tuple[str, Any]], reading: Reading, name: str, container: str) -> Iterator[Message]:
    start = list(islice(records, SAMPLE_RECORDS))
    fields = fields_of(record for _, record in start)
    if export := export_of(fields, reading, table=container not in ("JSON Lines", "Parquet")):
        return export_messages(chain(start, records), export, reading, name)
    if TAKEOUT_TABLE.match(name[:1000]) and not reading.column:
        reading.formats["another table of Takeout, left out"] += 1
        return iter(())
    if reading.format in _SERVICES:
        raise _wrong_format_error(reading, name)
    return record_messages(chain(start, records), reading, name, container)


def _read_table(text: IO[str], layout: Layout, reading: Reading, name: str, container: str = "") -> Iterator[Message]:
    records = table_records(numbered_lines(text, _record_limit(reading)), layout, _record_limit(reading), name)
    if not container:
        container = "TSV" if layout.delimiter == "\t" else "CSV"
    return _read_records(records, reading, name, container)


def _chatgpt_place(keys: dict[Place, set[str]]) -> Place | None:
    """Where ChatGPT's conversations lie: its export is a list of them, and one may be saved alone."""
    for place, fields in keys.items():
        if place[-2:-1] == ("mapping",) and "message" in fields:
            return place[:-2]
    return None


def _discord_name_reader(start: str, top: set[str], name: str) -> Callable[[dict, Reading], None] | None:
    """What takes the names from a file of Discord's data package that lists people and holds no messages."""
    file_name = PurePosixPath(name).name
    if file_name == "user.json" and "username" in top and top & {"discriminator", "global_name", "relationships"}:
        return learn_discord_account
    if file_name == "index.json" and _DISCORD_INDEX.match(start):
        return learn_discord_channels
    return None


def _read_json_document(start: str, text: IO[str], reading: Reading, name: str) -> Iterator[Message]:
    """Read one JSON document. Its start shows which export it is, and where in it the records lie."""
    places = outline(start)
    keys = keys_by_place(places)
    top = keys.get((), set())
    learn = _discord_name_reader(start, top, name)
    if learn and reading.format in ("", "discord"):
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
            records = records_at(text, place, _record_limit(reading), name, person=reading.note_names)
            return export_messages(records, export, reading, name)
    only_a_heading = top & {"guild", "participants"} or set(places) <= {("name",), ("type",), ("id",)}
    if only_a_heading and "messages" not in top and _NO_MESSAGES.search(start):
        return iter(())  # an export of a chat in which nothing was said
    if start.strip() == "[]":
        return iter(())
    if reading.format in _SERVICES:
        raise _wrong_format_error(reading, name)
    place, field = record_place(places, reading.column, name, reading.conversations)
    return record_messages(records_at(text, place, _record_limit(reading), name, field), reading, name, "JSON")


def _read_parquet(stream: IO[bytes], reading: Reading, name: str) -> Iterator[Message]:
    import pyarrow.parquet

    try:
        with as_seekable(stream) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            if not table.metadata.num_rows:
                return
            sample = next(table.iter_batches(SAMPLE_RECORDS)).to_pylist()
            batches = table.iter_batches(1024, columns=_needed_columns(sample, reading, name), use_threads=False)
            rows = chain.from_iterable(batch.to_pylist() for batch in batches)
            records = ((f"{name} row {number}", row) for number, row in enumerate(rows, 1))
            yield from _read_records(records, reading, name, "Parquet")
    except (pyarrow.ArrowException, UnicodeError):
        raise UserError(f"{name} is not a whole Parquet file; check it, or fetch it again.") from None


def _needed_columns(sample: list[dict], reading: Reading, name: str) -> list[str] | None:
    """The columns to read in full: the text, and those with short cells. Pictures and embeddings stay on disk."""
    try:
        text = choose_columns(sample, reading.column, name).text[0]
    except UnclearColumn:
        return None
    chars = {key: sum(len(str(record[key])) for record in sample) for key in sample[0]}
    short = [key for key in chars if chars[key] < 300 * len(sample)]
    return list(dict.fromkeys([text, *short]))


class _Sheet(NamedTuple):
    title: str
    text: IO[str]  # as CSV, in a temporary file
    layout: Layout


def _write_csv(sheet: Any, text: IO[str]) -> None:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state them wrongly
    writer = csv.writer(text, lineterminator="\n")
    for row in sheet.iter_rows(values_only=True):
        writer.writerow([unescape(cell) if type(cell) is str else cell for cell in row])


def _spool_sheets(file: IO[bytes], column: str, stack: ExitStack) -> Iterator[_Sheet]:
    """Copy each visible sheet that is not empty to a temporary file, which `stack` closes."""
    import openpyxl

    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        text = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace"))  # noqa: SIM115
        _write_csv(sheet, text)
        text.seek(0)
        start = text.read(1 << 18)
        text.seek(0)
        if start.strip(',"\n'):
            yield _Sheet(sheet.title, text, layout_of(start, column, ".csv", ","))


def _read_workbook(stream: IO[bytes], reading: Reading, name: str) -> Iterator[Message]:
    """Each sheet is read as CSV would be. If some have a column named like text, the others are passed over."""
    with as_seekable(stream) as file, ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and validations that openpyxl does not read
                sheets = list(_spool_sheets(file, reading.column, stack))
        except Exception as error:  # a damaged workbook fails in many ways, none of them documented
            cause = type(error).__name__
            raise UserError(f"{name} is not a whole Excel workbook ({cause}); save it as CSV UTF-8.") from None
        with_text = [sheet for sheet in sheets if sheet.layout.named]
        for title, text, layout in with_text or sheets[:1]:
            yield from _read_table(text, layout, reading, f"{name}/{title}", f"Excel's sheet {title!r}")
