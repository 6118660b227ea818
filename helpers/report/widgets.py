"""The playground: five dials that write, and the model's own annotator to say what came out."""

from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

import ipywidgets as widgets

from helpers.models.search import Steering
from helpers.models.writer import Writer
from helpers.report.controls import DialSliders, errors_shown
from helpers.report.evidence import evidence_html
from helpers.text.register import PRESETS, Register

_GRID = "display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(11em,1fr));line-height:1.4"


def sample_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """A continuation with its evidence coloured, and each level asked beside the level measured."""
    return evidence_html(text, writer.annotator.measure(text), register, prompt)


def side_by_side(writer: Writer, prompt: str, registers: Mapping[str, Register], **options: Any) -> Iterator[str]:
    """One prompt at several registers, as HTML that gains a column at a time. `options` go to `Writer.write`."""
    columns = ""
    for name, register in registers.items():
        text = sample_html(writer, prompt, register, writer.write(prompt, register, **options))
        columns += f'<div style="border-top:2px solid #9a9a9a"><b>{escape(name)}</b>{text}</div>'
        yield f'<div style="{_GRID}">{columns}</div>'


def dials(writer: Writer, prompt: str = "", start: Register | None = None) -> widgets.VBox:
    """A prompt, five sliders that can each be left free, and text that is written anew whenever one moves."""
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

    def button(label: str, act: Callable[[Any], None]) -> widgets.Button:
        made = widgets.Button(description=label, layout={"width": "auto"})
        made.on_click(act)
        return made

    sliders = DialSliders(start or Register(), write)
    presets = [button(name, lambda pressed: sliders.set(PRESETS[pressed.description])) for name in PRESETS]
    presets.append(button("all free", lambda _: sliders.set(Register())))
    for control in (box, steer):
        control.observe(write, "value")
    write()
    actions = widgets.HBox([button("Write another", write), button("Side by side", compare), steer])
    return widgets.VBox([box, sliders.box, widgets.HBox(presets), actions, result, several]).add_class("playground")
