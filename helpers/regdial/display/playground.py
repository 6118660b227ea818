"""The playground of `notebooks/play.ipynb`: a tab for each use of the dials, and the loading of their models."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from regdial import load, load_dialogue
from regdial.dials.annotator import Annotator
from regdial.dials.dial import own_dials
from regdial.dials.register import PRESETS
from regdial.display.audience_view import for_audience
from regdial.display.controls import Status, button, display_errors, remark_html, view
from regdial.display.measure_view import measuring
from regdial.display.rewrite_view import rewriting
from regdial.display.talk_widget import talk
from regdial.display.widgets import chat, dials
from regdial.model_lookup import suggest_alternative
from regdial.rewriting.fluent import Fluent
from regdial.rewriting.loading import load_rewriter

_HINTS = {
    "Rewrite": "Say the same thing another way. Press a preset or move a dial, and the message is rewritten.",
    "Measure": "Type anything, and see which words move which dial. Copy takes the levels.",
    "Write": "Give the first words and set the dials, and the model goes on. What it writes is made up.",
    "Chat": "Say something. The dials set how the next reply sounds, and you can move them at every turn.",
    "Audience": "Choose who will read your draft. See whether it fits, and get it in their voice.",
}
_MESSAGE = "That pizza was amazing, to be honest. Do you want to go again on Friday?"
_TEXT = "ngl that exam cooked me sooo bad bestie 💀"
_PROMPT = "My new phone"
_DRAFT = "Please be advised that the new map comes out tomorrow. It looks amazing."
_WITHOUT_DOWNLOAD = "set FLUENT = False at the top of this notebook, and run it again"


class Playground:
    """Display `widget`, and then call `load`. Measuring works without a model, and so even if its download fails.

    Unless it is `fluent`, nothing is downloaded: rewrites are made by rule, and the small models write and talk.
    """

    def __init__(self, fluent: bool = True, dial_files: Iterable[str | Path] = ()) -> None:
        self._fluent = fluent
        self._dials = own_dials(dial_files)
        self._unopened: dict[str, Callable[[widgets.Box], widgets.Widget]] = {}  # by title, once the models are there
        self._status = Status()
        self._status.layout.min_height = None
        self._log = widgets.Output()  # for the notices and the bar of a download
        self._retry = widgets.HBox([button("Try again", self.load)], layout={"display": "none"})

        waiting = remark_html("This tab opens once the model is loaded")
        self._places = {title: widgets.VBox([widgets.HTML(waiting)]) for title in _HINTS}
        self._places["Measure"].children = [measuring(Annotator.shipped().with_dials(self._dials), _TEXT)]
        self._tabs = widgets.Tab()
        hints = {title: widgets.HTML(hint, layout={"margin": "0 2px .6em"}) for title, hint in _HINTS.items()}
        self._tabs.children = [widgets.VBox([hints[title], self._places[title]]) for title in _HINTS]
        self._tabs.titles = list(_HINTS)
        self._tabs.observe(self._open_selected, "selected_index")
        self.widget = view("playground", self._status, self._log, self._retry, self._tabs)

    def load(self, _: Any = None) -> None:
        """Load the models in view, and open the tab that is showing."""
        self._retry.layout.display = "none"
        with self._log, self._status.busy("Loading the model"), suggest_alternative(_WITHOUT_DOWNLOAD):
            self._load_models()
        self._log.clear_output()
        if self._unopened:
            self._open_selected()
        else:
            self._retry.layout.display = None

    def _load_models(self) -> None:
        rewriter = load_rewriter(quick=not self._fluent).with_dials(self._dials)
        writer = (Fluent.load() if self._fluent else load()).with_dials(self._dials)
        steer = not self._fluent or bool(self._dials)  # the fluent model meets its own dials as it writes
        self._unopened = {
            "Rewrite": lambda place: rewriting(rewriter, _MESSAGE, "online" if self._fluent else "casual", place),
            "Write": lambda place: dials(writer, _PROMPT, PRESETS["excited"], steer, place),
            "Chat": lambda place: chat(writer, PRESETS["online"]) if self._fluent else talk(load_dialogue()),
            "Audience": lambda place: for_audience(rewriter, _DRAFT, place),
        }

    def _open_selected(self, _: Any = None) -> None:
        """A tab does its first work only when it is opened, so that nobody waits for one that is out of sight."""
        title = self._tabs.titles[self._tabs.selected_index]
        make_view = self._unopened.pop(title, None)
        if make_view:
            place = self._places[title]
            with display_errors(self._status):
                place.children = [make_view(place)]
