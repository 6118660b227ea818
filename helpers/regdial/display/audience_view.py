"""The audience widget: choose who will read a draft, see whether it fits, and get it in their voice."""

import io
import os
import tempfile
from contextlib import redirect_stderr
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from regdial.corpus.conversations import DATA
from regdial.dials.annotator import Annotator
from regdial.display.controls import Status, button, start_view, text_area, view
from regdial.display.evidence import LITERAL
from regdial.display.rewrite_view import RewritePanel, rewrite_html
from regdial.errors import UserError
from regdial.rewriting.jobs import Job, Rewrite
from regdial.rewriting.rewriter import Rewriter
from regdial.tone.audience import FEWEST_MESSAGES, Audience
from regdial.tone.cringe import Review

_EXAMPLES = {  # model-written
    "very online": DATA / "sample_online.tsv",
    "everyday chat": DATA / "sample_casual.tsv",
    "news and notices": DATA / "sample_edited.tsv",
}
_OWN = "your own"
_HOW_TO_GIVE = f"paste {FEWEST_MESSAGES} or more of their messages, one to a line, or the full path of an export"


def _own_audience(given: str, annotator: Annotator) -> Audience:
    """One line is a path. Several are read as a file would be, so a pasted chat log loses its times and names."""
    given = given.strip()
    if "\n" not in given:
        path = os.path.expanduser(given.strip("\"'"))
        if not os.path.exists(path):
            raise UserError(f"there is no file called {path[:200]}; {_HOW_TO_GIVE}.")
        return Audience(path, annotator=annotator)
    with tempfile.TemporaryDirectory() as folder:
        pasted = Path(folder, "pasted.txt")
        pasted.write_text(given, encoding="utf-8", errors="replace")
        return Audience(pasted, annotator=annotator)


def _portrait_html(audience: Audience, notices: str) -> str:
    """Show what was read, and fold away how the audience writes."""
    headline, *habits = repr(audience).splitlines()
    summary = f'<summary style="display:list-item;cursor:pointer">{escape(headline)} How do they write?</summary>'
    items = "".join(f"<li>{escape(habit)}</li>" for habit in habits)
    read = "".join(f"<p><i>{escape(line)}</i></p>" for line in notices.splitlines())
    return f"<div {LITERAL}>{read}<details>{summary}<ul>{items}</ul></details></div>"


def _verdict_html(subject: str, review: Review) -> str:
    findings = " ".join(map(str, review.findings))
    return f"<p {LITERAL}><b>{subject}: {review.headline}.</b> {escape(findings)}</p>"


def for_audience(rewriter: Rewriter, draft: str = "", place: widgets.Box | None = None) -> widgets.VBox:
    """An audience, a draft, the verdict on it, and its rewrite in their voice."""
    choice = widgets.ToggleButtons(options=[*_EXAMPLES, _OWN])
    own_box = text_area("their messages", "", _HOW_TO_GIVE.capitalize())
    status = Status()
    portrait = widgets.HTML()
    audience: Audience | None = None

    def current_audience() -> Audience:
        if audience is None:
            raise UserError("there is no audience yet; give their messages above, and press “Learn their voice”.")
        return audience

    def make_job(text: str, seed: int) -> Job:
        return current_audience().job(text, seed)

    def describe(rewrite: Rewrite) -> str:
        before = _verdict_html("Your draft", current_audience().review(rewrite.source))
        after = _verdict_html("The rewrite", current_audience().review(rewrite.text))
        return before + rewrite_html(rewriter, rewrite) + after

    def read_audience() -> Audience:
        with redirect_stderr(io.StringIO()) as notices:
            if choice.value == _OWN:
                read = _own_audience(own_box.value, rewriter.annotator)
            else:
                read = Audience(_EXAMPLES[choice.value], annotator=rewriter.annotator)
        read.require_enough()
        portrait.value = _portrait_html(read, notices.getvalue() if choice.value == _OWN else "")
        return read

    def learn(_: Any = None) -> None:
        nonlocal audience
        audience = None
        portrait.value = ""
        status.value = ""
        panel.clear()
        own.layout.display = None if choice.value == _OWN else "none"
        if choice.value == _OWN and not own_box.value.strip():
            return
        with status.busy("Learning how they write"):
            audience = read_audience()
        if audience is not None:
            panel.begin_anew()

    box = text_area("draft", draft, "What you want to tell them")
    panel = RewritePanel(rewriter, box, make_job, describe)
    own = widgets.VBox([own_box, button("Learn their voice", learn)], layout={"align_items": "flex-start"})
    choice.observe(learn, "value")
    widget = view("audience", choice, own, portrait, status, box, panel.actions, panel.result)
    return start_view(widget, learn, place)
