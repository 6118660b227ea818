"""The rewriting widget: paste a message, move the dials, and see what changed and what was checked."""

import re
from difflib import SequenceMatcher
from html import escape

import ipywidgets as widgets

from regdial.dials.register import PRESETS
from regdial.display.controls import DialSliders, Status, button, view
from regdial.display.evidence import LITERAL, evidence_html
from regdial.rewriting.rewriter import Rewrite, Rewriter


def changes_html(source: str, text: str) -> str:
    """Word by word: what went is struck out, and what came is underlined."""
    old, new = (re.findall(r"\S+\s*", one) for one in (source, text))
    old_keys, new_keys = ([word.strip().lower() for word in side] for side in (old, new))
    pieces = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        went = escape("".join(old[old_start:old_end]))
        came = escape("".join(new[new_start:new_end]))
        pieces.append(came if kind == "equal" else f'<del style="opacity:.75">{went}</del> <ins>{came}</ins>')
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
    shown = evidence_html(result, rewriter.annotator.measure(result), result.request, dials=rewriter.annotator.dials)
    return (
        f'<div class="rewritten" style="font-size:1.15em">{shown}</div>'
        f'<div {LITERAL} style="white-space:pre-wrap;line-height:1.5">{checked}</div>'
    )


def rewriting(rewriter: Rewriter, message: str = "", preset: str = "casual") -> widgets.VBox:
    """A message, the dials, and its rewrite, made anew whenever either changes."""
    box = widgets.Textarea(message, description="message", placeholder="Paste one", rows=2, continuous_update=False)
    box.style.description_width = "initial"
    box.layout.width = "100%"
    result = widgets.HTML(layout={"min_height": "10em"})
    status = Status()
    given: list[Rewrite] = []  # for this message and these dials

    def write(another: bool = False) -> None:
        if given and (given[-1].source, given[-1].request) != (box.value, sliders.register):
            given.clear()
        if given and not another:  # leaving the box for a button has done the work already
            return
        with status.busy("Rewriting"):
            result.value = ""
            before = [*given]
            given.clear()
            rewrite = rewriter.rewrite(box.value, sliders.register, len(before), before)
            given.extend([*before, rewrite])
            result.value = rewrite_html(rewriter, rewrite)

    sliders = DialSliders(PRESETS[preset], write, "as is", rewriter.annotator.levels, rewriter.annotator.dials)
    presets = [button(name, lambda pressed: sliders.set(PRESETS[pressed.description])) for name in PRESETS]
    actions = [button("Rewrite", lambda _: write()), button("Another", lambda _: write(another=True)), status]
    box.observe(lambda _: write(), "value")
    write()
    return view("rewriting", box, widgets.HBox(presets), sliders.box, widgets.HBox(actions), result)
