"""Cut a text into the parts that are rewritten one by one, and what stays between them: breaks, bullets and code."""

import re
from typing import NamedTuple

PART_WORDS = 32  # the parallel sets have few longer messages, so whole sentences are grouped up to this
_FENCE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1[^\n]*$|\Z)|```.*?```", re.S | re.M)
_LINE = re.compile(r"([ \t]*(?:(?:[-*+•>]|#{1,6}|\d{1,3}[.)]|\[[ xX]\])[ \t]+)*)(.*)", re.S)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!Mrs\.)(?<!\.[a-z]\.)(\s+)(?=\w)")


class Part(NamedTuple):
    text: str
    prose: bool


def _grouped(line: str) -> list[Part]:
    sentence, *rest = _SENTENCE_END.split(line)
    parts = [Part(sentence, True)]
    for gap, sentence in zip(rest[::2], rest[1::2], strict=True):
        joined = parts[-1].text + gap + sentence
        if len(joined.split()) <= PART_WORDS or joined.count("`", 0, len(parts[-1].text)) % 2:
            parts[-1] = Part(joined, True)
        else:
            parts += [Part(gap, False), Part(sentence, True)]
    return parts


def _lines(text: str) -> list[Part]:
    parts = []
    for line in text.splitlines(keepends=True):
        marker, rest = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        body = rest.rstrip()
        if body.startswith("|"):  # a row of a table
            parts.append(Part(line, False))
        else:
            parts += [Part(marker, False), *_grouped(body), Part(rest[len(body) :], False)]
    return parts


def cut(text: str) -> list[Part]:
    """Joined again, the parts are `text`."""
    parts, done = [], 0
    for fence in _FENCE.finditer(text):
        parts += [*_lines(text[done : fence.start()]), Part(fence[0], False)]
        done = fence.end()
    return [part for part in parts + _lines(text[done:]) if part.text]
