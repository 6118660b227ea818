"""`regdial measure`: the register of each text. `cringe` and `report` share its options and its ways to print."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regdial.cli.help import MEASURING, option_group
from regdial.cli.inputs import add_reading_options, reading_of, tune_python_for_batches, typed_rows
from regdial.cli.options import Commands, add_dial_files, add_json
from regdial.dials.register import Register
from regdial.errors import UserError, notice, printable
from regdial.reading.messages import BOT, Reading
from regdial.tone.percentages import percent

if TYPE_CHECKING:  # every command imports this module, and the relay's tick has no NumPy
    import polars as pl

    from regdial.dials.annotator import Annotator, Measurement
    from regdial.dials.dial import Dial
    from regdial.reading.records import Row

MAX_CHARS = 1_000_000
_NOT_REASONS = ("base", "clipped to 0-1")  # parts of the formality score that say nothing about the text
_ESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # JSON allows these, but they would upset a line


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("measure", description="measure the register of each text in a file")
    parser.add_argument("file", metavar="FILE", help="a chat's export, a table or text; - is standard input")
    add_reading_options(parser)
    add_annotator_options(parser)
    add_json(parser, "one JSON line for each text")
    parser.set_defaults(handler=_measure)


def add_annotator_options(parser: argparse.ArgumentParser) -> None:
    """Add `--classic`, `--model`, `--terms` and `--dial`, which `load_annotator` reads."""
    measuring = option_group(parser, MEASURING)
    measuring.add_argument("--classic", action="store_true", help="formality from five equal weights")
    measuring.add_argument("--model", metavar="M", help="use the annotator of this run, model or export folder")
    measuring.add_argument("--terms", metavar="FILE", type=Path, help="your file of terms to add or remove")
    add_dial_files(measuring)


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


def format_json(row: "Row", found: dict[str, Any]) -> str:
    """Write a row's line. A bad row keeps its own, with nulls, so that the output lines up with the input."""
    if row.problem:
        found = dict.fromkeys(found) | {"problem": row.problem}
    line = json.dumps({"text": row.text, **found}, ensure_ascii=False)
    return _ESCAPED.sub(lambda mark: f"\\u{ord(mark[0]):04x}", line)


def _format_json_lines(annotator: "Annotator", rows: list["Row"]) -> "pl.Series":
    """Polars writes the lines, and `format_json` writes again the few that it would spell differently."""
    import polars as pl

    from regdial.cli.lines import json_object, json_string

    texts = pl.Series("text", [row.text for row in rows])
    frame = annotator.annotate(texts).with_columns(texts)
    levels = {dial: pl.col(dial) for dial in annotator.names}
    raw = {dial: pl.col(f"{dial}_raw") for dial in annotator.names}
    members: dict = {"text": json_string("text"), "levels": levels, "raw": raw, "tokens": pl.col("tokens")}
    lines = frame.select(json_object(members)).to_series()

    is_bad = pl.Series([row.problem is not None for row in rows])
    has_exponent = pl.any_horizontal(value.is_between(0, 1e-4, closed="none") for value in raw.values())
    is_unusual = is_bad | texts.str.contains(_ESCAPED.pattern) | frame.select(has_exponent).to_series()
    places = is_unusual.arg_true()
    respelt = []
    for place, line in zip(places, lines.gather(places), strict=True):
        found = json.loads(line)
        del found["text"]
        respelt.append(format_json(rows[place], found))
    return lines.scatter(places, respelt) if respelt else lines


def _format_largest(parts: list[tuple[str, float]]) -> str:
    parts.sort(key=lambda part: -abs(part[1]))
    return ", ".join([f"{name} {part:+.2f}" for name, part in parts[:3]])


def _format_reasons(dial: "Dial", measured: "Measurement") -> str:
    """List a rate's hits, or the three largest parts of a score."""
    if dial.name == "formal":
        return _format_largest([signal for signal in measured.signals.items() if signal[0] not in _NOT_REASONS])
    spans = [span for span in measured.evidence if span.dial == dial.name]
    if dial.rate_edges:
        return ", ".join([span.text for span in spans])
    return _format_largest([(span.text, span.weight) for span in spans])


def _format_table(annotator: "Annotator", texts: list[str], measurements: list["Measurement"]) -> str:
    """Write each text, and under it a line for each dial."""
    width = max(map(len, annotator.names))
    columns = [[format_line(text) for text in texts]]
    for dial in annotator.dials:
        label = f"  {dial.name:<{width}} "
        is_rate = bool(dial.rate_edges)
        no_hits = f"{label}0{0:>8.2f}"  # the line of most texts
        lines = []
        for measured in measurements:
            raw = measured.raw[dial.name]
            if is_rate and not raw:
                lines.append(no_hits)
            else:
                reasons = format_line(_format_reasons(dial, measured), 90)
                lines.append(f"{label}{measured.levels.get(dial.name)}{raw:>8.2f}  {reasons}".rstrip())
        columns.append(lines)
    return "\n".join(chain.from_iterable(zip(*columns, strict=True)))


def _print_summary(annotator: "Annotator", registers: Counter[Register]) -> None:
    """Print the share of the texts at each level of each dial."""
    texts = registers.total()
    counts: Counter[tuple[str, int]] = Counter()
    for register, count in registers.items():
        counts.update(dict.fromkeys(register.items(), count))
    width = max(map(len, annotator.names))
    print(f"\nThe share of the {texts:,} texts at each level:")
    print(" " * (width + 2) + "".join(f"{level:>6}" for level in range(max(annotator.levels.values()))))
    for dial, levels in annotator.levels.items():
        shares = [percent(counts[dial, level] / texts) for level in range(levels)]
        print(f"  {dial:<{width}}" + "".join(f"{share:>6}" for share in shares))


def _measure(args: argparse.Namespace) -> None:
    from regdial.cli.lines import print_lines
    from regdial.reading.batches import map_batches, split_batches

    tune_python_for_batches()
    annotator = load_annotator(args)
    reading = reading_of(args, MAX_CHARS)
    reading.every_record = args.json
    rows = rows_with_notices(args.file, reading)
    if args.json:
        for lines in map_batches(partial(_format_json_lines, annotator), rows):
            print_lines(lines)
        return
    registers: Counter[Register] = Counter()
    explained_by_spans = set(annotator.names) - {"formal"}
    for batch in split_batches(row for row in rows if not row.problem):
        texts = [row.text for row in batch]
        measurements = annotator.measure_all(texts, evidence_of=explained_by_spans)
        print(_format_table(annotator, texts, measurements))
        registers.update(measured.levels for measured in measurements)
    if registers.total() > 1:
        _print_summary(annotator, registers)
