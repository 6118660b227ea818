"""Parts that the widgets share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets

from ..dials.register import LEVELS, Register
from .style import DIAL_COLOURS


@contextmanager
def errors_shown(where: widgets.HTML) -> Iterator[None]:
    """A callback's error would otherwise go to a log that nobody sees."""
    try:
        yield
    except Exception as error:
        message = f"{type(error).__name__}: {escape(str(error))}"
        where.value = f'<p class="tex2jax_ignore mathjax_ignore" style="color:#c00">{message}</p>'


class DialSliders:
    """A slider for each dial, whose first stop leaves it `unset`. `changed` is called once for each change."""

    def __init__(self, start: Register, changed: Callable[[], Any], unset: str = "free") -> None:
        self._changed, self._setting = changed, False
        self._sliders = {
            dial: widgets.SelectionSlider(
                options=[(unset, -1), *((str(level), level) for level in range(count))],
                value=dict(start.items()).get(dial, -1),
                description=dial,
                continuous_update=False,
                style={"handle_color": DIAL_COLOURS[dial]},
            )
            for dial, count in LEVELS.items()
        }
        for slider in self._sliders.values():
            slider.observe(lambda _: self._setting or changed(), "value")
        self.box = widgets.VBox(list(self._sliders.values()))

    @property
    def register(self) -> Register:
        return Register(**{dial: slider.value for dial, slider in self._sliders.items() if slider.value >= 0})

    def set(self, register: Register) -> None:
        self._setting = True
        for dial, slider in self._sliders.items():
            slider.value = dict(register.items()).get(dial, -1)
        self._setting = False
        self._changed()
