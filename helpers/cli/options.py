"""What several commands share: the options that describe a run or a register, and ways to print."""

import argparse
from collections.abc import Iterable
from dataclasses import fields
from typing import TypeAlias

from ..dials.register import LEVELS
from ..errors import UserError
from ..run.folder import Run
from ..run.groups import GROUPS
from ..run.places import run_folder
from ..run.request import stored_request
from ..run.settings import DEFAULT_BASE, PROFILES, settings_for
from ..run.tracks import TRACKS

Commands: TypeAlias = "argparse._SubParsersAction"


def add_dials(parser: argparse.ArgumentParser, unset: str = "free") -> None:
    for dial, count in LEVELS.items():
        parser.add_argument(f"--{dial}", metavar="N", type=int, help=f"0 to {count - 1}; {unset} if left out")


def spelt(levels: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{dial} {level}" for dial, level in levels)


def _settings_help() -> str:
    lines = ["settings, with their values in the quick profile and the tracks that read them (if not all):"]
    for group in GROUPS:
        lines += ["", f"{group.__doc__}:"]
        for spec in fields(group):
            tracks = [track.name for track in reversed(TRACKS) if spec.name in track.settings]
            only = f" [{', '.join(tracks)}]" if len(tracks) < len(TRACKS) else ""
            lines.append(f"  {f'{spec.name}={spec.default}':<25} {spec.metadata['about']}{only}")
    return "\n".join(lines)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add `--profile`, `--data`, `--column`, `--base`, `--out` and `--set`, and list the settings under `--help`."""
    many: dict = {"nargs": "+", "action": "extend"}
    parser.add_argument("--profile", metavar="P", help=f"{', '.join(PROFILES)} (default: quick)")
    parser.add_argument("--data", metavar="PATH", help="your files or folders, or hf:OWNER/DATASET", **many)
    parser.add_argument("--column", metavar="C", help="the column that holds the text")
    about = f"start from a pretrained Llama or Qwen: a folder, or OWNER/NAME on the Hub (alone: {DEFAULT_BASE})"
    parser.add_argument("--base", metavar="MODEL", nargs="?", const=DEFAULT_BASE, help=about)
    parser.add_argument("--out", metavar="DIR", default="", help="the run's folder (default: under outputs/)")
    parser.add_argument("--set", metavar="KEY=VALUE", help="change settings; the keys are below", **many)
    parser.epilog = _settings_help()
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


def draft_run(args: argparse.Namespace, inherit: bool = False) -> Run:
    """The run that the options describe, unsaved. With `inherit`, what they leave out stays as its folder has it."""
    if bad := [pair for pair in args.set or [] if "=" not in pair]:
        raise UserError(f"--set {bad[0]} has no value; write KEY=VALUE.")
    overrides = dict(pair.split("=", 1) for pair in args.set or []) | ({"base": args.base} if args.base else {})
    if inherit:
        if args.base and not args.set and (stored := stored_request(run_folder(args.profile or "", args.out))):
            overrides = stored["overrides"] | overrides
        return Run.draft(args.profile or "", args.out, args.data, args.column, overrides or None)
    profile = args.profile or "quick"
    overrides.setdefault("base", settings_for(profile, {}).base)  # the command line is the whole request
    return Run.draft(profile, args.out, args.data or [], args.column or "", overrides)


def open_run(args: argparse.Namespace, inherit: bool = False) -> Run:
    return draft_run(args, inherit).save()
