"""What several commands share: the options that describe a run or a register, and ways to print."""

import argparse
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TypeAlias

from regdial.cli.help import INPUT, OUTPUT, REGISTER, RUN, Options, option_group
from regdial.dials.register import LEVELS, PRESETS, Register
from regdial.errors import UserError
from regdial.places import run_folder
from regdial.runs.folder import Run
from regdial.runs.request import stored_request
from regdial.settings import DEFAULT_BASE, PROFILES
from regdial.settings.groups import GROUPS
from regdial.settings.tracks import TRACKS

Commands: TypeAlias = "argparse._SubParsersAction"


def add_dial_files(options: Options) -> None:
    """Add `--dial`. `args.dial` is a list of paths, as `with_dials` takes it."""
    about = "add a dial of your own, from `regdial dial fit`; may be repeated"
    options.add_argument("--dial", metavar="DIAL.json", action="append", default=[], help=about)


def add_json(parser: argparse.ArgumentParser, about: str) -> None:
    option_group(parser, OUTPUT).add_argument("--json", action="store_true", help=about)


def _named_level(pair: str) -> tuple[str, int]:
    found = re.fullmatch(r"\s*(\w+)\s*=\s*(-?[0-9]{1,9})\s*", pair)
    if not found:
        raise argparse.ArgumentTypeError(f"{pair[:40]!r} is not NAME=N, such as polite=2")
    return found[1], int(found[2])


def add_register_options(parser: argparse.ArgumentParser, unset: str = "free") -> None:
    """Add `--to`, an option for each shipped dial, `--level` and `--dial`. `asked_register` reads the levels."""
    register = option_group(parser, REGISTER)
    register.add_argument("--to", metavar="PRESET", choices=tuple(PRESETS), help=", ".join(PRESETS))
    for dial, count in LEVELS.items():
        register.add_argument(f"--{dial}", metavar="N", type=int, help=f"0 to {count - 1}; {unset} if left out")
    about = "the level of any dial, such as polite=2; may be repeated"
    register.add_argument("--level", metavar="NAME=N", type=_named_level, action="append", default=[], help=about)
    add_dial_files(register)


def asked_register(args: argparse.Namespace) -> Register:
    """A dial's own option wins over `--to`. The model's annotator checks that it has those dials."""
    levels = dict(PRESETS.get(args.to, Register()).items())
    levels |= {dial: getattr(args, dial) for dial in LEVELS if getattr(args, dial) is not None}
    return Register.of(levels | dict(args.level))


def format_levels(levels: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{dial} {level}" for dial, level in levels)


def _settings_help() -> str:
    lines = ["settings, with their values in the quick profile and the tracks that read them (if not all):"]
    for group in GROUPS:
        lines += ["", f"{group.__doc__}:"]
        for spec in fields(group):
            tracks = [track.name for track in reversed(TRACKS) if spec.name in track.settings]
            only = f" [{', '.join(tracks)}]" if len(tracks) < len(TRACKS) else ""
            setting = f"{spec.name}={getattr(PROFILES['quick'], spec.name)}"
            lines.append(f"  {setting:<25} {spec.metadata['about']}{only}")
    return "\n".join(lines)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add `--profile`, `--data`, `--column`, `--base`, `--out`, `--dial` and `--set`, and list the settings."""
    run = option_group(parser, RUN)
    many: dict = {"nargs": "+", "action": "extend"}
    run.add_argument("--profile", metavar="P", help=f"{', '.join(PROFILES)} (default: the folder's, or quick)")
    source = option_group(parser, INPUT)
    source.add_argument("--data", metavar="PATH", help="your files or folders, or hf:OWNER/DATASET", **many)
    source.add_argument("--column", metavar="C", help="the column that holds the text")
    for key, value in (("format", "F"), ("speaker", "NAME")):
        short: dict = {"dest": "set", "action": "append", "type": f"{key}={{}}".format}
        source.add_argument(f"--{key}", metavar=value, help=f"short for --set {key}={value}", **short)
    about = f"start from a pretrained Llama or Qwen: a folder, or OWNER/NAME on the Hub (alone: {DEFAULT_BASE})"
    run.add_argument("--base", metavar="MODEL", nargs="?", const=DEFAULT_BASE, help=about)
    option_group(parser, OUTPUT).add_argument(
        "--out", metavar="DIR", default="", help="the run's folder (default: under outputs/)"
    )
    add_dial_files(run)
    run.add_argument("--set", metavar="KEY=VALUE", help="change settings; the keys are below", **many)
    parser.epilog = _settings_help()


def _with_dial_files(listed: str, files: list[str]) -> str:
    """Write the setting `dials`: those `listed`, or else the five, and then the files. A bad one is named at once."""
    from regdial.dials.annotator import Annotator
    from regdial.dials.dial import named_dials

    paths = [str(Path(file).expanduser().resolve()) for file in files]
    if any("," in path for path in paths):
        raise UserError("the path of a run's dial cannot hold a comma; move or rename the file.")
    Annotator.shipped().with_dials(files)
    names = [name.strip() for name in listed.split(",") if name.strip()] or list(LEVELS)
    entries = names + paths
    by_name = {dial.name: entry for dial, entry in zip(named_dials(entries), entries, strict=True)}
    return ",".join(by_name.values())


def draft_run(args: argparse.Namespace) -> Run:
    """Make the run that the options describe, unsaved. What they leave out stays as its folder has it."""
    if bad := [pair for pair in args.set or [] if "=" not in pair]:
        raise UserError(f"--set {bad[0]} has no value; write KEY=VALUE.")
    overrides = dict(pair.split("=", 1) for pair in args.set or [])
    profile = args.profile or ""
    if args.base is not None:
        overrides["base"] = args.base
    if args.dial:
        stored = stored_request(run_folder(profile, args.out))
        earlier = ",".join(entry["path"] for entry in stored.get("dials", []))
        overrides["dials"] = _with_dial_files(overrides.get("dials", earlier), args.dial)
    run = Run.draft(profile, args.out, args.data, args.column, overrides)
    if args.dial and "dials" not in run.track.settings:
        raise UserError(f"a {run.track.profile} run has no dials; leave out --dial, or choose another profile.")
    return run


def draft_relay_run(args: argparse.Namespace) -> Run:
    """Do as `draft_run`, for a run whose text will leave this machine, and be trained on from the start."""
    run = draft_run(args)
    if run.data and not (args.data or args.out):
        cure = "repeat its --data to send that, or move the folder away"
        raise UserError(f"{run.folder} holds a run on your own data, which you have not named; {cure}.")
    run.refresh_digests("04")
    if kept := run.stamps.kept_stages():
        raise UserError(f"another release prepared the text in {run.folder}; run `{run.command_for(kept[0])}` first.")
    return run
