"""The drafts in the `--file` of `regdial rewrite`: a table's records, or the lines of a text with their layout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from regdial.reading.messages import BOT, TOO_LONG, Message, Reading


class Draft(NamedTuple):
    """One thing to give back."""

    text: str
    where: str = ""
    problem: str | None = None  # why it is not rewritten
    is_layout: bool = False
    in_place: bool = False  # it is a piece of a text, and is printed with nothing added


def read_drafts(file: str, reading: Reading, in_place: bool) -> Iterator[Draft]:
    """With `in_place`, the drafts of a text file add up to it. Otherwise each line that is not blank is one."""
    from regdial.reading.readers import every_message
    from regdial.reading.records import as_rows

    reading = replace(reading, drafts=True, whole_files=True, every_record=True, progress=False)
    line_is_open = False
    for message in every_message(file, reading):
        if line_is_open:  # a folder's files must not run into each other
            yield Draft("\n", is_layout=True, in_place=True)
        line_is_open = in_place and message.is_file and not message.text.endswith("\n")
        if not message.is_file:
            yield from (Draft(row.text, row.where, BOT if row.bot else row.problem) for row in as_rows([message]))
            continue
        reading.found -= 1  # the summary counts its messages, and not the file
        for draft in _pieces(message) if in_place else _lines(message):
            if not (draft.is_layout and in_place):
                reading.found += 1
            too_long = len(draft.text) > reading.max_chars
            yield draft._replace(problem=TOO_LONG) if too_long else draft
        reading.found = max(reading.found, 1)  # a file of nothing but code is not empty


def _pieces(file: Message) -> Iterator[Draft]:
    from regdial.rewriting import parts

    number = 1
    for part in parts.split_messages(file.text):
        yield Draft(part.text, f"{file.where} line {number}", is_layout=not part.prose, in_place=True)
        number += part.text.count("\n")


def _lines(file: Message) -> Iterator[Draft]:
    from regdial.rewriting import layout, parts

    lines = ((line, stays) for run, stays in parts.file_runs(file.text) for line in layout.lines_of(run))
    for number, (line, stays) in enumerate(lines, 1):
        if line.strip():
            text = line.rstrip("\r\n") if stays else line.strip()
            yield Draft(text, f"{file.where} line {number}", is_layout=stays)
