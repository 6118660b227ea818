"""A session's training: the ordinary loop, with its checkpoints and shards in the store. This module loads torch."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path

from regdial.errors import notice
from regdial.relay.bundles import Damaged, receive, send_outputs
from regdial.relay.keeper import LeaseKeeper
from regdial.relay.state import Relay, State
from regdial.runs.folder import Run
from regdial.tracks import train
from regdial.training.checkpoints import BEST
from regdial.training.loop import Control
from regdial.training.progress import Progress


def _fetch_checkpoint(relay: Relay, state: State, home: Path) -> None:
    """Download the newest whole checkpoint into `home`, with the best one if that travelled inside it."""
    for checkpoint in state["checkpoints"]:
        folder = home / f"step_{checkpoint['step']:08}"
        try:
            receive(relay, checkpoint["blob"], folder)
        except Damaged:
            if checkpoint is state["checkpoints"][-1]:
                raise
            notice(f"The checkpoint of step {checkpoint['step']:,} is damaged in the store; taking the one before.")
            continue
        if (folder / BEST).exists():
            (folder / BEST).rename(home / BEST)
        return


class _RelayControl(Control):
    """Ties the training loop to the session: when to stop, where checkpoints go, and where shards come from."""

    def __init__(self, keeper: LeaseKeeper, run: Run) -> None:
        self._keeper = keeper
        self._run = run
        self._files = keeper.state["files"]
        self._has_stepped = False
        self._fetching = threading.Lock()

    def should_stop(self) -> bool:
        if not self._has_stepped:  # however short the session, it makes a step
            self._has_stepped = True
            return False
        return self._keeper.stop_reason() is not None

    def should_decay(self) -> bool:
        return self._keeper.state["decay"]

    def saved(self, folder: Path, progress: Progress) -> None:
        self._keeper.submit(folder, progress)

    def shard(self, path: Path) -> None:
        with self._fetching:
            if not path.exists():
                receive(self._keeper.lease.relay, self._files[f"shards/{path.name}"], self._run.folder)


def train_and_hand_in(keeper: LeaseKeeper, run: Run) -> None:
    """Train from the stored checkpoint until the session must stop, and hand in a finished model."""
    relay = keeper.lease.relay
    _fetch_checkpoint(relay, keeper.state, run / "checkpoints")
    try:
        progress = train(run, _RelayControl(keeper, run))
    finally:
        keeper.drain()  # what was saved before a crash is still good
    if progress.finished:
        with redirect_stdout(io.StringIO()):
            run.finish("06")
        files = send_outputs(relay, keeper.state, run, ["06"])
        keeper.state = keeper.lease.hand_in(["06"], files)
