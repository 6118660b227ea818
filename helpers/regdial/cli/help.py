"""How `--help` is laid out: commands by job, and each command's options under the same few headings."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Options: TypeAlias = "argparse._ActionsContainer"  # a command's parser, or one group of its options

# The headings, in the order in which they are shown.
INPUT = "what to read"
REGISTER = "register"
AUDIENCE = "audience"
MEASURING = "how to measure"
MODEL = "model"
SAMPLING = "sampling"
GRU = "dialogue GRU"
RUN = "run"
RELAY = "relay"
SERVER = "server"
OUTPUT = "output"
_HEADINGS = (RELAY, SERVER, INPUT, RUN, REGISTER, AUDIENCE, MEASURING, MODEL, SAMPLING, GRU, OUTPUT)

_JOBS = {
    "rewrite and write": ("rewrite", "say", "chat", "serve"),
    "measure and check text": ("measure", "cringe", "report", "dial", "clean"),
    "train a model": ("run", "check", "train", "relay", "figures", "score"),
    "share a model": ("publish", "gguf", "onnx"),
}


class Formatter(argparse.RawDescriptionHelpFormatter):
    """Its usage line has only what must be given, since the options are listed below it."""

    def add_usage(self, usage: Any, actions: Iterable[argparse.Action], groups: Any, prefix: Any = None) -> None:
        actions = list(actions)
        needed = [action for action in actions if action.required or not action.option_strings]
        if len(needed) < len(actions):
            needed.append(argparse.Action([], "options", nargs="?"))
        super().add_usage(usage, needed, (), prefix)


def option_group(parser: argparse.ArgumentParser, heading: str) -> Options:
    """Return the parser's group of options under one of the headings. One that stays empty is not shown."""
    if all(group.title != heading for group in parser._action_groups):
        for title in _HEADINGS:
            parser.add_argument_group(title)
    return next(group for group in parser._action_groups if group.title == heading)


def list_commands(parsers: Mapping[str, argparse.ArgumentParser]) -> str:
    """List the commands by job, each with its description."""
    lines = []
    for job, names in _JOBS.items():
        lines.append(f"{job}:")
        lines += [f"  {name:<10}{parsers[name].description}" for name in names]
        lines.append("")
    return "\n".join([*lines, "`regdial COMMAND --help` lists a command's options."])
