"""What lets a notebook run by itself: it takes its run from an attached output, and builds what is still lacking."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from regdial.errors import UserError, notice
from regdial.files import read_json
from regdial.places import run_folder
from regdial.runs.folder import Run
from regdial.runs.request import stored_request
from regdial.series.attached import Attached, copy_file, file_names, folders_holding, reporting_damage
from regdial.series.forecast import SESSION_SECONDS, in_round_words, stage_seconds
from regdial.settings import PROFILES
from regdial.status import STATUS_FILE


def _progress(folder: Attached) -> tuple[bool, int, str]:
    """How far a run has got, in a form that sorts: its request, its stamps, and its newest checkpoint."""
    stamps = file_names(folder / "stamps")
    checkpoints = [name.parts[0] for name in file_names(folder / "checkpoints") if name.parts[0].startswith("step_")]
    return (folder / "run.json").is_file(), len(stamps), max(checkpoints, default="")


def _attached_runs(profile: str) -> list[tuple[Attached, str]]:
    """The folder and profile of each attached run of `profile`; with none named, of those of the main series."""
    runs = []
    for folder in folders_holding("run.json"):
        with reporting_damage(folder), suppress(UserError):  # another program's file of that name
            run = Run(Path(), read_json(cast(Path, folder / "run.json")))
            is_ours = run.request.get("profile") in list(PROFILES) and "overrides" in run.request
            if not is_ours:
                continue
            is_wanted = run.profile == profile if profile else run.track.has_main_series
            if is_wanted:
                runs.append((folder, run.profile))
    return runs


def _copy_run(source: Attached, target: Path) -> None:
    """Copy the request first and the stamps last, so that a copy which is cut short is made again."""
    order = {"run.json": 0, "stamps": 2}
    for name in sorted(file_names(source), key=lambda name: order.get(name.parts[0], 1)):
        if name.parts[0] != "superseded" and not name.name.startswith("__"):
            copy_file(source, name, target)


def _has_stamps(folder: Path) -> bool:
    return any(folder.glob("stamps/*.json"))


def _take_attached_run(profile: str, out: str | Path) -> str:
    """Copy the furthest attached run, if it is further than the notebook's own. Return the profile to open."""
    asked = profile or stored_request(run_folder(profile, out)).get("profile", "")
    runs = _attached_runs(asked)
    if not runs:
        return profile
    source, profile = max(runs, key=lambda run: _progress(run[0]))
    folder = run_folder(profile, out)
    stored_request(folder)  # refuses a folder of the user's own files
    if not _has_stamps(folder) and _progress(source) > _progress(folder):
        notice(f"Copying the attached {profile} run from {source} to {folder}.")
        _copy_run(source, folder)
    return profile


def open_run(
    profile: str = "",
    out: str | Path = "",
    data: str | Sequence[str] | None = None,
    column: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """`Run.open` for a notebook. A folder with no finished stage first gets a copy of the furthest attached run."""
    under_runner = STATUS_FILE in os.environ  # `regdial run` has its own inputs
    if not under_runner and not _has_stamps(run_folder(profile, out)):
        profile = _take_attached_run(profile, out)
    return Run.open(profile, out, data, column, overrides)


def _stages_needed(run: Run, stage: str) -> set[str]:
    """The stages to run before `stage`."""
    needed = set()
    for path in run.stages[stage].reads:
        if run.stamps.stage_needed_for(path):
            writer = run.track.writer_of(path)
            needed |= {writer} | _stages_needed(run, writer)
    return needed


def _announce(run: Run, stage: str, needed: Sequence[str]) -> None:
    """Say how long the `needed` stages may take, and refuse a training that would outlast a session."""
    seconds = {number: stage_seconds(run, number) for number in needed}
    on_cpu = in_round_words(sum(each.on_cpu for each in seconds.values()))
    on_gpu = in_round_words(sum(each.on_gpu for each in seconds.values()))
    if "06" in seconds and seconds["06"].on_gpu > SESSION_SECONDS:
        raise UserError(
            f"{run.folder} has no trained {run.profile} model, and making one takes roughly {on_gpu} on two T4s; "
            "attach the output of a finished run, or train it with notebook 06 or `regdial relay`."
        )
    forecast = f"roughly {on_cpu} on two CPU cores"
    if on_gpu != on_cpu:
        forecast += f", or {on_gpu} with two T4s"
    notice(f"{run.folder} lacks what notebook {stage} reads. Running {', '.join(needed)} first: {forecast}.")


def catch_up(run: Run, stage: str) -> None:
    """Run the earlier notebooks whose output `stage` lacks, after saying how long that may take."""
    run.refresh_digests(stage, remade=[stage])
    if stage not in run.stages:
        return  # `Run.begin` explains this
    if needed := sorted(_stages_needed(run, stage)):
        _announce(run, stage, needed)

        from regdial.series.runner import run_stages_before  # papermill is slow to import, and seldom needed here

        run_stages_before(run, stage)
