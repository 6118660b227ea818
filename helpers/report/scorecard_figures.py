"""Pictures of the scorecard, of the coverage ablation, and of runs side by side."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .metrics import Interval
from .style import ACCENT, BASELINE, RESULT, panels, whiskers

_COLOURS = {"plain": "#9ecae1", "steered": RESULT, "no prefix": "#c9c9c9", "cheat": ACCENT, "real": BASELINE}


def _bars(axes: Any, figures: dict[str, Interval], label: str, digits: int = 2) -> None:
    values, colours = list(figures.values()), [_COLOURS.get(name, RESULT) for name in figures]
    places = np.arange(len(figures))
    bars = axes.barh(places, [v["mean"] for v in values], xerr=whiskers(values), color=colours, error_kw={"lw": 0.8})
    axes.bar_label(bars, fmt=f"%.{digits}f", padding=3, fontsize=8)
    axes.set_yticks(places, list(figures), parse_math=False)
    axes.set_ylim(len(figures) - 0.4, -0.6)
    axes.set_xlabel(label, fontsize=9)
    axes.margins(x=0.2)


def _steering(result: dict[str, Any]) -> Figure:
    plain, steered = (result["held_out"]["rows"][way]["rce"]["all"]["mean"] for way in ("plain", "steered"))
    figure, axes = panels(f"Steering takes the error on real requests from {plain:.3f} to {steered:.3f}", 2, (9, 2.9))
    titles = {"held_out": "requests from held-out text", "grid": "settings, drawn evenly"}
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        card = result[name]
        errors = {way: row["rce"]["all"] for way, row in card["rows"].items() if way != "real"}
        _bars(panel, errors, "RCE, in levels (95% interval)", 3)
        panel.set_title(f"{card['requests']} {title}", fontsize=10)
    axes[1].axvline(result["grid"]["least_rce"], color=BASELINE, ls="--", lw=1, label="least possible")
    axes[1].legend(frameon=False, fontsize=8, loc="lower right")
    return figure


def _quality(result: dict[str, Any]) -> Figure:
    rows = result["held_out"]["rows"]
    labels = {
        "repetition": "share of word pairs repeated",
        "diversity": "share of word pairs distinct",
        "copying": "share of texts that copy",
        "perplexity": "perplexity, outside model",
    }
    labels = {name: label for name, label in labels.items() if rows["real"][name]}
    title = f"What gives the cheat away: {', '.join(rows['cheat']['warnings']) or 'nothing'}"
    figure, axes = panels(title, len(labels), (10, 2.6), sharey=True)
    for panel, (name, label) in zip(axes, labels.items(), strict=True):
        _bars(panel, {way: row[name] for way, row in rows.items()}, label, 0 if name == "perplexity" else 2)
    return figure


def _ablation(result: dict[str, Any]) -> Figure:
    trials = result["trials"]
    best = min(trials, key=lambda name: trials[name]["grid"]["mean"])
    figure, axes = panels(f"On the even grid, the lowest error comes with {best}", 3, (10, 2.5), sharey=True)
    labels = {"held_out": "plain RCE, held-out requests", "grid": "plain RCE, all 960 settings"}
    for panel, (name, label) in zip(axes, (labels | {"bits": "bits a byte, held-out text"}).items(), strict=True):
        _bars(panel, {trial: scores[name] for trial, scores in trials.items()}, label, 3)
    return figure


def comparison(errors: dict[str, dict[str, Interval]], settings: int) -> Figure:
    """`errors` has each run's RCE, by way of writing."""
    figure, axes = panels(f"The same {settings} settings, under the first run's annotator", 2, (9, 2.6), sharey=True)
    for panel, (way, by_run) in zip(axes, errors.items(), strict=True):
        _bars(panel, by_run, f"{way} RCE, in levels (95% interval)", 3)
    return figure


FIGURES = {
    "steering": ("scorecard", _steering),
    "quality": ("scorecard", _quality),
    "ablation": ("coverage", _ablation),
}
