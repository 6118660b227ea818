"""Show a measured text as HTML, with the words that moved each dial marked.

Text has the theme's own colour. A dial's colour goes only into its marks, and each dial has its own kind of line.
"""

from bisect import bisect_left
from collections.abc import Sequence
from html import escape

from regdial.dials.annotator import Evidence, Measurement
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import Register
from regdial.display.style import dial_colour

LITERAL = 'class="tex2jax_ignore mathjax_ignore"'  # notebooks typeset $…$ as mathematics unless told otherwise
_NOTICEABLE = 0.01  # of a score such as formality; nearly every word has some weight
_SHIPPED_LINES = {
    "slang": "underline wavy",
    "emoji": "underline overline",
    "abbrev": "underline double",
    "elong": "underline dashed",
    "formal": "underline solid",
}
_OWN_LINES = ("overline solid", "overline double", "overline wavy", "overline dashed")


def _mark_style(dial: str, measurement: Measurement, lowers: bool = False) -> str:
    """Write the CSS for a dial's evidence. Mixed with the text's colour, a line stands out in any theme."""
    if dial in _SHIPPED_LINES:
        line = _SHIPPED_LINES[dial]
    else:
        own_dials = [name for name in measurement.raw if name not in _SHIPPED_LINES]
        line = _OWN_LINES[own_dials.index(dial) % len(_OWN_LINES)]
    if lowers:
        line = f"{line.split()[0]} dotted"
    colour = dial_colour(dial)
    ink = f"color-mix(in srgb,{colour} 65%,currentColor)"
    style = f"text-decoration:{line} 1.5px;text-decoration-color:{ink};text-underline-offset:.25em"
    if dial in _SHIPPED_LINES and dial != "formal":
        style += f";background:{colour}33"
    return style


def _remark_on_request(dial: str, measurement: Measurement, wanted: int | None, dials: Sequence[Dial]) -> str:
    """Say whether a dial has the level that was asked for, and why not if that is known."""
    if wanted is None:
        return ""
    level = measurement.levels.get(dial) or 0
    if wanted == level:
        return " ✓"
    if any(known.name == dial and wanted not in known.reachable_levels(measurement.tokens) for known in dials):
        return f", asked {wanted} (out of reach in {measurement.tokens} tokens)"
    if dial == "formal" and wanted > level and "emoji ceiling" in measurement.signals:
        return f", asked {wanted} (held down by the emoji)"
    return f", asked {wanted}"


def _levels_html(measurement: Measurement, asked: Register, dials: Sequence[Dial]) -> str:
    entries = []
    for dial in measurement.raw:
        style = f"white-space:nowrap;{_mark_style(dial, measurement)}"
        remark = _remark_on_request(dial, measurement, asked.get(dial), dials)
        entries.append(f'<b style="{style}">{dial} {measurement.levels.get(dial)}</b>{remark}')
    return " · ".join(entries)


def _marked_text_html(text: str, spans: Sequence[Evidence], measurement: Measurement) -> str:
    """Mark the spans. Where several start together, a shipped rate wins, then a dial of your own, then formality."""

    def precedence(span: Evidence) -> tuple:
        return span.start, span.dial == "formal", span.dial not in _SHIPPED_LINES, -span.end

    by_start = sorted(spans, key=lambda span: span.start)
    starts = [span.start for span in by_start]
    pieces = []
    position = 0
    for span in sorted(spans, key=precedence):
        if span.start < position:
            continue
        inside = by_start[bisect_left(starts, span.start) : bisect_left(starts, span.end)]
        title = ", ".join(f"{other.dial} {other.weight:+.2f}" for other in inside)
        style = _mark_style(span.dial, measurement, lowers=span.weight < 0)
        pieces.append(escape(text[position : span.start]))
        pieces.append(f'<span title="{title}" style="{style}">{escape(span.text)}</span>')
        position = span.end
    pieces.append(escape(text[position:]))
    return "".join(pieces)


def _list_html(spans: Sequence[Evidence], measurement: Measurement) -> str:
    """List the evidence in words, for whoever has no mouse to hover with or cannot tell the marks apart."""
    lines = ""
    for dial in measurement.raw:
        entries = [f"{escape(span.text)} {span.weight:+.2f}" for span in spans if span.dial == dial]
        if entries:
            lines += f"<b>{dial}:</b> {', '.join(entries)}<br>"
    if not lines:
        return ""
    summary = '<summary style="display:list-item;cursor:pointer">Which words count</summary>'
    legend = "A dotted line marks a word that lowers its dial." if any(span.weight < 0 for span in spans) else ""
    return f'<details {LITERAL} style="font-size:.85em">{summary}{lines}{legend}</details>'


def evidence_html(
    text: str,
    measurement: Measurement,
    asked: Register | None = None,
    prompt: str = "",
    dials: Sequence[Dial] = SHIPPED_DIALS,
) -> str:
    """Write escaped HTML: any prompt, the marked text, each level beside the one asked, and the evidence as a list."""
    spans = [span for span in measurement.evidence if abs(span.weight) >= _NOTICEABLE]
    opening = f'<i style="opacity:.75">{escape(prompt.rstrip(" "))}</i>'
    marked = _marked_text_html(text, spans, measurement)
    levels = _levels_html(measurement, asked or Register(), dials)
    style = "white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.9;margin:.3em 0"
    paragraph = f'<p {LITERAL} style="{style}">{opening}{marked}<br><small>{levels}</small></p>'
    return paragraph + _list_html(spans, measurement)
