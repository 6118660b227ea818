"""One session: check the device, claim the lease, do what the run needs, and leave it ready for the next."""

import io
import os
import platform as machine
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from regdial.errors import UserError, notice
from regdial.files import digest, remove
from regdial.redaction import redact
from regdial.relay.bundles import Damaged, receive, restore, send_outputs
from regdial.relay.hold import Hold
from regdial.relay.launching import Platform
from regdial.relay.lease import Lease, LeaseRefused
from regdial.relay.notebooks import run_notebooks
from regdial.relay.state import Relay, State, current_step, next_job, settings_of
from regdial.relay.stores import StoreFull
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.training.progress import Progress

_Check = Callable[[], str | None]
_NOTEBOOKS = {"prepare": ("01", "02", "03", "04"), "export": ("07", "08")}
_WAIT_SECONDS = 60  # a lease this close to its end is waited for


@contextmanager
def _interruptions() -> Iterator[_Check]:
    """Yield a check for a dead parent, Ctrl-C or SIGTERM. A second signal acts as usual."""
    parent, caught = os.getppid(), []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, usual[number])

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {int(number): signal.signal(number, catch) for number in numbers}

    def check() -> str | None:
        orphaned = os.getppid() != parent or (parent > 0 and not psutil.pid_exists(parent))
        return "interrupted" if caught else "its parent died" if orphaned else None

    try:
        yield check
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _claim(lease: Lease, platform: Platform, state: State) -> State:
    here = digest(machine.node())[:12]

    def dead(process: str) -> bool:
        where, _, pid = process.partition(":")
        return where == here and not psutil.pid_exists(int(pid))

    held, now = state["lease"], lease.relay.now()
    if held and not dead(held["process"]) and 0 < held["expires"] - now <= _WAIT_SECONDS:
        lease.relay.sleep(held["expires"] - now + 0.05)
    return lease.claim(platform.jobs, f"{here}:{os.getpid()}" if platform.name == "local" else "", dead)


def _check_device(settings: Settings, promised: bool) -> None:
    """A push can land on a machine without its accelerator, or on one that this build of torch cannot drive."""
    import torch

    from regdial.training import devices

    device = devices.choose(settings)
    if promised and device.torch.type == "xla" and "TPU" not in device.name:
        raise UserError("this session was given no TPU; try again later, or start with --platform kaggle-gpu.")
    try:
        torch.ones(2, device=device.torch).sum().item()
    except RuntimeError as error:
        raise UserError(f"{device.name} fails at its first operation ({error}); choose another platform.") from None


def _train(hold: Hold, run: Run) -> None:
    from regdial.tracks import train
    from regdial.training.loop import Control

    relay, state = hold.lease.relay, hold.state
    for checkpoint in state["checkpoints"]:
        try:
            receive(relay, checkpoint["blob"], run / f"checkpoints/step_{checkpoint['step']:08}")
            break
        except Damaged:
            if checkpoint is state["checkpoints"][-1]:
                raise
            notice(f"The checkpoint of step {checkpoint['step']:,} is damaged in the store; taking the one before.")

    class Relayed(Control):
        asked = 0

        def should_stop(self) -> bool:
            self.asked += 1
            return self.asked > 1 and hold.stop_reason() is not None  # however short the session, it makes a step

        def should_decay(self) -> bool:
            return hold.state["decay"]

        def saved(self, folder: Path, progress: Progress) -> None:
            hold.submit(folder, progress)

        def shard(self, path: Path) -> None:
            with fetching:
                if not path.exists():
                    receive(relay, state["files"][f"shards/{path.name}"], run.folder)

    fetching = threading.Lock()
    try:
        progress = train(run, Relayed())
    finally:
        hold.drain()  # what was saved before a crash is still good
    if progress.finished:
        with redirect_stdout(io.StringIO()):
            run.finish("06")
        hold.state = hold.lease.hand_in(["06"], send_outputs(relay, state, run, ["06"]))


def _sweep(run: str) -> None:
    """Delete the scratch folders of this run's ended sessions, now that the store holds something newer."""
    for folder in Path(tempfile.gettempdir()).glob(f"regdial-{run}-*"):
        with suppress(Timeout, OSError):
            with FileLock(folder / "lock", timeout=0):
                pass
            remove(folder)


def _hold_lease(relay: Relay, platform: Platform, session: str, seconds: float, interrupted: _Check) -> str:
    state = relay.read()
    lease = Lease(relay, settings_of(state).lease_seconds, platform.name, session)
    state = _claim(lease, platform, state)
    notice(f"Session {lease.session} holds the lease, from step {current_step(state):,}.")
    scratch = Path(tempfile.mkdtemp(prefix=f"regdial-{state['run']}-"))
    try:
        with FileLock(scratch / "lock"), closing(Hold(lease, state, scratch / "outbox", seconds, interrupted)) as hold:
            run = restore(relay, state, scratch / "run")
            if (job := next_job(state)) in _NOTEBOOKS:
                run_notebooks(hold, run, _NOTEBOOKS[job])
            if next_job(hold.state) == "train" and "train" in platform.jobs:
                _train(hold, run)
            hold.drain()
            outcome = "done" if next_job(hold.state) not in platform.jobs else hold.stop_reason() or "done"
        state = lease.release(outcome)
    except BaseException as error:
        with suppress(UserError):
            lease.release(f"failed: {redact(str(error)):.300}", str(error) if isinstance(error, StoreFull) else None)
        if any((scratch / "outbox").glob("*")) and not isinstance(error, LeaseRefused):
            notice(f"The checkpoint that could not be published is kept in {scratch / 'run/checkpoints'}.")
        else:
            remove(scratch)
        raise
    _sweep(state["run"])
    return f"Session {lease.session} ended at step {current_step(state):,}: {outcome}."


def work(relay: Relay, platform: Platform, session: str = "", seconds: float = 0) -> None:
    """Run one session of at most `seconds` (0: the platform's limit), and print how it ended."""
    with _interruptions() as interrupted:
        state = relay.read()
        settings, job = settings_of(state), next_job(state)
        if job not in platform.jobs:
            over = "The run is finished; `regdial relay fetch` downloads it."
            return print(over if "06" in state["stages"] else f"The run has no work for a {platform.name} session yet.")
        seconds = min(limit for limit in (seconds, settings.session_seconds, platform.limit_seconds) if limit)

        from regdial.checkup import runner as checkup
        from regdial.training import devices, distributed

        if job == "train" and not distributed.under_torchrun() and devices.device_type(settings) == "cuda":
            began = time.monotonic()
            checkup.require_vital_checks(settings)  # before the lease is claimed, and hours of quota are spent
            seconds = max(seconds - (time.monotonic() - began), 1)
        if job == "train" and "WORLD_SIZE" not in os.environ and (count := distributed.choose_world_size(settings)) > 1:
            options = {"store": relay.store.name, "platform": platform.name, "session": session, "seconds": seconds}
            return distributed.launch(count, ["relay", "work", *(f"--{key}={value}" for key, value in options.items())])
        with distributed.process_group() as leading:
            if leading and "train" in platform.jobs:
                promised = settings.device == "auto" and platform.device != "auto"
                _check_device(replace(settings, device=platform.device) if promised else settings, promised)
            try:
                if leading:
                    print(_hold_lease(relay, platform, session, seconds, interrupted))
            except LeaseRefused as refusal:
                print(refusal)
