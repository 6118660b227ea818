"""Widgets that need a model: writing from the dials, the chat, and blind rating. Its annotator judges the text."""

from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from random import Random
from typing import Any

import ipywidgets as widgets
import polars as pl

from regdial.decoding.chat import Chat
from regdial.decoding.steering import Steering
from regdial.decoding.writer import Writer
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.display.controls import (
    DialSliders,
    Status,
    button,
    card_html,
    message_line,
    remark_html,
    said_html,
    start_view,
    view,
)
from regdial.display.evidence import LITERAL, evidence_html
from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.rewriting.fluent import Fluent, FluentChat

_GRID = "display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(min(12em,100%),1fr));line-height:1.4"


def sample_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """Show a continuation with its evidence marked, and each level asked beside the level measured."""
    return evidence_html(text, writer.annotator.measure(text), register, prompt, writer.annotator.dials)


def side_by_side(writer: Writer, prompt: str, registers: Mapping[str, Register], **options: Any) -> Iterator[str]:
    """Continue one prompt in several registers, as HTML that gains a column at a time. `options` go to `write`."""
    columns = ""
    for name, preset in registers.items():
        register = writer.annotator.restrict(preset)
        text = writer.write(prompt, register, **options)
        sample = sample_html(writer, prompt, register, text)
        columns += f'<div style="border-top:2px solid #9a9a9a"><b>{escape(name)}</b>{sample}</div>'
        yield f'<div style="{_GRID}">{columns}</div>'


def _switch(name: str, on: bool) -> widgets.Checkbox:
    return widgets.Checkbox(on, description=name, indent=False, layout={"width": "auto"})


def _steer_switch(on: bool) -> widgets.Checkbox:
    return _switch("steer: slower, but nearer to the dials", on)


def _result_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """Show a finished text with its Copy button, and why it lacks the register if no text can have that."""
    card = card_html(sample_html(writer, prompt, register, text), (prompt.rstrip(" ") + text).strip())
    return card + remark_html(writer.obstacle(prompt, register))


def dials(
    writer: Writer,
    prompt: str = "",
    start: Register | None = None,
    steer: bool = True,
    place: widgets.Box | None = None,
) -> widgets.VBox:
    """A prompt, a slider for each dial, which can be left free, and text that is written anew when one moves."""
    box = widgets.Text(prompt, description="prompt", placeholder="the first words, or none", continuous_update=False)
    box.style.description_width = "initial"
    box.layout.width = "100%"
    steering = _steer_switch(steer)
    status = Status()
    annotator = writer.annotator
    result = widgets.HTML(layout={"min_height": "7em"})
    comparison = widgets.HTML(layout={"min_height": "0"})

    def write(_: Any = None) -> None:
        with status.busy("Writing"):
            register = sliders.register
            result.value = ""
            text = ""
            for text in writer.stream(box.value, register, steering=Steering() if steering.value else None):
                result.value = card_html(sample_html(writer, box.value, register, text))
            result.value = _result_html(writer, box.value, register, text)

    def compare(_: Any) -> None:
        with status.busy("Writing at each preset"):
            for done, html in enumerate(side_by_side(writer, box.value, PRESETS, plain=not steering.value), 1):
                comparison.value = html
                status.show_progress("Writing at each preset", done, len(PRESETS))

    def begin_anew(_: Any) -> None:
        comparison.value = ""
        write()

    sliders = DialSliders(start or Register(), write, "free", annotator.levels, annotator.dials)
    for control in (box, steering):
        control.observe(begin_anew, "value")
    another = button("Write another", write).add_class("primary")
    actions = widgets.HBox([another, button("Side by side", compare), steering])
    widget = view("writing", box, sliders.presets, sliders.box, actions, status, result, comparison)
    return start_view(widget, write, place)


def chat(writer: Writer, start: Register | None = None) -> widgets.VBox:
    """A conversation. The dials hold for the next reply, and those left free can be made to follow your message."""
    talk = FluentChat(writer) if isinstance(writer, Fluent) else Chat(writer)
    past = widgets.HTML()
    latest = widgets.HTML()
    status = Status()
    sliders = DialSliders(start or Register(), lambda: None, "free", writer.annotator.levels, writer.annotator.dials)
    match = _switch("let the free dials follow my message", False)
    steering = _steer_switch(True)
    switches = [match] if isinstance(writer, Fluent) else [match, steering]  # the fluent model replies in one pass

    def say(text: str) -> None:
        register = talk.matching(text, sliders.register) if match.value else sliders.register
        said = said_html(text)
        latest.value = said
        reply = ""
        try:
            for reply in talk.stream(text, register, plain=not steering.value):
                latest.value = said + card_html(sample_html(writer, "", register, reply))
            past.value += said + _result_html(writer, "", register, reply)
        finally:
            latest.value = ""

    def start_again(_: Any) -> None:
        talk.messages.clear()
        past.value = ""
        status.value = ""

    line = message_line(say, status, button("Start again", start_again))
    controls = widgets.VBox([sliders.presets, sliders.box])
    return view("chat", past, latest, status, line, controls, widgets.HBox(switches))


def _read_ratings(path: Path) -> list[dict[str, Any]]:
    ratings = read_json(path).get("ratings") if path.exists() else []
    if not isinstance(ratings, list):
        raise UserError(f"{path} is not a file of ratings; name another.")
    return ratings


def agreement(path: Path, annotator: Annotator) -> pl.DataFrame:
    """For each rated dial, give the number of texts, the share at the annotator's level, and the mean gap above it."""
    gaps = []
    for rated in _read_ratings(path):
        for dial, measured in annotator.measure(rated["text"]).levels.items():
            level = rated["levels"].get(dial)
            if level is not None:
                gaps.append((dial, level - measured))
    frame = pl.DataFrame(gaps, {"dial": pl.Enum(annotator.names), "gap": pl.Int64}, orient="row")
    gap = pl.col("gap")
    scores = {"same level": (gap == 0).mean(), "levels apart": gap.abs().mean(), "you above": gap.mean()}
    return frame.group_by("dial").agg(texts=pl.len(), **scores).sort("dial")


def texts_to_rate(writer: Writer) -> Iterator[str]:
    """Write endless texts, each asked for with two dials set at random."""
    rng = Random()
    dials = writer.annotator.dials

    def write() -> str:
        chosen = rng.sample(dials, min(2, len(dials)))
        register = Register.of({dial.name: rng.randrange(dial.levels) for dial in chosen})
        return writer.write_all([("", register)])[0] or "…"

    return iter(write, None)  # a generator would end for good at its first error


def rating(texts: Iterator[str], annotator: Annotator, path: Path) -> widgets.VBox:
    """Show one text at a time, with neither its request nor its measurement. Each rating is added to `path`."""
    quotation = widgets.HTML(layout={"min_height": "4em"})
    summary = widgets.HTML()
    status = Status()
    current = ""

    # A move waits while the kernel is busy, and would then be taken for a rating of the next text. So each text has
    # sliders of its own.
    def new_sliders() -> DialSliders:
        return DialSliders(Register(), lambda: None, "skip", annotator.levels, annotator.dials)

    sliders = new_sliders()
    sliders_place = widgets.VBox([sliders.box])

    def store_rating() -> None:
        ratings = _read_ratings(path)
        levels = dict(sliders.register.items())
        if current and levels:
            ratings.append({"text": current, "levels": levels})
            write_json(path, {"ratings": ratings})
        summary.value = f"<span {LITERAL}>{len(ratings)} rated, in {escape(path.name)}</span>"

    def advance() -> None:
        nonlocal current, sliders
        with status.busy("Writing the next text"):
            store_rating()
            sliders.disable()
            current = ""  # so that it is not rated twice if the next text fails
            try:
                current = next(texts, "")
            finally:
                text = escape(current) or "<i>There is no text to rate.</i>"
                quotation.value = f'<blockquote {LITERAL} style="white-space:pre-wrap;margin:1em">{text}</blockquote>'
                sliders = new_sliders()
                sliders_place.children = [sliders.box]

    # A click waits likewise, and does not say what was on the screen. So two buttons take turns, one
    # to a text, and a click on the hidden one was meant for the text before. Disabling one would come too late.
    def save(pressed: widgets.Button) -> None:
        if pressed is not saves[0]:
            return
        advance()
        saves.reverse()
        saves[0].layout.display = None
        saves[1].layout.display = "none"
        saves[0].focus()

    def reveal(_: Any) -> None:
        with status.busy("Comparing"):
            line = "<b>{}</b>: {} rated, {:.0%} at the annotator's level, {:.2f} levels apart, you {:+.2f} on average"
            lines = [line.format(*row) for row in agreement(path, annotator).rows()]
            summary.value = "<br>".join(lines) or "Rate a text first."

    saves = [button("Save, and next", save) for _ in range(2)]
    saves[1].layout.display = "none"
    advance()
    buttons = widgets.HBox([*saves, button("Compare", reveal)])
    return view("rating", quotation, sliders_place, buttons, status, summary)
