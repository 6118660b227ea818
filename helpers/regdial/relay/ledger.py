"""What the ledger says: hours spent and left on each platform, stalls, and the run at a glance."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from regdial.relay.state import (
    Checkpoint,
    Session,
    State,
    current_checkpoint,
    current_step,
    live_holder,
    next_job,
    parts_stored,
)

_WEEK_SECONDS = 7 * 24 * 3600
_STALLED_SESSIONS = 3


class Quota(NamedTuple):
    """A platform's own count of the week, in hours."""

    used: float
    reserved: float
    allowed: float
    refresh: float  # seconds since 1970

    @property
    def left(self) -> float:
        return max(0.0, self.allowed - self.used - self.reserved)


class Account(NamedTuple):
    """A platform's week, in hours."""

    spent: float  # by this run's ledger
    elsewhere: float | None  # what the platform counts beyond that: start-up, lost sessions, other notebooks
    left: float


def hours_spent(state: State, platform: str, since: float = 0) -> float:
    """The hours on `platform` after the time `since`, from each session's claim to its last commit."""
    seconds = 0.0
    for line in state["sessions"]:
        if line["platform"] == platform and line["started"] and line["seen"]:
            start = max(line["started"], since)
            seconds += max(0, line["seen"] - start)
    return seconds / 3600


def reconcile(state: State, platform: str, weekly_hours: float, quota: Quota | None, now: float) -> Account:
    """The platform's count rules where it gives one, else the ledger against `weekly_hours`. A cap binds both."""
    week_end = quota.refresh if quota else now
    spent = hours_spent(state, platform, since=week_end - _WEEK_SECONDS)
    cap = state["platforms"].get(platform)
    if quota is None:
        allowed = weekly_hours if cap is None else cap
        return Account(spent, None, max(0.0, allowed - spent))
    left = quota.left if cap is None else min(quota.left, cap - spent)
    return Account(spent, max(0.0, quota.used - spent), max(0.0, left))


def queued_sessions(state: State) -> list[Session]:
    """Dispatched sessions that have neither claimed the lease nor been given up."""
    return [line for line in state["sessions"] if line["started"] is None and line["outcome"] is None]


def stall_reason(state: State) -> str | None:
    """Why the run should halt, if its last three sessions all ended where it stands now."""
    since_resumed = state["sessions"][state["resumed_at"] :]
    ended = [line for line in since_resumed[-_STALLED_SESSIONS:] if line["outcome"] is not None]
    positions = [(line["last_step"], line["stages"], line.get("parts", 0)) for line in ended]
    step = current_step(state)
    if positions.count((step, len(state["stages"]), parts_stored(state))) < _STALLED_SESSIONS:
        return None
    last = ended[-1]
    return f"three sessions in a row ended at step {step} (the last, on {last['platform']}: {last['outcome']})."


def _phase(state: State, now: float) -> str:
    job = next_job(state)
    if job in ("export", None):
        return "finished"
    if state["halted"]:
        return "halted"
    if live_holder(state, now):
        return "training" if job == "train" else "preparing"
    return "queued" if queued_sessions(state) else "waiting"


def _hours_left(checkpoint: Checkpoint | None) -> float | None:
    """The hours of training that remain after `checkpoint`, at the speed that it measured."""
    if not (checkpoint and checkpoint["step"] and checkpoint.get("tokens_per_second")):
        return None
    steps_left = checkpoint["total_steps"] - checkpoint["step"]
    tokens_left = steps_left * checkpoint["tokens_seen"] / checkpoint["step"]
    return tokens_left / checkpoint["tokens_per_second"] / 3600


def summary(state: State, now: float) -> dict[str, Any]:
    """The run at a glance, as `status --json` prints it."""
    checkpoint = current_checkpoint(state)
    facts: Mapping[str, Any] = checkpoint or {}
    platforms = sorted({line["platform"] for line in state["sessions"]})
    return {
        "state": _phase(state, now),
        "step": current_step(state),
        "holder": live_holder(state, now),
        **{key: facts.get(key) for key in ("weights_sha256", "total_steps", "tokens_seen", "loss", "decay_start")},
        "hours_left": _hours_left(checkpoint),
        "exported": next_job(state) is None,
        "halted": state["halted"],
        "sessions": len(state["sessions"]),
        "hours": {name: hours_spent(state, name) for name in platforms},
    }
