"""One look for every figure: titled with its finding, the baseline in grey beside the result."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .metrics import Interval

DIAL_COLOURS = {"slang": "#d55e00", "emoji": "#e69f00", "abbrev": "#0072b2", "elong": "#cc79a7", "formal": "#009e73"}
RESULT, BASELINE, ACCENT = "#0072b2", "#9a9a9a", "#d55e00"


def panels(title: str, columns: int = 1, size: tuple[float, float] = (8, 3.4), **options: Any) -> tuple[Figure, Any]:
    """A titled figure and its row of axes (one axes if `columns` is 1)."""
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold", parse_math=False)
    axes = figure.subplots(1, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, axes


def whiskers(figures: list[Interval]) -> np.ndarray:
    return np.array([[f["mean"] - f["low"] for f in figures], [f["high"] - f["mean"] for f in figures]]).clip(0)
