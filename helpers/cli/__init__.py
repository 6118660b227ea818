"""The `regdial` command. Each module here adds its own commands, and imports heavy packages only when one runs."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..errors import UserError, notice

_MODULES = ("run", "say", "chat", "measure", "clean", "figures", "share", "relay")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets one line on standard error and exit code 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # an emoji would crash a cp1252 stream
    parser = _Parser(prog="regdial", description="A language model whose register is five dials.")
    parser.add_argument("--version", action="version", version=f"regdial {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _MODULES:
        importlib.import_module(f".{name}", __name__).add_commands(commands)
    try:
        args = parser.parse_args(argv)
        code = args.handler(args) or 0
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        notice(f"regdial: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
