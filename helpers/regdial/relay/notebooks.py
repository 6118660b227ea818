"""A session's notebooks. While one runs, the parts that it finishes go to the store, for a successor to go on from."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from regdial.errors import UserError
from regdial.files import files_under, remove
from regdial.relay.bundles import bundled, grouped, send_outputs
from regdial.relay.hold import Hold
from regdial.relay.state import LAST_READER
from regdial.relay.stores import Unavailable
from regdial.runs.folder import Run
from regdial.runs.resuming import finished_parts

_LONGEST_WAIT_SECONDS = 600  # between uploads of parts


def _send_parts(hold: Hold, run: Run, stage: str, sent: set[Path]) -> None:
    """Upload the finished parts whose folders are not in `sent`, and add them to it."""
    pins = files_under(run / "hub_revisions.json")  # a successor must read the same revision of each dataset
    with suppress(FileNotFoundError, Unavailable):  # the stage is gathering its parts, or they go next time
        for files in grouped(files for folder, files in finished_parts(run.folder).items() if folder not in sent):
            salt = hold.lease.relay.nonce()
            with bundled(hold.state["run"], f"work_{stage}", run.folder, pins + files, salt) as (blob, zipped):
                hold.state = hold.lease.keep(f"work/{stage}/{salt}", blob, zipped)
            sent.update(file.parent for file in files)


def _run_notebook(hold: Hold, run: Run, stage: str) -> int:
    """Its exit code. It runs in a child process, since a notebook cannot be asked to stop."""
    sent, seconds = set(finished_parts(run.folder)), min(run.settings.checkpoint_seconds, _LONGEST_WAIT_SECONDS)
    command = [sys.executable, "-P", "-m", "regdial", "run", f"--out={run.folder}", "--only", stage]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        try:
            due = time.monotonic() + seconds
            while child.poll() is None and not hold.stop_reason():
                if time.monotonic() > due:
                    _send_parts(hold, run, stage, sent)
                    due = time.monotonic() + seconds
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.5)
        finally:
            child.terminate()
    if child.returncode and not hold.failure:
        _send_parts(hold, run, stage, sent)
    return child.returncode


def run_notebooks(hold: Hold, run: Run, stages: Sequence[str]) -> None:
    """Run and hand in those of `stages` that the store lacks, until the session must stop."""
    for stage in (stage for stage in stages if stage in run.stages and stage not in hold.state["stages"]):
        if not (failed := _run_notebook(hold, run, stage)):
            for path in (path for path, reader in LAST_READER.items() if reader == stage):
                remove(run / path)  # to make room on the disk for the next stage
            hold.state = hold.lease.hand_in([stage], send_outputs(hold.lease.relay, hold.state, run, [stage]))
        if hold.stop_reason():
            return
        if failed:
            raise UserError(f"notebook {stage} failed; its message is in the session's log.")
