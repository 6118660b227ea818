"""The picture of notebook 01: what each source lost, and why."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .style import ACCENT, BASELINE, RESULT, panels

_MOST_SOURCES = 16


def _corpus(result: dict[str, Any]) -> Figure:
    sources = sorted(result["sources"], key=lambda source: -source["read"])[:_MOST_SOURCES]
    dropped = result["dropped"]
    title = f"{result['kept'] / result['read']:.0%} of {result['read']:,} documents are kept"
    title += f"; the commonest reason to drop one is “{next(iter(dropped))}”" if dropped else ""
    figure, (left, right) = panels(title, 2, size=(9, 1.6 + 0.28 * max(len(sources), len(dropped), 3)))

    rows = range(len(sources))
    left.barh(rows, [source["read"] for source in sources], color=BASELINE, label="read")
    left.barh(rows, [source["kept"] for source in sources], color=RESULT, label="kept")
    shares = [f"{source['kept'] / max(source['read'], 1):.0%}" for source in sources]
    left.bar_label(left.containers[0], shares, padding=3, fontsize=8)
    left.set_yticks(rows, [source["source"][:30] for source in sources], parse_math=False)
    left.set_xlabel("documents")
    left.xaxis.set_major_formatter("{x:,.0f}")
    left.locator_params(axis="x", nbins=5)
    figure.legend(frameon=False, fontsize=9, ncols=2, loc="outside lower left")

    bars = right.barh(range(len(dropped)), [count / result["read"] for count in dropped.values()], color=ACCENT)
    right.bar_label(bars, [f"{count:,}" for count in dropped.values()], padding=3, fontsize=8)
    right.set_yticks(range(len(dropped)), list(dropped))
    right.set_xlabel("dropped, as a share of all read")
    right.xaxis.set_major_formatter(PercentFormatter(1))
    right.locator_params(axis="x", nbins=5)
    right.set_visible(bool(dropped))
    for panel in (left, right):
        panel.set_ylim(max(len(sources), len(dropped), 3) - 0.4, -0.6)
        panel.margins(x=0.14)
    return figure


FIGURES = {"corpus": ("corpus", _corpus)}
