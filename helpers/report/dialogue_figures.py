"""The dialogue GRU's figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import ACCENT, BASELINE, RESULT, panels, whiskers


def dialogue_bits(result: dict[str, Any]) -> Figure:
    rows = result["sources"]
    wins = sum(row["bits_per_char"]["mean"] < min(row["ngram"]["mean"], row["xz"]) for row in rows.values())
    figure, axes = panels(f"The GRU beats both baselines on {wins} of {len(rows)} sources")
    places = np.arange(len(rows))
    bars = {"xz": axes.bar(places - 0.27, [row["xz"] for row in rows.values()], 0.27, color="#d0d0d0")}
    for offset, key, name, colour in ((0, "ngram", "6-gram", BASELINE), (0.27, "bits_per_char", "GRU", RESULT)):
        own = [row[key] for row in rows.values()]
        bars[name] = axes.bar(places + offset, [one["mean"] for one in own], 0.27, color=colour, yerr=whiskers(own))
    for group in bars.values():
        axes.bar_label(group, fmt="%.2f", fontsize=8, padding=2)
    axes.set_xticks(places, rows, parse_math=False)
    axes.set_ylabel("held-out bits per character")
    figure.legend(bars.values(), bars, loc="outside right center", frameon=False)
    return figure


def dialogue_training(result: dict[str, Any]) -> Figure:
    history = result["history"]
    seen, validation = [row["tokens"] / 1e6 for row in history], [row["validation"]["dialogue"] for row in history]
    figure, axes = panels(
        f"Validation loss falls to {min(validation):.2f} nats; training loss follows the text's order"
    )
    axes.plot(seen, [row["train"] for row in history], color=BASELINE, marker=".", label="training, with dropout")
    axes.plot(seen, validation, color=RESULT, marker=".", label="validation")
    axes.set(xlabel="million characters read", ylabel="nats per character")
    axes.legend(frameon=False)
    return figure


def vulkan_speed(result: dict[str, Any]) -> Figure:
    rows = result["products"]
    gains = [row["product"] / row["product_naive"] for row in rows]
    figure, axes = panels(f"Tiling makes the product {min(gains):.1f} to {max(gains):.1f} times as fast")
    places = np.arange(len(rows))
    for offset, key, name, colour in ((-0.2, "product_naive", "naive", BASELINE), (0.2, "product", "tiled", ACCENT)):
        axes.bar(places + offset, [row[key] / 1e9 for row in rows], 0.4, color=colour, label=name)
    axes.set_xticks(places, [row["name"] for row in rows])
    axes.set(ylabel="GFLOP/s", xlabel=result["adapter"] + ": software, so no guide to a GPU" * result["software"])
    axes.legend(frameon=False)
    return figure


FIGURES = {
    "dialogue_bits": ("dialogue", dialogue_bits),
    "dialogue_training": ("dialogue", dialogue_training),
    "vulkan_speed": ("vulkan_speed", vulkan_speed),
}
