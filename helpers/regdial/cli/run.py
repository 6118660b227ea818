"""`regdial run`, the notebook series from text to an exported model, and `regdial train`, its entry for torchrun."""

import argparse
from pathlib import Path

from regdial.cli.help import RUN, option_group
from regdial.cli.options import Commands, add_run_options, draft_run
from regdial.errors import UserError
from regdial.extras import require_train_extra
from regdial.runs.folder import Run
from regdial.settings.tracks import STAGES, STANDALONE


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("run", description="run the notebooks; a second call resumes")
    add_run_options(parser)
    about = "these notebooks, and any they need"
    option_group(parser, RUN).add_argument("--only", metavar="NN", nargs="+", action="extend", default=[], help=about)
    parser.set_defaults(handler=_run)
    parser = commands.add_parser("train", description="only train a prepared run: what torchrun starts on each device")
    parser.add_argument("folder", metavar="DIR", type=Path, help="a run that has got through notebook 04")
    parser.set_defaults(handler=_train)


def _run(args: argparse.Namespace) -> None:
    only = [name.split("_")[0].zfill(2) for name in args.only]
    if unknown := [number for number in only if number not in (*STAGES, *STANDALONE)]:
        raise UserError(f"--only {unknown[0]} is not a notebook; choose from {', '.join([*STAGES, *STANDALONE])}.")
    require_train_extra()
    run = draft_run(args)

    from regdial.series.runner import run_series

    run_series(run, only)
    print(f"The executed notebooks, figures and results are in {run.folder}.")
    if run.done("06"):
        print(f"Try: {run.hint}")


def _train(args: argparse.Namespace) -> None:
    from regdial.tracks import train
    from regdial.training import checkpoints, distributed

    with distributed.process_group() as leading:
        if leading:
            if not (args.folder / "run.json").exists():
                raise UserError(f"{args.folder} is not a run's folder; prepare one with `regdial run --only 04`.")
            run = Run.open(out=args.folder)
            run.mention_kept_stages()
            run.begin("06")
            checkpoints.archive_stale(run)
            train(run)
