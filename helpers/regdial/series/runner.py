"""Which notebooks a run still needs, and in what order."""

import time
from collections.abc import Sequence

from regdial.errors import UserError
from regdial.runs.folder import Run
from regdial.series.kernel import execute
from regdial.settings import PROFILES
from regdial.settings.tracks import STANDALONE, TRACKS, TUNING
from regdial.tracks import prepare

# Each notebook that trains a model of its own, and how the names of its profiles begin.
_PROFILE_KINDS = {track.notebooks[0]: track.profile for track in TRACKS if track.notebooks}
_WITHOUT_PROFILE = ("10", "13")  # these notebooks have one size


def _draft_run_for(run: Run, number: str) -> Run:
    """Some notebooks train a model of their own. From a run of another kind, that happens in a folder within."""
    kind = _PROFILE_KINDS.get(number)
    if not kind or run.profile.startswith(kind):
        return run
    if run.profile not in ("smoke", "quick", "reference"):
        raise UserError(f"notebook {number} has no {run.profile} size; choose one of the {kind} profiles.")
    profile = f"{kind}-{run.profile}" if f"{kind}-{run.profile}" in PROFILES else kind
    absolute = {key: run.request[key]["path"] for key in ("base", "chats", "terms") if run.request.get(key)}
    if run.dials:
        absolute["dials"] = ",".join(run.dials)
    overrides = {"base": PROFILES[profile].base} | run.request["overrides"] | absolute
    return Run.draft(profile, run / kind, run.data, run.column, overrides)


def _run_standalone(run: Run, number: str) -> None:
    print(f"{STANDALONE[number]}: running in {run.folder}", flush=True)
    parameters = {"OUT": "."}
    if number not in _WITHOUT_PROFILE:
        parameters["PROFILE"] = run.profile
    execute(STANDALONE[number], run.folder, parameters)


def _run_stage(run: Run, stage: str, only: Sequence[str]) -> None:
    """Run the notebook of `stage`, and first those whose output it lacks."""
    run.refresh_digests(stage, remade=only)
    for path in run.stages[stage].reads:
        while first := run.stamps.stage_needed_for(path):
            _run_stage(run, first, only)
    if stage not in only:
        run.refuse_if_kept(stage)
    name = run.stages[stage].notebook
    started = time.monotonic()
    print(f"{name}: running", flush=True)
    execute(name, run.folder, {"PROFILE": run.profile, "OUT": "."})
    if not run.stamps.exists(stage):
        raise UserError(f"{name} ended before its last cell; see {run / 'notebooks'}.")
    print(f"{name}: done in {time.monotonic() - started:.0f} s", flush=True)


def _run_own_notebooks(run: Run, only: Sequence[str]) -> None:
    """The track's first notebook does it all. `04` alone prepares the data, which is what the relay asks for."""
    track = run.track
    if unfit := set(only) - {"04", *track.notebooks}:
        cure = f"use --only {track.notebooks[0]}, or another profile"
        raise UserError(f"notebook {min(unfit)} has no part in a {track.profile} run; {cure}.")
    with run.saved_unless_refused(), run.lock("series"):
        if "04" in only:
            if "04" in run.stamps.kept_stages():
                run.begin("04")  # or it would count as done
            prepare(run)
        numbers = set(only) if only else {track.notebooks[0]}
        for number in sorted(numbers - {"04"}):
            _run_standalone(run, number)


def _run_main_series(run: Run, only: Sequence[str]) -> None:
    """Run the stages in order, and then any notebook in `only` that stands alone."""
    standalone = {number: _draft_run_for(run, number) for number in STANDALONE if number in only}
    stages = [stage for stage in run.stages if stage in only] if only else list(run.stages)
    with run.saved_unless_refused():
        with run.lock("series"):
            for stage in stages:
                if only or not run.done(stage):
                    _run_stage(run, stage, only)
                else:
                    print(f"{run.stages[stage].notebook}: up to date", flush=True)
        for number, own_run in standalone.items():
            with own_run.saved_unless_refused():
                _run_standalone(own_run, number)


def run_series(run: Run, only: Sequence[str] = ()) -> None:
    """Run every stage that is not done; or those in `only`, done or not, and first any whose output they lack.

    `run` may be a draft: it is saved once all that can be checked beforehand has passed.
    """
    known = (*run.stages, *run.track.notebooks)
    asked = [number for number in only if number in known] if only else list(run.stages)
    if asked:
        run.refresh_digests(max(asked), remade=only)
    if run.track.first_stage not in only:
        run.mention_kept_stages()
    if run.track is TUNING and not run.done("04"):
        from regdial.llama.finding import check_base

        check_base(run.base)
    if run.track.has_main_series:
        _run_main_series(run, only)
    else:
        _run_own_notebooks(run, only)


def run_stages_before(run: Run, stage: str) -> None:
    """Run the notebooks whose output `stage` lacks, but not `stage` itself."""
    for path in run.stages[stage].reads:
        while needed := run.stamps.stage_needed_for(path):
            run_series(run, [needed])
