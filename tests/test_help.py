"""`--help`, and one flag for one idea."""

import argparse
import re

from regdial import cli
from regdial.cli.options import asked_register
from regdial.dials.register import Register


def subcommands(parser):
    """Every parser below this one."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield below
                yield from subcommands(below)


def test_every_command_is_listed_once_under_a_job():
    parser = cli._build_parser()
    names = {below.prog.split()[1] for below in subcommands(parser)}
    assert sorted(re.findall(r"(?m)^  (\w+) +\w", parser.format_help())) == sorted(names)


def test_every_option_is_under_a_heading():
    for parser in subcommands(cli._build_parser()):
        (without_heading,) = re.findall(r"(?s)\noptions:\n(.*?)(?:\n\n|$)", parser.format_help())
        assert re.findall(r"--[a-z-]+", without_heading) == ["--help"], parser.prog


def test_every_command_that_writes_in_a_register_takes_a_preset_and_a_dial_wins_over_it():
    for command in ("rewrite", "say", "chat"):
        args = cli._build_parser().parse_args([command, "--to", "formal", "--emoji", "1"])
        assert asked_register(args) == Register(0, 1, 0, 0, 3)
