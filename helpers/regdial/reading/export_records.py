"""Tell from its fields which export a file's records belong to, and pass each to that export's parser."""

from collections.abc import Iterable, Iterator
from typing import Any

from regdial.reading.columns import THREAD, TITLE, BadRecord, normalise_field
from regdial.reading.exports import EXPORTS, Export, is_segments, parse_slack_member
from regdial.reading.messages import MEDIA, Message, Reading


def fields_of(records: Iterable[Any]) -> set[str]:
    """The fields that `export_of` goes by. Takeout translates its header, so its cells are looked at too."""
    fields = set()
    for record in records:
        if type(record) is not dict:
            continue
        for key, cell in record.items():
            fields.add(key)
            if type(cell) is dict:
                fields.update(f"{key}.{inner}" for inner in cell)
            elif is_segments(cell):
                fields.add("takeoutsegments")
    return fields


def _has_mark(keys: set[str], mark: str, export: Export, reading: Reading) -> bool:
    """Tell whether `keys` hold the fields of one of an export's marks."""
    text, *others = mark.split()
    if normalise_field(reading.column) not in ("", normalise_field(text)):
        return False
    needed = {text, *others}
    if export.format == "messenger" and not reading.format:
        needed.remove(text)  # a chat of nothing but photos has no text field
    may_lack = 1 if reading.format and len(others) > 1 else 0
    return len(needed - keys) <= may_lack


def export_of(fields: Iterable[str], reading: Reading, table: bool = False) -> Export | None:
    """The export whose records have these fields. `--format` settles for fewer, and another `--column` for none."""
    keys = set(map(normalise_field, fields) if table else fields)
    wanted = reading.format.replace("instagram", "messenger")
    for export in EXPORTS:
        if wanted not in ("", export.format) or export.table != table:
            continue
        if any(_has_mark(keys, mark, export, reading) for mark in export.marks):
            return export
    return None


def export_messages(
    records: Iterable[tuple[str, Any]], export: Export, reading: Reading, name: str
) -> Iterator[Message]:
    """The messages in an export's records. One that is not shaped as the export's are is a bad row."""
    holds_messages = export.parse is not parse_slack_member
    has_several_threads = export.format in ("telegram", "x")
    if holds_messages:
        reading.formats[export.title] += 1
    for where, record in records:
        if type(record) is not dict:
            yield Message("", where, problem=record.problem if isinstance(record, BadRecord) else "not text")
            continue
        thread = f"{name} {record[THREAD]}" if has_several_threads and THREAD in record else name
        message = Message("", where, "", None, record.get(TITLE) or name, thread)
        try:
            fields = {normalise_field(key): cell for key, cell in record.items()} if export.table else record
            export.parse(fields, message, reading)
            if not (type(message.text) is type(message.speaker) is type(message.channel) is str):
                raise TypeError
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            yield Message("", where, problem="no text field")
            continue
        if holds_messages:
            if not message.dropped and not message.text.strip():
                message.dropped = MEDIA
            yield message
