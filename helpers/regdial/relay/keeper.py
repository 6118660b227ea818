"""What runs beside the work while a session holds the lease: the heartbeat, the uploads and the watch on the clock."""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from regdial.errors import notice
from regdial.files import files_under, remove, sha256
from regdial.relay.bundles import temporary_bundle
from regdial.relay.lease import Lease
from regdial.relay.state import Checkpoint, State
from regdial.relay.stores import Unavailable
from regdial.training.checkpoints import BEST
from regdial.training.progress import Progress

_LEAST_PATIENCE_SECONDS = 60.0
_MARGIN_SECONDS = 900.0


def _link_files(source: Path, target: Path) -> None:
    """Links keep the bytes until the upload, whatever the training loop does with `source` meanwhile."""
    for file in files_under(source):
        target.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file, target / file.name)
        except OSError:  # not every file system has links
            shutil.copyfile(file, target / file.name)


class _Waiting(NamedTuple):
    """A checkpoint in the outbox."""

    folder: Path
    facts: dict
    plateau: bool


class LeaseKeeper:
    """Renews a lease and uploads checkpoints, in two threads, for a session of at most `seconds`.

    `interrupted` names an outside reason to stop, such as a dead parent.
    """

    def __init__(
        self, lease: Lease, state: State, outbox: Path, seconds: float, interrupted: Callable[[], str | None]
    ) -> None:
        self.lease = lease
        self.state = state
        self.failure: Exception | None = None
        self._outbox = outbox
        self._seconds = seconds
        self._interrupted = interrupted
        self._began = time.monotonic()
        self._failing_since: dict[Callable, float] = {}  # uploads can fail while heartbeats get through
        self._patience = max(lease.seconds, _LEAST_PATIENCE_SECONDS)
        self._slowest_upload = 0.0
        self._waiting: list[_Waiting] = []  # the first is being uploaded
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=loop, daemon=True) for loop in (self._send_heartbeats, self._upload_checkpoints)
        ]
        for thread in self._threads:
            thread.start()

    def stop_reason(self) -> str | None:
        """Why the work should save and end now. The margin leaves time for an upload in progress and the last one."""
        margin = max(min(_MARGIN_SECONDS, self._seconds / 10), 3 * self._slowest_upload)
        if time.monotonic() - self._began > self._seconds - margin:
            return "out of time"
        return "failed" if self.failure else self._interrupted()

    def _attempt(self, write: Callable[[], State]) -> bool:
        """Whether `write` succeeded. An outage is borne for as long as a lease; any other failure ends the session."""
        try:
            self.state = write()
            self._failing_since.pop(write, None)
            return True
        except Exception as error:
            first_failure = self._failing_since.setdefault(write, time.monotonic())
            failing_seconds = time.monotonic() - first_failure
            if not isinstance(error, Unavailable) or failing_seconds > self._patience:
                with self._changed:
                    self.failure = self.failure or error
                    self._changed.notify_all()
            return False

    def _send_heartbeats(self) -> None:
        overdue = math.inf
        while not self._closed.wait(self.lease.seconds / 3):
            if not self.failure:
                self._attempt(self.lease.renew)
            if self._interrupted():
                overdue = min(overdue, time.monotonic() + self._patience)
            if time.monotonic() > min(overdue, self._began + self._seconds + self._patience):
                notice("The session did not stop when it was told to; the lease is left to expire.")
                os._exit(1)  # a hung device would otherwise keep the lease alive for ever

    def submit(self, folder: Path, progress: Progress) -> None:
        """Queue a checkpoint and return at once. It replaces any that is still waiting, except the plateau's.

        If the track keeps a best checkpoint, that travels inside this one, so that the two always belong together.
        """
        linked = self._outbox / self.lease.relay.nonce()
        _link_files(folder, linked)
        _link_files(folder.with_name(BEST), linked / BEST)
        names = ("step", "tokens_seen", "total_steps", "decay_start", "rollbacks", "tokens_per_second")
        facts = {name: getattr(progress, name) for name in names}
        facts["loss"] = progress.loss if progress.loss is not None and math.isfinite(progress.loss) else None
        with self._changed:
            for stale in [entry for entry in self._waiting[1:] if not entry.plateau]:
                self._waiting.remove(stale)
                remove(stale.folder)
            self._waiting.append(_Waiting(linked, facts, folder.name == "plateau"))
            self._changed.notify_all()

    def _publish(self) -> State:
        began = time.monotonic()
        folder, facts, plateau = self._waiting[0]
        files = files_under(folder)
        label = f"step_{facts['step']:08}"
        salt = self.lease.relay.nonce()
        with temporary_bundle(self.state["run"], label, folder, files, salt, self._outbox) as (blob, zipped):
            checkpoint = Checkpoint(blob=blob, weights_sha256=sha256(folder / "weights.safetensors"), **facts)  # type: ignore[typeddict-item]
            state = self.lease.publish(checkpoint, zipped, plateau)
        upload_seconds = min(time.monotonic() - began, _MARGIN_SECONDS)
        self._slowest_upload = max(self._slowest_upload, upload_seconds)
        return state

    def _upload_checkpoints(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
            if self.failure or self._closed.is_set():
                return
            if self._attempt(self._publish):
                with self._changed:
                    remove(self._waiting.pop(0).folder)
                    self._changed.notify_all()

    def drain(self) -> None:
        """Wait until every queued checkpoint is published, or raise what prevents it."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting or self.failure)
        if self.failure:
            raise self.failure

    def close(self) -> None:
        """Stop both threads, without waiting for the queue."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(5)
