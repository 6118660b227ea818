"""The right to publish. Every write of a holder checks the lease inside the commit that makes it.

Safety rests on that check alone. Clocks only decide how soon a silent holder is replaced.

The *ledger* is `state["sessions"]`, with a record for each session. A stored file that the state no longer needs is
*retired*: it is listed in `state["retired"]`. The store *purges* a file by freeing its bytes, and `Relay.prune` purges
all that are retired. To *squash* is to make the store forget its history of commits, which may still hold such bytes.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.relay.state import (
    Checkpoint,
    Job,
    Relay,
    Session,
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


def _ledger_record(state: State, session: str) -> Session:
    return next(record for record in reversed(state["sessions"]) if record["id"] == session)


def end_lease(state: State, outcome: str) -> None:
    """Take the lease from its holder, which from this commit on can publish nothing."""
    if state["lease"]:
        _ledger_record(state, state["lease"]["session"])["outcome"] = outcome
    state["lease"] = None
    state["uploading"] = None


def _record_loss(state: State, checkpoint: Checkpoint) -> None:
    """Add a point to the loss curve. A rollback drops the later points, and a long curve is thinned."""
    losses = [(step, loss) for step, loss in state["losses"] if step < checkpoint["step"]]
    if len(losses) >= _LOSSES_KEPT:
        losses = losses[::2]
    if checkpoint["loss"] is not None:
        losses.append((checkpoint["step"], checkpoint["loss"]))
    state["losses"] = losses


class Lease:
    """One session's hold on a run. `dispatch_id` names its record in the ledger, if a tick has queued one."""

    squash_commits = 500  # the Hub slows down after a few thousand

    def __init__(self, relay: Relay, seconds: float, platform: str, dispatch_id: str = "") -> None:
        self.relay = relay
        self.seconds = seconds
        self.platform = platform
        self._dispatch_id = dispatch_id or relay.nonce()
        self.session = ""  # the id under which it holds the lease, once `claim` has succeeded
        self._purged: set[str] = set()

    def claim(self, jobs: Sequence[Job], process: str = "", dead: Callable[[str], bool] = lambda _: False) -> State:
        """Take the lease if it is free, has expired, or belongs to a process that `dead` vouches for."""
        session = f"{self._dispatch_id}-{self.relay.nonce()[:6]}"  # one dispatch may be run twice

        def edit(state: State) -> None:
            now = self.relay.now()
            if state["halted"]:
                raise UserError(f"the run is halted: {state['halted']} Resume it with `regdial relay start`.")
            if next_job(state) not in jobs:
                raise LeaseRefused(f"The run has no work for a {self.platform} session.")
            if state["lease"] and live_holder(state, now) and not dead(state["lease"]["process"]):
                raise LeaseRefused(f"Session {state['lease']['session']} holds the lease, so this one stops.")
            end_lease(state, "lost")
            record = new_session(session, self.platform, now, state)
            record.update({"started": now, "seen": now})
            if queued := next((other for other in state["sessions"] if other["id"] == self._dispatch_id), None):
                record["dispatched"] = queued["dispatched"]
                state["sessions"].remove(queued)
            state["sessions"].append(record)
            state["lease"] = {"session": session, "expires": now + self.seconds, "process": process}

        state = self.relay.update(edit)
        self.session = session
        return state

    def _fence(self, state: State) -> None:
        if not state["lease"] or state["lease"]["session"] != self.session:
            raise LeaseRefused("The lease has passed on, so this session stops and publishes nothing more.")

    def _write(self, edit: Callable[[State], object], add: Sequence[Blob] = (), outcome: str | None = None) -> State:
        """Commit `edit` if this session still holds the lease, and extend it. An `outcome` ends it."""

        def fenced(state: State) -> None:
            self._fence(state)
            edit(state)
            now = self.relay.now()
            record = _ledger_record(state, self.session)
            record["seen"] = now
            record["last_step"] = current_step(state)
            record["stages"] = len(state["stages"])
            record["parts"] = parts_stored(state)
            if state["lease"]:
                state["lease"]["expires"] = now + self.seconds
            if outcome:
                end_lease(state, outcome)

        return self.relay.update(fenced, add)

    def renew(self) -> State:
        """Extend the lease: the heartbeat."""
        return self._write(lambda state: None)

    def release(self, outcome: str, halt: str | None = None) -> State:
        """Give up the lease. With a reason to `halt`, no session follows until the user resumes the run."""
        return self._write(lambda state: state.update({"halted": halt or state["halted"]}), outcome=outcome)

    def _upload(self, blob: Blob, file: Path) -> None:
        """Announce a file, and then send it. If the store is full, free what is retired and try once more."""
        state = self._write(lambda state: state.update({"uploading": blob}))
        try:
            self.relay.with_retries(lambda: self.relay.store.upload(blob["path"], file))
        except StoreFull:
            self.relay.prune(state)
            self.relay.with_retries(lambda: self.relay.store.upload(blob["path"], file))

    def store_parts(self, name: str, blob: Blob, file: Path) -> State:
        """Upload finished parts of a stage, for a successor to go on from."""
        self._upload(blob, file)

        def edit(state: State) -> None:
            state["uploading"] = None
            state["files"][name] = blob

        return self._write(edit, [blob])

    def publish(self, checkpoint: Checkpoint, file: Path, plateau: bool = False) -> State:
        """Upload a checkpoint, and make it current in a commit that also proves the lease."""
        blob = checkpoint["blob"]
        self._upload(blob, file)

        def edit(state: State) -> None:
            state["uploading"] = None
            earlier = [other for other in state["checkpoints"] if other["blob"] != blob]
            state["checkpoints"] = [checkpoint, *earlier[:1]]
            if plateau:
                state["plateau"] = checkpoint
            _record_loss(state, checkpoint)
            self._forget_purged(state)

        state = self._write(edit, [blob])
        paths = self._confirm_stored([blob])
        return self._free_storage(state, paths)

    def _forget_purged(self, state: State) -> None:
        """Drop from the retired blobs those that this session has purged, except for the latest few."""
        old = state["retired"][:-_RETIRED_KEPT]
        recent = state["retired"][-_RETIRED_KEPT:]
        state["retired"] = [blob for blob in old if blob["path"] not in self._purged] + recent

    def hand_in(self, stages: Sequence[str], files: dict[str, Blob]) -> State:
        """Record finished notebooks with their uploaded files."""
        state = commit_stages(self._write, stages, files)
        paths = self._confirm_stored(list(files.values()))
        return self._free_storage(state, paths)

    def _raise_if_replaced(self) -> None:
        """Raise `LeaseRefused` if the lease has passed on. Only a commit can prove that it has not, so this renews."""
        self.renew()

    def _confirm_stored(self, added: Sequence[Blob]) -> Collection[str]:
        """Check that the files just committed are in the store, and return every path that it holds."""
        paths = self.relay.with_retries(self.relay.store.read).paths
        if any(blob["path"] not in paths for blob in added):
            self._raise_if_replaced()  # then a successor may have removed the file, and the store is not at fault
            raise UserError(f"{self.relay.store.name} dropped a file from a commit; check the repo's settings.")
        return paths

    def _free_storage(self, state: State, paths: Collection[str]) -> State:
        """Purge the retired files, and squash if that is due. If the store is unavailable, both wait for next time."""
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
