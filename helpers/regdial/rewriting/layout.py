"""Tell the lines of a text that are code, layout or quoted from those that are prose. In doubt, a line stays.

It goes by Markdown, but loosely: chat programs open a fence in mid-line, and in plain text any indent may be code.
"""

import re
from itertools import groupby

from regdial.rewriting.hiding import BRACES

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BLOCK = re.compile(
    r"""^[ \t>]*(?:(?:[-*+]|\d+[.)])[ ]+)? (?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)  # only as long a fence closes it
            .*? (?:^[ \t>]*(?P=fence)[`~]*[ \t\r]*$ | (?<=[^`\s])(?P=fence)[ \t\r]*$(?!.*?^[ \t>]*(?P=fence)\s*$) | \Z)
      | \A(?P<rule>---|\+\+\+)\r?\n .*? ^(?P=rule)  # front matter
      | <!--.*?--> | <(?P<tag>pre|code|script|style|textarea)\b.*?</(?P=tag)>
      | ^\$\$.*?\$\$
      | (?P<may_be_inline> ```.*?``` | \\\[.*?\\\] | \\begin\{(?P<environment>[\w*]+)\}.*?\\end\{(?P=environment)\}
          | (?=\{\s*\w+,\s*(?:plural|select|selectordinal),)BRACES  # an ICU message
        )""".replace("BRACES", BRACES),
    re.S | re.M | re.X,
)
_LAYOUT_LINE = re.compile(
    r"""[ >]*\#{1,6}[ ]  # a heading
      | [ >]*\| | .*[ ]\|[ ]  # a table's row
      | [ ]*\[[^\]]+\]:[ ]  # what a link refers to
      | [ ]*<[/!]?[a-zA-Z].*>\s*$  # HTML
      | [ ]*(?:\$|>>>)[ ]  # a command after its prompt
      | On[ ].*\d.*[ ]wrote:\s*$  # what introduces a quoted mail
      | [-=*_:|+ ]+\s*$  # a rule""",
    re.X,
)
_QUOTED_LINE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)]) +)?(?:>|&gt;)(?![:.;_=]\S|<)")  # but not a face, such as >:(
_UNDERLINE = re.compile(r" {0,3}(?:={2,}|-{3,})\s*")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:| ]+\s*")
_BULLET = re.compile(r"\s*(?:[-*+•]|\d+[.)]) ")
_INDENT = ("    ", "\t")
_ADDRESS = re.compile(r"(?:(?:\w+ ){0,2}\w+,|(?:[A-Z][\w.]*+\s*){1,3})\s*")  # a greeting, a sign-off or a name


def lines_of(text: str) -> list[str]:
    """Split a text into lines with their endings. Unlike `splitlines`, it does not split at a form feed."""
    return _LINE.findall(text)


def is_quoted(line: str) -> bool:
    """Tell whether a line quotes somebody, as one that starts with ">" does."""
    return bool(_QUOTED_LINE.match(line))


def _lines_in_blocks(text: str) -> set[int]:
    """Find the numbers of the lines that a block touches. A span within a line of prose is left to `hiding`."""
    numbers: set[int] = set()
    first = 0
    counted_to = 0
    for block in _BLOCK.finditer(text):
        first += _count_breaks(text[counted_to : block.start()])
        counted_to = block.start()
        breaks = _count_breaks(block[0])
        if breaks or not block["may_be_inline"]:
            numbers.update(range(first, first + breaks + 1))
    return numbers


def _count_breaks(text: str) -> int:
    return len(re.findall(r"\r\n?|\n", text))


def split_runs(text: str, addresses: bool) -> list[tuple[str, bool]]:
    """Split `text` into runs of lines, each with whether it stays. With `addresses`, greetings and signatures do."""
    lines = lines_of(text)
    kept = _lines_in_blocks(text)
    in_list = False
    in_table = False
    for number, line in enumerate(lines):
        following = lines[number + 1] if number + 1 < len(lines) else ""
        indented = line.startswith(_INDENT)
        if line.strip() and not indented:
            in_list = bool(_BULLET.match(line)) or (in_list and line.startswith(" "))
        in_table = "|" in line and (in_table or bool(_TABLE_RULE.fullmatch(following)))
        is_code = indented and not (in_list and _BULLET.match(line))
        is_address = addresses and len(line) < 60 and _ADDRESS.fullmatch(line)
        is_layout = in_table or _LAYOUT_LINE.match(line) or _UNDERLINE.fullmatch(following)
        if is_code or is_address or is_layout or is_quoted(line):
            kept.add(number)
    grouped = groupby(enumerate(lines), key=lambda numbered: numbered[0] in kept)
    return [("".join(line for _, line in run), stays) for stays, run in grouped]
