"""The records in JSON Lines, or in one JSON document of any size, wherever in it they lie.

`json` decodes every value. We step between them, as ijson and json-stream refuse Telegram's raw control characters.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from regdial.errors import UserError
from regdial.reading.columns import THREAD, TITLE, TURN_LISTS, BadRecord, UnclearColumn, is_speaker_field, is_text_field
from regdial.reading.messages import TOO_LONG
from regdial.reading.streams import numbered_lines

Place = tuple[str | None, ...]  # keys, with None for a place in a list
_MAX_DEPTH = 100
_BLOCK_CHARS = 1 << 18
_OUTLINE_VALUES = 5000  # the layout of a document is judged on these
_DECODER = json.JSONDecoder(strict=False)
_NOT_SPACE = re.compile(r"[^ \t\n\r\ufeff]")
_HEX_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*+)\\x")
_TITLES = ("name", "title", "threadName", "conversationId")


def _parse_line(line: str) -> Any:
    try:
        value, end = _DECODER.raw_decode(line)
        return value if end == len(line) else BadRecord("broken JSON")
    except (ValueError, RecursionError):
        return BadRecord("broken JSON")


def _opens_as_json(start: str) -> bool:
    """Whether the decoder gets past a key or a first string. A chat log may open with `[12:01]` or `{hugs}`."""
    try:
        return isinstance(_DECODER.decode(start), dict | list) and '"' in start
    except json.JSONDecodeError as error:
        return bool(re.match(r'(?s)\s*[\[{].*"\s*[:,]', start[: error.pos]))
    except (ValueError, RecursionError):
        return False


def _is_object_line(line: str) -> bool:
    return line[0] == "{" and type(_parse_line(line)) is dict


def _has_an_object_per_line(start: str) -> bool:
    first = [line.strip() for line in start.split("\n", 40)[:40] if line.strip()]
    if len(first) < 2 or first[0][0] == "[":
        return False
    if _is_object_line(first[0]):
        return True
    objects = list(filter(_is_object_line, first))
    return len(objects) > len(first) / 2


def json_kind(start: str, suffix: str) -> str | None:
    """`lines`, `whole`, or None for what is not JSON."""
    if _has_an_object_per_line(start):
        return "lines"
    opens = _opens_as_json(start[:2000])
    if suffix in (".jsonl", ".ndjson", ".jl"):
        misnamed = opens and re.match(r"\s*\{\n|\s*\[", start) and "]\n[" not in start
        return "whole" if misnamed else "lines"
    if suffix == ".json" or (opens and suffix not in (".csv", ".tsv")):
        return "whole"
    return None


def line_records(text: IO[str], limit: int, name: str) -> Iterator[tuple[str, Any]]:
    """The place and record of each line."""
    for number, line in numbered_lines(text, limit):
        if line is None:
            yield f"{name} line {number}", BadRecord(TOO_LONG)
            continue
        line = line.strip().removesuffix(",").rstrip()
        if line:
            yield f"{name} line {number}", _parse_line(line)


class _Document:
    """Steps through a document's outer lists and objects, and leaves each record to `json`, which is much faster."""

    def __init__(self, text: IO[str], limit: int) -> None:
        self._text = text
        self._limit = limit
        self._block = ""
        self._at = 0
        self.lists = 0  # opened so far, outside the records

    def _read_more(self) -> bool:
        """Add the next block to what is left of this one. Return False at the end of the file."""
        rest = self._block[self._at :]
        if block := self._text.read(max(_BLOCK_CHARS, len(rest))):  # doubling keeps a long value's cost linear
            self._block = rest + block
            self._at = 0
        return bool(block)

    def _peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._block, self._at)):
            self._at = len(self._block)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _take_value(self) -> Any:
        """Decode the next value, reading on for as long as the end of the block cuts it short."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._block, self._at)
                if end - self._at > self._limit:
                    raise OverflowError
                if len(self._block) - end > 2 or not self._read_more():  # a number may go on in the next block
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                if self._block.startswith("\\x", error.pos):  # as Telegram writes a control character
                    self._block = _HEX_ESCAPE.sub(r"\1\\u00", self._block[self._at :])
                    self._at = 0
                    continue
                cut = len(self._block) - error.pos < 16 or self._block[error.pos] == '"'
                if cut and len(self._block) - self._at > self._limit:
                    raise OverflowError from None
                if not (cut and self._read_more()):
                    raise

    def _take(self, signs: str) -> str:
        """Step over the next character, which must be one of `signs`."""
        sign = self._peek()
        if not sign or sign not in signs:
            raise ValueError
        self._at += 1
        return sign

    def _take_key(self) -> str | None:
        """Step over a key and its colon. A key of digits is a place in a list, as pandas means it."""
        key = str(self._take_value())
        self._take(":")
        return None if key.isdigit() else key

    def _walk(self, path: Place, whole: Callable[[Place], bool]) -> Iterator[tuple[Place, Any]]:
        if len(path) > _MAX_DEPTH:
            raise ValueError
        if self._peek() not in ("[", "{") or whole(path):
            yield path, self._take_value()
            return
        is_list = self._take("[{") == "["
        closing = "]" if is_list else "}"
        if is_list:
            self.lists += 1
        item_place = (*path, None)
        holds_records = is_list and whole(item_place)
        while self._peek() != closing:
            if holds_records:
                yield item_place, self._take_value()
            elif is_list:
                yield from self._walk(item_place, whole)
            else:
                yield from self._walk((*path, self._take_key()), whole)
            if self._take("," + closing) == closing:
                return
        self._at += 1

    def values(self, whole: Callable[[Place], bool]) -> Iterator[tuple[Place, Any]]:
        """Each value at a place that `whole` accepts, and each string or number outside those."""
        while self._peek():
            yield from self._walk((), whole)


def outline(start: str) -> Counter[Place]:
    """Each place in the start of a document, with the characters of text that it holds."""
    sizes: Counter[Place] = Counter()
    document = _Document(io.StringIO(start), len(start))
    leaves = document.values(whole=lambda _: False)
    with suppress(ValueError, OverflowError):  # `start` stops in the middle of the document
        for path, value in islice(leaves, _OUTLINE_VALUES):
            sizes[path] += len(value) + 1 if type(value) is str else 0
    return sizes


def keys_by_place(places: Counter[Place]) -> dict[Place, set[str]]:
    """The keys of the objects at each place, outermost first."""
    keys: dict[Place, set[str]] = {}
    for path in places:
        for depth, key in enumerate(path):
            if key is not None:
                keys.setdefault(path[:depth], set()).add(key)
    return dict(sorted(keys.items(), key=lambda entry: len(entry[0])))


def _last_key(path: Place) -> str:
    return next((key for key in reversed(path) if key is not None), "")


def _text_path(places: Counter[Place], column: str, name: str) -> Place:
    """The path to the text: the one named like text, else the one that holds the most."""
    sizes = +places  # only those that hold text
    most = max(sizes.values(), default=0)
    likely = [path for path, size in sizes.most_common() if None in path or 2 * size >= most or column]
    instructions = [path for path in likely if path[-1:] == ("instruction",)]
    if instructions and not column:
        return instructions[0]

    wanted_key = column.rpartition(".")[2]
    if named := [path for path in likely if is_text_field(_last_key(path), wanted_key)]:
        large = [path for path in named if 2 * sizes[path] >= sizes[named[0]]]
        return min(large, key=len)

    in_turns = [path for path in likely if set(path) & set(TURN_LISTS)]
    likely = in_turns or likely
    largest = likely[0] if likely else (None,)
    is_flat_list = largest[-1:] == (None,) and largest[-2:] != (None, None)
    lists = sorted({_last_key(path) for path in likely if len(path) == len(largest) and path[-1:] == (None,)})
    if is_flat_list and len(lists) > 1:
        raise UnclearColumn(f"{name} has no clear text column", lists)
    return largest


def records_at(
    text: IO[str],
    place: Place,
    limit: int,
    name: str,
    field: str | None = None,
    person: Callable[[str], None] = lambda name: None,
) -> Iterator[tuple[str, Any]]:
    """The records at `place` and in any list like it, such as `test` beside `train` if they too have `field`.

    Each is marked with the list that it is in, and with the last title before it. `person` hears of each participant.
    """
    document = _Document(text, limit)
    number = 0
    title = ""
    depth = len(place)
    key = _last_key(place)
    nested = depth > 1 and place[-1] is None

    def whole(path: Place) -> bool:
        return len(path) == depth and (field is not None or _last_key(path) == key)

    def is_in_similar_list(path: Place, item: Any) -> bool:
        has_field = type(item) is dict and field in item
        return whole(path) and (_last_key(path) == key or has_field)

    try:
        for path, item in document.values(whole):
            if path == place or is_in_similar_list(path, item):
                if nested and type(item) is dict:
                    item[THREAD] = document.lists
                    item[TITLE] = title
                number += 1
                yield f"{name} item {number}", item
            elif type(item) is str and path[:1] == ("participants",):
                person(item)
            elif path and (path[-1] in _TITLES or item == "saved_messages"):  # Telegram gives that chat no name
                title = item if type(item) is str else ""
    except OverflowError:
        where = f"{name} item {number + 1}"
        raise UserError(f"{where} is over {limit:,} characters; save the file as JSON Lines.") from None
    except (ValueError, RecursionError) as error:
        if isinstance(error, UserError):  # an archive's limit
            raise
        after = f"after item {number}" if number else "from its start"
        raise UserError(f"{name} is not valid JSON {after}; mend it, or save it as JSON Lines.") from None


def record_place(places: Counter[Place], column: str, name: str, conversations: bool = False) -> tuple[Place, str]:
    """Where the records of a document of no known export lie, and the field of theirs that leads to the text."""
    target = _text_path(places, column, name)
    siblings = keys_by_place(places).get(target[:-1], set())
    is_typed_part = target[-2:] == (None, "text") and "type" in siblings and not any(map(is_speaker_field, siblings))
    is_bare_turn = target[-1:] == (None,) and _last_key(target) in TURN_LISTS
    if is_typed_part and None in target[:-2]:
        target = target[:-2]  # the message that the parts belong to
    elif is_bare_turn and (conversations or None in target[:-1]):
        target = target[:-1]  # their record may name their speakers
    depth = _record_depth(target)
    field = target[depth] if depth < len(target) else None
    return target[:depth], field or ""


def _record_depth(target: Place) -> int:
    """Count the steps of the path to the text that lead to a record, which is an item of the innermost list."""
    list_depths = [depth for depth, key in enumerate(target, 1) if key is None]
    if not list_depths:
        return max(len(target) - 1, 0)
    if target[-2:] == (None, None):  # the innermost list is a row of cells
        return list_depths[-1] - 1
    return list_depths[-1]
