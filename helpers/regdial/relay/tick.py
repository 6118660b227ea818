"""The tick remembers nothing: it reads the state and the quotas, and dispatches a session if one is needed.

It may run anywhere, at any time, and twice at once. A dispatch is written to the ledger before it is sent, so only
the tick that won that commit sends it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from regdial.relay.launching import Busy, Platform, Refused
from regdial.relay.lease import end_lease
from regdial.relay.ledger import Account, queued, reconcile, stall
from regdial.relay.packing import keep_package_current
from regdial.relay.state import Relay, State, current_step, live_holder, new_session, next_job, settings_of
from regdial.relay.stores import Unavailable

_SHORTEST_SESSION_HOURS = 0.5  # less would go on starting up and saving


class Report(NamedTuple):
    state: State
    accounts: dict[str, Account]
    message: str
    over: bool = False  # finished or halted: further ticks would do nothing


class _Overtaken(Exception):
    """Something else has claimed or dispatched since the state was read."""


def _settle(relay: Relay, state: State, platforms: Sequence[Platform]) -> State:
    """Close the sessions that will not be heard from again, and halt a run that is going nowhere."""
    by_name, gone = {platform.name: platform for platform in platforms}, {}
    for line in queued(state):
        platform = by_name.get(line["platform"])
        if platform is None:
            gone[line["id"]] = "its platform was taken off the run"
        elif relay.now() - line["dispatched"] > platform.grace_seconds:  # sooner, the push may still be on its way
            gone[line["id"]] = platform.ended(state, line["id"]) or ""

    def edit(state: State) -> bool:
        expired = state["lease"] is not None and not live_holder(state, relay.now())
        if expired:
            end_lease(state, "lost")
        closed = [line for line in queued(state) if gone.get(line["id"])]
        for line in closed:
            line["outcome"] = f"never started: {gone[line['id']]}"
        idle = next_job(state) and not (state["lease"] or queued(state) or state["halted"])
        reason = stall(state) if idle else None
        state["halted"] = reason or state["halted"]
        return bool(expired or closed or reason)

    return relay.update(edit) if edit(state) else state


def _dispatch(relay: Relay, state: State, platform: Platform, seconds: float) -> tuple[State, str | None]:
    """The new state, and the reason if the platform would not take the session."""
    session, job = relay.nonce(), next_job(state)

    def reserve(state: State) -> None:
        if state["lease"] or queued(state) or state["halted"] or next_job(state) != job:
            raise _Overtaken
        state["sessions"].append(new_session(session, platform.name, relay.now(), state))

    state = relay.update(reserve)
    if platform.packed:
        state = keep_package_current(relay, state)
    try:
        platform.launch(relay.store.name, state, session, seconds)
    except Refused as error:
        reason, busy = str(error), isinstance(error, Busy)

        def withdraw(state: State) -> None:
            for line in (line for line in queued(state) if line["id"] == session):
                line["outcome"] = f"refused: {reason}"
                if busy:  # no fault of the run's, so it is no step towards a stall
                    state["sessions"].remove(line)

        return relay.update(withdraw), reason
    return state, None


def tick(relay: Relay, platforms: Sequence[Platform], state: State | None = None) -> Report:
    """Do what the run needs next. `platforms` come in order of preference."""
    state = _settle(relay, state or relay.read(), platforms)
    now, job = relay.now(), next_job(state)
    accounts = {p.name: reconcile(state, p.name, p.weekly_hours, p.quota(), now) for p in platforms}
    if state["retired"] and not state["lease"]:
        relay.prune(state)  # what a killed session left
    if halted := state["halted"]:
        return Report(state, accounts, f"Halted: {halted} Mend that, then run `regdial relay start` again.", True)
    if lease := state["lease"]:
        return Report(state, accounts, f"Session {lease['session']} is at work, from step {current_step(state)}.")
    if waiting := queued(state):
        return Report(state, accounts, f"A session is queued on {waiting[0]['platform']}.")
    able = [platform for platform in platforms if job in platform.jobs]
    if job is None or (job == "export" and not able):
        return Report(state, accounts, "The run is finished; `regdial relay fetch` downloads it.", True)
    if job == "prepare" and state["prepare_here"]:
        return Report(state, accounts, "The corpus is not in the store yet; `regdial relay start` prepares it.")

    failed = [s["platform"] for s in state["sessions"][-1:] if s["started"] is None]
    longest = settings_of(state).session_seconds or math.inf
    reasons = []
    for platform in sorted(able, key=lambda platform: platform.name in failed):
        left = accounts[platform.name].left * 3600
        if reason := platform.obstacle():
            reasons.append(f"{platform.name}: {reason}")
        elif left < min(longest, _SHORTEST_SESSION_HOURS * 3600):
            reasons.append(f"{platform.name}: this week's hours are used up")
        else:
            try:
                state, reason = _dispatch(relay, state, platform, min(platform.limit_seconds, left))
            except _Overtaken:
                return Report(relay.read(), accounts, "Another tick or session got there first.")
            except Unavailable as error:  # the launch may have gone through, so its line stays in the ledger
                return Report(relay.read(), accounts, f"The dispatch to {platform.name} is in doubt: {error}")
            if reason is None:
                return Report(state, accounts, f"Dispatched a session to {platform.name}, to {job}.")
            reasons.append(f"{platform.name}: {reason}")
    return Report(state, accounts, f"Nothing dispatched ({'; '.join(reasons) or f'no platform can {job}'}).")
