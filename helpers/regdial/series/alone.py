"""What lets a notebook run by itself: it takes its run from an attached output, and builds what is still lacking."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from regdial.errors import UserError, notice
from regdial.files import files_under, read_json
from regdial.places import run_folder
from regdial.runs.folder import Run
from regdial.runs.request import stored_request
from regdial.series.attached import Attached, copy_file, file_names, folders_holding, reading
from regdial.settings import PROFILES
from regdial.status import STATUS_FILE
from regdial.tracks import shape_of

# Rough rates, for a forecast. The first of each pair is for two CPU cores, and the second for two T4s.
_PARAMETER_TOKENS_A_SECOND = (2.4e6 * 3.7e6 / 540, 125.9e6 * 14_000)  # our `quick` run; a published 125M run
_DOCUMENTS_A_SECOND = 4000  # in each of notebooks 01 and 04
_DOCUMENT_BYTES = 100
_BASE_PARAMETERS = 135e6  # of the usual base; asking for another's would mean a download
_NOTEBOOK_SECONDS = 15
_REQUEST_SECONDS = 0.5  # in notebook 07
SESSION_SECONDS = 12 * 3600


def _reach(folder: Attached) -> tuple[bool, int, str]:
    """How far a run has got, in a form that sorts."""
    stamps = file_names(folder / "stamps")
    checkpoints = [name.parts[0] for name in file_names(folder / "checkpoints") if name.parts[0].startswith("step_")]
    return (folder / "run.json").is_file(), len(stamps), max(checkpoints, default="")


def _attached_runs(profile: str) -> list[tuple[Attached, str]]:
    """The folder and profile of each attached run of `profile`; with none named, of those of the main series."""
    runs = []
    for folder in folders_holding("run.json"):
        with reading(folder), suppress(UserError):  # another program's file of that name
            run = Run(Path(), read_json(cast(Path, folder / "run.json")))
            known = run.request.get("profile") in list(PROFILES) and "overrides" in run.request
            if known and (run.profile == profile if profile else "01" in run.stages):
                runs.append((folder, run.profile))
    return runs


def _copy(source: Attached, target: Path) -> None:
    """The request goes first and the stamps last, so that a copy which is cut short is made again."""
    for name in sorted(file_names(source), key=lambda name: {"run.json": 0, "stamps": 2}.get(name.parts[0], 1)):
        if name.parts[0] != "superseded" and not name.name.startswith("__"):
            copy_file(source, name, target)


def open_run(
    profile: str = "",
    out: str | Path = "",
    data: str | Sequence[str] | None = None,
    column: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """`Run.open` for a notebook. A folder with no finished stage first gets a copy of the furthest attached run."""
    folder = run_folder(profile, out)
    if STATUS_FILE not in os.environ and not any(folder.glob("stamps/*.json")):  # `regdial run` has its own inputs
        asked = profile or stored_request(folder).get("profile", "")
        if runs := _attached_runs(asked):
            source, profile = max(runs, key=lambda run: _reach(run[0]))
            folder = run_folder(profile, out)
            stored_request(folder)  # refuses a folder of the user's own files
            if not any(folder.glob("stamps/*.json")) and _reach(source) > _reach(folder):
                notice(f"Copying the attached {profile} run from {source} to {folder}.")
                _copy(source, folder)
    return Run.open(profile, out, data, column, overrides)


def _lacking(run: Run, stage: str) -> set[str]:
    """The stages to run before `stage`."""
    writers = {run.track.writer_of(path) for path in run.stages[stage].reads if run.stamps.stage_needed_for(path)}
    return writers.union(*(_lacking(run, writer) for writer in writers))


def stage_seconds(run: Run, stage: str) -> list[float]:
    """How long `stage` may take on two CPU cores, and with two T4s."""
    settings = run.settings
    if stage == "06":
        parameters = _BASE_PARAMETERS if run.base else shape_of(settings).parameters
        work = parameters * settings.steps * settings.step_tokens
        return [_NOTEBOOK_SECONDS + work / rate for rate in _PARAMETER_TOKENS_A_SECOND]
    own = sum(file.stat().st_size for name in run.data for file in files_under(Path(name))) / _DOCUMENT_BYTES
    reading = min(own or settings.documents, settings.documents or own) / _DOCUMENTS_A_SECOND
    more = {"01": reading, "04": reading, "07": settings.requests * _REQUEST_SECONDS}
    return [_NOTEBOOK_SECONDS + more.get(stage, 0)] * 2


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.0f} hours"


def catch_up(run: Run, stage: str) -> None:
    """Run the earlier notebooks whose output `stage` lacks, after saying how long that may take."""
    run.refresh_digests(stage, remade=[stage])
    if stage not in run.stages or not (stages := sorted(_lacking(run, stage))):
        return
    seconds = {number: stage_seconds(run, number) for number in stages}
    on_cpu, on_gpu = (_roughly(sum(column)) for column in zip(*seconds.values(), strict=True))
    if "06" in seconds and seconds["06"][1] > SESSION_SECONDS:
        raise UserError(
            f"{run.folder} has no trained {run.profile} model, and making one takes roughly {on_gpu} on two T4s; "
            "attach the output of a finished run, or train it with notebook 06 or `regdial relay`."
        )
    forecast = f"roughly {on_cpu} on two CPU cores" + f", or {on_gpu} with two T4s" * (on_gpu != on_cpu)
    notice(f"{run.folder} lacks what notebook {stage} reads. Running {', '.join(stages)} first: {forecast}.")

    from regdial.series.runner import run_series  # papermill is slow to import, and is seldom needed here

    for path in run.stages[stage].reads:
        while first := run.stamps.stage_needed_for(path):
            run_series(run, [first])
