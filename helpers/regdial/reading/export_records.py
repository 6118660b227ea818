"""Tell from its fields which export a file's records belong to, and pass each to that export's parser."""

from collections.abc import Iterable, Iterator
from typing import Any

from regdial.reading.columns import THREAD, TITLE, Bad, plain_name
from regdial.reading.exports import EXPORTS, Export, is_segments, slack_member
from regdial.reading.messages import MEDIA, Message, Reading


def fields_of(records: Iterable[Any]) -> set[str]:
    """The fields that `export_of` goes by. Takeout translates its header, so its cells are looked at too."""
    fields = set()
    for key, cell in (field for record in records if type(record) is dict for field in record.items()):
        fields |= {key, *(f"{key}.{inner}" for inner in cell)} if type(cell) is dict else {key}
        fields |= {"takeoutsegments"} if is_segments(cell) else set()
    return fields


def export_of(fields: Iterable[str], reading: Reading, table: bool = False) -> Export | None:
    """The export whose records have these fields. `--format` settles for fewer, and another `--column` for none."""
    keys = set(map(plain_name, fields) if table else fields)
    wanted = reading.format.replace("instagram", "messenger")
    for export in EXPORTS:
        if wanted not in ("", export.format) or export.table != table:
            continue
        for text, *others in map(str.split, export.marks):
            lacking = len({text, *others} - keys) if wanted or export.format != "messenger" else len(set(others) - keys)
            if lacking <= (bool(wanted) and len(others) > 1) and plain_name(reading.column) in ("", plain_name(text)):
                return export
    return None


def export_messages(
    records: Iterable[tuple[str, Any]], export: Export, reading: Reading, name: str
) -> Iterator[Message]:
    """The messages in an export's records. One that is not shaped as the export's are is a bad row."""
    if export.parse is not slack_member:
        reading.formats[export.title] += 1
    for where, record in records:
        if type(record) is not dict:
            yield Message("", where, problem=record.problem if isinstance(record, Bad) else "not text")
            continue
        thread = f"{name} {record[THREAD]}" if export.format in ("telegram", "x") and THREAD in record else name
        message = Message("", where, "", None, record.get(TITLE) or name, thread)
        try:
            fields = {plain_name(key): cell for key, cell in record.items()} if export.table else record
            export.parse(fields, message, reading)
            if not (type(message.text) is type(message.speaker) is type(message.channel) is str):
                raise TypeError
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            yield Message("", where, problem="no text field")
            continue
        if export.parse is not slack_member:
            message.dropped = message.dropped or (None if message.text.strip() else MEDIA)
            yield message
