"""`regdial dial fit`: make a dial of your own from scored texts, from low and high ones, or from a word list."""

import argparse
import json
import math
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from regdial.cli.help import INPUT, OUTPUT, option_group
from regdial.cli.inputs import add_reading_options, reading_of
from regdial.cli.options import Commands, add_json
from regdial.errors import UserError, notice, printable
from regdial.reading.messages import Reading

if TYPE_CHECKING:
    from regdial.dials.correlation import Estimate
    from regdial.dials.learning import Fit
    from regdial.reading.records import Row

_YES_OR_NO = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WAYS = "give FILE with --score COLUMN, or --low FILE and --high FILE, or --words FILE"


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("dial", description="make a dial of your own")
    actions = command.add_subparsers(required=True, metavar="ACTION")
    parser = actions.add_parser("fit", help="fit a dial, and say how well it agrees", description=_WAYS)
    parser.add_argument("name", metavar="NAME", help="lower-case letters and digits, such as polite")
    parser.add_argument("file", metavar="FILE", nargs="?", help="texts in CSV, JSON or Parquet; - is standard input")
    add_reading_options(parser)
    source = option_group(parser, INPUT)
    source.add_argument("--score", metavar="C", help="the column that holds each text's score, a number")
    source.add_argument("--low", metavar="FILE", help="texts that are low on the dial")
    source.add_argument("--high", metavar="FILE", help="texts that are high on it")
    source.add_argument("--words", metavar="FILE", help="words or phrases to count, one on each line")
    output = option_group(parser, OUTPUT)
    output.add_argument("--levels", metavar="N", type=int, default=4, help="how many levels it has (default: 4)")
    output.add_argument("--out", metavar="DIAL.json", type=Path, help="where to write it (default: NAME.json)")
    add_json(parser, "the findings as one JSON line")
    parser.set_defaults(handler=_fit)


def _read_rows(file: str | Path, reading: Reading) -> Iterator["Row"]:
    from regdial.reading.readers import read_documents

    for row in read_documents(file, reading):
        if row.problem:
            notice(f"regdial: skipped {row.where}: {row.problem}")
        elif not row.bot:
            yield row


def _parse_score(cell: str) -> float:
    """Read a number, or yes or no; anything else is NaN. A comma may stand for the decimal point."""
    number = _YES_OR_NO.get(cell.lower(), cell)
    try:
        return float(number.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _read_scored(file: str | Path, reading: Reading, score: str) -> tuple[list[str], list[float]]:
    """The readers give one column at a time, so texts and scores are joined by their place in the file."""
    from regdial.reading.columns import UnclearColumn
    from regdial.reading.readers import read

    if file == "-":
        with TemporaryDirectory() as folder:
            copy = Path(folder, "stdin")
            with copy.open("wb") as stream:
                shutil.copyfileobj(sys.stdin.buffer, stream)
            return _read_scored(copy, reading, score)
    try:
        cells = {row.where: row.text for row in read(file, score) if not row.problem}
    except UnclearColumn as error:
        raise UserError(f"{error.cause}; choose with --score from {error.listed}.") from None
    rows = list(_read_rows(file, reading))
    scores = [_parse_score(cells.get(row.where, "")) for row in rows]
    if lacking := [row.where for row, value in zip(rows, scores, strict=True) if not math.isfinite(value)]:
        found = f"{lacking[0]} has {cells.get(lacking[0], '')[:30]!r}"
        if len(lacking) == len(rows):
            raise UserError(f"--score {score} names no column of numbers ({found}); for labels, use --low and --high.")
        notice(f"regdial: skipped {len(lacking):,} of {len(rows):,} texts whose score is no number; {found}.")
    return [row.text for row in rows], scores


def _read_words(file: str) -> list[str]:
    """Read words or phrases, parted by lines or commas. `#` opens a comment."""
    words = []
    for row in _read_rows(file, Reading(quiet=True)):
        if not row.text.startswith("#"):
            line, _, _ = row.text.partition(" #")
            words += [word.strip() for word in line.split(",") if word.strip()]
    return words


def _hide_names(texts: list[str], readings: list[Reading]) -> list[str]:
    """Hide the speakers' names, since a dial's file quotes its texts and is passed around."""
    from regdial.dials.learning import HIDDEN_NAME
    from regdial.reading.names import Names

    names = Names(name for reading in readings for name in reading.names)
    return [names.hide(text, HIDDEN_NAME) for text in texts]


def _fit_dial(args: argparse.Namespace) -> "Fit":
    from regdial.dials.learning import fit_scores, fit_words

    texts: list[str] = []
    scores: list[float] = []
    readings = [reading_of(args), reading_of(args)]
    if args.score:
        texts, scores = _read_scored(args.file, readings[0], args.score)
    elif args.low:
        low = [row.text for row in _read_rows(args.low, readings[0])]
        high = [row.text for row in _read_rows(args.high, readings[1])]
        texts = low + high
        scores = [0.0] * len(low) + [1.0] * len(high)
    elif args.file:
        texts = [row.text for row in _read_rows(args.file, readings[0])]
    texts = _hide_names(texts, readings)
    if args.words:
        return fit_words(args.name, _read_words(args.words), texts, scores, args.levels)
    return fit_scores(args.name, texts, scores, args.levels)


def _format_estimate(figure: "Estimate") -> str:
    return "{:.2f} (95% interval {:.2f} to {:.2f})".format(*figure)


def _report_lines(fit: "Fit", out: Path) -> Iterator[str]:
    from regdial.dials.rulers import format_phrase

    dial = fit.dial
    sample = f", shown here on {fit.texts:,} texts" if fit.texts else ""
    yield f"{dial.name} has {dial.levels} levels{sample}."
    if fit.agreement and fit.by_length and fit.held_out is not None:
        yield f"Agreement on {len(fit.held_out):,} held-out texts: Spearman {_format_estimate(fit.agreement)}."
        yield f"Length alone reaches {_format_estimate(fit.by_length)}."
    yield ""
    for heading, phrases in (("Raises it most", fit.raising), ("Lowers it most", fit.lowering)):
        if quoted := dict.fromkeys(f'"{format_phrase(phrase)}"' for phrase, _ in phrases):
            yield f"{heading}: {', '.join(quoted)}"
    for level, (word, example) in enumerate(dial.guide):
        share = f": {fit.shares[level]:.0%} of the texts" if fit.texts else ""
        yield f"\nLevel {level}, {word}{share}"
        for text in fit.examples[level] or [example]:
            if text:
                yield "  " + " ".join(text.split())
    caution = " It quotes the first example of each level, so read those before you share it." if fit.texts else ""
    yield f"\nWrote {out} ({out.stat().st_size / 1000:,.1f} kB).{caution}"
    options = f"--dial {shlex.quote(str(out))} --level {dial.name}={dial.levels - 1}"
    yield f'Try: regdial rewrite "Send me the file." {options}'


def _check_sources(args: argparse.Namespace) -> None:
    """Refuse options that do not make one of the ways to fit a dial."""
    if args.low or args.high:
        is_complete = args.low and args.high and not args.file and not args.score
    elif args.score:
        is_complete = args.file
    else:
        is_complete = args.words
    if not is_complete:
        raise UserError(f"{_WAYS}.")
    if [args.file, args.low, args.high, args.words].count("-") > 1:
        raise UserError("standard input can be read only once; give a file for the others.")


def _fit(args: argparse.Namespace) -> None:
    from regdial.dials.dial import Dial, check_name

    _check_sources(args)
    check_name(args.name)
    out = (args.out or Path(f"{args.name}.json")).expanduser()
    Dial.check_place(out)
    fit = _fit_dial(args)
    fit.dial.save(out)
    if args.json:
        held_out = 0 if fit.held_out is None else len(fit.held_out)
        print(json.dumps(vars(fit) | {"dial": args.name, "held_out": held_out, "file": str(out)}))
    else:
        print(printable("\n".join(_report_lines(fit, out))))
    for warning in fit.warnings:
        notice(f"Warning: {warning}")
