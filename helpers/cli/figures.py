"""`regdial figures`: redraw from stored results, with no model and no corpus."""

import argparse
from pathlib import Path

from ..errors import UserError
from ..run.folder import outputs_folder
from .options import Commands


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("figures", help="redraw every figure from stored results")
    parser.add_argument(
        "folders", metavar="DIR", nargs="*", type=Path, help="runs to redraw and compare (default: all in outputs/)"
    )
    parser.set_defaults(handler=_figures)


def _figures(args: argparse.Namespace) -> None:
    folders = args.folders or sorted(results.parent for results in outputs_folder().glob("*/results"))
    for folder in folders or [outputs_folder()]:
        if not any(folder.glob("results/*.json")):
            raise UserError(f"{folder} holds no results; give the folder of a run, or make one with `regdial run`.")

    from ..report import figures
    from ..report.metrics import shown

    for folder in folders:
        print(*figures.redraw(folder), sep="\n")
    if len(args.folders) > 1:
        path, errors = figures.compare(folders)
        print(path)
        for way, by_run in errors.items():
            print(*(f"{way} RCE {shown(error)}  {name}" for name, error in by_run.items()), sep="\n")
