"""What the tests of the widgets share, with a browser and without one."""

import html
import re
from pathlib import Path

from regdial.dials.dial import Dial, Level
from regdial.dials.rulers import WordList

EVALUATION = Path(__file__).parents[2] / "outputs/reference/results/evaluation.json"
GUIDE = [Level("landlubber", "Hello."), Level("<b>salty", "Ahoy <img src=x> $1 or $2")]
PIRATE = Dial("pirate", 2, WordList(["ahoy"], [2.0]), GUIDE)


def parts_of(widget):
    """The widget and all that is in it, but for what is hidden."""
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from parts_of(child)


def control(view, description):
    return next(part for part in parts_of(view) if getattr(part, "description", None) == description)


def text_of(view):
    """What a reader sees of the view's HTML."""
    page = " ".join(part.value for part in parts_of(view) if type(part).__name__ in ("HTML", "Status"))
    return html.unescape(re.sub("<[^>]*>", "", page))
