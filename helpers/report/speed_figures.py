"""The picture of the speed notebook."""

from typing import Any

from matplotlib.figure import Figure

from .style import BASELINE, RESULT, panels


def _speed(result: dict[str, Any]) -> Figure:
    ratios = {row["name"]: row["ratio"] for row in result["rows"] if "_seed_" not in row["name"]}
    del ratios["generate"]  # the lower of the two batch sizes, which are both drawn
    title = f"We reach the peer's best loss {ratios['time_to_loss']:.1f} times as soon"
    figure, (bars, curves) = panels(title, 2, (10, 3.6))
    bars.bar_label(bars.barh(list(ratios), list(ratios.values()), color=RESULT), fmt="%.2f", padding=2, fontsize=9)
    bars.axvline(1, color=BASELINE, ls="--")
    bars.invert_yaxis()
    bars.set_xlabel("times better than transformers (dashed: level)")
    for race in result["races"]:
        for side, colour in (("peer", BASELINE), ("ours", RESULT)):
            seconds, losses = ([point[key] for point in race[side]] for key in ("seconds", "loss"))
            curves.plot(seconds, losses, ".-", color=colour, lw=1)
        curves.axhline(race["line"]["loss"], color=BASELINE, ls=":", lw=0.8)
    curves.legend(["transformers with AdamW", "ours, with Muon and a warm start"], frameon=False, fontsize=8)
    curves.set(xlabel="seconds of training (a line for each seed)", ylabel="held-out loss (nats a token)", xlim=0)
    return figure


FIGURES = {"speed": ("speed_details", _speed)}
