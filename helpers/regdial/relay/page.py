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


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return "no limit" if value == math.inf else f"{value:,.2f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else escape(str(value))


def _rows(rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("<tr>" + "".join(f"<td>{_shown(value)}</td>" for value in row) + "</tr>" for row in rows)


def _session_row(line: Session) -> Sequence[object]:
    hours = ((line["seen"] or 0) - (line["started"] or 0)) / 3600
    outcome = line["outcome"] or ("at work" if line["started"] else "queued")
    return _when(line["dispatched"]), line["platform"], line["first_step"], line["last_step"], hours, outcome


def status_page(store: str, report: Report, now: float) -> str:
    glance, points = summary(report.state, now), report.state["losses"] or [(1, 0.0)]
    last, low, high = points[-1][0] or 1, min(y for _, y in points), max(y for _, y in points)
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        store=escape(store),
        state=glance["state"],
        now=_when(now),
        message=escape(report.message),
        share=f"{glance['step'] / (glance['total_steps'] or 1):.3f}",
        progress=_rows([[glance[key] for key in ("step", "total_steps", "tokens_seen", "loss", "hours_left")]]),
        note_hidden="hidden" if len(points) > 1 else "",
        curve_hidden="" if len(points) > 1 else "hidden",
        line=" ".join(f"{50 + 640 * x / last:.0f},{180 - 170 * (y - low) / (high - low or 1):.0f}" for x, y in points),
        high=f"{high:.3f}",
        low=f"{low:.3f}",
        last=f"{last:,}",
        accounts=_rows((name, *account) for name, account in report.accounts.items()),
        sessions=_rows(map(_session_row, reversed(report.state["sessions"][-_SESSIONS_SHOWN:]))),
    )
