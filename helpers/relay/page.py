"""The status page: one static file with no script, in which every text from the state is escaped."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape

from .ledger import summary
from .tick import Report

_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:52em;margin:2em auto;padding:0 1em}"
    "table{border-collapse:collapse}td,th{padding:.2em 1.2em .2em 0;text-align:left;border-bottom:1px solid #ddd}"
    "svg{max-width:100%;font-size:12px}progress{width:100%}"
)
_SESSIONS_SHOWN = 50


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return "no limit" if value == math.inf else f"{value:,.2f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else escape(str(value))


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(f"<th>{name}</th>" for name in head)]
    lines += ["".join(f"<td>{_shown(value)}</td>" for value in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _curve(points: Sequence[tuple[int, float]]) -> str:
    if len(points) < 2:
        return "<p>The curve appears with the second checkpoint.</p>"
    last, low, high = points[-1][0], min(y for _, y in points), max(y for _, y in points)
    line = " ".join(f"{50 + 640 * x / last:.0f},{180 - 170 * (y - low) / (high - low or 1):.0f}" for x, y in points)
    return (
        '<svg viewBox="0 0 700 210" role="img" aria-label="Training loss by step">'
        '<path d="M50 10V180H690" fill="none" stroke="#999"/>'
        f'<polyline points="{line}" fill="none" stroke="#0072b2" stroke-width="2"/>'
        f'<text y="15">{high:.3f}</text><text y="180">{low:.3f}</text><text x="50" y="200">0</text>'
        f'<text x="690" y="200" text-anchor="end">step {last:,}</text></svg>'
    )


def status_page(store: str, report: Report, now: float) -> str:
    state, glance = report.state, summary(report.state, now)
    keys = ("step", "total_steps", "tokens_seen", "loss", "hours_left")
    sessions = (
        (_when(s["dispatched"]), s["platform"], s["first_step"], s["last_step"])
        + (((s["seen"] or 0) - (s["started"] or 0)) / 3600, s["outcome"] or ("at work" if s["started"] else "queued"))
        for s in reversed(state["sessions"][-_SESSIONS_SHOWN:])
    )
    accounts = ((name, *account) for name, account in report.accounts.items())
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>regdial relay: {glance["state"]}</title><style>{_STYLE}</style>
<h1>{escape(store)}: {glance["state"]}</h1>
<p>{_when(now)}. {escape(report.message)}</p>
<progress value="{glance["step"] / (glance["total_steps"] or 1):.3f}"></progress>
{_table(("Step", "Of", "Tokens", "Loss", "Training hours left"), [[glance[key] for key in keys]])}
<h2>Training loss at each checkpoint, in nats</h2>
{_curve(state["losses"])}
<h2>Quota this week, in hours</h2>
{_table(("Platform", "This run", "Other use", "Left"), accounts)}
<h2>Sessions</h2>
{_table(("Dispatched", "Platform", "From step", "To step", "Hours", "Outcome"), sessions)}
</html>
"""
