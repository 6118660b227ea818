"""The records in JSON Lines, or in one JSON document of any size, wherever in it they lie."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from regdial.errors import UserError
from regdial.reading.columns import THREAD, TITLE, TURN_LISTS, Bad, UnclearColumn, names_speaker, names_text
from regdial.reading.messages import TOO_LONG
from regdial.reading.streams import lines

Place = tuple[str | None, ...]  # keys, with None for a place in a list
_MAX_DEPTH = 100
_BLOCK_CHARS = 1 << 18
_OUTLINE_VALUES = 5000  # the layout of a document is judged on these
_DECODER = json.JSONDecoder(strict=False)
_SIGN = re.compile(r"[^ \t\n\r\ufeff]")
_HEX_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*+)\\x")
_TITLES = ("name", "title", "threadName", "conversationId")


def _parsed(line: str) -> Any:
    try:
        value, end = _DECODER.raw_decode(line)
        return value if end == len(line) else Bad("broken JSON")
    except (ValueError, RecursionError):
        return Bad("broken JSON")


def _opens_as_json(start: str) -> bool:
    """Whether the decoder gets past a key or a first string. A chat log may open with `[12:01]` or `{hugs}`."""
    try:
        return isinstance(_DECODER.decode(start), dict | list) and '"' in start
    except json.JSONDecodeError as error:
        return bool(re.match(r'(?s)\s*[\[{].*"\s*[:,]', start[: error.pos]))
    except (ValueError, RecursionError):
        return False


def json_kind(start: str, suffix: str) -> str | None:
    """`lines`, `whole`, or None for what is not JSON."""
    first = [line.strip() for line in start.split("\n", 40)[:40] if line.strip()]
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
        if line is None or (line := line.strip().removesuffix(",").rstrip()):
            yield f"{name} line {number}", Bad(TOO_LONG) if line is None else _parsed(line)


class _Document:
    """Steps through a document's outer lists and objects, and leaves each record to `json`, which is much faster."""

    def __init__(self, text: IO[str], limit: int) -> None:
        self._text, self._limit = text, limit
        self._block, self._at = "", 0
        self.lists = 0  # opened so far, outside the records

    def _more(self) -> bool:
        rest = self._block[self._at :]
        if block := self._text.read(max(_BLOCK_CHARS, len(rest))):  # doubling keeps a long value's cost linear
            self._block, self._at = rest + block, 0
        return bool(block)

    def _sign(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _SIGN.search(self._block, self._at)):
            self._at = len(self._block)
            if not self._more():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._block, self._at)
                if end - self._at > self._limit:
                    raise OverflowError
                if len(self._block) - end > 2 or not self._more():  # a number may go on in the next block
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                if self._block.startswith("\\x", error.pos):  # as Telegram writes a control character
                    self._block, self._at = _HEX_ESCAPE.sub(r"\1\\u00", self._block[self._at :]), 0
                    continue
                cut = len(self._block) - error.pos < 16 or self._block[error.pos] == '"'
                if cut and len(self._block) - self._at > self._limit:
                    raise OverflowError from None
                if not (cut and self._more()):
                    raise

    def _take(self, signs: str) -> str:
        if not (sign := self._sign()) or sign not in signs:
            raise ValueError
        self._at += 1
        return sign

    def _walk(self, path: Place, whole: Callable[[Place], bool]) -> Iterator[tuple[Place, Any]]:
        if len(path) > _MAX_DEPTH:
            raise ValueError
        if self._sign() not in ("[", "{") or whole(path):
            yield path, self._value()
            return
        closing, place = "]" if self._take("[{") == "[" else "}", (*path, None)
        self.lists += closing == "]"
        records = closing == "]" and whole(place)
        while self._sign() != closing:
            if records:
                yield place, self._value()
            else:
                if closing == "}":
                    key = str(self._value())
                    self._take(":")
                    place = (*path, None if key.isdigit() else key)  # a place in a list, as pandas means it
                yield from self._walk(place, whole)
            if self._take("," + closing) == closing:
                return
        self._at += 1

    def values(self, whole: Callable[[Place], bool]) -> Iterator[tuple[Place, Any]]:
        """Each value at a place that `whole` accepts, and each string or number outside those."""
        while self._sign():
            yield from self._walk((), whole)


def outline(start: str) -> Counter[Place]:
    """Each place in the start of a document, with the characters of text that it holds."""
    sizes: Counter[Place] = Counter()
    with suppress(ValueError, OverflowError):  # `start` stops in mid-air
        for path, value in islice(_Document(io.StringIO(start), len(start)).values(lambda _: False), _OUTLINE_VALUES):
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
    sizes = +places
    most = max(sizes.values(), default=0)
    likely = [path for path, size in sizes.most_common() if None in path or 2 * size >= most or column]
    if not column and (asked := [path for path in likely if path[-1:] == ("instruction",)]):
        return asked[0]
    if named := [path for path in likely if names_text(_last_key(path), column.rpartition(".")[2])]:
        return min((path for path in named if 2 * sizes[path] >= sizes[named[0]]), key=len)
    likely = [path for path in likely if set(path) & set(TURN_LISTS)] or likely
    heaviest = likely[0] if likely else (None,)
    lists = sorted({_last_key(path) for path in likely if len(path) == len(heaviest) and path[-1:] == (None,)})
    if heaviest[-1:] == (None,) and heaviest[-2:] != (None, None) and len(lists) > 1:
        raise UnclearColumn(f"{name} has no clear text column", lists)
    return heaviest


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
    document, number, title = _Document(text, limit), 0, ""
    depth, key = len(place), _last_key(place)
    nested = depth > 1 and place[-1] is None

    def whole(path: Place) -> bool:
        return len(path) == depth and (field is not None or _last_key(path) == key)

    try:
        for path, item in document.values(whole):
            if path == place or (whole(path) and (_last_key(path) == key or (type(item) is dict and field in item))):
                if nested and type(item) is dict:
                    item[THREAD], item[TITLE] = document.lists, title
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
    target, keys = _text_path(places, column, name), keys_by_place(places)
    inner = keys.get(target[:-1], set())
    if target[-2:] == (None, "text") and "type" in inner and not any(map(names_speaker, inner)) and None in target[:-2]:
        target = target[:-2]  # the parts of one message
    elif target[-1:] == (None,) and _last_key(target) in TURN_LISTS and (conversations or None in target[:-1]):
        target = target[:-1]  # bare turns, whose speakers their record may name
    lists = [depth for depth, key in enumerate(target, 1) if key is None]
    depth = lists[-1] - (target[-2:] == (None, None)) if lists else max(len(target) - 1, 0)
    return target[:depth], (depth < len(target) and target[depth]) or ""
