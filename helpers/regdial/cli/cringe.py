"""`regdial cringe` and `regdial report`: whether drafts sound like an audience, in the terminal or as a page."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.help import MODEL, OUTPUT, option_group
from regdial.cli.inputs import add_like_options, add_reading_options, read_audience, reading_of
from regdial.cli.measure import (
    MAX_CHARS,
    add_annotator_options,
    format_json,
    format_line,
    load_annotator,
    rows_with_notices,
)
from regdial.cli.options import Commands, add_json
from regdial.errors import UserError, notice, printable
from regdial.files import write_text
from regdial.reading.messages import Reading

if TYPE_CHECKING:
    from regdial.dials.annotator import Annotator
    from regdial.rewriting.rewriter import Rewriter
    from regdial.tone.cringe import Review

_LONGEST_CARD = 20_000  # characters of a draft on a page
_MOST_SEARCHED = 20_000  # messages, for terms to propose
_MOST_PROPOSED = 100


def add_commands(commands: Commands) -> None:
    cringe = commands.add_parser("cringe", description="say whether drafts sound like an audience, and what is off")
    cringe.add_argument("file", metavar="FILE", help="the drafts: text, a table or an export; - is standard input")
    report = commands.add_parser("report", description="write a page on an audience's voice, and on how drafts fit it")
    report.add_argument("file", metavar="FILE", help="the drafts; or, without --like, the audience")
    output = option_group(report, OUTPUT)
    output.add_argument("--out", metavar="PAGE.html", type=Path, help="the page to write")
    output.add_argument("--save", metavar="FILE", type=Path, help="write the audience to a small file, for --like")
    for parser, handler in ((cringe, _cringe), (report, _report)):
        add_like_options(parser, required=parser is cringe)
        add_reading_options(parser)
        add_annotator_options(parser)
        about = "let the model of `regdial rewrite` try where safe edits fall short; it is downloaded once"
        option_group(parser, MODEL).add_argument("--fluent", action="store_true", help=about)
        parser.set_defaults(handler=handler)
    about = "write the audience's own terms to a new file"
    option_group(cringe, OUTPUT).add_argument("--propose", metavar="FILE", type=Path, help=about)
    add_json(cringe, "one JSON line for each draft")
    naming = output.add_mutually_exclusive_group()
    naming.add_argument("--channel-names", action="store_true", help="show the names of the channels, or of the files")
    naming.add_argument("--discreet", action="store_true", help="number the channels, which is the default")


def _load_fluent(args: argparse.Namespace, annotator: "Annotator") -> "Rewriter | None":
    if not args.fluent:
        return None
    from regdial.model_lookup import suggest_alternative
    from regdial.rewriting.loading import load_rewriter

    with suggest_alternative("leave out --fluent"):
        return load_rewriter().with_dials(dial for dial in annotator.dials if dial.ruler)


def _check_one_stdin(args: argparse.Namespace) -> None:
    if args.file == args.like == "-":
        raise UserError("standard input can be read only once; give a file for the drafts or for --like.")


def _as_json(review: "Review") -> dict[str, object]:
    return {
        "flagged": review.flagged,
        "findings": [{"kind": finding.kind, "says": str(finding)} for finding in review.findings],
        "rewrite": review.suggestion,
        "rewrite_fits": True if review.suggestion else None,
        **review.verdict._asdict(),
        "evidence": [blame._asdict() for blame in review.verdict.evidence],
    }


def _print_review(draft: str, review: "Review") -> None:
    print(format_line(draft))
    for line in printable(str(review)).splitlines():
        print(f"  {line}")
    if review.flagged and not review.suggestion:
        print("    No automatic edit was safe here; reword it by hand.")


def _cringe(args: argparse.Namespace) -> None:
    from regdial.dials.discovery import discover, terms_file

    _check_one_stdin(args)
    if args.propose and args.propose.exists():
        raise UserError(f"{args.propose} exists and may hold your edits; give --propose a new name.")
    annotator = load_annotator(args)
    audience = read_audience(args.like, reading_of(args, prefix="like-"), annotator)
    audience.require_enough()
    if args.propose and audience.texts is None:
        raise UserError(f"{args.like} is a saved audience, which holds no messages; give --propose its export.")
    rewriter = _load_fluent(args, annotator)
    reading = replace(reading_of(args, MAX_CHARS), drafts=True, every_record=args.json)
    for row in rows_with_notices(args.file, reading):
        if args.json:
            review = audience.check("" if row.problem else row.text, rewriter)
            print(format_json(row, _as_json(review)))
        elif not row.problem:
            _print_review(row.text, audience.check(row.text, rewriter))
    if args.propose and audience.texts is not None:
        proposals = discover(audience.texts.head(_MOST_SEARCHED), annotator.terms)[:_MOST_PROPOSED]
        write_text(args.propose, terms_file(proposals))
        notice(f"Proposed {len(proposals)} terms in {args.propose}; prune them, then pass the file to --terms.")


def _check_report_options(args: argparse.Namespace) -> None:
    from regdial.tone import page, portrait

    _check_one_stdin(args)
    if not args.like and (args.like_column or args.like_format or args.like_speaker):
        raise UserError("there is no --like file for its options; give one, or use --column, --format and --speaker.")
    if not args.out and (args.like or not args.save):
        raise UserError("there is no page to write; add --out PAGE.html.")
    if args.out == args.save:
        raise UserError("--out and --save name the same file; give each its own.")
    if args.out:
        page.check_place(args.out.expanduser())
    if args.save:
        portrait.check_place(args.save.expanduser())


def _read_drafts(file: str, reading: Reading) -> list[str]:
    from regdial.reading.readers import read_messages
    from regdial.tone.page import MOST_CARDS

    drafts = [message.text for message in read_messages(file, reading)]
    if not drafts:
        raise UserError(f"{file} has no draft that can be shown; give texts of up to {_LONGEST_CARD:,} characters.")
    if len(drafts) > MOST_CARDS:
        others = len(drafts) - MOST_CARDS
        notice(f"The page has the first {MOST_CARDS} drafts; `regdial cringe` also checks the other {others:,}.")
    return drafts


def _report(args: argparse.Namespace) -> None:
    _check_report_options(args)
    annotator = load_annotator(args)
    of_drafts = replace(reading_of(args, _LONGEST_CARD), drafts=True)
    drafts = _read_drafts(args.file, of_drafts) if args.like else []
    audience = read_audience(args.like or args.file, reading_of(args, prefix="like-" if args.like else ""), annotator)
    audience.require_enough()
    if args.out:
        rewriter = _load_fluent(args, annotator)
        reviews = audience.report(
            args.out, drafts, channel_names=args.channel_names, names=of_drafts.names, rewriter=rewriter
        )
        flagged = sum(review.flagged for review in reviews)
        outcome = f"; {flagged} of {len(reviews)} drafts sound off" if reviews else ""
        print(f"Wrote {printable(str(args.out))}{outcome}. Open it in a browser.")
    if args.save:
        audience.save(args.save)
        print(f"Saved the audience in {printable(str(args.save))}. Give that file to --like.")
