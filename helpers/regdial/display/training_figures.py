"""The figures of a model's making: its checks, its training, the relay, its export and its speed."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from regdial.display.style import ACCENT, BASELINE, RESULT, STAGE_COLOURS, grouped_bars, panels


def model_checks(result: dict[str, Any]) -> Figure:
    title = "A token reaches only later ones of its document, and the model learns the next"
    figure, (reach, objective) = panels(title, 2, (9, 3.6))
    reach.imshow(np.array(result["influence"]) > 0, cmap="Blues", vmax=1.3)
    reach.set(xlabel="position changed", ylabel="position whose logits moved")
    names = {"sound": "labels shifted once", "faulty": "labels shifted twice"}
    for (kind, label), colour in zip(names.items(), (RESULT, BASELINE), strict=True):
        test = result["objective"][kind]
        objective.plot(test["losses"], color=colour, label=f"{label}: next symbol {test['accuracy']:.0%} right")
    objective.set(xlabel="step", ylabel="training loss (nats)")
    objective.legend(frameon=False, fontsize=9)
    return figure


def training(result: dict[str, Any]) -> Figure:
    history = result["history"]
    first = history[0]["validation"]["anneal"]
    last = history[-1]["validation"]["anneal"]
    title = f"Held-out loss on the anneal stage goes from {first:.2f} to {last:.2f} nats"
    sample_errors = result.get("sample_errors", [])
    widths = (1.6, 1, 1) if sample_errors else (2, 1)
    figure, (losses, rates, *last_phase) = panels(title, len(widths), (10, 3.4), width_ratios=widths)
    for errors in last_phase:
        errors.plot(np.arange(len(sample_errors)) + 1, sample_errors, color=ACCENT, lw=1)
        errors.set(xlabel="step of the last phase", ylabel="register error of the model's samples", ylim=0)
    tokens = np.array([row["tokens"] for row in history]) / 1e6
    losses.plot(tokens, [row["train"] for row in history], color=BASELINE, ls=":", label="training batches")
    learning_rates = np.array([row["rate"] for row in history])
    rates.plot(tokens, learning_rates, color=BASELINE, lw=0.8)
    for stage, colour in STAGE_COLOURS.items():
        losses.plot(tokens, [row["validation"][stage] for row in history], color=colour, label=f"held-out {stage}")
        during = [row["stage"] == stage for row in history]
        rates.plot(tokens[during], learning_rates[during], ".", color=colour, label=stage)
    losses.set(xlabel="million tokens", ylabel="loss (nats a token)")
    rates.set(xlabel="million tokens", ylabel="learning rate", ylim=0)
    losses.legend(frameon=False, fontsize=9)
    rates.legend(fontsize=9, title="reading")
    return figure


def dialogue_training(result: dict[str, Any]) -> Figure:
    history = result["history"]
    seen = [row["tokens"] / 1e6 for row in history]
    validation = [row["validation"]["dialogue"] for row in history]
    title = f"Validation loss falls to {min(validation):.2f} nats a character"
    figure, axes = panels(title)
    axes.plot(
        seen,
        [row["train"] for row in history],
        color=BASELINE,
        marker=".",
        label="training, with any dropout and hints",
    )
    axes.plot(seen, validation, color=RESULT, marker=".", label="validation")
    axes.set(xlabel="million characters read", ylabel="nats per character")
    axes.legend(frameon=False)
    return figure


def relay_timeline(result: dict[str, Any]) -> Figure:
    sessions = [line for line in result["sessions"] if line["started"] is not None]
    same = "the same weights as" if result["weights_sha256"] == result["straight_sha256"] else "other weights than"
    figure, axes = panels(f"{len(sessions)} sessions end on {same} one")
    began = sessions[0]["started"]
    steps = sessions[-1]["last_step"]
    axes.plot((0, result["straight_seconds"]), (0, steps), "--", color=BASELINE, label="one session")
    for number, line in enumerate(sessions):
        times = [line[key] - began for key in ("started", "seen")]
        axes.axvspan(*times, color=RESULT, alpha=0.08, linewidth=0)
        label = None if number else "a session, from its claim to its last commit"
        axes.plot(times, (line["first_step"], line["last_step"]), color=RESULT, linewidth=2.5, label=label)
    lost = [(line["seen"] - began, line["last_step"]) for line in sessions if line["outcome"] == "lost"]
    axes.plot(*zip(*lost, strict=True), "X", color=ACCENT, markersize=8, label="never heard from again")
    axes.set(xlabel="seconds since the first claim", ylabel="published step", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def parity(result: dict[str, Any]) -> Figure:
    figure, axes = panels(f"transformers agrees with us to {result['largest']:.1e} on every logit", size=(8, 2.8))
    axes.plot(np.maximum(result["by_position"], 1e-9), color=RESULT, lw=1)
    axes.axhline(result["tolerance"], color=BASELINE, ls="--", label="the gate")
    axes.set(yscale="log", xlabel="position in the window", ylabel="largest difference")
    axes.legend(frameon=False)
    return figure


def speed(result: dict[str, Any]) -> Figure:
    ratios = {row["name"]: row["ratio"] for row in result["rows"] if "_seed_" not in row["name"]}
    del ratios["generate"]  # the lower of the two batch sizes, which are both drawn
    title = f"We reach the peer's best loss {ratios['time_to_loss']:.1f} times as soon"
    figure, (bars, curves) = panels(title, 2, (10, 3.6))
    drawn = bars.barh(list(ratios), list(ratios.values()), color=RESULT)
    bars.bar_label(drawn, fmt="%.2f", padding=2, fontsize=9)
    bars.axvline(1, color=BASELINE, ls="--")
    bars.invert_yaxis()
    bars.set_xlabel("times better than transformers (dashed: level)")
    for race in result["races"]:
        for side, colour in (("peer", BASELINE), ("ours", RESULT)):
            seconds = [point["seconds"] for point in race[side]]
            losses = [point["loss"] for point in race[side]]
            curves.plot(seconds, losses, ".-", color=colour, lw=1)
        curves.axhline(race["line"]["loss"], color=BASELINE, ls=":", lw=0.8)
    curves.legend(["transformers with AdamW", "ours, with Muon and a warm start"], frameon=False, fontsize=8)
    curves.set(xlabel="seconds of training (a line for each seed)", ylabel="held-out loss (nats a token)", xlim=0)
    return figure


def rate_transfer(result: dict[str, Any]) -> Figure:
    figure, sides = panels("The best rate stays put only under the scaled recipe", 2, (9, 3.4), sharey=True)
    for axes, setting, recipe in zip(sides, ("learning_rate", "scaled_rate"), ("plain", "scaled"), strict=True):
        trials = [trial for trial in result["trials"] if trial["setting"] == setting]
        widths = sorted({trial["width"] for trial in trials})
        for width, colour in zip(widths, cycle(STAGE_COLOURS.values())):
            points = sorted((trial["rate"], trial["loss"]) for trial in trials if trial["width"] == width)
            rates, losses = zip(*points, strict=True)
            axes.plot(rates, losses, ".-", color=colour, label=f"width {width}")
            axes.plot(rates[np.argmin(losses)], min(losses), "o", color=colour, mfc="none", ms=10)
        axes.set(xscale="log", xlabel=f"{setting}, {recipe} recipe (ring: the best)")
        ticks = sorted({trial["rate"] for trial in trials})
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    sides[0].set_ylabel("loss on unread text (nats a token)")
    sides[0].legend(frameon=False, fontsize=9)
    return figure


def vulkan_speed(result: dict[str, Any]) -> Figure:
    rows = result["products"]
    gains = [row["product"] / row["product_naive"] for row in rows]
    figure, axes = panels(f"Tiling makes the product {min(gains):.1f} to {max(gains):.1f} times as fast")
    naive = [row["product_naive"] / 1e9 for row in rows]
    tiled = [row["product"] / 1e9 for row in rows]
    grouped_bars(axes, [row["name"] for row in rows], {"naive": (naive, BASELINE), "tiled": (tiled, ACCENT)})
    adapter = result["adapter"]
    if result["software"]:
        adapter += ": software, so no guide to a GPU"
    axes.set(ylabel="GFLOP/s", xlabel=adapter)
    return figure
