"""The tone report: one page with an audience's voice and a verdict on each draft. It loads and runs nothing."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from regdial.files import check_replaceable
from regdial.tone.cringe import ENOUGH_TEXTS, Review
from regdial.tone.discretion import Discretion
from regdial.tone.suggesting import Suggestion
from regdial.tone.voice import FEWEST_IN_ROW, Voice, percent


class Card(NamedTuple):
    """A draft as it is shown. Each piece of its text has the numbers of the findings that blame it."""

    flagged: bool
    pieces: list[tuple[str, list[int]]]
    findings: list[tuple[str, list[str], str]]
    suggestion: Suggestion | None


def check_place(path: Path) -> None:
    """Refuse a path that holds anything but an earlier report."""
    check_replaceable(
        path, rb'<!doctype html>\s<html lang="en" data-made-by="regdial report">', "give --out a new name"
    )


def card(draft: str, review: Review, suggestion: Suggestion | None, discretion: Discretion) -> Card:
    """Hiding a personal detail moves the blamed words, so each is found again; one that was hidden is not named."""
    shown, findings = discretion.hidden(draft), []
    numbers: list[tuple[int, ...]] = [()] * len(shown)
    for number, finding in enumerate(review.findings, 1):
        words, reached = [], 0
        for span in finding.spans:
            edge = r"(?<![\w\[])" if span.text[0].isalnum() else ""
            whole = re.compile(edge + re.escape(span.text) + (r"(?!\w)" if span.text[-1].isalnum() else ""))
            if found := whole.search(shown, span.start if shown == draft else reached):
                reached = found.end()
                numbers[found.start() : reached] = [(*some, number) for some in numbers[found.start() : reached]]
                words.append(span.text)
        findings.append((finding.says, list(dict.fromkeys(words)), finding.basis))
    runs = (list(run) for _, run in groupby(zip(shown, numbers, strict=True), key=lambda pair: bool(pair[1])))
    pieces = [("".join(sign for sign, _ in run), sorted({one for _, some in run for one in some})) for run in runs]
    if suggestion:
        text = discretion.hidden(suggestion.text)
        suggestion = Suggestion(text, suggestion.fits, [word for word in suggestion.left if word in text])
    return Card(review.flagged, pieces, findings, suggestion)


def page(voice: Voice, cards: Sequence[Card], all_messages: int, all_drafts: int) -> str:
    """The HTML. The last two numbers say of how many the messages and the cards are a part."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"percent": percent, "number": "{:,}".format}
    template = pages.from_string(Path(__file__).with_name("tone.html").read_text(encoding="utf-8"))
    limits = {"enough": ENOUGH_TEXTS, "fewest": FEWEST_IN_ROW}
    return template.render(voice=voice, cards=cards, all_messages=all_messages, all_drafts=all_drafts, **limits)
