"""`regdial figures`: redraw from stored results, with no model and no corpus."""

import argparse
from pathlib import Path

from regdial.cli.options import Commands
from regdial.errors import UserError
from regdial.places import outputs_folder


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("figures", description="redraw every figure from stored results")
    about = "runs to redraw and compare (default: all in outputs/)"
    parser.add_argument("folders", metavar="DIR", nargs="*", type=Path, help=about)
    parser.set_defaults(handler=_figures)


def _check_results(folder: Path) -> None:
    files = folder.glob("results/*.json")
    if not any(b'"made_by"' in file.read_bytes() for file in files):  # every result of ours has this key
        raise UserError(f"{folder} holds no results of regdial's; give a run's folder, or make one: `regdial run`.")


def _figures(args: argparse.Namespace) -> None:
    folders = args.folders or sorted(results.parent for results in outputs_folder().glob("*/results"))
    for folder in folders or [outputs_folder()]:
        _check_results(folder)

    from regdial.display import figures
    from regdial.evaluation.metrics import format_interval

    for folder in folders:
        print(*figures.redraw(folder), sep="\n")
    if len(args.folders) > 1:
        path, errors = figures.compare(folders)
        print(path)
        for way, by_run in errors.items():
            for name, error in by_run.items():
                print(f"{way} RCE {format_interval(error)}  {name}")
