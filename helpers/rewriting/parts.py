"""Cut a text into the parts that are rewritten one by one, and what stays between them: breaks, bullets and code."""

import re
from typing import NamedTuple

PART_WORDS = 32  # the parallel sets have few longer messages, so whole sentences are grouped up to this
_FENCE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1[^\n]*$|\Z)|```.*?```|\A---\r?\n.*?^---", re.S | re.M)
_LINE = re.compile(r"([ \t]*(?:(?:[-*+•>]|\d{1,3}[.)]|\[[ xX]\])[ \t]+)*)(.*)", re.S)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!Mrs\.)(?<!\.[a-z]\.)(\s+)(?=\w)")
# Headings, indented code and table rows; and among other lines, a greeting, a sign-off or a name.
_LAYOUT = re.compile(r"#{1,6} |\||.* \| |(?: {4}|\t)(?!\s*(?:[-*+•]|\d+[.)]) )")
_ADDRESS = re.compile(r"(?:(?:\w+ ){0,2}\w+,|(?:[A-Z][\w.]*\s*){1,3})\s*")
_WRAPPED = re.compile(r"(?:[^\r\n]*[\w,]\r?\n(?=[a-z]))*[^\r\n]*(?:\r\n?|\n)?")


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


def _lines(text: str) -> list[str]:
    """The lines of a hard-wrapped sentence stay together. Unlike a chat's, they are long, or have a capital or stop."""
    lines: list[str] = []
    for run in filter(None, _WRAPPED.findall(text)):
        wrapped = run[0].isupper() or run.rstrip().endswith(".") or len(run.splitlines()[0]) >= 60
        lines += [run] if wrapped else run.splitlines(keepends=True)
    return lines


def _parts(text: str) -> list[Part]:
    parts, lines = [], _lines(text)
    for line in lines:
        marker, rest = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        body = rest.rstrip()
        if len(lines) > 1 and (_LAYOUT.match(line) or (len(line) < 60 and _ADDRESS.fullmatch(line))):
            parts.append(Part(line, False))
        else:
            parts += [Part(marker, False), *_grouped(body), Part(rest[len(body) :], False)]
    return parts


def unwrapped(part: str) -> str:
    return re.sub(r"\r?\n", " ", part)


def wrapped_like(text: str, part: str) -> str:
    """`text`, with the line breaks of `part` at about the same places."""
    if text == unwrapped(part):
        return part
    words, share = text.split(" "), len(text.split(" ")) / len(part.split())
    gaps = [" "] * (len(words) - 1) + [""]
    for at in re.finditer(r"\r?\n", part):
        gaps[max(min(round(len(part[: at.start()].split()) * share), len(words) - 1) - 1, 0)] = at[0]
    return "".join(word + gap for word, gap in zip(words, gaps, strict=True))


def cut(text: str) -> list[Part]:
    """Joined again, the parts are `text`."""
    parts, done = [], 0
    for fence in _FENCE.finditer(text):
        parts += [*_parts(text[done : fence.start()]), Part(fence[0], False)]
        done = fence.end()
    return [part for part in parts + _parts(text[done:]) if part.text]
