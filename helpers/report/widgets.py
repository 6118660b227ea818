"""Widgets that need a model: the playground, the chat, and blind rating. Its own annotator says what came out."""

from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from random import Random
from typing import Any

import ipywidgets as widgets
import polars as pl

from ..dials.annotator import Annotator
from ..dials.register import PRESETS, Register
from ..errors import UserError
from ..files import read_json, write_json
from ..serving.fluent import Fluent, FluentChat
from ..writing.chat import Chat
from ..writing.steering import Steering
from ..writing.writer import Writer
from .controls import LITERAL, DialSliders, button, errors_shown, evidence_html

_GRID = "display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(11em,1fr));line-height:1.4"


def sample_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """A continuation with its evidence coloured, and each level asked beside the level measured."""
    return evidence_html(text, writer.annotator.measure(text), register, prompt)


def side_by_side(writer: Writer, prompt: str, registers: Mapping[str, Register], **options: Any) -> Iterator[str]:
    """One prompt at several registers, as HTML that gains a column at a time. `options` go to `Writer.write`."""
    columns = ""
    for name, preset in registers.items():
        register = writer.annotator.narrowed(preset)
        text = sample_html(writer, prompt, register, writer.write(prompt, register, **options))
        columns += f'<div style="border-top:2px solid #9a9a9a"><b>{escape(name)}</b>{text}</div>'
        yield f'<div style="{_GRID}">{columns}</div>'


def dials(writer: Writer, prompt: str = "", start: Register | None = None) -> widgets.VBox:
    """A prompt, a slider for each dial, which can be left free, and text that is written anew when one moves."""
    box = widgets.Text(prompt, description="prompt", placeholder="optional", continuous_update=False)
    steer = widgets.Checkbox(True, description="steer", indent=False, layout={"width": "5em"})
    result, several = (widgets.HTML(layout={"min_height": height}) for height in ("7em", "0"))

    def write(_: Any = None) -> None:
        with errors_shown(result):
            register = sliders.register
            reason = writer.obstacle(box.value, register)
            remark = f"<p><i>{escape(reason)}.</i></p>" if reason else ""
            for text in writer.stream(box.value, register, steering=Steering() if steer.value else None):
                result.value = sample_html(writer, box.value, register, text) + remark

    def compare(_: Any) -> None:
        with errors_shown(several):
            for html in side_by_side(writer, box.value, PRESETS, plain=not steer.value):
                several.value = html

    sliders = DialSliders(start or Register(), write, levels=writer.annotator.levels)
    presets = [button(name, lambda pressed: sliders.set(PRESETS[pressed.description])) for name in PRESETS]
    presets.append(button("all free", lambda _: sliders.set(Register())))
    for control in (box, steer):
        control.observe(write, "value")
    write()
    actions = widgets.HBox([button("Write another", write), button("Side by side", compare), steer])
    return widgets.VBox([box, sliders.box, widgets.HBox(presets), actions, result, several]).add_class("playground")


def chat(writer: Writer) -> widgets.VBox:
    """A conversation. The dials hold for the next reply; with `match`, those left free follow your message."""
    talk = FluentChat(writer) if isinstance(writer, Fluent) else Chat(writer)
    past, latest = widgets.HTML(), widgets.HTML()
    sliders = DialSliders(Register(), lambda: None, levels=writer.annotator.levels)
    box = widgets.Text(description="you", placeholder="type, then press Enter", continuous_update=False)
    match = widgets.Checkbox(False, description="match", indent=False)
    steer = widgets.Checkbox(True, description="steer", indent=False)

    def send(_: Any) -> None:
        if not (text := box.value.strip()):
            return
        with errors_shown(latest):
            register = talk.matching(text, sliders.register) if match.value else sliders.register
            said = f"<p {LITERAL}><b>{escape(text)}</b></p>"
            for reply in talk.stream(text, register, plain=not steer.value):
                latest.value = said + sample_html(writer, "", register, reply)
            past.value, latest.value, box.value = past.value + latest.value, "", ""

    def start_again(_: Any) -> None:
        talk.messages.clear()
        past.value = latest.value = ""

    box.observe(send, "value")
    reset = button("Start again", start_again)
    return widgets.VBox([past, latest, box, sliders.box, widgets.HBox([match, steer, reset])]).add_class("chat")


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
    while True:
        chosen = random.sample(dials, min(2, len(dials)))
        register = Register.of({dial.name: random.randrange(dial.levels) for dial in chosen})
        yield from writer.write_all([("", register)])


def rating(texts: Iterator[str], annotator: Annotator, path: Path) -> widgets.VBox:
    """One text at a time, with neither its request nor its measurement. Each rating is added to the file `path`."""
    shown, status, current = widgets.HTML(), widgets.HTML(), [""]
    sliders = DialSliders(Register(), lambda: None, "skip", annotator.levels)

    def advance(_: Any = None) -> None:
        with errors_shown(status):
            ratings = _stored(path)
            if current[0] and (levels := dict(sliders.register.items())):
                write_json(path, {"ratings": (ratings := [*ratings, {"text": current[0], "levels": levels}])})
            current[0] = next(texts, "")
            text = escape(current[0]) or "<i>There are no more texts.</i>"
            shown.value = f'<blockquote {LITERAL} style="white-space:pre-wrap">{text}</blockquote>'
            sliders.set(Register())
            status.value = f"{len(ratings)} rated, in {escape(path.name)}"

    def reveal(_: Any) -> None:
        with errors_shown(status):
            line = "<b>{}</b>: {} rated, {:.0%} at the annotator's level, {:.2f} levels apart, you {:+.2f} on average"
            lines = [line.format(*row) for row in agreement(path, annotator).rows()]
            status.value = "<br>".join(lines) or "Rate a text first."

    advance()
    actions = widgets.HBox([button("Save, and next", advance), button("Compare", reveal)])
    return widgets.VBox([shown, sliders.box, actions, status]).add_class("rating")
