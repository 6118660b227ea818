"""The tone report: one page with an audience's voice and a verdict on each draft. It loads and runs nothing.

A table's row needs 20 messages, and a difference is remarked on only if it reaches three percentage points and three
standard errors.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from regdial.files import check_replaceable
from regdial.tone.cringe import Blame, Review
from regdial.tone.percentages import percent

MOST_CARDS = 500  # drafts on a page
_OPENING = rb'<!doctype html>\s<html lang="en" data-made-by="regdial report">'


class Card(NamedTuple):
    """A draft as it is shown. Each piece of its text has the numbers of the findings that blame it."""

    review: Review
    pieces: list[tuple[str, list[int]]]
    findings: list[tuple[str, list[str]]]  # what each says, and the words that it names
    suggestion: str


def check_place(path: Path) -> None:
    """Refuse a path that holds anything but an earlier report."""
    check_replaceable(path, _OPENING, "give the page a new name")


def _find_again(span: Blame, shown: str, start: int) -> re.Match[str] | None:
    """Masking a name moves the words after it, so each blamed span is looked for anew."""
    left = r"(?<![\w\[])" if span.text[0].isalnum() else ""
    right = r"(?!\w)" if span.text[-1].isalnum() else ""
    return re.compile(left + re.escape(span.text) + right).search(shown, start)


def _cut_into_pieces(shown: str, marks: Sequence[set[int]]) -> list[tuple[str, list[int]]]:
    pieces = []
    for _, run in groupby(range(len(shown)), key=lambda place: bool(marks[place])):
        places = list(run)
        numbers = {number for place in places for number in marks[place]}
        pieces.append((shown[places[0] : places[-1] + 1], sorted(numbers)))
    return pieces


def make_card(draft: str, shown: str, review: Review, suggestion: str) -> Card:
    """`shown` and `suggestion` are already masked. A blamed word that was masked is not named."""
    marks: list[set[int]] = [set() for _ in shown]
    findings = []
    for number, finding in enumerate(review.findings, 1):
        words = []
        reached = 0
        for span in finding.spans:
            if found := _find_again(span, shown, span.start if shown == draft else reached):
                reached = found.end()
                words.append(span.text)
                for place in range(*found.span()):
                    marks[place].add(number)
        findings.append((finding.says, list(dict.fromkeys(words))))
    return Card(review, _cut_into_pieces(shown, marks), findings, suggestion)


def render_page(**contents: Any) -> str:
    """Fill page.html."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"percent": percent, "number": "{:,}".format}
    template = pages.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(contents)
