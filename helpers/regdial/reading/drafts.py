"""Drafts are given back to their writer, so no layout is guessed at: a wrong guess would delete words."""

from regdial.reading.json_records import json_kind
from regdial.reading.messages import Reading
from regdial.reading.subtitles import is_subtitles
from regdial.reading.tables import layout_of

_MARKDOWN = (".md", ".markdown")
_X_ARCHIVE = ("window.YTD.", "Grailbird.")
_RECORDS = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".jl")


def is_plain_draft(start: str, suffix: str, reading: Reading) -> bool:
    """Whether a file of drafts is only text. It is, unless an option, its name or its very opening says otherwise."""
    if reading.format:
        return reading.format == "text"
    if reading.column or reading.speaker or suffix in _RECORDS or start.startswith(_X_ARCHIVE):
        return False
    if suffix in _MARKDOWN:
        return True
    is_json = start.lstrip().startswith(("{", "[")) and json_kind(start, suffix)
    return not (is_json or is_subtitles(start) or _opens_with_header(start, suffix))


def _opens_with_header(start: str, suffix: str) -> bool:
    """Whether the first line names several columns, one of them the text. A table drawn with bars is layout."""
    layout = layout_of(start, "", suffix)
    is_table = layout.named and layout.evident and len(layout.names) > 1
    return is_table and layout.header_line == 1 and layout.delimiter != "|"
