"""The status page: one static file with no script, in which every text from the state is escaped."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from pathlib import Path
from string import Template

from regdial.relay.ledger import summary
from regdial.relay.state import Session
from regdial.relay.tick import Report

PAGE_OPENING = rb"<!doctype html>\s<html .*\s<title>regdial relay: "
_SESSIONS_SHOWN = 50


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if value == math.inf:
        return "no limit"
    if isinstance(value, float):
        return f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return escape(str(value))


def _format_rows(rows: Iterable[Sequence[object]]) -> str:
    lines = []
    for row in rows:
        cells = "".join(f"<td>{_format_cell(value)}</td>" for value in row)
        lines.append(f"<tr>{cells}</tr>")
    return "\n".join(lines)


def _session_row(line: Session) -> Sequence[object]:
    hours = ((line["seen"] or 0) - (line["started"] or 0)) / 3600
    outcome = line["outcome"]
    if not outcome:
        outcome = "at work" if line["started"] else "queued"
    return _format_time(line["dispatched"]), line["platform"], line["first_step"], line["last_step"], hours, outcome


def _loss_curve(losses: Sequence[tuple[int, float]]) -> dict[str, str]:
    """The template's fields for the loss curve, which is drawn in a box of 640 by 170 pixels."""
    points = losses or [(1, 0.0)]
    last_step = points[-1][0] or 1
    low = min(loss for _, loss in points)
    high = max(loss for _, loss in points)
    pixels = []
    for step, loss in points:
        x = 50 + 640 * step / last_step
        y = 180 - 170 * (loss - low) / (high - low or 1)
        pixels.append(f"{x:.0f},{y:.0f}")
    has_curve = len(points) > 1
    return {
        "note_hidden": "hidden" if has_curve else "",
        "curve_hidden": "" if has_curve else "hidden",
        "line": " ".join(pixels),
        "high": f"{high:.3f}",
        "low": f"{low:.3f}",
        "last": f"{last_step:,}",
    }


def status_page(store: str, report: Report, now: float) -> str:
    """The HTML that shows a tick's `report` on the run in `store`."""
    status = summary(report.state, now)
    progress = [status[key] for key in ("step", "total_steps", "tokens_seen", "loss", "hours_left")]
    share_done = status["step"] / (status["total_steps"] or 1)
    newest_sessions = reversed(report.state["sessions"][-_SESSIONS_SHOWN:])
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        store=escape(store),
        state=status["state"],
        now=_format_time(now),
        message=escape(report.message),
        share=f"{share_done:.3f}",
        progress=_format_rows([progress]),
        accounts=_format_rows((name, *account) for name, account in report.accounts.items()),
        sessions=_format_rows(map(_session_row, newest_sessions)),
        **_loss_curve(report.state["losses"]),
    )
