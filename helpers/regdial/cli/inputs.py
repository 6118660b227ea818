"""What the commands that read a user's file share: its options, and its rows."""

import argparse
import gc
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from regdial.cli.help import AUDIENCE, INPUT, option_group
from regdial.cli.options import format_levels
from regdial.errors import notice
from regdial.reading.messages import BOT, FORMATS, Reading

if TYPE_CHECKING:
    from regdial.dials.annotator import Annotator
    from regdial.reading.records import Row
    from regdial.tone.audience import Audience


def add_reading_options(parser: argparse.ArgumentParser, prefix: str = "") -> None:
    """Add `--column`, `--format` and `--speaker`; with the prefix `like-`, those of the `--like` file."""
    source = option_group(parser, AUDIENCE if prefix else INPUT)
    of = f" of the --{prefix[:-1]} file" if prefix else ""
    source.add_argument(f"--{prefix}column", metavar="C", default="", help=f"the column{of} that holds the text")
    about = f"the format{of}, if not told by content"
    if not prefix:
        about += ": " + ", ".join(FORMATS)
    source.add_argument(f"--{prefix}format", metavar="F", default="", type=str.lower, help=about)
    source.add_argument(f"--{prefix}speaker", metavar="NAME", default="", help=f"keep only this person's messages{of}")


def reading_of(args: argparse.Namespace, max_chars: int = 20_000, prefix: str = "") -> Reading:
    """What those options ask for."""
    prefix = prefix.replace("-", "_")
    column = getattr(args, f"{prefix}column", "")
    format = getattr(args, f"{prefix}format", "")
    speaker = getattr(args, f"{prefix}speaker", "")
    return Reading(column, max_chars, format, speaker)


def add_like_options(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add `--like` and the options for its file, which `load_audience` reads."""
    about = "an audience: its messages, or the file that `regdial report --save` made of them"
    option_group(parser, AUDIENCE).add_argument("--like", metavar="FILE", required=required, help=about)
    add_reading_options(parser, "like-")


def read_audience(file: str, reading: Reading, annotator: "Annotator") -> "Audience":
    from regdial.tone.audience import Audience

    return Audience(file, column=reading.column, format=reading.format, speaker=reading.speaker, annotator=annotator)


def load_audience(args: argparse.Namespace, annotator: "Annotator") -> "Audience | None":
    """Read the audience to write for, if `--like` names one, and tell the user its register."""
    if not args.like:
        return None
    from regdial.tone.audience import FEWEST_MESSAGES

    audience = read_audience(args.like, reading_of(args, prefix="like-"), annotator)
    notice(f"The audience's typical register is {format_levels(audience.register.items())}.")
    if audience.size < FEWEST_MESSAGES:
        notice(
            f"It has too few messages to show its habits; give at least {FEWEST_MESSAGES}, and better some hundreds."
        )
    return audience


def tune_python_for_batches() -> None:
    """For a command whose main thread reads rows while others work on batches of them."""
    gc.set_threshold(100_000)  # or the collector walks through each batch many times
    sys.setswitchinterval(0.0002)  # or a thread waits 5 ms for the reader after each call to Polars


def typed_rows(file: str, reading: Reading) -> Iterator["Row"]:
    """A file's rows, for a command that prints as it goes. A bot's line keeps its place, as a bad row."""
    from regdial.reading.readers import read_documents

    reading.progress = reading.progress and not sys.stdout.isatty()  # there the results are the progress
    return (row._replace(problem=BOT) if row.bot else row for row in read_documents(file, reading))
