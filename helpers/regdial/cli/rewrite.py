"""`regdial rewrite`: say the same thing in another register."""

import argparse
import json
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from regdial.cli.drafts import Draft, read_drafts
from regdial.cli.help import INPUT, MODEL, SAMPLING, option_group
from regdial.cli.inputs import add_like_options, add_reading_options, load_audience, reading_of, tune_python_for_batches
from regdial.cli.options import Commands, add_json, add_register_options, asked_register, format_levels
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError, notice, printable
from regdial.status import StatusLine

if TYPE_CHECKING:
    from regdial.rewriting.jobs import Job, Rewrite
    from regdial.rewriting.rewriter import Rewriter
    from regdial.tone.audience import Audience

_MOST_VERSIONS = 20


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("rewrite", description="say the same thing in another register")
    parser.add_argument("text", metavar="TEXT", nargs="?", help="the message")
    option_group(parser, INPUT).add_argument(
        "--file", metavar="FILE", help="messages in text, CSV, JSON or Parquet; - is standard input"
    )
    add_reading_options(parser)
    add_register_options(parser, "as the text has it")
    add_like_options(parser)
    model = option_group(parser, MODEL)
    model.add_argument("--quick", action="store_true", help="safe edits only: no model and no download")
    model.add_argument("--model", metavar="M", help="a rewrite run's folder; with --upstream, a model's name there")
    model.add_argument("--upstream", metavar="URL", help="take candidates from an OpenAI-compatible server")
    sampling = option_group(parser, SAMPLING)
    sampling.add_argument("--seed", metavar="N", type=int, default=0, help="another seed gives another rewrite")
    sampling.add_argument("-n", metavar="N", type=int, default=1, help="rewrites of each message")
    add_json(parser, "a line for each: source, text, request, levels, kept")
    parser.set_defaults(handler=_rewrite)


class _Target(NamedTuple):
    """The dials that were set, and the audience that gives the rest."""

    fixed: Register
    audience: "Audience | None"

    @property
    def request(self) -> Register:
        return self.audience.register_with(self.fixed) if self.audience else self.fixed

    def job(self, text: str, seed: int, avoid: Container[str]) -> "Job":
        from regdial.rewriting.jobs import Job

        voice = self.audience.voice(text, seed, self.fixed) if self.audience else None
        return Job(text, self.request, seed, avoid, voice=voice)


def _target(args: argparse.Namespace) -> _Target:
    """A dial's own option wins over --to, and that over --like."""
    from regdial.dials.annotator import Annotator

    annotator = Annotator.shipped().with_dials(args.dial)
    fixed = annotator.check(asked_register(args))
    if fixed == Register() and not args.like:
        raise UserError(f"no register was asked for; add --to with one of {', '.join(PRESETS)}, a dial, or --like.")
    return _Target(fixed, load_audience(args, annotator))


def _remark(result: "Rewrite") -> str:
    """What the user should be told of a rewrite, if anything."""
    if not result.kept.reason:
        return ""
    if result.kept.unchanged:
        return f"unchanged: {result.kept.reason}"
    missed = [(dial, level) for dial, level in result.levels.items() if result.request.get(dial) not in (None, level)]
    return result.kept.reason + (f": {format_levels(missed)}" if missed else "")


def _rewrite_drafts(
    rewriter: "Rewriter", drafts: list[Draft], target: _Target, args: argparse.Namespace
) -> list[list["Rewrite"]]:
    """The `-n` results for each draft. Layout that is copied in place has none."""
    request = target.request
    results: list[list[Rewrite]] = [[] for _ in drafts]
    prose = []
    for draft, versions in zip(drafts, results, strict=True):
        if draft.problem:
            versions += [rewriter.unreadable(draft.text, request, draft.problem)] * args.n
        elif not draft.is_layout:
            prose.append((draft, versions))
        elif not draft.in_place:
            versions += [rewriter.unchanged(draft.text, request, "it is code or layout")] * args.n
    for seed in range(args.seed, args.seed + args.n):
        jobs = [target.job(draft.text, seed, versions) for draft, versions in prose]
        for (_, versions), result in zip(prose, rewriter.rewrite_all(jobs), strict=True):
            versions.append(result)
    return results


def _write_exactly(text: str) -> None:
    """Past the text stream, which on Windows would change the line endings. Only a terminal is spared controls."""
    sys.stdout.flush()
    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode(errors="replace"))
    sys.stdout.buffer.flush()


def _print(draft: Draft, versions: list["Rewrite"], as_json: bool) -> str:
    """Print the rewrites of one draft. Returns what the user should be told of the last."""
    if not versions:
        _write_exactly(draft.text)
        return ""
    for result in versions:
        if draft.in_place:
            _write_exactly("\r\n".join(map(printable, result.split("\r\n"))))
        else:
            print(json.dumps(result.as_dict()) if as_json else printable(result), flush=True)
    return _remark(versions[-1])


def _batches(drafts: Iterable[Draft], full_size: int) -> Iterator[list[Draft]]:
    """The first batches are small, so that results begin to appear soon."""
    batch = []
    messages = 0
    size = 1
    for draft in drafts:
        batch.append(draft)
        if not draft.is_layout:
            messages += 1
        if messages == size:
            yield batch
            batch = []
            messages = 0
            size = min(8 * size, full_size)
    if batch:
        yield batch


def _rewrite_file(load: Callable[[], "Rewriter"], target: _Target, args: argparse.Namespace) -> None:
    from regdial.rewriting.jobs import MAX_CHARS

    remarks = []
    done = 0
    is_mid_line = False
    in_place = args.n == 1 and not args.json
    every_draft = read_drafts(args.file, reading_of(args, MAX_CHARS), in_place)
    first = list(islice(every_draft, 1))  # a mistake in the file is named before a model loads
    if not first:
        return
    rewriter = load()
    with closing(StatusLine()) as status:
        for drafts in _batches(chain(first, every_draft), rewriter.batch_size):
            results = _rewrite_drafts(rewriter, drafts, target, args)
            status.close()
            for draft, versions in zip(drafts, results, strict=True):
                remark = _print(draft, versions, args.json)
                if remark and (draft.problem or not args.json):
                    remarks.append(f"({draft.where}: {remark})")
                is_mid_line = draft.in_place and not draft.text.endswith("\n")
                if not is_mid_line:  # a terminal's line must not be written into
                    _tell(remarks)
            done += sum(not draft.is_layout for draft in drafts)
            if not (is_mid_line and sys.stdout.isatty()):
                status.show(f"{done:,} rewritten")
    if sys.stdout.isatty() and is_mid_line:
        print()
    _tell(remarks)


def _tell(remarks: list[str]) -> None:
    while remarks:
        notice(remarks.pop(0))


def _rewrite(args: argparse.Namespace) -> None:
    tune_python_for_batches()

    from regdial.rewriting.jobs import check_length
    from regdial.rewriting.loading import load_rewriter

    if (args.text is None) == (args.file is None):
        raise UserError('give one message, as in `regdial rewrite "see you at 8" --to formal`, or --file FILE.')
    if args.file == args.like == "-":
        raise UserError("standard input can be read only once; give a file for --file or for --like.")
    if not 1 <= args.n <= _MOST_VERSIONS:
        raise UserError(f"-n {args.n} is out of range; ask for 1 to {_MOST_VERSIONS} rewrites.")
    target = _target(args)

    def load() -> "Rewriter":
        return load_rewriter(args.model, args.quick, args.upstream).with_dials(args.dial)

    if args.file is not None:
        _rewrite_file(load, target, args)
        return
    check_length(args.text)
    draft = Draft(args.text)
    (versions,) = _rewrite_drafts(load(), [draft], target, args)
    remark = _print(draft, versions, args.json)
    if remark and not args.json:
        notice(f"({remark})")
