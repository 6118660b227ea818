"""The figures of notebooks 01 to 04: the corpus, the lexicon, the annotator and the shards."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from regdial.display.style import ACCENT, BASELINE, RESULT, STAGE_COLOURS, dial_colour, grouped_bars, panels

_MOST_SOURCES = 16


def corpus(result: dict[str, Any]) -> Figure:
    sources = sorted(result["sources"], key=lambda source: -source["read"])[:_MOST_SOURCES]
    dropped = result["dropped"]
    title = f"{result['kept'] / result['read']:.0%} of {result['read']:,} documents are kept"
    if dropped:
        title += f"; the commonest reason to drop one is “{next(iter(dropped))}”"
    most_rows = max(len(sources), len(dropped), 3)
    figure, (left, right) = panels(title, 2, size=(9, 1.6 + 0.28 * most_rows))

    rows = range(len(sources))
    left.barh(rows, [source["read"] for source in sources], color=BASELINE, label="read")
    left.barh(rows, [source["kept"] for source in sources], color=RESULT, label="kept")
    shares = [f"{source['kept'] / max(source['read'], 1):.0%}" for source in sources]
    left.bar_label(left.containers[0], shares, padding=3, fontsize=8)
    left.set_yticks(rows, [source["source"][:30] for source in sources], parse_math=False)
    left.set_xlabel("documents")
    left.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(frameon=False, fontsize=9, ncols=2, loc="outside lower left")

    bars = right.barh(range(len(dropped)), [count / result["read"] for count in dropped.values()], color=ACCENT)
    right.bar_label(bars, [f"{count:,}" for count in dropped.values()], padding=3, fontsize=8)
    right.set_yticks(range(len(dropped)), list(dropped))
    right.set_xlabel("dropped, as a share of all read")
    right.xaxis.set_major_formatter(PercentFormatter(1))
    right.set_visible(bool(dropped))
    for panel in (left, right):
        panel.set_ylim(most_rows - 0.4, -0.6)
        panel.margins(x=0.14)
        panel.locator_params(axis="x", nbins=5)
    return figure


def lexicon(result: dict[str, Any]) -> Figure:
    funnel = result["funnel"]
    title = f"The dumps' {funnel['headwords']:,} headwords gave {funnel['admitted']} terms; curated lists supply most"
    figure, (left, right) = panels(title, 2, (9, 3.2))
    bars = left.barh(list(funnel), list(funnel.values()), color=BASELINE)
    left.bar_label(bars, fmt="{:,.0f}", padding=3)
    left.set(xlabel="Urban Dictionary headwords", xlim=(0, 1.2 * funnel["headwords"]))
    sources = list(result["statuses"])
    start = np.zeros(len(sources))
    for status, colour in {"current": RESULT, "aging": "#e69f00", "dead": ACCENT, "unknown": BASELINE}.items():
        counts = np.array([result["statuses"][source].get(status, 0) for source in sources])
        right.barh(sources, counts, left=start, color=colour, label=status)
        start = start + counts
    right.set(xlabel="terms in the lexicon")
    right.legend(frameon=False, fontsize=9)
    left.invert_yaxis()
    right.invert_yaxis()
    return figure


def formality(result: dict[str, Any]) -> Figure:
    scores = result["agreement"]
    held_out = result["sentences"]["held out"]
    fitted = scores["fitted"]["mean"][0]
    classic = scores["classic"]["mean"][0]
    title = f"Fitted weights agree with raters at {fitted:.2f}, the classic five at {classic:.2f}"
    figure, (left, right) = panels(title, 2, (9, 4))
    series = {}
    for name, colour in (("classic", BASELINE), ("fitted", RESULT)):
        intervals = [{"mean": mean, "low": low, "high": high} for mean, low, high in scores[name].values()]
        series[name] = (intervals, colour)
    grouped_bars(left, scores["fitted"], series)
    left.set(ylabel="Spearman's correlation, 95% interval", xlabel=f"{held_out:,} held-out sentences", ylim=(0, 1))
    signals = {name: weight for name, weight in result["signals"].items() if name != "base"}
    largest = sorted(signals, key=lambda name: -abs(signals[name]))[:18]
    names = sorted(largest, key=lambda name: signals[name])
    weights = np.array([signals[name] for name in names])
    right.barh(names, weights, color=np.where(weights > 0, RESULT, ACCENT))
    right.set(xlabel="the largest weights, in score per unit")
    return figure


def support(result: dict[str, Any]) -> Figure:
    support = result["support"]
    fewest, dial, level = min((count, dial, level) for dial in support for level, count in enumerate(support[dial]))
    title = f"The rarest level, {dial} {level}, has {fewest:,} of {sum(support[dial]):,} documents"
    figure, _ = panels(title, len(support), (9, 3), sharey=True)
    for panel, (dial, counts) in zip(figure.axes, support.items(), strict=True):
        panel.bar(range(len(counts)), counts, color=dial_colour(dial))
        panel.set(xlabel=f"{dial} level", xticks=range(len(counts)))
    figure.axes[0].set(yscale="symlog", ylabel="documents (log scale)", ylim=(0, 2 * sum(support[dial])))
    return figure


def stages(result: dict[str, Any]) -> Figure:
    stages = result["stages"]
    shares = [stage["counts"]["community_bytes"] / stage["counts"]["bytes"] for stage in stages.values()]
    title = f"Community text is {shares[0]:.0%} of the first stage's bytes and {shares[-1]:.0%} of the last's"
    figure, (sizes, levels) = panels(title, 2, (9, 3.2))
    colours = [STAGE_COLOURS[name] for name in stages]
    bars = sizes.bar(list(stages), [stage["tokens"] / 1e6 for stage in stages.values()], color=colours)
    sizes.bar_label(bars, [f"{share:.0%} community" for share in shares], fontsize=9)
    sizes.set_ylabel("million tokens")
    dial, support = next(iter(result["support"].items()))
    read = [sum(stage["counts"].get(f"{dial}_{n}", 0) for stage in stages.values()) for n in range(len(support))]
    grouped_bars(levels, range(len(support)), {"in the corpus": (support, BASELINE), "in the shards": (read, RESULT)})
    levels.set(yscale="log", xlabel=f"{dial} level", ylabel="documents")
    return figure


def coverage(result: dict[str, Any]) -> Figure:
    corpus, both = result["filled"].values()
    settings = math.prod(map(len, result["support"].values()))
    title = f"The corpus fills {len(corpus)} of the {settings} settings; with copies, {len(both)}"
    figure, axes = panels(title, 1, (8, 2.8))
    for label, counts, colour in (("the corpus", corpus, BASELINE), ("with copies", both, RESULT)):
        axes.plot(np.arange(len(counts)) + 1, counts, color=colour, label=label)
    axes.set(yscale="log", xlim=(0, settings), xlabel="settings, fullest first", ylabel="documents")
    axes.legend(frameon=False, fontsize=9)
    return figure
