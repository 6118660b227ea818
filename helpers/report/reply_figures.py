"""The figure of a model tuned to reply."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import ACCENT, BASELINE, RESULT, panels, whiskers

_WAYS = {"shuffled": "#d0d0d0", "in words": BASELINE, "plain": RESULT, "steered": ACCENT}


def replies(result: dict[str, Any]) -> Figure:
    errors = result["rce"]
    title = f"With dials a plain reply misses by {errors['plain']['all']['mean']:.2f} levels"
    asked = f"; asked in words, by {errors['in words']['all']['mean']:.2f}" if "in words" in errors else ""
    figure, axes = panels(title + asked)
    places = np.arange(len(errors["plain"]))
    for number, way in enumerate(way for way in _WAYS if way in errors):
        own = list(errors[way].values())
        heights = [one["mean"] for one in own]
        axes.bar(places + 0.2 * number - 0.3, heights, 0.2, color=_WAYS[way], yerr=whiskers(own), label=way)
    axes.set_xticks(places, errors["plain"])
    axes.set_ylabel("mean distance in levels")
    axes.margins(y=0.15)  # room for the legend
    axes.legend(frameon=False, ncols=4)
    return figure


FIGURES = {"replies": ("pretrained", replies)}
