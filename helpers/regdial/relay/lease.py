"""The right to publish. Every write of a holder checks the lease inside the commit that makes it.

Safety rests on that check alone. Clocks only decide how soon a silent holder is replaced.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.relay.state import (
    Checkpoint,
    Job,
    Relay,
    State,
    commit_stages,
    current_step,
    live_holder,
    new_session,
    next_job,
    parts_stored,
)
from regdial.relay.stores import STATE_FILE, Blob, StoreFull, Unavailable

_RETIRED_KEPT = 8  # purged once more each time, as a replaced holder's upload may arrive after its first purge
_LOSSES_KEPT = 200


class LeaseRefused(UserError):
    """The lease is another session's, or the run has nothing for this one to do."""


def end_lease(state: State, outcome: str) -> None:
    """Take the lease from its holder, which from this commit on can publish nothing."""
    if state["lease"]:
        next(s for s in reversed(state["sessions"]) if s["id"] == state["lease"]["session"])["outcome"] = outcome
    state["lease"] = state["uploading"] = None


class Lease:
    """One session's hold on a run."""

    squash_commits = 500  # the Hub slows down after a few thousand

    def __init__(self, relay: Relay, seconds: float, platform: str, session: str = "") -> None:
        self.relay, self.seconds, self.platform = relay, seconds, platform
        self.session = session or relay.nonce()
        self._purged: set[str] = set()

    def claim(self, jobs: Sequence[Job], process: str = "", dead: Callable[[str], bool] = lambda _: False) -> State:
        """Take the lease if it is free, has expired, or belongs to a process that `dead` vouches for."""
        ticket, own = self.session, f"{self.session}-{self.relay.nonce()[:6]}"  # one dispatch may be run twice

        def edit(state: State) -> None:
            now = self.relay.now()
            if state["halted"]:
                raise UserError(f"the run is halted: {state['halted']} Resume it with `regdial relay start`.")
            if next_job(state) not in jobs:
                raise LeaseRefused(f"The run has no work for a {self.platform} session.")
            if state["lease"] and live_holder(state, now) and not dead(state["lease"]["process"]):
                raise LeaseRefused(f"Session {state['lease']['session']} holds the lease, so this one stops.")
            end_lease(state, "lost")
            line = next((s for s in state["sessions"] if s["id"] == ticket), None)
            fresh = new_session(own, self.platform, line["dispatched"] if line else now, state)
            fresh["started"] = fresh["seen"] = now
            state["sessions"] = [*(s for s in state["sessions"] if s is not line), fresh]
            state["lease"] = {"session": own, "expires": now + self.seconds, "process": process}

        state = self.relay.update(edit)
        self.session = own
        return state

    def _fence(self, state: State) -> None:
        if not state["lease"] or state["lease"]["session"] != self.session:
            raise LeaseRefused("The lease has passed on, so this session stops and publishes nothing more.")

    def _write(self, edit: Callable[[State], object], add: Sequence[Blob] = (), outcome: str | None = None) -> State:
        def fenced(state: State) -> None:
            self._fence(state)
            edit(state)
            now = self.relay.now()
            line = next(s for s in reversed(state["sessions"]) if s["id"] == self.session)
            line.update({"seen": now, "last_step": current_step(state), "stages": len(state["stages"])})
            line["parts"] = parts_stored(state)
            if state["lease"]:
                state["lease"]["expires"] = now + self.seconds
            if outcome:
                end_lease(state, outcome)

        return self.relay.update(fenced, add)

    def renew(self) -> State:
        """The heartbeat."""
        return self._write(lambda state: None)

    def release(self, outcome: str, halt: str | None = None) -> State:
        return self._write(lambda state: state.update({"halted": halt or state["halted"]}), outcome=outcome)

    def _upload(self, blob: Blob, file: Path) -> None:
        state = self._write(lambda state: state.update({"uploading": blob}))
        try:
            self.relay.patiently(lambda: self.relay.store.upload(blob["path"], file))
        except StoreFull:
            self.relay.prune(state)
            self.relay.patiently(lambda: self.relay.store.upload(blob["path"], file))

    def keep(self, name: str, blob: Blob, file: Path) -> State:
        """Upload finished parts of a stage, for a successor to go on from."""
        self._upload(blob, file)
        return self._write(
            lambda state: state.update({"uploading": None, "files": state["files"] | {name: blob}}), [blob]
        )

    def publish(self, checkpoint: Checkpoint, file: Path, plateau: bool = False) -> State:
        """Upload a checkpoint, and make it current in a commit that also proves the lease."""
        self._upload(blob := checkpoint["blob"], file)

        def edit(state: State) -> None:
            state["uploading"] = None
            state["checkpoints"] = [checkpoint, *[c for c in state["checkpoints"] if c["blob"] != blob][:1]]
            if plateau:
                state["plateau"] = checkpoint
            losses = [point for point in state["losses"] if point[0] < checkpoint["step"]]
            state["losses"] = losses[::2] if len(losses) >= _LOSSES_KEPT else losses
            if checkpoint["loss"] is not None:
                state["losses"].append((checkpoint["step"], checkpoint["loss"]))
            old, recent = state["retired"][:-_RETIRED_KEPT], state["retired"][-_RETIRED_KEPT:]
            state["retired"] = [blob for blob in old if blob["path"] not in self._purged] + recent

        return self._tidy(self._write(edit, [blob]), [blob])

    def hand_in(self, stages: Sequence[str], files: dict[str, Blob]) -> State:
        """Record finished notebooks with their uploaded files."""
        return self._tidy(commit_stages(self._write, stages, files), list(files.values()))

    def _tidy(self, state: State, added: Sequence[Blob]) -> State:
        """See that the push arrived, then prune and squash; what fails of those two is made up next time."""
        paths = self.relay.patiently(self.relay.store.read).paths
        if any(blob["path"] not in paths for blob in added):
            self.renew()  # a successor may have replaced it already
            raise UserError(f"{self.relay.store.name} dropped a file from a commit; check the repo's settings.")
        with suppress(Unavailable):
            self.relay.prune(state)
            self._purged = {blob["path"] for blob in state["retired"]}
            state = self._squash_if_due(state, paths)
        return state

    def _squash_if_due(self, state: State, paths: Collection[str]) -> State:
        """Squash a history that is long or takes storage, unless the store holds anything but this run."""
        store = self.relay.store
        takes_storage = bool(state["retired"]) and store.history_takes_storage()
        if not takes_storage and state["commits"] < self.squash_commits:
            return state
        own = (f"relay/{state['run']}/", STATE_FILE, ".gitattributes", "README.md")
        if all(path.startswith(own) for path in paths):
            state = self._write(lambda state: state.update({"commits": 0}))  # a squash has no parent check
            store.squash()
        elif takes_storage:
            cure = "Move the other files out of it, so that its history can be squashed."
            notice(f"Old checkpoints may be filling {store.name}, which holds more than this run. {cure}")
        return state
