"""`regdial check`: try this machine's devices before a long run is spent on them."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path

from regdial.checkup import runner as checkup
from regdial.cli.help import RUN, option_group
from regdial.cli.options import Commands, add_json
from regdial.errors import printable
from regdial.extras import require_train_extra
from regdial.settings import settings_for


def add_commands(commands: Commands) -> None:
    about = "try this machine in five minutes, and say how long each profile will take"
    parser = commands.add_parser("check", description=about, epilog="The exit code is 1 if a check fails.")
    run = option_group(parser, RUN)
    many: dict = {"nargs": "+", "action": "extend", "default": []}
    run.add_argument("--only", metavar="NAME", choices=checkup.CHECKS, help=", ".join(checkup.CHECKS), **many)
    run.add_argument("--set", metavar="KEY=VALUE", help="as in a run, such as precision=fp32 or ranks=1", **many)
    add_json(parser, "one line of JSON for each check")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)  # how each check's own process is started
    parser.set_defaults(handler=_check)


def _check(args: argparse.Namespace) -> int:
    if args.inside:
        from regdial.checkup.child import run_requested_check  # loads torch

        run_requested_check(args.inside)
        return 0
    if not find_spec("torch"):  # or each check's process would fail on it
        require_train_extra()
    overrides = {}
    for pair in args.set:
        key, _, value = pair.partition("=")
        overrides[key] = value
    exit_code = 0
    for name, result in checkup.run_checks(settings_for("quick", overrides), args.only):
        if args.json:
            print(json.dumps({"check": name, "status": result.status, "says": result.says, **result.facts}), flush=True)
        else:
            print(printable(checkup.format_result(name, result)), flush=True)
        if result.status == "failed":
            exit_code = 1
    return exit_code
