"""A text with the spans that moved each dial in that dial's colour."""

from html import escape

from ..dials.annotator import Measurement
from ..dials.register import DIALS, Register, reachable_levels
from .style import DIAL_COLOURS

_NOTICEABLE = 0.01  # of the formality score; nearly every word has some weight


def _verdict(dial: str, measurement: Measurement, asked: Register | None) -> str:
    level, wanted = getattr(measurement.levels, dial), getattr(asked, dial, None)
    remark = "" if wanted is None else " ✓" if wanted == level else f", asked {wanted}"
    if wanted is not None and wanted not in reachable_levels(dial, measurement.tokens):
        remark += f" (out of reach in {measurement.tokens} tokens)"
    elif dial == "formal" and (wanted or 0) > level and "emoji ceiling" in measurement.signals:
        remark += " (held down by the emoji)"
    return f'<b style="color:{DIAL_COLOURS[dial]}">{dial} {level}</b>{remark}'


def evidence_html(text: str, measurement: Measurement, asked: Register | None = None, prompt: str = "") -> str:
    """Escaped HTML: any prompt, the marked text, then each level beside the one asked. Hover for a mark's weights."""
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
    levels = " · ".join(_verdict(dial, measurement, asked) for dial in DIALS)
    marked = f'<span style="opacity:.6">{escape(prompt.rstrip(" "))}</span>{"".join(pieces)}{escape(text[done:])}'
    # Notebooks typeset $…$ as mathematics unless told otherwise.
    return (
        f'<p class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{marked}<br><small>{levels}</small></p>'
    )
