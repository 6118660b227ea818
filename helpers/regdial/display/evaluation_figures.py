"""The figures that judge a trained model: the published tests, the scorecard, replies, and runs side by side."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from regdial.display.style import ACCENT, BASELINE, RESULT, dial_colour, grouped_bars, panels, whiskers
from regdial.evaluation.metrics import Interval, format_interval

_COLOURS = {
    "before": "#deebf7",
    "plain": "#9ecae1",
    "steered": RESULT,
    "no prefix": "#c9c9c9",
    "cheat": ACCENT,
    "real": BASELINE,
}


def calibration(result: dict[str, Any]) -> Figure:
    errors = result["generation"]
    ours = errors["rce"]["all"]["mean"]
    chance = errors["shuffled"]["all"]["mean"]
    title = f"Plain text lands {ours:.2f} levels from its request, and {chance:.2f} from someone else's"
    figure, axes = panels(title, size=(9, 3.6))
    series = {
        "against another document's request": (errors["shuffled"].values(), BASELINE),
        "against its own request": (errors["rce"].values(), RESULT),
        "real text, cut to the same limit": (errors["real"].values(), "#9ecae1"),
        "unavoidable at the output's length": (errors["floor"].values(), ACCENT),
    }
    grouped_bars(axes, errors["rce"], series, values=True)
    axes.set_ylabel("levels off the request (95% interval)")
    return figure


def sweep(result: dict[str, Any]) -> Figure:
    sweep = result["sweep"]
    rising = [dial for dial, points in sweep.items() if points[-1]["low"] > points[0]["high"]]
    title = f"Turned alone, {len(rising)} of the {len(sweep)} dials clearly move the text"
    figure, _ = panels(title, len(sweep), (10, 2.7), sharey=True)
    for panel, (dial, points) in zip(figure.axes, sweep.items(), strict=True):
        levels = range(len(points))
        panel.plot(levels, levels, color=BASELINE, ls=":", label="exact")
        means = [point["mean"] for point in points]
        panel.errorbar(levels, means, whiskers(points), color=dial_colour(dial), marker="o")
        panel.set(title=dial, xticks=levels, xlabel="level asked")
    figure.axes[0].set_ylabel("mean level measured")
    figure.axes[0].legend(frameon=False, fontsize=9)
    return figure


def likelihood(result: dict[str, Any]) -> Figure:
    test = result["likelihood"]
    figure, axes = panels(f"Another document's prefix costs {format_interval(test['cost']['shuffled'])} nats a token")
    reach = max(np.percentile(np.abs(test["gains"]), 98), 0.01)
    counts, edges = np.histogram(np.clip(test["gains"], -reach, reach), bins=41, range=(-reach, reach))
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=[BASELINE] * 21 + [RESULT] * 20)
    axes.set_xlabel("nats a token, shuffled prefix minus true (the middle bar holds ties; the end bars, the tails)")
    axes.set_ylabel("held-out documents")
    return figure


def prefix_effect(result: dict[str, Any]) -> Figure:
    dial = result.get("dial", "emoji")  # release 0.1.0 stored no name
    shares = result[f"{dial}_share"]
    title = f"One prefix token takes {dial} from {shares[0]:.0%} of texts to {max(shares):.0%}"
    figure, axes = panels(title, size=(8, 2.6))
    axes.bar([f"<|{dial}_{level}|>" for level in range(len(shares))], shares, color=dial_colour(dial))
    axes.axhline(result["free_share"], color=BASELINE, ls="--", label="the dial left free")
    axes.set(ylabel=f"of {result['samples']} texts", ylim=(0, 1))
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.legend(frameon=False)
    return figure


def _draw_interval_bars(axes: Any, figures: dict[str, Interval], label: str, digits: int = 2) -> None:
    intervals = list(figures.values())
    means = [interval["mean"] for interval in intervals]
    colours = [_COLOURS.get(name, RESULT) for name in figures]
    places = np.arange(len(figures))
    bars = axes.barh(places, means, xerr=whiskers(intervals), color=colours, error_kw={"lw": 0.8})
    axes.bar_label(bars, fmt=f"%.{digits}f", padding=3, fontsize=8)
    axes.set_yticks(places, list(figures), parse_math=False)
    axes.set_ylim(len(figures) - 0.4, -0.6)
    axes.set_xlabel(label, fontsize=9)
    axes.margins(x=0.2)


def steering(result: dict[str, Any]) -> Figure:
    rows = result["held_out"]["rows"]
    plain = rows["plain"]["rce"]["all"]["mean"]
    steered = rows["steered"]["rce"]["all"]["mean"]
    title = f"On real requests the error is {plain:.3f} plain, and {steered:.3f} steered"
    figure, axes = panels(title, 2, (9, 2.9))
    titles = {"held_out": "requests from held-out text", "grid": "settings, drawn evenly"}
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        card = result[name]
        errors = {way: row["rce"]["all"] for way, row in card["rows"].items() if way != "real"}
        _draw_interval_bars(panel, errors, "RCE, in levels (95% interval)", 3)
        panel.set_title(f"{card['requests']} {title}", fontsize=10)
    axes[1].axvline(result["grid"]["least_rce"], color=BASELINE, ls="--", lw=1, label="least possible")
    axes[1].legend(frameon=False, fontsize=8, loc="lower right")
    return figure


def quality(result: dict[str, Any]) -> Figure:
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
        _draw_interval_bars(
            panel, {way: row[name] for way, row in rows.items()}, label, 0 if name == "perplexity" else 2
        )
    return figure


def ablation(result: dict[str, Any]) -> Figure:
    trials = result["trials"]
    best = min(trials, key=lambda name: trials[name]["grid"]["mean"])
    figure, axes = panels(f"On the even grid, the lowest error comes with {best}", 3, (10, 2.5), sharey=True)
    labels = {
        "held_out": "plain RCE, held-out requests",
        "grid": "plain RCE, every setting",
        "bits": "bits a byte, held-out text",
    }
    for panel, (name, label) in zip(axes, labels.items(), strict=True):
        _draw_interval_bars(panel, {trial: scores[name] for trial, scores in trials.items()}, label, 3)
    return figure


def comparison(errors: dict[str, dict[str, Interval]], settings: int) -> Figure:
    """`errors` has each run's RCE, by way of writing."""
    figure, axes = panels(f"The same {settings} settings, under the first run's annotator", 2, (9, 2.6), sharey=True)
    for panel, (way, by_run) in zip(axes, errors.items(), strict=True):
        _draw_interval_bars(panel, by_run, f"{way} RCE, in levels (95% interval)", 3)
    return figure


def replies(result: dict[str, Any]) -> Figure:
    errors = result["rce"]
    title = f"With dials a plain reply misses by {errors['plain']['all']['mean']:.2f} levels"
    if "in words" in errors:
        title += f"; asked in words, by {errors['in words']['all']['mean']:.2f}"
    figure, axes = panels(title)
    colours = {"shuffled": "#d0d0d0", "in words": BASELINE, "plain": RESULT, "steered": ACCENT}
    series = {way: (errors[way].values(), colour) for way, colour in colours.items() if way in errors}
    grouped_bars(axes, errors["plain"], series)
    axes.set_ylabel("mean distance in levels")
    return figure


def dialogue_bits(result: dict[str, Any]) -> Figure:
    rows = result["sources"]
    wins = [row for row in rows.values() if row["below_ngram"]["low"] > 0 and row["bits_per_char"]["high"] < row["xz"]]
    figure, axes = panels(f"The GRU clearly beats both baselines on {len(wins)} of {len(rows)} sources")
    kinds = {"xz": ("xz", "#d0d0d0"), "6-gram": ("ngram", BASELINE), "GRU": ("bits_per_char", RESULT)}
    series = {name: ([row[key] for row in rows.values()], colour) for name, (key, colour) in kinds.items()}
    grouped_bars(axes, rows, series, values=True)
    axes.set_ylabel("held-out bits per character")
    return figure
