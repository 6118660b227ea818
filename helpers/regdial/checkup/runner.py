"""`regdial check`: try this machine before a long run is spent on it. Nothing here loads torch.

Each check has a process of its own and a share of the time, so one that hangs or crashes does not stop the rest.
"""

import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from regdial.errors import UserError, notice
from regdial.files import read_json, write_json
from regdial.places import child_environment
from regdial.redaction import redact
from regdial.settings import Settings

SECONDS = 290.0  # for all checks together; what one leaves over goes to those after it


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "failed", "skipped"]
    says: str
    facts: dict[str, Any] = field(default_factory=dict)  # for --json
    log: str = field(default="", compare=False)  # what the check's process printed, such as a traceback


@dataclass(frozen=True)
class Check:
    code: str  # "module:name" of a function from the settings and the seconds it has to a `Finding`
    share: int  # of the time
    vital: bool = False  # whether a relay session gives up when it fails


CHECKS = {
    "precision": Check("checkup.probes:precision", share=3, vital=True),  # it also pays for the first, cold imports
    "attention": Check("checkup.probes:attention", share=1, vital=True),
    "resume": Check("checkup.probes:resume", share=1, vital=True),
    "ranks": Check("checkup.probes:ranks", share=2, vital=True),
    "compile": Check("checkup.probes:compilation", share=4),
    "vulkan": Check("checkup.vulkan:check", share=1),
    "dialogue": Check("checkup.gru_forecast:speed", share=1),
    "speed": Check("checkup.forecast:speed", share=4),
}


def run_inside(folder: Path) -> None:
    """Do the check that `folder` asks for, in this process or, if it calls `distributed.launch`, in each of those."""
    asked = read_json(folder / "asked.json")
    settings, seconds = Settings(**asked["settings"]), asked["until"] - time.time()
    try:
        finding = pkgutil.resolve_name(asked["code"])(settings, seconds)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        if not (folder / "finding.json").exists():  # the first rank to fail knows the cause
            write_json(folder / "finding.json", asdict(Finding("failed", cause.strip().splitlines()[0])))
        raise
    if finding:
        write_json(folder / "finding.json", asdict(finding))


def _run_apart(check: Check, settings: Settings, seconds: float) -> Finding:
    import psutil  # every command imports this module, and the relay's tick runs without psutil

    with tempfile.TemporaryDirectory(prefix="regdial-check-", ignore_cleanup_errors=True) as name:
        folder, command = Path(name), [sys.executable, "-m", "regdial", "check", "--inside", name]
        asked = {"code": f"regdial.{check.code}", "settings": asdict(settings), "until": time.time() + seconds}
        write_json(folder / "asked.json", asked)
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(command, stdout=log, stderr=log, env=child_environment())
        try:
            code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return Finding("failed", f"it hung, or is very slow: no result after {seconds:.0f} s.")
        finally:
            if child.poll() is None:
                for process in [*psutil.Process(child.pid).children(recursive=True), child]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                child.wait()
        printed = redact((folder / "log").read_text(encoding="utf-8", errors="replace").strip())
        if (folder / "finding.json").exists():
            found = read_json(folder / "finding.json")
            return Finding(found["status"], found["says"], found["facts"], printed)
        last = printed.splitlines()[-1:]
        return Finding("failed", " ".join([f"its process crashed with exit code {code}.", *last]), log=printed)


def run_checks(
    settings: Settings, names: Sequence[str] = (), seconds: float = SECONDS
) -> Iterator[tuple[str, Finding]]:
    """The finding of each of `names`, or of every check, as soon as it is there."""
    waiting, until = [name for name in CHECKS if name in names or not names], time.monotonic() + seconds
    while waiting:
        share = CHECKS[waiting[0]].share / sum(CHECKS[name].share for name in waiting)
        yield waiting[0], _run_apart(CHECKS[waiting[0]], settings, share * (until - time.monotonic()))
        del waiting[0]


def line(name: str, finding: Finding) -> str:
    return f"{name:<10} {finding.status:<8} {finding.says}"


def require_vital_checks(settings: Settings) -> None:
    """Run the vital checks, and raise at the first that fails."""
    for name, finding in run_checks(settings, [name for name, check in CHECKS.items() if check.vital]):
        notice(line(name, finding))
        if finding.status == "failed":
            if finding.log:
                notice(finding.log)
            raise UserError(f"this machine fails the {name} check, so no training was started: {finding.says}")
