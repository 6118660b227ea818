"""The measuring widget: type a text, and watch its levels follow."""

from html import escape
from typing import Any

import ipywidgets as widgets

from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.display.controls import Status, card_html, remark_html, text_area, view
from regdial.display.evidence import LITERAL, evidence_html
from regdial.display.style import dial_colour

_GRID = "display:grid;grid-template-columns:max-content minmax(4em,14em) auto;gap:.5em 1em;align-items:center"


def _meter_html(dial: Dial, level: int) -> str:
    """Write a row of the grid: the dial's name, a bar with a piece for each level above 0, and the level's word."""
    pieces = ""
    for piece in range(1, dial.levels):
        colour = dial_colour(dial.name) if piece <= level else "#9a9a9a44"
        pieces += f'<span style="flex:1;height:.8em;border-radius:.4em;background:{colour}"></span>'
    bar = f'<span style="display:flex;gap:3px">{pieces}</span>'
    return f"<b>{dial.name}</b>{bar}<span>{level} {escape(dial.guide[level].word)}</span>"


def _measurement_html(annotator: Annotator, text: str) -> str:
    if not text.strip():
        return remark_html("Type or paste a text above")
    measurement = annotator.measure(text)
    levels = dict(measurement.levels.items())
    meters = "".join(_meter_html(dial, levels[dial.name]) for dial in annotator.dials)
    listed = ", ".join(f"{dial} {level}" for dial, level in levels.items())
    card = card_html(evidence_html(text, measurement), listed)
    return f'<div {LITERAL} style="{_GRID};margin:1em 0">{meters}</div>{card}'


def measuring(annotator: Annotator, text: str = "") -> widgets.VBox:
    """A text, a meter for each dial, and the words that moved them. Copy takes the levels."""
    box = text_area("text", text, "Type or paste one", continuous_update=True)
    status = Status()
    result = widgets.HTML()

    def measure(_: Any = None) -> None:
        with status.busy("Measuring"):
            result.value = _measurement_html(annotator, box.value)

    box.observe(measure, "value")
    measure()
    return view("measuring", box, result, status)
