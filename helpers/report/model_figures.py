"""Pictures of the shards, the model's checks and its training."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import ACCENT, BASELINE, RESULT, panels

_STAGE_COLOURS = {"general": "#009e73", "ramp": RESULT, "anneal": ACCENT}


def _stages(result: dict[str, Any]) -> Figure:
    stages = result["stages"]
    shares = [stage["counts"]["community_bytes"] / stage["counts"]["bytes"] for stage in stages.values()]
    title = f"Community text is {shares[0]:.0%} of the first stage's bytes and {shares[-1]:.0%} of the last's"
    figure, (sizes, levels) = panels(title, 2, (9, 3.2))
    colours = [_STAGE_COLOURS[name] for name in stages]
    sizes.bar_label(
        sizes.bar(list(stages), [stage["tokens"] / 1e6 for stage in stages.values()], color=colours),
        [f"{share:.0%} community" for share in shares],
        fontsize=9,
    )
    sizes.set_ylabel("million tokens")
    places = np.arange(len(result["support"]["slang"]))
    levels.bar(places - 0.2, result["support"]["slang"], 0.4, color=BASELINE, label="in the corpus")
    read = [sum(stage["counts"].get(f"slang_{level}", 0) for stage in stages.values()) for level in places]
    levels.bar(places + 0.2, read, 0.4, color=RESULT, label="in the shards")
    levels.set(yscale="log", xlabel="slang level", ylabel="documents", xticks=places)
    levels.legend(frameon=False, fontsize=9)
    return figure


def _coverage(result: dict[str, Any]) -> Figure:
    real, both = result["filled"].values()
    figure, axes = panels(f"Real text fills {len(real)} of the 960 settings; with copies, {len(both)}", size=(8, 2.8))
    for (label, counts), colour in zip(result["filled"].items(), (BASELINE, RESULT), strict=True):
        axes.plot(np.arange(len(counts)) + 1, counts, color=colour, label=label)
    axes.set(yscale="log", xlim=(0, 960), xlabel="settings, fullest first", ylabel="documents")
    axes.legend(frameon=False, fontsize=9)
    return figure


def _influence(result: dict[str, Any]) -> Figure:
    figure, (reach, objective) = panels(
        "A token reaches only later ones of its document, and the model learns the next", 2, (9, 3.6)
    )
    reach.imshow(np.array(result["influence"]) > 0, cmap="Blues", vmax=1.3)
    reach.set(xlabel="position changed", ylabel="position whose logits moved")
    names = {"sound": "labels shifted once", "faulty": "labels shifted twice"}
    for (kind, label), colour in zip(names.items(), (RESULT, BASELINE), strict=True):
        test = result["objective"][kind]
        objective.plot(test["losses"], color=colour, label=f"{label}: next symbol {test['accuracy']:.0%} right")
    objective.set(xlabel="step", ylabel="training loss (nats)")
    objective.legend(frameon=False, fontsize=9)
    return figure


def _training(result: dict[str, Any]) -> Figure:
    history = result["history"]
    first, last = (row["validation"]["anneal"] for row in (history[0], history[-1]))
    title = f"Held-out loss on the anneal stage goes from {first:.2f} to {last:.2f} nats"
    figure, (losses, rates) = panels(title, 2, (9, 3.4), width_ratios=(2, 1))
    tokens = np.array([row["tokens"] for row in history]) / 1e6
    losses.plot(tokens, [row["train"] for row in history], color=BASELINE, ls=":", label="training batches")
    for stage, colour in _STAGE_COLOURS.items():
        losses.plot(tokens, [row["validation"][stage] for row in history], color=colour, label=f"held-out {stage}")
        during = [row["stage"] == stage for row in history]
        rates.plot(tokens[during], np.array([row["rate"] for row in history])[during], ".", color=colour, label=stage)
    losses.set(xlabel="million tokens", ylabel="loss (nats a token)")
    rates.set(xlabel="million tokens", ylabel="learning rate", ylim=0)
    losses.legend(frameon=False, fontsize=9)
    rates.legend(frameon=False, fontsize=9, title="reading")
    return figure


FIGURES = {
    "stages": ("tokenization", _stages),
    "coverage": ("tokenization", _coverage),
    "model_checks": ("model_checks", _influence),
    "training": ("training", _training),
}
