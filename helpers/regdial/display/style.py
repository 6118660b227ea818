"""One look for every figure: titled with its finding, the baseline in grey beside the result."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

import numpy as np
from matplotlib.figure import Figure

from regdial.evaluation.metrics import Interval

DIAL_COLOURS = {"slang": "#d55e00", "emoji": "#e69f00", "abbrev": "#0072b2", "elong": "#cc79a7", "formal": "#009e73"}
RESULT = "#0072b2"
BASELINE = "#9a9a9a"
ACCENT = "#d55e00"
STAGE_COLOURS = {"general": "#009e73", "ramp": RESULT, "anneal": ACCENT}
_SPARE_COLOURS = ("#56b4e9", "#882255", "#999933", "#332288", "#44aa99")
_TITLE_CHARS_PER_INCH = 10


def dial_colour(dial: str) -> str:
    """A dial of your own gets a colour from its name, so that it is the same in every picture."""
    return DIAL_COLOURS.get(dial) or _SPARE_COLOURS[crc32(dial.encode()) % len(_SPARE_COLOURS)]


def panels(title: str, columns: int = 1, size: tuple[float, float] = (8, 3.4), **options: Any) -> tuple[Figure, Any]:
    """Make a titled figure and its row of axes (one axes if `columns` is 1)."""
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    title = textwrap.fill(title, round(size[0] * _TITLE_CHARS_PER_INCH))
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold", parse_math=False)
    axes = figure.subplots(1, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, axes


def whiskers(intervals: list[Interval]) -> np.ndarray:
    """Turn intervals into the lengths of error bars, below and above each mean."""
    below = [interval["mean"] - interval["low"] for interval in intervals]
    above = [interval["high"] - interval["mean"] for interval in intervals]
    return np.array([below, above]).clip(0)


def grouped_bars(axes: Any, groups: Iterable, series: Mapping[str, tuple[Iterable, str]], values: bool = False) -> None:
    """Draw in each group a bar for each of `series`, which maps a label to its numbers or intervals and its colour."""
    names = list(groups)
    width = 0.8 / len(series)
    for number, (label, (figures, colour)) in enumerate(series.items()):
        heights = list(figures)
        errors = None
        if isinstance(heights[0], dict):
            errors = whiskers(heights)
            heights = [interval["mean"] for interval in heights]
        places = np.arange(len(names)) + (number + 0.5) * width - 0.4
        bars = axes.bar(places, heights, width, yerr=errors, color=colour, label=label, error_kw={"lw": 0.8})
        if values:
            axes.bar_label(bars, fmt="%.2f", fontsize=6.5, padding=1)
    axes.set_xticks(range(len(names)), names, parse_math=False)
    axes.margins(y=0.15)  # room for the legend
    axes.legend(frameon=False, fontsize=9, ncols=2)
