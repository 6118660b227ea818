"""`regdial measure`: the register of each text. `cringe` and `report` share its options and its ways to print."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regdial.cli.inputs import add_reading_options, reading_of, typed_rows
from regdial.cli.options import Commands, add_dial_files
from regdial.errors import UserError, notice, printable
from regdial.reading.messages import BOT, Reading
from regdial.tone.percentages import percent

if TYPE_CHECKING:  # every command imports this module, and the relay's tick has no NumPy
    from regdial.dials.annotator import Annotator, Measurement
    from regdial.dials.dial import Dial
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
    """Load the annotator that the options of `add_annotator_options` ask for."""
    from regdial.dials.annotator import Annotator
    from regdial.dials.formality import CLASSIC
    from regdial.dials.lexicon import with_changes

    if args.model:
        folder = Path(args.model).expanduser() / "annotator"
        if not folder.is_dir():
            raise UserError(f"{args.model} holds no annotator; give a run's folder, or its model or export folder.")
        annotator = Annotator.load(folder)
    else:
        annotator = Annotator.shipped()
    annotator = annotator.with_dials(args.dial)
    if not (args.terms or args.classic):
        return annotator
    weights = CLASSIC if args.classic else annotator.weights
    return Annotator(with_changes(annotator.terms, args.terms), weights, annotator.dials)


def rows_with_notices(file: str, reading: Reading) -> Iterator["Row"]:
    """Yield a file's rows, with a notice for each that cannot be read."""
    for row in typed_rows(file, reading):
        if row.problem not in (None, BOT):
            notice(f"regdial: skipped {format_line(row.where)}: {row.problem}")
        yield row


def format_line(text: str, width: int = 110) -> str:
    """Put `text` on one line, with nothing in it that a terminal would obey."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def print_json(row: "Row", found: dict[str, Any]) -> None:
    """Print a row's line. A bad row keeps its own, with nulls, so that the output lines up with the input."""
    if row.problem:
        found = dict.fromkeys(found) | {"problem": row.problem}
    line = json.dumps({"text": row.text, **found}, ensure_ascii=False)
    print(_ESCAPED.sub(lambda mark: f"\\u{ord(mark[0]):04x}", line))


def _print_json_lines(annotator: "Annotator", rows: Iterator["Row"]) -> None:
    while batch := list(islice(rows, 5000)):
        annotated = annotator.annotate([row.text for row in batch])
        for row, values in zip(batch, annotated.to_dicts(), strict=True):
            levels = {dial: values[dial] for dial in annotator.names}
            raw = {dial: values[f"{dial}_raw"] for dial in annotator.names}
            print_json(row, {"levels": levels, "raw": raw, "tokens": values["tokens"]})


def _list_reasons(dial: "Dial", measured: "Measurement") -> list[str]:
    """List a rate's hits, or the three largest parts of a score."""
    spans = [span for span in measured.evidence if span.dial == dial.name]
    if dial.rate_edges:
        return [span.text for span in spans]
    if dial.name == "formal":
        parts = [(name, part) for name, part in measured.signals.items() if name not in ("base", "clipped to 0-1")]
    else:
        parts = [(span.text, span.weight) for span in spans]
    largest = sorted(parts, key=lambda item: -abs(item[1]))[:3]
    return [f"{name} {part:+.2f}" for name, part in largest]


def _print_measurement(annotator: "Annotator", text: str, measured: "Measurement") -> None:
    width = max(map(len, annotator.names))
    print(format_line(text))
    for dial in annotator.dials:
        level = measured.levels.get(dial.name)
        reasons = format_line(", ".join(_list_reasons(dial, measured)), 90)
        print(f"  {dial.name:<{width}} {level}{measured.raw[dial.name]:>8.2f}  {reasons}".rstrip())


def _print_summary(annotator: "Annotator", counts: Counter[tuple[str, int]], texts: int) -> None:
    """Print the share of the texts at each level of each dial."""
    width = max(map(len, annotator.names))
    print(f"\nThe share of the {texts:,} texts at each level:")
    print(" " * (width + 2) + "".join(f"{level:>6}" for level in range(max(annotator.levels.values()))))
    for dial, levels in annotator.levels.items():
        shares = [percent(counts[dial, level] / texts) for level in range(levels)]
        print(f"  {dial:<{width}}" + "".join(f"{share:>6}" for share in shares))


def _measure(args: argparse.Namespace) -> None:
    annotator = load_annotator(args)
    reading = reading_of(args, MAX_CHARS)
    reading.every_record = args.json
    rows = rows_with_notices(args.file, reading)
    if args.json:
        _print_json_lines(annotator, rows)
        return
    counts: Counter[tuple[str, int]] = Counter()
    texts = 0
    for row in rows:
        if not row.problem:
            measured = annotator.measure(row.text)
            _print_measurement(annotator, row.text, measured)
            counts.update(measured.levels.items())
            texts += 1
    if texts > 1:
        _print_summary(annotator, counts, texts)
