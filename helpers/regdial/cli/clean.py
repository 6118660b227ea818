"""`regdial clean`: what the corpus stage would make of each document in a file."""

import argparse
import json
from collections import Counter

from regdial.cli.inputs import add_reading_options, reading_of
from regdial.cli.options import Commands
from regdial.errors import notice, printable
from regdial.settings import Settings

_BAD_ROWS_NAMED = 5  # bad rows named on standard error


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("clean", help="clean, route and scrub a file's documents")
    parser.add_argument("file", metavar="FILE", help="a file or folder of documents, or - for standard input")
    add_reading_options(parser)
    parser.add_argument("--json", action="store_true", help="a JSON line per document: text, language, dropped")
    parser.set_defaults(handler=_clean)


def _clean(args: argparse.Namespace) -> None:
    from regdial.corpus.sieve import clean
    from regdial.reading.readers import read_documents

    fates: Counter[str | None] = Counter()
    bad = 0
    rows = read_documents(args.file, reading_of(args), hide_names=True)
    for frame in clean(rows, Settings()):
        fates.update(frame["dropped"].to_list())
        for text, language, dropped, where in frame.select("text", "language", "dropped", "where").iter_rows():
            if where:
                bad += 1
                if bad <= _BAD_ROWS_NAMED:
                    notice(f"{where}: {dropped}")
            if args.json:
                print(json.dumps({"text": text, "language": language, "dropped": dropped}, ensure_ascii=False))
            else:
                one_line = printable(text).replace("\n", " ⏎ ")
                print(f"{language or '-':<9}{dropped or 'kept':<15} {one_line}")
    if not args.json:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in fates.most_common() if reason)
        notice(f"Kept {fates[None]:,} of {fates.total():,} documents. Dropped: {reasons or 'none'}.")
