"""A text with the spans that moved each dial in that dial's colour."""

from html import escape

from helpers.report.style import DIAL_COLOURS
from helpers.text.annotator import Measurement

_NOTICEABLE = 0.01  # of the formality score; nearly every word has some weight


def evidence_html(text: str, measurement: Measurement) -> str:
    """Escaped HTML: the marked text, then the levels. Hovering over a mark gives its dials and weights."""
    shown = [at for at in measurement.evidence if at.dial != "formal" or abs(at.weight) >= _NOTICEABLE]
    pieces, done = [], 0
    for at in sorted(shown, key=lambda at: (at.start, at.dial == "formal", -at.end)):
        if at.start >= done:
            title = ", ".join(
                f"{other.dial} {other.weight:+.2f}" for other in shown if at.start <= other.start < at.end
            )
            colour = DIAL_COLOURS[at.dial]
            line = f"border-bottom:2px {'solid' if at.weight > 0 else 'dotted'} {colour}"
            style = line if at.dial == "formal" else f"{line};background:{colour}33"
            pieces += [escape(text[done : at.start]), f'<span title="{title}" style="{style}">{escape(at.text)}</span>']
            done = at.end
    levels = " · ".join(
        f'<b style="color:{DIAL_COLOURS[dial]}">{dial} {level}</b>' for dial, level in measurement.levels.items()
    )
    marked = "".join(pieces) + escape(text[done:])
    # Notebooks typeset $…$ as mathematics unless told otherwise.
    return (
        f'<p class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{marked}<br><small>{levels}</small></p>'
    )
