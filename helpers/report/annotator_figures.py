"""The figures of notebooks 02 and 03."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .style import ACCENT, BASELINE, DIAL_COLOURS, RESULT, panels


def _lexicon(result: dict[str, Any]) -> Figure:
    funnel = result["funnel"]
    title = f"The dumps' {funnel['headwords']:,} headwords gave {funnel['admitted']} terms; curated lists supply most"
    figure, (left, right) = panels(title, 2, (9, 3.2))
    left.bar_label(left.barh(list(funnel), list(funnel.values()), color=BASELINE), fmt="{:,.0f}", padding=3)
    left.set(xlabel="Urban Dictionary headwords", xlim=(0, 1.2 * funnel["headwords"]))
    sources, start = list(result["statuses"]), 0
    for status, colour in {"current": RESULT, "aging": "#e69f00", "dead": ACCENT, "unknown": BASELINE}.items():
        counts = np.array([result["statuses"][source].get(status, 0) for source in sources])
        right.barh(sources, counts, left=start, color=colour, label=status)
        start = start + counts
    right.set(xlabel="terms in the lexicon")
    right.legend(frameon=False, fontsize=9)
    left.invert_yaxis()
    right.invert_yaxis()
    return figure


def _formality(result: dict[str, Any]) -> Figure:
    scores, held_out = result["agreement"], result["sentences"]["held out"]
    fitted, classic = (scores[name]["mean"][0] for name in ("fitted", "classic"))
    title = f"Fitted weights agree with raters at {fitted:.2f}, the classic five at {classic:.2f}"
    figure, (left, right) = panels(title, 2, (9, 4))
    for name, shift, colour in (("classic", -0.2, BASELINE), ("fitted", 0.2, RESULT)):
        value, low, high = np.array(list(scores[name].values())).T
        left.bar(np.arange(len(value)) + shift, value, 0.4, yerr=(value - low, high - value), color=colour, label=name)
    left.set_xticks(range(len(scores["fitted"])), scores["fitted"])
    left.set(ylabel="Spearman's correlation, 95% interval", xlabel=f"{held_out:,} held-out sentences", ylim=(0, 1))
    left.legend(frameon=False, ncols=2)
    signals = {name: weight for name, weight in result["signals"].items() if name != "base"}
    names = sorted(sorted(signals, key=lambda name: -abs(signals[name]))[:18], key=signals.__getitem__)
    right.barh(
        names, [signals[name] for name in names], color=[RESULT if signals[name] > 0 else ACCENT for name in names]
    )
    right.set(xlabel="the largest weights, in score per unit")
    return figure


def _support(result: dict[str, Any]) -> Figure:
    support = result["support"]
    fewest, dial, level = min((count, dial, level) for dial in support for level, count in enumerate(support[dial]))
    title = f"The rarest level, {dial} {level}, has {fewest:,} of {sum(support[dial]):,} documents"
    figure, axes = panels(title, len(support), (9, 3), sharey=True)
    for panel, (dial, counts) in zip(axes, support.items(), strict=True):
        panel.bar(range(len(counts)), counts, color=DIAL_COLOURS[dial])
        panel.set(xlabel=f"{dial} level", xticks=range(len(counts)))
    axes[0].set(yscale="symlog", ylabel="documents (log scale)", ylim=(0, 2 * sum(support[dial])))
    return figure


FIGURES = {
    "lexicon": ("lexicon", _lexicon),
    "formality": ("annotation", _formality),
    "support": ("annotation", _support),
}
