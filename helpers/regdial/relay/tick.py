"""The tick remembers nothing: it reads the state and the quotas, and dispatches a session if one is needed.

It may run anywhere, at any time, and twice at once. A dispatch is written to the ledger before it is sent, so only
the tick that won that commit sends it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from regdial.relay.launching import Busy, Platform, Refused
from regdial.relay.lease import end_lease
from regdial.relay.ledger import Account, queued_sessions, reconcile, stall_reason
from regdial.relay.packing import keep_package_current
from regdial.relay.state import Relay, State, current_step, live_holder, new_session, next_job, settings_of
from regdial.relay.stores import Unavailable

_SHORTEST_SESSION_HOURS = 0.5  # less would go on starting up and saving


class Report(NamedTuple):
    """What a tick found and did."""

    state: State
    accounts: dict[str, Account]
    message: str
    over: bool = False  # finished or halted: further ticks would do nothing


class _Overtaken(Exception):
    """Something else has claimed or dispatched since the state was read."""


def _never_started(relay: Relay, state: State, platforms: Sequence[Platform]) -> dict[str, str]:
    """The queued sessions that will not be heard from, each with the reason."""
    by_name = {platform.name: platform for platform in platforms}
    reasons = {}
    for line in queued_sessions(state):
        platform = by_name.get(line["platform"])
        if platform is None:
            reasons[line["id"]] = "its platform was taken off the run"
            continue
        may_be_on_its_way = relay.now() - line["dispatched"] <= platform.grace_seconds
        if may_be_on_its_way:
            continue
        if reason := platform.ended(state, line["id"]):
            reasons[line["id"]] = reason
    return reasons


def _is_idle(state: State) -> bool:
    return not (state["lease"] or queued_sessions(state) or state["halted"])


def _close_ended_sessions(relay: Relay, state: State, platforms: Sequence[Platform]) -> State:
    """Close the sessions that will not be heard from again, and halt a run that is going nowhere."""
    never_started = _never_started(relay, state, platforms)

    def edit(state: State) -> bool:
        changed = False
        if state["lease"] and not live_holder(state, relay.now()):
            end_lease(state, "lost")
            changed = True
        for line in queued_sessions(state):
            if line["id"] in never_started:
                line["outcome"] = f"never started: {never_started[line['id']]}"
                changed = True
        if next_job(state) and _is_idle(state) and stall_reason(state):
            state["halted"] = stall_reason(state)
            changed = True
        return changed

    if edit(state):  # tried on our own copy first, so that an idle tick commits nothing
        return relay.update(edit)
    return state


def _dispatch(relay: Relay, state: State, platform: Platform, seconds: float) -> tuple[State, str | None]:
    """Record a session and launch it. Return the new state, and the reason if the platform would not take it."""
    session = relay.nonce()
    job = next_job(state)

    def reserve(state: State) -> None:
        if not _is_idle(state) or next_job(state) != job:
            raise _Overtaken
        state["sessions"].append(new_session(session, platform.name, relay.now(), state))

    state = relay.update(reserve)
    if platform.packed:
        state = keep_package_current(relay, state)
    try:
        platform.launch(relay.store.name, state, session, seconds)
    except Refused as error:
        reason = str(error)
        busy = isinstance(error, Busy)

        def withdraw(state: State) -> None:
            for line in queued_sessions(state):
                if line["id"] != session:
                    continue
                if busy:  # no fault of the run's, so it is no step towards a stall
                    state["sessions"].remove(line)
                else:
                    line["outcome"] = f"refused: {reason}"

        return relay.update(withdraw), reason
    return state, None


def _dispatch_to_first_able(
    relay: Relay, state: State, platforms: Sequence[Platform], accounts: dict[str, Account]
) -> Report:
    """Offer a session to each of `platforms` in turn. One on which the last session never started comes last."""
    job = next_job(state)
    failed = [line["platform"] for line in state["sessions"][-1:] if line["started"] is None]
    shortest = min(settings_of(state).session_seconds or math.inf, _SHORTEST_SESSION_HOURS * 3600)
    reasons = []
    for platform in sorted(platforms, key=lambda platform: platform.name in failed):
        seconds_left = accounts[platform.name].left * 3600
        reason = platform.obstacle()
        if not reason and seconds_left < shortest:
            reason = "this week's hours are used up"
        if not reason:
            try:
                state, reason = _dispatch(relay, state, platform, min(platform.limit_seconds, seconds_left))
            except _Overtaken:
                return Report(relay.read(), accounts, "Another tick or session got there first.")
            except Unavailable as error:  # the launch may have gone through, so its line stays in the ledger
                return Report(relay.read(), accounts, f"The dispatch to {platform.name} is in doubt: {error}")
        if reason is None:
            return Report(state, accounts, f"Dispatched a session to {platform.name}, to {job}.")
        reasons.append(f"{platform.name}: {reason}")
    why = "; ".join(reasons) if reasons else f"no platform can {job}"
    return Report(state, accounts, f"Nothing dispatched ({why}).")


def tick(relay: Relay, platforms: Sequence[Platform], state: State | None = None) -> Report:
    """Do what the run needs next. `platforms` come in order of preference."""
    state = _close_ended_sessions(relay, state or relay.read(), platforms)
    now = relay.now()
    job = next_job(state)
    accounts = {
        platform.name: reconcile(state, platform.name, platform.weekly_hours, platform.quota(), now)
        for platform in platforms
    }
    if state["retired"] and not state["lease"]:
        relay.prune(state)  # what a killed session left
    if halted := state["halted"]:
        return Report(state, accounts, f"Halted: {halted} Mend that, then run `regdial relay start` again.", over=True)
    if lease := state["lease"]:
        return Report(state, accounts, f"Session {lease['session']} is at work, from step {current_step(state)}.")
    if waiting := queued_sessions(state):
        return Report(state, accounts, f"A session is queued on {waiting[0]['platform']}.")
    able = [platform for platform in platforms if job in platform.jobs]
    if job is None or (job == "export" and not able):
        return Report(state, accounts, "The run is finished; `regdial relay fetch` downloads it.", over=True)
    if job == "prepare" and state["prepare_here"]:
        return Report(state, accounts, "The corpus is not in the store yet; `regdial relay start` prepares it.")
    return _dispatch_to_first_able(relay, state, able, accounts)
