"""`regdial say`: write in a register, and measure what was written."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from helpers.cli.options import Commands
from helpers.errors import UserError
from helpers.text.register import DIALS, LEVELS, Register

_MOST_TEXTS = 100_000


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("say", help="write text in a register")
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", default="", help="the text to continue")
    for dial, count in LEVELS.items():
        parser.add_argument(f"--{dial}", metavar="N", type=int, help=f"0 to {count - 1}; free if left out")
    parser.add_argument("--requests", metavar="FILE", help='a JSON object of levels per line, such as {"slang": 2}')
    parser.add_argument("--model", metavar="M", help="a run's folder or an export (default: the newest in outputs/)")
    parser.add_argument("--plain", action="store_true", help="sample from the prefix alone, with no steering")
    parser.add_argument("--seed", metavar="N", type=int, help="the same seed writes the same text")
    parser.add_argument("-n", metavar="N", type=int, default=1, help="texts for each request")
    parser.add_argument("--temperature", metavar="T", type=float, default=0.8, help="0 is greedy (default: 0.8)")
    parser.add_argument(
        "--max-tokens", metavar="N", type=int, default=48, help="default: 48; the model's context also limits it"
    )
    parser.add_argument("--json", action="store_true", help="a line for each text, with request, text and levels")
    parser.set_defaults(handler=_say)


def _read_requests(name: str, flags: Register) -> list[Register]:
    """A register for each line. The flags fill in the dials that a line leaves out."""
    content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    requests = []
    for number, line in enumerate(content.decode(json.detect_encoding(content), "replace").splitlines(), 1):
        try:
            if line.strip():
                requests.append(Register(**asdict(flags) | json.loads(line)))
        except UserError as error:
            raise UserError(f"{name} line {number}: {error}") from None
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{name} line {number} is not a JSON object with keys among {', '.join(DIALS)}.") from None
    if not requests:
        raise UserError(f'{name} holds no request; write one for each line, such as {{"slang": 2}}.')
    return requests


def _say(args: argparse.Namespace) -> None:
    flags = Register(**{dial: getattr(args, dial) for dial in DIALS})
    registers = _read_requests(args.requests, flags) if args.requests else [flags]
    if not 1 <= args.n * len(registers) <= _MOST_TEXTS:
        raise UserError(f"-n {args.n} asks for {args.n * len(registers):,} texts; ask for 1 to {_MOST_TEXTS:,}.")

    from helpers import load
    from helpers.models.sampling import Sampling

    sampling, writer = Sampling(args.max_tokens, args.temperature), load(args.model)
    requests = [(args.prompt, register) for register in registers for _ in range(args.n)]
    for (prompt, register), text in zip(requests, writer.write_all(requests, sampling, args.seed), strict=True):
        levels = writer.annotator.measure(text).levels
        if args.json:
            print(json.dumps({"request": dict(register.items()), "text": text, "levels": asdict(levels)}))
        else:
            whole = prompt.rstrip(" ") + text
            print("".join(c for c in whole if c == "\n" or not (c < " " or "\x7f" <= c <= "\x9f")))  # no escape codes
