"""The `regdial` command. Each module here adds its own commands, and imports heavy packages only when one runs."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from regdial import __version__
from regdial.cli import chat, check, clean, cringe, dial, figures, gru, measure, relay, rewrite, run, say, serve, share
from regdial.cli.help import Formatter, list_commands
from regdial.errors import UserError, notice
from regdial.extras import explain_missing_extra

_COMMAND_MODULES = (rewrite, run, check, say, chat, gru, serve, measure, cringe, dial, clean, figures, share, relay)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=Formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`.")


def _prepare_streams() -> None:
    """Make sure that the three standard streams are open, and that the two outputs take any character."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:  # closed by the shell; the next file to be opened would take its descriptor
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
        if mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # an emoji would crash a cp1252 stream


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:  # drop what is left, or Python would try again at exit and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _explain_os_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk has no room for {error.filename or 'the output'}; free some, and run the same command again."
    return f"{error.filename}: {error.strerror}; check the path." if error.filename else str(error)


def _build_parser() -> _Parser:
    about = "Measure a text's register on five dials, rewrite it in another, and train models that write in one."
    parser = _Parser(prog="regdial", usage="regdial COMMAND ...", description=about)
    parser.add_argument("--version", action="version", version=f"regdial {__version__}")
    commands = parser.add_subparsers(prog="regdial", required=True, metavar="COMMAND", help=argparse.SUPPRESS)
    for module in _COMMAND_MODULES:
        module.add_commands(commands)
    parser.epilog = list_commands(commands.choices)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets one line on standard error and exit code 2."""
    _prepare_streams()
    try:
        try:
            args = _build_parser().parse_args(argv)
            with explain_missing_extra():
                return args.handler(args) or 0
        finally:
            _flush_output()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 0
    except UserError as error:
        notice(f"regdial: {error}")
        return 2
    except OSError as error:
        notice(f"regdial: {_explain_os_error(error)}")
        return 2
    except KeyboardInterrupt:
        return 130
