"""A session's notebooks. While one runs, the parts that it finishes go to the store, for a successor to go on from."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from regdial.errors import UserError
from regdial.files import files_under, remove
from regdial.relay.bundles import group_into_bundles, send_outputs, temporary_bundle
from regdial.relay.keeper import LeaseKeeper
from regdial.relay.state import LAST_READER
from regdial.relay.stores import Unavailable
from regdial.runs.folder import Run
from regdial.runs.resuming import finished_parts

_LONGEST_WAIT_SECONDS = 600  # between uploads of parts


def _send_bundle(keeper: LeaseKeeper, run: Run, stage: str, files: list[Path]) -> None:
    """Zip `files`, and store them as finished parts of `stage`."""
    salt = keeper.lease.relay.nonce()  # random digits that make the zip's bytes and name unique; `bundles` says why
    bundle = temporary_bundle(keeper.state["run"], f"work_{stage}", run.folder, files, salt)
    with bundle as (blob, zipped):
        keeper.state = keeper.lease.store_parts(f"work/{stage}/{salt}", blob, zipped)


def _send_parts(keeper: LeaseKeeper, run: Run, stage: str, sent: set[Path]) -> None:
    """Upload the finished parts whose folders are not in `sent`, and add them to it."""
    pins = files_under(run / "hub_revisions.json")  # a successor must read the same revision of each dataset
    with suppress(FileNotFoundError, Unavailable):  # the stage is gathering its parts, or they go next time
        unsent = [files for folder, files in finished_parts(run.folder).items() if folder not in sent]
        for files in group_into_bundles(unsent):
            _send_bundle(keeper, run, stage, pins + files)
            sent.update(file.parent for file in files)


def _run_notebook(keeper: LeaseKeeper, run: Run, stage: str) -> int:
    """Run one notebook and return its exit code. It gets a process of its own, since it cannot be asked to stop."""
    sent = set(finished_parts(run.folder))
    seconds = min(run.settings.checkpoint_seconds, _LONGEST_WAIT_SECONDS)
    command = [sys.executable, "-P", "-m", "regdial", "run", f"--out={run.folder}", "--only", stage]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        try:
            due = time.monotonic() + seconds
            while child.poll() is None and not keeper.stop_reason():
                if time.monotonic() > due:
                    _send_parts(keeper, run, stage, sent)
                    due = time.monotonic() + seconds
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.5)
        finally:
            child.terminate()
    if child.returncode and not keeper.failure:
        _send_parts(keeper, run, stage, sent)
    return child.returncode


def _hand_in(keeper: LeaseKeeper, run: Run, stage: str) -> None:
    """Put the outputs of a finished stage in the store."""
    for path, last_reader in LAST_READER.items():
        if last_reader == stage:
            remove(run / path)  # to make room on the disk for the next stage
    files = send_outputs(keeper.lease.relay, keeper.state, run, [stage])
    keeper.state = keeper.lease.hand_in([stage], files)


def run_notebooks(keeper: LeaseKeeper, run: Run, stages: Sequence[str]) -> None:
    """Run and hand in those of `stages` that the store lacks, until the session must stop."""
    for stage in stages:
        if stage not in run.stages or stage in keeper.state["stages"]:
            continue
        succeeded = _run_notebook(keeper, run, stage) == 0
        if succeeded:
            _hand_in(keeper, run, stage)
        if keeper.stop_reason():
            return
        if not succeeded:
            raise UserError(f"notebook {stage} failed; its message is in the session's log.")
