"""Pictures of the published tests and of the export's parity."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..dials.register import DIALS
from .metrics import Interval, shown
from .style import ACCENT, BASELINE, DIAL_COLOURS, RESULT, panels, whiskers


def _grouped_bars(axes: Any, series: dict[str, tuple[dict[str, Interval], str | None]]) -> None:
    width, names = 0.8 / len(series), ("all", *DIALS)
    for number, (label, (errors, colour)) in enumerate(series.items()):
        figures, places = [errors[name] for name in names], np.arange(len(names)) + (number + 0.5) * width - 0.4
        heights = [figure["mean"] for figure in figures]
        bars = axes.bar(places, heights, width, yerr=whiskers(figures), color=colour, label=label, error_kw={"lw": 0.8})
        axes.bar_label(bars, fmt="%.2f", fontsize=6.5, padding=1)
    axes.set_xticks(range(len(names)), ["all dials", *DIALS])
    axes.set_ylabel("levels off the request (95% interval)")
    axes.legend(frameon=False, fontsize=9)


def _calibration(result: dict[str, Any]) -> Figure:
    g = result["generation"]
    ours, chance = g["rce"]["all"]["mean"], g["shuffled"]["all"]["mean"]
    figure, axes = panels(
        f"Plain text lands {ours:.2f} levels from its request, and {chance:.2f} from someone else's", size=(9, 3.6)
    )
    series: dict = {
        "against another document's request": (g["shuffled"], BASELINE),
        "against its own request": (g["rce"], RESULT),
        "real text, cut to the same limit": (g["real"], "#9ecae1"),
        "unavoidable at the output's length": (g["floor"], ACCENT),
    }
    _grouped_bars(axes, series)
    return figure


def _sweep(result: dict[str, Any]) -> Figure:
    sweep = result["sweep"]
    rising = sum(points[-1]["low"] > points[0]["high"] for points in sweep.values())
    figure, axes = panels(f"Turned alone, {rising} of the 5 dials clearly move the text", 5, (10, 2.7), sharey=True)
    for panel, (dial, points) in zip(axes, sweep.items(), strict=True):
        levels = range(len(points))
        panel.plot(levels, levels, color=BASELINE, ls=":", label="exact")
        panel.errorbar(levels, [p["mean"] for p in points], whiskers(points), color=DIAL_COLOURS[dial], marker="o")
        panel.set(title=dial, xticks=levels, xlabel="level asked")
    axes[0].set_ylabel("mean level measured")
    axes[0].legend(frameon=False, fontsize=9)
    return figure


def _likelihood(result: dict[str, Any]) -> Figure:
    test = result["likelihood"]
    figure, axes = panels(f"Another document's prefix costs {shown(test['cost']['shuffled'])} nats a token")
    reach = max(np.percentile(np.abs(test["gains"]), 98), 0.01)
    counts, edges = np.histogram(np.clip(test["gains"], -reach, reach), bins=41, range=(-reach, reach))
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=[BASELINE] * 21 + [RESULT] * 20)
    axes.set_xlabel("nats a token, shuffled prefix minus true (the middle bar holds ties; the end bars, the tails)")
    axes.set_ylabel("held-out documents")
    return figure


def _parity(result: dict[str, Any]) -> Figure:
    figure, axes = panels(f"transformers agrees with us to {result['largest']:.1e} on every logit", size=(8, 2.8))
    axes.plot(np.maximum(result["by_position"], 1e-9), color=RESULT, lw=1)
    axes.axhline(result["tolerance"], color=BASELINE, ls="--", label="the gate")
    axes.set(yscale="log", xlabel="position in the window", ylabel="largest difference")
    axes.legend(frameon=False)
    return figure


def _prefix_effect(result: dict[str, Any]) -> Figure:
    chances = result["emoji_share"]
    figure, axes = panels(
        f"One prefix token takes emoji from {chances[0]:.0%} of texts to {max(chances):.0%}", size=(8, 2.6)
    )
    axes.bar([f"<|emoji_{level}|>" for level in range(len(chances))], chances, color=DIAL_COLOURS["emoji"])
    axes.axhline(result["free_share"], color=BASELINE, ls="--", label="the dial left free")
    axes.set(ylabel=f"share with an emoji, of {result['samples']}", ylim=(0, 1))
    axes.legend(frameon=False)
    return figure


FIGURES = {
    "calibration": ("evaluation", _calibration),
    "sweep": ("evaluation", _sweep),
    "likelihood": ("evaluation", _likelihood),
    "parity": ("export", _parity),
    "prefix_effect": ("dials", _prefix_effect),
}
