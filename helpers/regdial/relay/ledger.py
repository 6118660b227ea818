"""What the ledger says: hours spent and left on each platform, stalls, and the run at a glance."""

import math
from typing import Any, NamedTuple

from regdial.relay.state import Session, State, current_step, live_holder, next_job, parts_stored

_WEEK_SECONDS = 7 * 24 * 3600
_STALLED_SESSIONS = 3


class Quota(NamedTuple):
    """A platform's own count of the week, in hours."""

    used: float
    reserved: float
    allowed: float
    refresh: float  # seconds since 1970


class Account(NamedTuple):
    """A platform's week, in hours."""

    spent: float  # by this run's ledger
    elsewhere: float | None  # what the platform counts beyond that: start-up, lost sessions, other notebooks
    left: float


def hours_spent(state: State, platform: str, since: float = 0) -> float:
    """From each claim to that session's last commit."""
    sessions = (s for s in state["sessions"] if s["platform"] == platform)
    return sum(max(0, s["seen"] - max(s["started"], since)) for s in sessions if s["started"] and s["seen"]) / 3600


def reconcile(state: State, platform: str, weekly_hours: float, quota: Quota | None, now: float) -> Account:
    """The platform's count rules where it gives one, else the ledger against `weekly_hours`. A cap binds both."""
    spent = hours_spent(state, platform, (quota.refresh if quota else now) - _WEEK_SECONDS)
    cap = state["platforms"].get(platform)
    if quota is None:
        return Account(spent, None, max(0.0, (weekly_hours if cap is None else cap) - spent))
    left = min(quota.allowed - quota.used - quota.reserved, math.inf if cap is None else cap - spent)
    return Account(spent, max(0.0, quota.used - spent), max(0.0, left))


def queued(state: State) -> list[Session]:
    """Dispatched sessions that have neither claimed the lease nor been given up."""
    return [s for s in state["sessions"] if s["started"] is None and s["outcome"] is None]


def stall(state: State) -> str | None:
    """Why the run should halt, if its last three sessions all ended where it stands now."""
    last = state["sessions"][state["resumed_at"] :][-_STALLED_SESSIONS:]
    here = (current_step(state), len(state["stages"]), parts_stored(state))
    ended = [(s["last_step"], s["stages"], s.get("parts", 0)) for s in last if s["outcome"] is not None]
    if ended.count(here) < _STALLED_SESSIONS:
        return None
    final = last[-1]
    return f"three sessions in a row ended at step {here[0]} (the last, on {final['platform']}: {final['outcome']})."


def summary(state: State, now: float) -> dict[str, Any]:
    """The run at a glance, as `status --json` prints it."""
    job, holder = next_job(state), live_holder(state, now)
    if job in ("export", None):
        phase = "finished"
    elif state["halted"]:
        phase = "halted"
    elif holder:
        phase = "training" if job == "train" else "preparing"
    else:
        phase = "queued" if queued(state) else "waiting"
    current: Any = state["checkpoints"][0] if state["checkpoints"] else {}
    speed, step = current.get("tokens_per_second"), current_step(state)
    tokens_left = (current["total_steps"] - step) * current["tokens_seen"] / step if step else 0
    return {
        "state": phase,
        "step": step,
        "holder": holder,
        "weights_sha256": current.get("weights_sha256"),
        **{key: current.get(key) for key in ("total_steps", "tokens_seen", "loss", "decay_start")},
        "hours_left": tokens_left / speed / 3600 if speed and step else None,
        "exported": job is None,
        "halted": state["halted"],
        "sessions": len(state["sessions"]),
        "hours": {name: hours_spent(state, name) for name in sorted({s["platform"] for s in state["sessions"]})},
    }
