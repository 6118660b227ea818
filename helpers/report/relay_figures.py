"""The relay's timeline, drawn from its ledger."""

from typing import Any

from matplotlib.figure import Figure

from .style import ACCENT, BASELINE, RESULT, panels


def _timeline(result: dict[str, Any]) -> Figure:
    sessions = [line for line in result["sessions"] if line["started"] is not None]
    same = "the same weights as" if result["weights_sha256"] == result["straight_sha256"] else "other weights than"
    figure, axes = panels(f"{len(sessions)} sessions end on {same} one")
    axes.plot(
        (0, result["straight_seconds"]), (0, sessions[-1]["last_step"]), "--", color=BASELINE, label="one session"
    )
    for number, line in enumerate(sessions):
        times = [line[key] - sessions[0]["started"] for key in ("started", "seen")]
        axes.axvspan(*times, color=RESULT, alpha=0.08, linewidth=0)
        label = None if number else "a session, from its claim to its last commit"
        axes.plot(times, (line["first_step"], line["last_step"]), color=RESULT, linewidth=2.5, label=label)
    lost = [
        (line["seen"] - sessions[0]["started"], line["last_step"]) for line in sessions if line["outcome"] == "lost"
    ]
    axes.plot(*zip(*lost, strict=True), "X", color=ACCENT, markersize=8, label="never heard from again")
    axes.set(xlabel="seconds since the first claim", ylabel="published step", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


FIGURES = {"relay_timeline": ("relay", _timeline)}
