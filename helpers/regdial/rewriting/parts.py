"""Cut a text into the parts that are rewritten one by one, and what stays between them: breaks, bullets and code."""

import re
from typing import NamedTuple

from regdial.rewriting import layout

PART_WORDS = 32  # the parallel sets have few longer messages, so whole sentences are grouped up to this
_LINE = re.compile(r"([ \t]*(?:(?:[-*+•>]|\d{1,3}[.)]|\[[ xX]\])[ \t]+)*)(.*)", re.S)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!Mrs\.)(?<!\.[a-z]\.)(\s+)(?=\w)")
_WRAPPED = re.compile(
    r"""(?: [^\r\n]*[\w,] \r?\n (?=[a-z])
          | [^\r\n]{59,}[\w,`] \r?\n (?=[ ]{0,3}(?:>[ ])?[^\W\d_](?!\w*:))  # a full line, and no label after it
        )* [^\r\n]* (?:\r\n?|\n)?""",
    re.X,
)
_BREAK = re.compile(r"\r?\n *(?:> )?")
_SENTENCE_MARKS = (".", "!", "?", ":")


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
        lines += [run] if wrapped else layout.lines_of(run)
    return lines


def _framed(line: str) -> list[Part]:
    """A line's indent and bullet, its words, and what ends it. In Markdown a last backslash is a line break."""
    marker, rest = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
    body = rest.rstrip().removesuffix("\\").rstrip()
    return [Part(marker, False), Part(body, bool(body)), Part(rest[len(body) :], False)]


def unwrapped(part: str) -> str:
    return _BREAK.sub(" ", part)


def wrapped_like(text: str, part: str) -> str:
    """`text`, with the line breaks of `part` at about the same places."""
    if text == unwrapped(part):
        return part
    words, share = text.split(" "), len(text.split(" ")) / len(unwrapped(part).split())
    gaps = [" "] * (len(words) - 1) + [""]
    for at in _BREAK.finditer(part):
        words_before = round(len(unwrapped(part[: at.start()]).split()) * share)
        place = max(min(words_before, len(words) - 1) - 1, 0)
        gaps[place] = gaps[place].lstrip(" ") + at[0]
    return "".join(word + gap for word, gap in zip(words, gaps, strict=True))


def cut(text: str) -> list[Part]:
    """Joined again, the parts are `text`."""
    parts = []
    several_lines = len(layout.lines_of(text)) > 1
    for run, kept in layout.runs(text, addresses=True) if several_lines else [(text, False)]:
        if kept:
            parts.append(Part(run, False))
            continue
        for line in _lines(run):
            marker, body, end = _framed(line)
            parts += [marker, *_grouped(body.text), end]
    return [part for part in parts if part.text]


def _has_paragraphs(text: str) -> bool:
    return not all(line.strip() for line in layout.lines_of(text.strip()))


def file_runs(text: str) -> list[tuple[str, bool]]:
    """`layout.runs` for a text file. One without blank lines lists messages, so a short line is no signature."""
    return layout.runs(text, addresses=_has_paragraphs(text))


def messages(text: str) -> list[Part]:
    """A text file as the messages in it, and the layout around them. Joined again, they are `text`.

    Each line is a message, except for the lines of a hard-wrapped paragraph, which make one together.
    """
    parts = []
    has_paragraphs = _has_paragraphs(text)
    for run, kept in file_runs(text):
        if kept:
            parts.append(Part(run, False))
            continue
        for joined in _lines(run):
            is_paragraph = has_paragraphs or (joined[0].isupper() and joined.rstrip().endswith(_SENTENCE_MARKS))
            for line in [joined] if is_paragraph else layout.lines_of(joined):
                parts += _framed(line)
    return [part for part in parts if part.text]
