"""`regdial run`: the notebook series, from text to an exported model."""

import argparse

from helpers.cli.options import Commands, add_run_options, open_run
from helpers.errors import UserError
from helpers.workspace import STAGES


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("run", help="run the notebooks; a second call resumes")
    add_run_options(parser)
    parser.add_argument(
        "--only", metavar="NN", nargs="+", action="extend", default=[], help="these notebooks, and any they need"
    )
    parser.set_defaults(handler=_run)


def _run(args: argparse.Namespace) -> None:
    only = [name.split("_")[0].zfill(2) for name in args.only]
    if unknown := [number for number in only if number not in STAGES]:
        raise UserError(f"--only {unknown[0]} is not a notebook of the series; choose from {', '.join(STAGES)}.")
    run = open_run(args, inherit=bool(only))

    from helpers.series import run_series

    run_series(run, only)
    print(f"The executed notebooks, figures and results are in {run.folder}.")
    if run.done("08"):
        print(f"Try: regdial say --model {run / 'export'} --emoji 2 --formal 0")
