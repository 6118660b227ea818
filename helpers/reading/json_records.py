"""The records in JSON Lines, or in one JSON document of any size, wherever in it they lie."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import IO, Any

import ijson

from ..errors import UserError
from .records import TOO_LONG, Bad, UnclearColumn, names_text
from .streams import lines

_Path = tuple[str | None, ...]  # keys, with None for a place in a list
_MAX_DEPTH = 100
_DECODER = json.JSONDecoder(strict=False)
_NAN = re.compile(r'((?<!\\)": ?)(?:NaN|-?Infinity)')  # Python writes these for missing numbers; JSON has no such words


def _parsed(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return Bad("broken JSON")


def _opens_as_json(start: str) -> bool:
    """Whether the decoder gets past a key or a first string. A chat log may open with `[12:01]` or `{hugs}`."""
    try:
        return isinstance(_DECODER.decode(start), dict | list) and '"' in start
    except json.JSONDecodeError as error:
        return bool(re.match(r'(?s)\s*[\[{].*"\s*[:,]', start[: error.pos]))
    except RecursionError:
        return False


def json_kind(start: str, suffix: str) -> str | None:
    """`lines`, `whole`, or None for what is not JSON."""
    first = [line for line in start.split("\n", 40)[:40] if line.strip()]
    objects = [line[0] == "{" and type(_parsed(line)) is dict for line in first]
    if len(first) > 1 and (objects[0] or sum(objects) > len(first) / 2) and first[0][0] != "[":
        return "lines"
    opens = _opens_as_json(start[:2000])
    if suffix in (".jsonl", ".ndjson", ".jl"):
        return "whole" if opens and re.match(r"\s*\{\n|\s*\[", start) and "]\n[" not in start else "lines"
    return "whole" if suffix == ".json" or (opens and suffix not in (".csv", ".tsv")) else None


def line_records(text: IO[str], limit: int, name: str) -> Iterator[tuple[str, Any]]:
    """The place and record of each line."""
    for number, line in lines(text, limit):
        if line is None or (line := line.rstrip().removesuffix(",")):
            yield f"{name} line {number}", Bad(TOO_LONG) if line is None else _parsed(line)


def _events(source: Any, buffer_bytes: int) -> Iterator[tuple[list[str | None], str, Any]]:
    """Parser events with the path to each. A numeric key counts as a place in a list, as pandas means it."""
    path: list[str | None] = []
    for event, value in ijson.basic_parse(source, buf_size=buffer_bytes, multiple_values=True):
        if event == "map_key":
            path[-1] = None if value.isdigit() else value
        elif event[0] == "e":
            path.pop()
        yield path, event, value
        if event in ("start_map", "start_array"):
            path.append(None)
            if len(path) > _MAX_DEPTH:
                raise ijson.JSONError


def _last_key(path: _Path | list[str | None]) -> str:
    return next((key for key in reversed(path) if key is not None), "")


def _text_path(start: str, column: str, name: str) -> _Path:
    """The path to the text: the one named like text, else the one that holds the most."""
    sizes: Counter[_Path] = Counter()
    with suppress(ijson.JSONError, UnicodeError):  # `start` stops in mid-air
        for path, event, value in _events(_NAN.sub(r"\1null", start).encode(), 64):
            if event == "string":
                sizes[tuple(path)] += len(value) + 1
    most = max(sizes.values(), default=0)
    likely = [path for path, size in sizes.most_common() if None in path or 2 * size >= most or column]
    if named := [path for path in likely if names_text(_last_key(path), column.rpartition(".")[2])]:
        return min((path for path in named if 2 * sizes[path] >= sizes[named[0]]), key=len)
    heaviest = likely[0] if likely else (None,)
    lists = sorted({_last_key(path) for path in likely if len(path) == len(heaviest) and path[-1:] == (None,)})
    if heaviest[-1:] == (None,) and heaviest[-2:] != (None, None) and len(lists) > 1:
        raise UnclearColumn(f"{name} has no clear text column", lists)
    return heaviest


def document_records(text: IO[str], start: str, column: str, limit: int, name: str) -> Iterator[tuple[str, Any]]:
    """The items of the list that holds the text, and of any like it, such as `test` beside `train`."""
    number = pending = 0

    def chunk(size: int) -> bytes:
        nonlocal pending
        if (pending := pending + size) > limit + (1 << 17):
            raise UserError(f"{name} item {number + 1} is over {limit:,} characters; save the file as JSON Lines.")
        block = text.read(size)
        for _ in range(12 if size else 0):  # never end a block inside `": NaN`
            block += text.read(1) if re.search(r'"(: ?-?[NI]?[a-z]*)?$', block[-12:]) else ""
        return (_NAN.sub(r"\1null", block) if "NaN" in block or "Infinity" in block else block).encode()

    target = _text_path(start, column, name)
    lists = [depth for depth, key in enumerate(target, 1) if key is None]
    depth = lists[-1] - (target[-2:] == (None, None)) if lists else max(len(target) - 1, 0)
    field, builder = target[depth] if depth < len(target) else None, ijson.ObjectBuilder()
    try:
        for path, event, value in _events(SimpleNamespace(read=chunk), 1 << 16):
            if len(path) < depth or (len(path) == depth and event == "map_key"):
                continue
            builder.event(event, value)
            if len(path) == depth and event not in ("start_map", "start_array"):
                item, builder, pending = builder.value, ijson.ObjectBuilder(), 0
                if _last_key(path) == _last_key(target[:depth]) or (type(item) is dict and field in item):
                    number += 1
                    record = {str(n): cell for n, cell in enumerate(item, 1)} if type(item) is list else item
                    yield f"{name} item {number}", record
    except (ijson.JSONError, UnicodeError):
        place = f"after item {number}" if number else "from its start"
        raise UserError(f"{name} is not valid JSON {place}; mend it, or save it as JSON Lines.") from None
