"""`regdial measure`: the register of each text. `cringe` and `report` share its options and its ways to print."""

import argparse
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regdial.cli.inputs import add_reading_options, reading_of, typed_rows
from regdial.cli.options import Commands, add_dial_files
from regdial.errors import UserError, notice, printable
from regdial.reading.messages import BOT, Reading

if TYPE_CHECKING:  # every command imports this module, and the relay's tick has no NumPy
    from regdial.dials.annotator import Annotator
    from regdial.reading.records import Row

MAX_CHARS = 1_000_000
_ESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # JSON allows these, but they would upset a line


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("measure", help="measure the register of each text in a file")
    parser.add_argument("file", metavar="FILE", help="a chat's export, a table or text; - is standard input")
    add_reading_options(parser)
    add_annotator_options(parser)
    parser.add_argument("--json", action="store_true", help="one JSON line for each text")
    parser.set_defaults(handler=_measure)


def add_annotator_options(parser: argparse.ArgumentParser) -> None:
    """Add `--classic`, `--model`, `--terms` and `--dial`, which `load_annotator` reads."""
    parser.add_argument("--classic", action="store_true", help="formality from five equal weights")
    parser.add_argument("--model", metavar="M", help="use the annotator of this run, model or export folder")
    parser.add_argument("--terms", metavar="FILE", type=Path, help="your file of terms to add or remove")
    add_dial_files(parser)


def load_annotator(args: argparse.Namespace) -> "Annotator":
    from regdial.dials.annotator import Annotator
    from regdial.dials.formality import CLASSIC
    from regdial.dials.lexicon import with_changes

    folder = args.model and Path(args.model).expanduser() / "annotator"
    if folder and not folder.is_dir():
        raise UserError(f"{args.model} holds no annotator; give a run's folder, or its model or export folder.")
    base = (Annotator.load(folder) if folder else Annotator.shipped()).with_dials(args.dial)
    if not (args.terms or args.classic):
        return base
    return Annotator(with_changes(base.terms, args.terms), CLASSIC if args.classic else base.weights, base.dials)


def rows_with_notices(file: str, reading: Reading) -> Iterator["Row"]:
    """A file's rows, with a notice for each that cannot be read."""
    for row in typed_rows(file, reading):
        if row.problem not in (None, BOT):
            notice(f"regdial: skipped {format_line(row.where)}: {row.problem}")
        yield row


def read_sample(file: str, column: str, format: str = "", speaker: str = "") -> list[str]:
    """The texts that a `--like` option stands for."""
    from regdial.tone.cringe import sample

    rows = rows_with_notices(file, Reading(column, MAX_CHARS, format, speaker))
    return sample((row.text for row in rows if not row.problem and row.text.strip()), 20_000)


def format_line(text: str, width: int = 110) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def print_json(row: "Row", found: dict[str, Any]) -> None:
    """A bad row keeps its line, with nulls, so that the output lines up with the input."""
    found = dict.fromkeys(found) | {"problem": row.problem} if row.problem else found
    line = json.dumps({"text": row.text, **found}, ensure_ascii=False)
    print(_ESCAPED.sub(lambda mark: f"\\u{ord(mark[0]):04x}", line))


def _measure(args: argparse.Namespace) -> None:
    annotator = load_annotator(args)
    reading = reading_of(args, MAX_CHARS)
    reading.every_record = args.json
    rows = rows_with_notices(args.file, reading)
    width, scores = max(map(len, annotator.names)), {dial.name for dial in annotator.dials if not dial.rate_edges}
    while args.json and (batch := list(islice(rows, 5000))):
        for row, values in zip(batch, annotator.annotate([row.text for row in batch]).to_dicts(), strict=True):
            levels, raw = ({dial: values[dial + suffix] for dial in annotator.names} for suffix in ("", "_raw"))
            print_json(row, {"levels": levels, "raw": raw, "tokens": values["tokens"]})
    for row in (row for row in rows if not row.problem):
        measured = annotator.measure(row.text)
        signals = sorted(measured.signals.items(), key=lambda part: -abs(part[1]))
        print(format_line(row.text))
        for dial, value in measured.raw.items():
            why = [at.text for at in measured.evidence if at.dial == dial]
            if dial == "formal":
                why = [f"{name} {part:+.2f}" for name, part in signals if name not in ("base", "clipped to 0-1")][:3]
            elif dial in scores:
                spans = sorted((at for at in measured.evidence if at.dial == dial), key=lambda at: -abs(at.weight))
                why = [f"{at.text} {at.weight:+.2f}" for at in spans[:3]]
            print(
                f"  {dial:<{width}} {measured.levels.get(dial)}{value:>8.2f}  {format_line(', '.join(why), 90)}".rstrip()
            )
