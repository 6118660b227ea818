"""The options that describe a run, shared by `run` and `relay start`."""

import argparse
from dataclasses import fields
from typing import TypeAlias

from helpers.config import PROFILES, Settings
from helpers.errors import UserError
from helpers.workspace import Run

Commands: TypeAlias = "argparse._SubParsersAction"


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add `--profile`, `--data`, `--column`, `--out` and `--set`, and list the settings under `--help`."""
    many: dict = {"nargs": "+", "action": "extend"}
    parser.add_argument("--profile", metavar="P", help=f"{', '.join(PROFILES)} (default: quick)")
    parser.add_argument("--data", metavar="PATH", help="your files or folders, or hf:OWNER/DATASET", **many)
    parser.add_argument("--column", metavar="C", help="the column that holds the text")
    parser.add_argument("--out", metavar="DIR", default="", help="the run's folder (default: under outputs/)")
    parser.add_argument("--set", metavar="KEY=VALUE", help="change settings; the keys are below", **many)
    rows = (f"  {f'{spec.name}={spec.default}':<26}{spec.metadata['about']}" for spec in fields(Settings))
    parser.epilog = "settings, with their values in the quick profile:\n" + "\n".join(rows)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


def open_run(args: argparse.Namespace, inherit: bool = False) -> Run:
    """The run that the options describe. With `inherit`, what they leave out stays as its folder has it."""
    if bad := [pair for pair in args.set or [] if "=" not in pair]:
        raise UserError(f"--set {bad[0]} has no value; write KEY=VALUE.")
    overrides = dict(pair.split("=", 1) for pair in args.set or [])
    if inherit:
        return Run.open(args.profile or "", args.out, args.data, args.column, overrides or None)
    return Run.open(args.profile or "quick", args.out, args.data or [], args.column or "", overrides)
