"""One session: check the device, claim the lease, do what the run needs, and leave it ready for the next."""

import os
import platform as machine
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from regdial.errors import UserError, notice
from regdial.files import digest, remove
from regdial.redaction import redact
from regdial.relay.bundles import restore
from regdial.relay.keeper import LeaseKeeper
from regdial.relay.launching import Platform
from regdial.relay.lease import Lease, LeaseRefused
from regdial.relay.notebooks import run_notebooks
from regdial.relay.state import PREPARATION_STAGES, Relay, State, current_step, next_job, settings_of
from regdial.relay.stores import StoreFull
from regdial.runs.folder import Run
from regdial.settings import Settings

_Check = Callable[[], str | None]
_NOTEBOOKS = {"prepare": PREPARATION_STAGES, "export": ("07", "08")}
_WAIT_SECONDS = 60  # a lease this close to its end is waited for


@contextmanager
def _watch_for_interruptions() -> Iterator[_Check]:
    """Yield a check for a dead parent, Ctrl-C or SIGTERM. A second signal acts as usual."""
    parent = os.getppid()
    caught = []
    usual_handlers: dict[int, Any] = {}

    def catch(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, usual_handlers[number])

    def check() -> str | None:
        if caught:
            return "interrupted"
        if os.getppid() != parent or (parent > 0 and not psutil.pid_exists(parent)):
            return "its parent died"
        return None

    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for kind in (signal.SIGINT, signal.SIGTERM):
            usual_handlers[kind] = signal.signal(kind, catch)
    try:
        yield check
    finally:
        for number, handler in usual_handlers.items():
            signal.signal(number, handler)


def _claim(lease: Lease, platform: Platform, state: State) -> State:
    """Claim the lease: at once if its holder was a process on this machine that has died."""
    here = digest(machine.node())[:12]

    def is_dead(process: str) -> bool:
        where, _, pid = process.partition(":")
        return where == here and not psutil.pid_exists(int(pid))

    holder = state["lease"]
    if holder and not is_dead(holder["process"]):
        seconds_left = holder["expires"] - lease.relay.now()
        if 0 < seconds_left <= _WAIT_SECONDS:
            lease.relay.sleep(seconds_left + 0.05)
    process = f"{here}:{os.getpid()}" if platform.name == "local" else ""
    return lease.claim(platform.jobs, process, is_dead)


def _check_device(settings: Settings, platform: Platform) -> None:
    """A push can land on a machine without its accelerator, or on one that this build of torch cannot drive."""
    import torch

    from regdial.training import devices

    promised = settings.device == "auto" and platform.device != "auto"
    if promised:
        settings = replace(settings, device=platform.device)
    device = devices.choose(settings)
    if promised and device.torch.type == "xla" and "TPU" not in device.name:
        raise UserError("this session was given no TPU; try again later, or start with --platform kaggle-gpu.")
    try:
        torch.ones(2, device=device.torch).sum().item()
    except RuntimeError as error:
        raise UserError(f"{device.name} fails at its first operation ({error}); choose another platform.") from None


def _delete_scratch_folders(run: str) -> None:
    """Delete the scratch folders of this run's ended sessions, now that the store holds something newer."""
    for folder in Path(tempfile.gettempdir()).glob(f"regdial-{run}-*"):
        with suppress(Timeout, OSError):
            with FileLock(folder / "lock", timeout=0):
                pass
            remove(folder)


def _do_jobs(keeper: LeaseKeeper, run: Run, platform: Platform) -> str:
    """Do what the run needs and `platform` can, for as long as the session may. Return the ledger's outcome."""
    job = next_job(keeper.state)
    if job in _NOTEBOOKS:
        run_notebooks(keeper, run, _NOTEBOOKS[job])
    if next_job(keeper.state) == "train" and "train" in platform.jobs:
        from regdial.relay.training import train_and_hand_in

        train_and_hand_in(keeper, run)
    keeper.drain()
    if next_job(keeper.state) not in platform.jobs:
        return "done"
    return keeper.stop_reason() or "done"


def _release_after_failure(lease: Lease, error: BaseException, scratch: Path) -> None:
    """Record the failure, and delete the scratch folder unless it holds a checkpoint that the store lacks."""
    halt = str(error) if isinstance(error, StoreFull) else None
    with suppress(UserError):
        lease.release(f"failed: {redact(str(error)):.300}", halt)
    if any((scratch / "outbox").glob("*")) and not isinstance(error, LeaseRefused):
        notice(f"The checkpoint that could not be published is kept in {scratch / 'run/checkpoints'}.")
    else:
        remove(scratch)


def _work_under_lease(relay: Relay, platform: Platform, session: str, seconds: float, interrupted: _Check) -> str:
    """Claim the lease, work in a scratch folder, release the lease, and say how the session ended."""
    state = relay.read()
    lease = Lease(relay, settings_of(state).lease_seconds, platform.name, session)
    state = _claim(lease, platform, state)
    notice(f"Session {lease.session} holds the lease, from step {current_step(state):,}.")
    scratch = Path(tempfile.mkdtemp(prefix=f"regdial-{state['run']}-"))
    try:
        with (
            FileLock(scratch / "lock"),
            closing(LeaseKeeper(lease, state, scratch / "outbox", seconds, interrupted)) as keeper,
        ):
            run = restore(relay, state, scratch / "run")
            outcome = _do_jobs(keeper, run, platform)
        state = lease.release(outcome)
    except BaseException as error:
        _release_after_failure(lease, error, scratch)
        raise
    _delete_scratch_folders(state["run"])
    return f"Session {lease.session} ended at step {current_step(state):,}: {outcome}."


def _run_session(relay: Relay, platform: Platform, state: State, session: str, seconds: float, stop: _Check) -> None:
    """Check the machine, and then work on it, with a process for each device if there are several."""
    from regdial.checkup import runner as checkup
    from regdial.training import devices, distributed

    settings = settings_of(state)
    will_train = next_job(state) == "train"
    if will_train and not distributed.under_torchrun() and devices.device_type(settings) == "cuda":
        began = time.monotonic()
        checkup.require_vital_checks(settings)  # before the lease is claimed, and hours of quota are spent
        seconds = max(seconds - (time.monotonic() - began), 1)
    if will_train and "WORLD_SIZE" not in os.environ:
        world_size = distributed.choose_world_size(settings)
        if world_size > 1:
            options = {"store": relay.store.name, "platform": platform.name, "session": session, "seconds": seconds}
            distributed.launch(world_size, ["relay", "work", *(f"--{key}={value}" for key, value in options.items())])
            return
    with distributed.process_group() as is_leader:
        if not is_leader:
            return
        if "train" in platform.jobs:
            _check_device(settings, platform)
        try:
            print(_work_under_lease(relay, platform, session, seconds, stop))
        except LeaseRefused as refusal:
            print(refusal)


def work(relay: Relay, platform: Platform, session: str = "", seconds: float = 0) -> None:
    """Run one session of at most `seconds` (0: the platform's limit), and print how it ended."""
    with _watch_for_interruptions() as interrupted:
        state = relay.read()
        if next_job(state) in platform.jobs:
            limits = (seconds, settings_of(state).session_seconds, platform.limit_seconds)
            seconds = min(limit for limit in limits if limit)
            _run_session(relay, platform, state, session, seconds, interrupted)
        elif "06" in state["stages"]:
            print("The run is finished; `regdial relay fetch` downloads it.")
        else:
            print(f"The run has no work for a {platform.name} session yet.")
