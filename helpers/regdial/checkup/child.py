"""The process in which one check runs. It reads its request from a folder, and writes its result there."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from regdial.checkup import forecast, probes
from regdial.checkup.result import CheckResult
from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.settings import Settings

CheckFunction = Callable[[Settings, float], CheckResult | None]  # takes the seconds it has; only rank 0 has a result


def _check_vulkan(settings: Settings, seconds: float) -> CheckResult:
    from regdial.checkup import vulkan  # only this check needs the Vulkan backend

    return vulkan.check(settings, seconds)


def _forecast_dialogue(settings: Settings, seconds: float) -> CheckResult:
    from regdial.checkup import gru_forecast  # only this check needs the GRU and its packages

    return gru_forecast.speed(settings, seconds)


FUNCTIONS: dict[str, CheckFunction] = {
    "precision": probes.precision,
    "attention": probes.attention,
    "resume": probes.resume,
    "ranks": probes.ranks,
    "compile": probes.compilation,
    "vulkan": _check_vulkan,
    "dialogue": _forecast_dialogue,
    "speed": forecast.speed,
}


def run_requested_check(folder: Path) -> None:
    """Do the check that `folder` asks for, in this process or, if it calls `distributed.launch`, in each of those."""
    request = read_json(folder / "request.json")
    settings = Settings(**request["settings"])
    seconds = request["deadline"] - time.time()
    result_file = folder / "result.json"
    try:
        result = FUNCTIONS[request["check"]](settings, seconds)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        if not result_file.exists():  # the first rank to fail knows the cause
            first_line = cause.strip().splitlines()[0]
            write_json(result_file, asdict(CheckResult("failed", first_line)))
        raise
    if result:
        write_json(result_file, asdict(result))
