"""Cut a text into the parts that are rewritten one by one, and what stays between them: breaks, bullets and code."""

import re
from typing import NamedTuple

from regdial.rewriting import hiding, layout
from regdial.rewriting.swaps import ends_in_abbreviation

PART_WORDS = 32  # the parallel sets have few longer messages, so whole sentences are grouped up to this
_LINE = re.compile(r"([ \t]*(?:(?:[-*+•]|\d{1,3}[.)]|\[[ xX]\])[ \t]+)*)(.*)", re.S)
_SENTENCE_GAP = re.compile(r"(?<=[.!?])\s+(?=\w)")
_WRAPPED = re.compile(
    r"""(?: [^\r\n]*[\w,] \r?\n (?=[a-z])
          | [^\r\n]{59,}[\w,`] \r?\n (?=[ ]{0,3}[^\W\d_](?!\w*:))  # a full line, and no label after it
        )* [^\r\n]* (?:\r\n?|\n)?""",
    re.X,
)
_BREAK = re.compile(r"\r?\n *")
_SENTENCE_MARKS = (".", "!", "?", ":")
_FULL_LINE = 60  # characters; a line this long may have been wrapped by an editor


class Part(NamedTuple):
    text: str
    prose: bool


def _sentence_gaps(line: str) -> list[tuple[int, int]]:
    """Find the spaces between sentences. Those within a quotation, code or the like do not count."""
    one_line = re.sub(r"[\r\n]", " ", line)
    masked = hiding.OPAQUE.sub(lambda span: "x" * len(span[0]), one_line)
    return [gap.span() for gap in _SENTENCE_GAP.finditer(masked) if not ends_in_abbreviation(line[: gap.start()])]


def _group_sentences(line: str) -> list[Part]:
    """Cut a line between sentences, into parts of at most `PART_WORDS` words where that can be done."""
    if len(line.split()) <= PART_WORDS:
        return [Part(line, True)]
    gaps = _sentence_gaps(line)
    sentence_ends = [start for start, _ in gaps] + [len(line)]
    parts = []
    part_start = 0
    for (gap_start, gap_end), next_end in zip(gaps, sentence_ends[1:], strict=True):
        if len(line[part_start:next_end].split()) > PART_WORDS:
            parts.append(Part(line[part_start:gap_start], True))
            parts.append(Part(line[gap_start:gap_end], False))
            part_start = gap_end
    return [*parts, Part(line[part_start:], True)]


def _join_wrapped_lines(text: str) -> list[str]:
    """Split a text into lines, but keep a hard-wrapped sentence whole.

    Unlike the lines of a chat, those of such a sentence are long, or have a capital or a full stop.
    """
    lines: list[str] = []
    for run in filter(None, _WRAPPED.findall(text)):
        is_wrapped = run[0].isupper() or run.rstrip().endswith(".") or len(run.splitlines()[0]) >= _FULL_LINE
        lines += [run] if is_wrapped else layout.lines_of(run)
    return lines


def _split_frame(line: str) -> list[Part]:
    """Split a line into its indent and bullet, its words, and its ending. In Markdown a last backslash is a break."""
    marker, rest = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
    body = rest.rstrip().removesuffix("\\").rstrip()
    return [Part(marker, False), Part(body, bool(body)), Part(rest[len(body) :], False)]


def unwrap(part: str) -> str:
    return _BREAK.sub(" ", part) if "\n" in part else part


def wrap_like(text: str, part: str) -> str:
    """Give `text` the line breaks of `part`, at about the same places."""
    if text == unwrap(part):
        return part
    words = text.split(" ")
    growth = len(words) / len(unwrap(part).split())
    gaps = [" "] * (len(words) - 1) + [""]
    for line_break in _BREAK.finditer(part):
        old_words_before = len(part[: line_break.start()].split())
        words_before = min(round(old_words_before * growth), len(words) - 1)
        place = max(words_before - 1, 0)
        gaps[place] = gaps[place].lstrip(" ") + line_break[0]
    return "".join(word + gap for word, gap in zip(words, gaps, strict=True))


def cut(text: str) -> list[Part]:
    """Cut one message into parts. Joined again, they are `text`."""
    has_several_lines = len(layout.lines_of(text)) > 1
    runs = layout.split_runs(text, addresses=True) if has_several_lines else [(text, layout.is_quoted(text))]
    parts = []
    for run, stays in runs:
        if stays:
            parts.append(Part(run, False))
            continue
        for line in _join_wrapped_lines(run):
            marker, body, ending = _split_frame(line)
            parts += [marker, *_group_sentences(body.text), ending]
    return [part for part in parts if part.text]


def _has_paragraphs(text: str) -> bool:
    return not all(line.strip() for line in layout.lines_of(text.strip()))


def file_runs(text: str) -> list[tuple[str, bool]]:
    """Split a text file into runs. One without blank lines lists messages, so a short line is no signature there."""
    return layout.split_runs(text, addresses=_has_paragraphs(text))


def split_messages(text: str) -> list[Part]:
    """Split a text file into its messages and the layout around them. Joined again, they are `text`.

    Each line is a message, except for the lines of a hard-wrapped paragraph, which make one together.
    """
    parts = []
    has_paragraphs = _has_paragraphs(text)
    for run, stays in file_runs(text):
        if stays:
            parts.append(Part(run, False))
            continue
        for joined in _join_wrapped_lines(run):
            is_paragraph = has_paragraphs or (joined[0].isupper() and joined.rstrip().endswith(_SENTENCE_MARKS))
            for line in [joined] if is_paragraph else layout.lines_of(joined):
                parts += _split_frame(line)
    return [part for part in parts if part.text]
