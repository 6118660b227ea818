"""The `regdial` command. Each module here adds its own commands, and imports heavy packages only when one runs."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from regdial import __version__
from regdial.cli import chat, check, clean, cringe, dial, figures, gru, measure, relay, rewrite, run, say, serve, share
from regdial.errors import UserError, notice

_COMMAND_MODULES = (rewrite, run, check, say, chat, gru, serve, measure, cringe, dial, clean, figures, share, relay)


class _Parser(argparse.ArgumentParser):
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


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets one line on standard error and exit code 2."""
    _prepare_streams()
    parser = _Parser(prog="regdial", description="A language model whose register is five dials.")
    parser.add_argument("--version", action="version", version=f"regdial {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        module.add_commands(commands)
    try:
        try:
            args = parser.parse_args(argv)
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
