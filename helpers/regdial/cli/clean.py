"""`regdial clean`: what the corpus stage would make of each document in a file."""

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from regdial.cli.inputs import add_reading_options, reading_of, tune_python_for_batches
from regdial.cli.options import Commands, add_json
from regdial.errors import CONTROLS, notice
from regdial.settings import Settings

if TYPE_CHECKING:
    import polars as pl

_BAD_ROWS_NAMED = 5  # bad rows named on standard error


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("clean", description="clean, route and scrub a file's documents")
    parser.add_argument("file", metavar="FILE", help="a file or folder of documents, or - for standard input")
    add_reading_options(parser)
    add_json(parser, "a JSON line per document: text, language, dropped")
    parser.set_defaults(handler=_clean)


def _line_format(as_json: bool) -> "pl.Expr":
    import polars as pl

    from regdial.cli.lines import json_object, json_string

    if as_json:
        return json_object({name: json_string(name) for name in ("text", "language", "dropped")})
    language = pl.col("language").fill_null("-").str.pad_end(9)
    fate = pl.col("dropped").fill_null("kept").str.pad_end(15)
    one_line = pl.col("text").str.replace_all(CONTROLS, "").str.replace_all("\n", " ⏎ ", literal=True)
    return pl.concat_str(language, fate, pl.lit(" "), one_line)


def _clean(args: argparse.Namespace) -> None:
    from regdial.cli.lines import print_lines
    from regdial.corpus.sieve import clean
    from regdial.reading.batches import map_in_threads
    from regdial.reading.readers import read_documents

    tune_python_for_batches()
    fates: Counter[str | None] = Counter()
    bad_rows_to_name = _BAD_ROWS_NAMED
    rows = read_documents(args.file, reading_of(args), hide_names=True)
    line = _line_format(args.json)
    for frame in map_in_threads(lambda frame: frame.with_columns(line=line), clean(rows, Settings())):
        fates.update(frame["dropped"].to_list())
        for where, dropped in frame.select("where", "dropped").drop_nulls("where").head(bad_rows_to_name).iter_rows():
            notice(f"{where}: {dropped}")
            bad_rows_to_name -= 1
        print_lines(frame["line"])
    if not args.json:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in fates.most_common() if reason)
        notice(f"Kept {fates[None]:,} of {fates.total():,} documents. Dropped: {reasons or 'none'}.")
