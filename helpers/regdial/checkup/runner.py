"""`regdial check`: try this machine before a long run is spent on it. Nothing here loads torch.

Each check has a process of its own (`child.py`) and a share of the time, so one that hangs or crashes does not stop the
rest.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from regdial.checkup.result import CheckResult
from regdial.errors import UserError, notice
from regdial.files import read_json, write_json
from regdial.places import child_environment
from regdial.redaction import redact
from regdial.settings import Settings

SECONDS = 290.0  # for all checks together; what one leaves over goes to those after it
CHILD_COMMAND = [sys.executable, "-m", "regdial", "check", "--inside"]  # followed by the request's folder


@dataclass(frozen=True)
class Check:
    share: int  # of the time
    vital: bool = False  # whether a relay session gives up when it fails


CHECKS = {  # `child.FUNCTIONS` has the code of each
    "precision": Check(share=3, vital=True),  # it also pays for the first, cold imports
    "attention": Check(share=1, vital=True),
    "resume": Check(share=1, vital=True),
    "ranks": Check(share=2, vital=True),
    "compile": Check(share=4),
    "vulkan": Check(share=1),
    "dialogue": Check(share=1),
    "speed": Check(share=4),
}


def _kill_with_descendants(child: subprocess.Popen) -> None:
    import psutil  # every command imports this module, and the relay's tick runs without psutil

    for process in [*psutil.Process(child.pid).children(recursive=True), child]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    child.wait()


def _read_result(folder: Path, exit_code: int) -> CheckResult:
    log = redact((folder / "log").read_text(encoding="utf-8", errors="replace").strip())
    if (folder / "result.json").exists():
        result = read_json(folder / "result.json")
        return CheckResult(result["status"], result["says"], result["facts"], log)
    says = f"its process crashed with exit code {exit_code}."
    if log:
        says += f" {log.splitlines()[-1]}"
    return CheckResult("failed", says, log=log)


def run_in_child(name: str, settings: Settings, seconds: float) -> CheckResult:
    """Run one check in a process of its own, which is killed after `seconds`."""
    with tempfile.TemporaryDirectory(prefix="regdial-check-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        request = {"check": name, "settings": asdict(settings), "deadline": time.time() + seconds}
        write_json(folder / "request.json", request)
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen([*CHILD_COMMAND, scratch], stdout=log, stderr=log, env=child_environment())
        try:
            exit_code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return CheckResult("failed", f"it hung, or is very slow: no result after {seconds:.0f} s.")
        finally:
            if child.poll() is None:
                _kill_with_descendants(child)
        return _read_result(folder, exit_code)


def run_checks(
    settings: Settings, names: Sequence[str] = (), seconds: float = SECONDS
) -> Iterator[tuple[str, CheckResult]]:
    """Yield the result of each of `names`, or of every check, as soon as it is there."""
    deadline = time.monotonic() + seconds
    chosen = [name for name in CHECKS if name in names or not names]
    shares_left = sum(CHECKS[name].share for name in chosen)
    for name in chosen:
        fraction = CHECKS[name].share / shares_left
        yield name, run_in_child(name, settings, fraction * (deadline - time.monotonic()))
        shares_left -= CHECKS[name].share


def format_result(name: str, result: CheckResult) -> str:
    return f"{name:<10} {result.status:<8} {result.says}"


def require_vital_checks(settings: Settings) -> None:
    """Run the vital checks, and raise at the first that fails."""
    vital = [name for name, check in CHECKS.items() if check.vital]
    for name, result in run_checks(settings, vital):
        notice(format_result(name, result))
        if result.status == "failed":
            if result.log:
                notice(result.log)
            raise UserError(f"this machine fails the {name} check, so no training was started: {result.says}")
