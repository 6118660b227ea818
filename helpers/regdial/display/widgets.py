"""Widgets that need a model: the playground, the chat, and blind rating. Its own annotator says what came out."""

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
from regdial.display.controls import LITERAL, DialSliders, Status, button, evidence_html, message_line, view
from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.rewriting.fluent import Fluent, FluentChat

_GRID = "display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(min(12em,100%),1fr));line-height:1.4"


def sample_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """A continuation with its evidence marked, and each level asked beside the level measured."""
    return evidence_html(text, writer.annotator.measure(text), register, prompt, writer.annotator.dials)


def side_by_side(writer: Writer, prompt: str, registers: Mapping[str, Register], **options: Any) -> Iterator[str]:
    """One prompt at several registers, as HTML that gains a column at a time. `options` go to `Writer.write`."""
    columns = ""
    for name, preset in registers.items():
        register = writer.annotator.restrict(preset)
        text = sample_html(writer, prompt, register, writer.write(prompt, register, **options))
        columns += f'<div style="border-top:2px solid #9a9a9a"><b>{escape(name)}</b>{text}</div>'
        yield f'<div style="{_GRID}">{columns}</div>'


def _switch(name: str, on: bool) -> widgets.Checkbox:
    return widgets.Checkbox(on, description=name, indent=False, layout={"width": "auto"})


def dials(writer: Writer, prompt: str = "", start: Register | None = None) -> widgets.VBox:
    """A prompt, a slider for each dial, which can be left free, and text that is written anew when one moves."""
    box = widgets.Text(prompt, description="prompt", placeholder="optional", continuous_update=False)
    box.style.description_width, box.layout.width = "initial", "40em"
    steer, status, annotator = _switch("steer", True), Status(), writer.annotator
    result, several = (widgets.HTML(layout={"min_height": height}) for height in ("7em", "0"))

    def write(_: Any = None) -> None:
        with status.busy("Writing"):
            register, result.value = sliders.register, ""
            reason = writer.obstacle(box.value, register)
            remark = f"<p><i>{escape(reason)}.</i></p>" if reason else ""
            for text in writer.stream(box.value, register, steering=Steering() if steer.value else None):
                result.value = sample_html(writer, box.value, register, text) + remark

    def compare(_: Any) -> None:
        with status.busy("Writing at each preset"):
            for html in side_by_side(writer, box.value, PRESETS, plain=not steer.value):
                several.value = html

    def begin_anew(_: Any) -> None:
        several.value = ""
        write()

    sliders = DialSliders(start or Register(), write, "free", annotator.levels, annotator.dials)
    presets = [button(name, lambda pressed: sliders.set(PRESETS[pressed.description])) for name in PRESETS]
    presets.append(button("all free", lambda _: sliders.set(Register())))
    for control in (box, steer):
        control.observe(begin_anew, "value")
    write()
    actions = widgets.HBox([button("Write another", write), button("Side by side", compare), steer])
    return view("playground", box, sliders.box, widgets.HBox(presets), actions, status, result, several)


def chat(writer: Writer) -> widgets.VBox:
    """A conversation. The dials hold for the next reply; with `match`, those left free follow your message."""
    talk = FluentChat(writer) if isinstance(writer, Fluent) else Chat(writer)
    past, latest, status = widgets.HTML(), widgets.HTML(), Status()
    sliders = DialSliders(Register(), lambda: None, "free", writer.annotator.levels, writer.annotator.dials)
    match, steer = _switch("match", False), _switch("steer", True)

    def say(text: str) -> None:
        register = talk.matching(text, sliders.register) if match.value else sliders.register
        latest.value = said = f"<p {LITERAL}><b>{escape(text)}</b></p>"
        try:
            for reply in talk.stream(text, register, plain=not steer.value):
                latest.value = said + sample_html(writer, "", register, reply)
            past.value += latest.value
        finally:
            latest.value = ""

    def start_again(_: Any) -> None:
        talk.messages.clear()
        past.value = status.value = ""

    line = message_line(say, status, button("Start again", start_again))
    return view("chat", past, latest, status, line, sliders.box, widgets.HBox([match, steer]))


def _stored(path: Path) -> list[dict[str, Any]]:
    ratings = read_json(path).get("ratings") if path.exists() else []
    if not isinstance(ratings, list):
        raise UserError(f"{path} is not a file of ratings; name another.")
    return ratings


def agreement(path: Path, annotator: Annotator) -> pl.DataFrame:
    """For each dial that was rated: how many texts, the share at the annotator's level, and the mean gap above it."""
    pairs = [
        (dial, level - measured)
        for rating in _stored(path)
        for dial, measured in annotator.measure(rating["text"]).levels.items()
        if (level := rating["levels"].get(dial)) is not None
    ]
    frame, gap = pl.DataFrame(pairs, {"dial": pl.Enum(annotator.names), "gap": pl.Int64}, orient="row"), pl.col("gap")
    scores = {"same level": (gap == 0).mean(), "levels apart": gap.abs().mean(), "you above": gap.mean()}
    return frame.group_by("dial").agg(texts=pl.len(), **scores).sort("dial")


def texts_to_rate(writer: Writer) -> Iterator[str]:
    """Endless texts, each asked for with two dials set at random."""
    random, dials = Random(), writer.annotator.dials

    def write() -> str:
        chosen = random.sample(dials, min(2, len(dials)))
        register = Register.of({dial.name: random.randrange(dial.levels) for dial in chosen})
        return writer.write_all([("", register)])[0] or "…"

    return iter(write, None)  # a generator would end for good at its first error


def rating(texts: Iterator[str], annotator: Annotator, path: Path) -> widgets.VBox:
    """One text at a time, with neither its request nor its measurement. Each rating is added to the file `path`."""
    shown, tally, status, current = widgets.HTML(layout={"min_height": "4em"}), widgets.HTML(), Status(), ""
    sliders = DialSliders(Register(), lambda: None, "skip", annotator.levels, annotator.dials)

    def advance() -> None:
        nonlocal current
        with status.busy("Writing the next text"):
            ratings = _stored(path)
            if current and (levels := dict(sliders.register.items())):
                write_json(path, {"ratings": (ratings := [*ratings, {"text": current, "levels": levels}])})
            tally.value, current = f"<span {LITERAL}>{len(ratings)} rated, in {escape(path.name)}</span>", ""
            try:
                current = next(texts, "")
            finally:
                text = escape(current) or "<i>There is no text to rate.</i>"
                shown.value = f'<blockquote {LITERAL} style="white-space:pre-wrap;margin:1em">{text}</blockquote>'
                sliders.set(Register())

    # A click waits while the kernel is busy, and does not say what was on the screen. So two buttons take turns, one
    # to a text, and a click on the hidden one was meant for the text before. Disabling one would come too late.
    def save(pressed: widgets.Button) -> None:
        if pressed is not saves[0]:
            return sliders.set(Register())
        advance()
        saves.reverse()
        saves[0].layout.display, saves[1].layout.display = None, "none"
        saves[0].focus()

    def reveal(_: Any) -> None:
        with status.busy("Comparing"):
            line = "<b>{}</b>: {} rated, {:.0%} at the annotator's level, {:.2f} levels apart, you {:+.2f} on average"
            lines = [line.format(*row) for row in agreement(path, annotator).rows()]
            tally.value = "<br>".join(lines) or "Rate a text first."

    saves = [button("Save, and next", save) for _ in range(2)]
    saves[1].layout.display = "none"
    advance()
    return view("rating", shown, sliders.box, widgets.HBox([*saves, button("Compare", reveal)]), status, tally)
