"""The rewriting widget: paste a message, move the dials, and see what changed and what was checked."""

import re
from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets

from regdial.dials.register import PRESETS, Register
from regdial.display.controls import DialSliders, Status, button, card_html, remark_html, start_view, text_area, view
from regdial.display.evidence import LITERAL, evidence_html
from regdial.rewriting.jobs import Job, Rewrite
from regdial.rewriting.rewriter import Rewriter

_WORD_OR_MARKS = re.compile(r"[\w'’]+\s*|[^\w\s]+\s*")


def changes_html(source: str, text: str) -> str:
    """Word by word: what went is struck out, and what came is underlined. A change of case is not marked."""
    old = _WORD_OR_MARKS.findall(source)
    new = _WORD_OR_MARKS.findall(text)
    old_keys, new_keys = ([word.strip().lower() for word in side] for side in (old, new))
    pieces = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        went = escape("".join(old[old_start:old_end]).strip())
        came = escape("".join(new[new_start:new_end]))
        if kind == "equal":
            pieces.append(came)
            continue
        if went:
            pieces.append(f'<del style="opacity:.75">{went}</del> ')
        words = came.rstrip()
        if words:
            pieces.append(f"<ins>{words}</ins>{came.removeprefix(words)}")
    return "".join(pieces)


def _outcome(result: Rewrite) -> str:
    """Say what happened to the message, and why if that is less than was asked."""
    kept = result.kept
    if not kept.ok:
        return "The model could not rewrite a sentence without changing its meaning, so that one got only small edits"
    if kept.unchanged:
        what = "Nothing was changed"
    elif kept.meaning is None:
        what = "Only small edits were made, by rule"
    else:
        what = "The model rewrote it, and a second model found that it means the same"
    return f"{what}; {kept.reason}" if kept.reason else what


def rewrite_html(rewriter: Rewriter, result: Rewrite, asked: Register | None = None) -> str:
    """Show a rewrite with its Copy button, what happened, and what changed. Its levels stand beside those `asked`."""
    marked = evidence_html(result, rewriter.annotator.measure(result), asked, dials=rewriter.annotator.dials)
    rows = {}
    if not result.kept.unchanged:
        rows["Changed"] = changes_html(result.source, result)
        rows["Facts kept"] = " · ".join(f"<code>{escape(span)}</code>" for span in result.kept.spans)
    checked = "".join(f"<div><b>{name}:</b> {row}</div>" for name, row in rows.items() if row)
    return (
        f'<div class="rewritten">{card_html(marked, result)}</div>{remark_html(_outcome(result))}'
        f'<div {LITERAL} style="white-space:pre-wrap;line-height:1.5">{checked}</div>'
    )


class RewritePanel:
    """The buttons Rewrite and Another, and their result.

    `make_job` turns a message and a seed into a job, and `describe` turns its rewrite into HTML.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        box: widgets.Textarea,
        make_job: Callable[[str, int], Job],
        describe: Callable[[Rewrite], str],
    ) -> None:
        self._rewriter = rewriter
        self._box = box
        self._make_job = make_job
        self._describe = describe
        self._given: list[Rewrite] = []  # since the message or the request last changed
        self._status = Status()
        self.result = widgets.HTML(layout={"min_height": "10em"})
        rewrite = button("Rewrite", self._rewrite_if_needed).add_class("primary")
        self.actions = widgets.HBox([rewrite, button("Another", self._write), self._status])
        box.observe(self.begin_anew, "value")

    def clear(self) -> None:
        self._given.clear()
        self.result.value = ""

    def begin_anew(self, _: Any = None) -> None:
        self.clear()
        self._write()

    def _rewrite_if_needed(self, _: Any) -> None:
        if not self.result.value:  # leaving the box for the button has usually done the work already
            self.begin_anew()

    def _write(self, _: Any = None) -> None:
        with self._status.busy("Rewriting"):
            if not self._box.value.strip():
                self.result.value = remark_html("Type or paste a message above")
                return
            self.result.value = ""
            job = replace(self._make_job(self._box.value, len(self._given)), avoid=self._given)
            (rewrite,) = self._rewriter.rewrite_all([job], partial(self._status.show_progress, "Rewriting sentences"))
            repeat = "No new wording was found this time" if rewrite in self._given else ""
            self._given.append(rewrite)
            self.result.value = remark_html(repeat) + self._describe(rewrite)


def rewriting(
    rewriter: Rewriter, message: str = "", preset: str = "casual", place: widgets.Box | None = None
) -> widgets.VBox:
    """A message, the dials, and its rewrite, made anew whenever either changes."""

    def make_job(text: str, seed: int) -> Job:
        return Job(text, sliders.register, seed)

    def describe(rewrite: Rewrite) -> str:
        return rewrite_html(rewriter, rewrite, rewrite.request)

    box = text_area("message", message, "Type or paste one")
    panel = RewritePanel(rewriter, box, make_job, describe)
    annotator = rewriter.annotator
    sliders = DialSliders(PRESETS[preset], panel.begin_anew, "as is", annotator.levels, annotator.dials)
    widget = view("rewriting", box, sliders.presets, sliders.box, panel.actions, panel.result)
    return start_view(widget, panel.begin_anew, place)
