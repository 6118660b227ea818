"""`regdial say`: write in a register, and measure what was written."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.help import MODEL, REGISTER, SAMPLING, option_group
from regdial.cli.inputs import add_like_options, load_audience
from regdial.cli.options import Commands, add_json, add_register_options, asked_register, format_levels
from regdial.dials.register import Register
from regdial.errors import UserError, notice, printable

if TYPE_CHECKING:
    from regdial.decoding.writer import Writer
    from regdial.dials.annotator import Annotator

_MOST_TEXTS = 100_000


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("say", description="write text in a register")
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", default="", help="the text to continue")
    add_register_options(parser)
    add_like_options(parser)
    option_group(parser, REGISTER).add_argument(
        "--requests", metavar="FILE", help='a JSON object of levels per line, such as {"slang": 2}'
    )
    option_group(parser, MODEL).add_argument(
        "--model", metavar="M", help="a run's folder, an export or a Hub repo; reference is small"
    )
    sampling = option_group(parser, SAMPLING)
    sampling.add_argument("--plain", action="store_true", help="quicker: one sample, with no steering")
    sampling.add_argument("--seed", metavar="N", type=int, help="the same seed writes the same text")
    sampling.add_argument("-n", metavar="N", type=int, default=1, help="texts for each request")
    sampling.add_argument("--temperature", metavar="T", type=float, default=0.8, help="0 is greedy (default: 0.8)")
    sampling.add_argument("--max-tokens", metavar="N", type=int, help="default: a sentence or two")
    add_json(parser, "a line for each text, with request, text and levels")
    parser.set_defaults(handler=_say)


def _read_requests(name: str, flags: Register, check: Callable[[Register], Register]) -> list[Register]:
    """A register for each line. The flags fill in the dials that a line leaves out."""
    content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    requests = []
    for number, line in enumerate(content.decode(json.detect_encoding(content), "replace").splitlines(), 1):
        try:
            if line.strip():
                requests.append(check(Register.of(dict(flags.items()) | json.loads(line))))
        except UserError as error:
            raise UserError(f"{name} line {number}: {error}") from None
        except (ValueError, TypeError, RecursionError):
            raise UserError(f'{name} line {number} is not a JSON object of levels, such as {{"slang": 2}}.') from None
    if not requests:
        raise UserError(f'{name} holds no request; write one for each line, such as {{"slang": 2}}.')
    return requests


def print_growing(texts: Iterable[str]) -> None:
    """Print a text as it is written. Each of `texts` goes on from the one before."""
    shown = 0
    for text in texts:
        print(printable(text[shown:]), end="", flush=True)
        shown = len(text)
    print(flush=True)


def _registers(args: argparse.Namespace, flags: Register, annotator: "Annotator") -> list[Register]:
    """One for each text to write."""
    registers = _read_requests(args.requests, flags, annotator.check) if args.requests else [annotator.check(flags)]
    count = args.n * len(registers)
    if not 1 <= count <= _MOST_TEXTS:
        raise UserError(f"-n {args.n} asks for {count:,} texts; ask for 1 to {_MOST_TEXTS:,}.")
    return [register for register in registers for _ in range(args.n)]


def _warn_of_unlearned_dials(writer: "Writer", registers: list[Register], args: argparse.Namespace) -> None:
    asked = {dial for register in registers for dial, _ in register.items()}
    unlearned = asked - writer.tokenizer.levels.keys()
    if asked and not writer.tokenizer.has_dials:
        notice(f"{args.model} has no dials, so only steering can move its register; `regdial run --base` adds them.")
    elif args.plain and unlearned:
        notice(f"This model has not learned {min(unlearned)}, so only steering can move it; leave out --plain.")


def _print_texts(
    writer: "Writer", registers: list[Register], texts: Iterable[str], begun: str, args: argparse.Namespace
) -> None:
    """Each text after the prompt, `begun`, and on standard error how it misses its register."""
    told = set()
    for register, text in zip(registers, texts, strict=True):
        levels = dict(writer.annotator.measure(text).levels.items())
        if args.json:
            print(json.dumps({"request": dict(register.items()), "text": text, "levels": levels}), flush=True)
        else:
            print(printable(begun + text), flush=True)
        missed = [(dial, levels[dial]) for dial, level in register.items() if level != levels[dial]]
        if args.plain or args.like or not missed:
            continue
        reason = writer.obstacle(args.prompt, register, args.max_tokens)
        if reason and reason not in told:
            notice(f"{reason}; this is the nearest that can be written.")
        elif not reason and not args.json:
            notice(f"(the closest text found has {format_levels(missed)})")
        told.add(reason)


def _say(args: argparse.Namespace) -> None:
    flags = asked_register(args)
    if args.like == args.requests == "-":
        raise UserError("standard input can be read only once; give a file for --requests or for --like.")

    from regdial import load
    from regdial.decoding.sampling import Sampling
    from regdial.decoding.steering import Steering
    from regdial.dials.annotator import Annotator
    from regdial.rewriting.fluent import Fluent
    from regdial.rewriting.loading import is_adapter

    sampling = Sampling(args.max_tokens, args.temperature)
    llama = load(args.model) if args.model and not is_adapter(args.model) else None
    annotator = llama.annotator if llama else Annotator.shipped()
    annotator = annotator.with_dials(args.dial)
    asked = _registers(args, flags, annotator)
    audience = load_audience(args, annotator)
    registers = [audience.register_with(register) for register in asked] if audience else asked
    # Only now, so that a mistake is named before anything is downloaded.
    writer = (llama or Fluent.load(args.model)).with_dials(args.dial)
    if llama:
        _warn_of_unlearned_dials(writer, registers, args)
    begun = args.prompt if llama and not llama.tokenizer.has_dials else args.prompt.rstrip(" ")
    if not llama and registers == [Register()] and not args.json:
        print_growing(begun + text for text in writer.stream(args.prompt, Register(), sampling, args.seed))
        return
    requests = [(args.prompt, register) for register in registers]
    steering = None if args.plain else Steering()
    texts = writer.write_each(requests, sampling, args.seed, steering)
    if audience and not llama:
        pairs = zip(texts, asked, strict=True)
        texts = (audience.retype(text, begun, args.seed or 0, fixed, is_reply=False) for text, fixed in pairs)
    _print_texts(writer, registers, texts, begun, args)
