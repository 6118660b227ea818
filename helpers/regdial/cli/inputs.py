"""What the commands that read a user's file share: its options, and its rows."""

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from regdial.reading.messages import BOT, FORMATS, Reading

if TYPE_CHECKING:
    from regdial.reading.records import Row


def add_reading_options(parser: argparse.ArgumentParser, prefix: str = "") -> None:
    """Add `--column`, `--format` and `--speaker`; with the prefix `like-`, those of the `--like` file."""
    of = f" of the --{prefix[:-1]} file" if prefix else ""
    parser.add_argument(f"--{prefix}column", metavar="C", default="", help=f"the column{of} that holds the text")
    about = f"the format{of}, if not told by content"
    if not prefix:
        about += ": " + ", ".join(FORMATS)
    parser.add_argument(f"--{prefix}format", metavar="F", default="", type=str.lower, help=about)
    parser.add_argument(f"--{prefix}speaker", metavar="NAME", default="", help=f"keep only this person's messages{of}")


def reading_of(args: argparse.Namespace, max_chars: int = 20_000, prefix: str = "") -> Reading:
    """What those options ask for."""
    prefix = prefix.replace("-", "_")
    column = getattr(args, f"{prefix}column", "")
    format = getattr(args, f"{prefix}format", "")
    speaker = getattr(args, f"{prefix}speaker", "")
    return Reading(column, max_chars, format, speaker)


def like_options(args: argparse.Namespace) -> tuple[str, str, str]:
    """The column, format and speaker of the `--like` file."""
    reading = reading_of(args, prefix="like-")
    return reading.column, reading.format, reading.speaker


def typed_rows(file: str, reading: Reading) -> Iterator["Row"]:
    """A file's rows, for a command that prints as it goes. A bot's line keeps its place, as a bad row."""
    from regdial.reading.readers import read_documents

    reading.progress = reading.progress and not sys.stdout.isatty()  # there the results are the progress
    return (row._replace(problem=BOT) if row.bot else row for row in read_documents(file, reading))
