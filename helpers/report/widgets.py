"""The five dials as sliders that write. The text is measured by the model's own annotator as soon as it is written."""

from html import escape
from typing import Any

import ipywidgets as widgets

from helpers.models.writer import Writer
from helpers.report.evidence import evidence_html
from helpers.report.style import DIAL_COLOURS
from helpers.text.register import DIALS, LEVELS, Register


def sample_html(writer: Writer, prompt: str, register: Register, text: str) -> str:
    """A continuation with its evidence coloured, and each level asked beside the level measured."""
    return evidence_html(text, writer.annotator.measure(text), register, prompt)


def dials(writer: Writer, prompt: str = "", start: Register | None = None) -> widgets.VBox:
    """A prompt, five sliders that can each be left free, and text that is written anew whenever one moves."""
    box = widgets.Text(prompt, description="prompt", placeholder="optional", continuous_update=False)
    sliders = {
        dial: widgets.SelectionSlider(
            options=[("free", -1), *((str(level), level) for level in range(count))],
            value=dict((start or Register()).items()).get(dial, -1),
            description=dial,
            continuous_update=False,
            style={"handle_color": DIAL_COLOURS[dial]},
        )
        for dial, count in LEVELS.items()
    }
    again, result = widgets.Button(description="Write another"), widgets.HTML()

    def write(_: Any = None) -> None:
        try:
            register = Register(*(None if sliders[dial].value < 0 else sliders[dial].value for dial in DIALS))
            result.value = sample_html(writer, box.value, register, writer.write(box.value, register))
        except Exception as error:  # a callback's error would otherwise go to a log that nobody sees
            result.value = f'<p style="color:#c00">{type(error).__name__}: {escape(str(error))}</p>'

    for control in (box, *sliders.values()):
        control.observe(write, "value")
    again.on_click(write)
    write()
    return widgets.VBox([box, *sliders.values(), again, result])
