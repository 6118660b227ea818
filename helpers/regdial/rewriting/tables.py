"""The word lists, patterns and tables of swaps in edits.txt, whose first lines describe its format."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

WORD_START = re.compile(r"(?<![\w'&/\\+=*$#@%^|~-])(?<!\w\.)'?[a-z0-9]+")  # a word, up to any apostrophe
_DEFINITION = re.compile(r"\$(\w+)(:| =| \+=) (.*)")
_CONDITIONAL = re.compile(r"(.*) if (?=.*(?<!\S)_(?!\S))(.*?) ?(?<!\S)_ ?(.*)")


class Swap(NamedTuple):
    """`source` may become `new` where the text on either side matches `before` and `after`, if they are not empty."""

    source: str
    new: str
    before: str
    after: str
    rank: int


Table = dict[str, list[Swap]]  # by the first word of the source, longer sources first


def _parse_swaps(line: str, rank: int) -> list[Swap]:
    conditional = _CONDITIONAL.fullmatch(line)
    listed, before, after = conditional.groups() if conditional else (line, "", "")
    if before:
        before = f"(?:{before}) *$"
    if after:
        after = f" *(?:{after})"
    swaps = []
    for entry in listed.split("; "):
        sources, new = entry.split(" > ")
        swaps += [Swap(source, new, before, after, rank) for source in sources.split("|")]
    return swaps


def _index_swaps(swaps: list[Swap]) -> Table:
    table: Table = {}
    for swap in sorted(swaps, key=lambda swap: -len(swap.source)):
        first_word = WORD_START.findall(swap.source)[0]
        table.setdefault(first_word, []).append(swap)
    return table


@cache
def _read_file() -> tuple[dict[str, str], dict[str, Table]]:
    """Read the named patterns and the tables."""
    patterns: dict[str, str] = {}
    swaps: dict[str, list[Swap]] = {}
    lines = Path(__file__).with_name("edits.txt").read_text(encoding="utf-8").splitlines()
    for rank, line in enumerate(lines):
        if definition := _DEFINITION.fullmatch(line):
            name, sign, body = definition.groups()
            if sign == ":":
                body = rf"(?<![\w'])(?:{'|'.join(body.split())})(?![\w'])"
            elif sign == " +=":
                body = f"{patterns[name]}|{body}"
            patterns[name] = body
        elif line.startswith("["):
            current = swaps.setdefault(line.strip("[]"), [])
        elif line and not line.startswith("#"):
            current += _parse_swaps(line, rank)
    return patterns, {name: _index_swaps(listed) for name, listed in swaps.items()}


def _expand_names(source: str) -> str:
    patterns, _ = _read_file()
    return re.sub(r"\$([A-Z_]+)", lambda name: f"(?:{_expand_names(patterns[name[1]])})", source)


@cache
def pattern(source: str) -> re.Pattern[str]:
    """Compile a regular expression for lower-case text, in which `$NAME` is a pattern from edits.txt."""
    return re.compile(_expand_names(source))


def read_table(name: str) -> Table:
    _, tables = _read_file()
    return tables[name]


def look_up(table: str, word: str) -> str:
    """Give a table's replacement for one word, whatever its context. It is empty if there is none."""
    swaps = read_table(table).get(word)
    return swaps[0].new if swaps else ""
