"""`regdial cringe` and `regdial report`: whether drafts sound like an audience, in the terminal or as a page."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.inputs import add_reading_options, reading_of
from regdial.cli.measure import (
    MAX_CHARS,
    add_annotator_options,
    format_line,
    load_annotator,
    print_json,
    rows_with_notices,
)
from regdial.cli.options import Commands
from regdial.errors import UserError, notice, printable
from regdial.files import write_text
from regdial.reading.messages import Message, Reading

if TYPE_CHECKING:
    from regdial.dials.annotator import Annotator
    from regdial.rewriting.rewriter import Rewriter
    from regdial.tone.cringe import Review, Setting
    from regdial.tone.suggesting import Suggestion

_MOST_CARDS, _LONGEST_CARD = 500, 20_000  # drafts on a page, and characters in one
_MOST_SEARCHED = 20_000  # messages, for terms to propose


def add_commands(commands: Commands) -> None:
    cringe = commands.add_parser("cringe", help="say whether drafts sound like an audience, and what is off")
    cringe.add_argument("file", metavar="FILE", help="the drafts: text, a table or an export; - is standard input")
    report = commands.add_parser("report", help="write a page on an audience's voice, and on how drafts fit it")
    report.add_argument("file", metavar="FILE", help="the drafts; or, without --like, the audience's messages")
    report.add_argument("--out", metavar="PAGE.html", type=Path, required=True, help="the page to write")
    for parser, handler in ((cringe, _cringe), (report, _report)):
        about = "the audience's own messages: at least ten, and better some hundreds"
        parser.add_argument("--like", metavar="FILE", required=parser is cringe, help=about)
        add_reading_options(parser)
        add_reading_options(parser, "like-")
        add_annotator_options(parser)
        about = "let the model of `regdial rewrite` try where safe edits fall short; it is downloaded once"
        parser.add_argument("--fluent", action="store_true", help=about)
        parser.set_defaults(handler=handler)
    cringe.add_argument("--propose", metavar="FILE", type=Path, help="write the audience's own terms to a new file")
    cringe.add_argument("--json", action="store_true", help="one JSON line for each draft")
    report.add_argument(
        "--discreet", action="store_true", help="show no channel's name and no word outside the lexicon"
    )


def _audience(file: str, reading: Reading, annotator: "Annotator") -> tuple[list[Message], "Setting"]:
    from regdial.reading.readers import read_messages
    from regdial.tone.cringe import ENOUGH_TEXTS, FEWEST_TEXTS, MOST_TEXTS, Setting, sample

    def typed() -> Iterator[Message]:
        for message in read_messages(file, reading):
            reading.quiet = reading.found < FEWEST_TEXTS  # too few get one line, which is the error
            if message.text.strip():
                yield message

    messages = sample(typed(), MOST_TEXTS)
    setting = Setting((message.text for message in messages), annotator)
    if setting.size < ENOUGH_TEXTS:
        notice(f"With {setting.size} messages this is a rough guide; {ENOUGH_TEXTS} or more make it a good one.")
    return messages, setting


def _rewriter(args: argparse.Namespace, annotator: "Annotator") -> "Rewriter":
    from regdial.model_lookup import suggest_alternative
    from regdial.rewriting.loading import load_rewriter

    with suggest_alternative("leave out --fluent"):
        return load_rewriter(quick=not args.fluent).with_dials(dial for dial in annotator.dials if dial.ruler)


def _check_one_stdin(args: argparse.Namespace) -> None:
    if args.file == args.like == "-":
        raise UserError("standard input can be read only once; give a file for the drafts or for --like.")


def _as_json(review: "Review", suggestion: "Suggestion | None") -> dict[str, object]:
    return {
        "flagged": review.flagged,
        "findings": [{"kind": finding.kind, "says": str(finding)} for finding in review.findings],
        "rewrite": suggestion and suggestion.text,
        "rewrite_fits": suggestion and suggestion.fits,
        **review.verdict._asdict(),
        "evidence": [blame._asdict() for blame in review.verdict.evidence],
    }


def _print(draft: str, review: "Review", suggestion: "Suggestion | None") -> None:
    print(format_line(draft))
    print("  ✗ Sounds off." if review.flagged else "  ✓ Fits, with a remark." if review.findings else "  ✓ Fits.")
    for finding in review.findings:
        print(f"    {format_line(str(finding), 300)}")
    if suggestion:
        text = "\n      ".join(printable(suggestion.text).splitlines())
        print(f"    {'Try' if suggestion.fits else 'Closer, but still off'}: {text}")
        if suggestion.left:
            print(f"    Left for you to reword: {format_line(', '.join(suggestion.left))}")
    elif review.flagged:
        print("    No automatic edit was safe here; reword it by hand.")


def _cringe(args: argparse.Namespace) -> None:
    from regdial.dials.discovery import discover, terms_file
    from regdial.tone.suggesting import suggest

    _check_one_stdin(args)
    if args.propose and args.propose.exists():
        raise UserError(f"{args.propose} exists and may hold your edits; give --propose a new name.")
    annotator = load_annotator(args)
    messages, setting = _audience(args.like, reading_of(args, MAX_CHARS, "like-"), annotator)
    rewriter = _rewriter(args, annotator)
    reading = replace(reading_of(args, MAX_CHARS), drafts=True, every_record=args.json)
    for row in rows_with_notices(args.file, reading):
        review = setting.review(row.text)
        suggestion = None if row.problem else suggest(row.text, review, setting, rewriter)
        if args.json:
            print_json(row, _as_json(review, suggestion))
        elif not row.problem:
            _print(row.text, review, suggestion)
    if args.propose:
        proposals = discover((message.text for message in messages[:_MOST_SEARCHED]), annotator.terms)[:100]
        write_text(args.propose, terms_file(proposals))
        notice(f"Proposed {len(proposals)} terms in {args.propose}; prune them, then pass the file to --terms.")


def _report(args: argparse.Namespace) -> None:
    from regdial.reading.readers import read_messages
    from regdial.tone import page as tone
    from regdial.tone.cringe import MOST_TEXTS
    from regdial.tone.discretion import Discretion
    from regdial.tone.suggesting import suggest
    from regdial.tone.voice import voice_of

    _check_one_stdin(args)
    if not args.like and (args.like_column or args.like_format or args.like_speaker):
        raise UserError("there is no --like file for its options; give one, or use --column, --format and --speaker.")
    tone.check_place(out := args.out.expanduser())
    annotator, of_drafts, drafts = load_annotator(args), reading_of(args, _LONGEST_CARD), []
    if args.like:
        of_drafts.drafts = True
        every = read_messages(args.file, of_drafts)
        drafts = [message.text for message in islice(every, _MOST_CARDS)]
        if more := sum(1 for _ in every):
            notice(f"The page has the first {_MOST_CARDS} drafts; `regdial cringe` also checks the other {more:,}.")
        if not drafts:
            raise UserError(
                f"{args.file} has no draft that can be shown; give texts of up to {_LONGEST_CARD:,} characters."
            )
    reading = reading_of(args, MAX_CHARS, "like-" if args.like else "")
    messages, setting = _audience(args.like or args.file, reading, annotator)
    discretion, rewriter = Discretion(reading, of_drafts, strict=args.discreet), _rewriter(args, annotator)
    cards = []
    for draft in drafts:
        review = setting.review(draft)
        cards.append(tone.card(draft, review, suggest(draft, review, setting, rewriter), discretion))
    read = reading.found if len(messages) == MOST_TEXTS else len(messages)
    write_text(out, tone.page(voice_of(messages, setting, discretion), cards, read, of_drafts.found))
    off = f"; {sum(card.flagged for card in cards)} of {len(cards)} drafts sound off" if cards else ""
    print(f"Wrote {printable(str(out))}{off}. Open it in a browser.")
