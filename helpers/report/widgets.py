"""The playground and the chat: five dials that write, and the model's own annotator to say what came out."""

from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

import ipywidgets as widgets

from ..dials.register import PRESETS, Register
from ..writing.chat import Chat
from ..writing.steering import Steering
from ..writing.writer import Writer
from .controls import DialSliders, errors_shown
from .evidence import evidence_html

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


def chat(writer: Writer) -> widgets.VBox:
    """A conversation. The dials hold for the next reply; with `match`, those left free follow your message."""
    talk, sliders, past = Chat(writer), DialSliders(Register(), lambda: None), widgets.HTML()
    box, latest = (
        widgets.Text(description="you", placeholder="type, then press Enter", continuous_update=False),
        widgets.HTML(),
    )
    match, steer = (
        widgets.Checkbox(on, description=name, indent=False) for name, on in (("match", False), ("steer", True))
    )
    reset = widgets.Button(description="Start again")

    def send(_: Any) -> None:
        if not (text := box.value.strip()):
            return
        with errors_shown(latest):
            register = talk.matching(text, sliders.register) if match.value else sliders.register
            said = f'<p class="tex2jax_ignore mathjax_ignore"><b>{escape(text)}</b></p>'
            for reply in talk.stream(text, register, plain=not steer.value):
                latest.value = said + sample_html(writer, "", register, reply)
            past.value, latest.value, box.value = past.value + latest.value, "", ""

    def start_again(_: Any) -> None:
        talk.messages.clear()
        past.value = latest.value = ""

    box.observe(send, "value")
    reset.on_click(start_again)
    return widgets.VBox([past, latest, box, sliders.box, widgets.HBox([match, steer, reset])]).add_class("chat")
