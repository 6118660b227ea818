"""The rewriting widget: paste a message, move the dials, and see what changed and what was checked."""

import re
from difflib import SequenceMatcher
from html import escape

import ipywidgets as widgets

from ..dials.register import PRESETS
from ..rewriting.rewriter import Rewrite, Rewriter
from .controls import LITERAL, DialSliders, button, errors_shown, evidence_html


def changes_html(source: str, text: str) -> str:
    """Word by word: what went is struck out, and what came is underlined."""
    old, new = (re.findall(r"\S+\s*", one) for one in (source, text))
    old_keys, new_keys = ([word.strip().lower() for word in side] for side in (old, new))
    pieces = []
    for kind, *ends in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        went, came = escape("".join(old[ends[0] : ends[1]])), escape("".join(new[ends[2] : ends[3]]))
        pieces.append(came if kind == "equal" else f'<del style="opacity:.6">{went}</del> <ins>{came}</ins>')
    return "".join(pieces)


def rewrite_html(rewriter: Rewriter, result: Rewrite) -> str:
    kept = result.kept
    rows = {
        "Changed": "nothing" if kept.unchanged else changes_html(result.source, result),
        "Facts kept": " · ".join(f"<code>{escape(span)}</code>" for span in kept.spans) or "none found",
        "Meaning": "no model wrote this" if kept.meaning is None else f"each entails the other ({kept.meaning:.0%})",
        "Note": escape(kept.reason),
    }
    checked = "".join(f"<div><b>{name}:</b> {row}</div>" for name, row in rows.items() if row)
    shown = evidence_html(result, rewriter.annotator.measure(result), result.request)
    return (
        f'<div class="rewritten" style="font-size:1.15em">{shown}</div>'
        f'<div {LITERAL} style="white-space:pre-wrap;line-height:1.5">{checked}</div>'
    )


def rewriting(rewriter: Rewriter, message: str = "", preset: str = "casual") -> widgets.VBox:
    """A message, the dials, and its rewrite, made anew whenever either changes."""
    wide = {"width": "98%"}
    box = widgets.Textarea(message, placeholder="Paste a message", rows=3, continuous_update=False, layout=wide)
    result, given = widgets.HTML(layout={"min_height": "10em"}), list[str]()

    def write(another: bool = False) -> None:
        if not another:
            given.clear()
        result.value = "<i>Rewriting…</i>"
        with errors_shown(result):
            given.append(rewrite := rewriter.rewrite(box.value, sliders.register, len(given), given))
            result.value = rewrite_html(rewriter, rewrite)

    sliders = DialSliders(PRESETS[preset], write, "as is")
    buttons = [button(name, lambda pressed: sliders.set(PRESETS[pressed.description])) for name in PRESETS]
    buttons.append(button("Another", lambda _: write(another=True)))
    box.observe(lambda _: write(), "value")
    write()
    row = widgets.HBox(buttons, layout={"flex_flow": "row wrap"})
    return widgets.VBox([box, row, sliders.box, result]).add_class("rewriting")
