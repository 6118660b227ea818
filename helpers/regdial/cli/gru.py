"""`regdial score` and `regdial onnx`: measure the dialogue GRU, and export it for a game."""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.help import GRU, INPUT, MODEL, option_group
from regdial.cli.options import Commands, add_json
from regdial.errors import notice, printable

if TYPE_CHECKING:
    from regdial.gru.talk import Talker


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    gru = option_group(parser, GRU)
    gru.add_argument("--backend", choices=("torch", "vulkan"), help="the GRU's arithmetic (default: torch)")
    gru.add_argument("--half", action="store_true", help="vulkan: keep the weights in fp16")


def add_commands(commands: Commands) -> None:
    score = commands.add_parser("score", description="bits per character of conversations under the dialogue GRU")
    score.add_argument("file", metavar="FILE", help='JSON lines of {"turns": [{"speaker", "text"}]}, or a chat log')
    option_group(score, INPUT).add_argument(
        "--format", metavar="F", default="", type=str.lower, help="the format, if not told by content"
    )
    option_group(score, MODEL).add_argument(
        "--model", metavar="M", default="dialogue", help="a GRU (default: the shipped one)"
    )
    add_json(score, "one line, with bits_per_char, top1 and top5")
    add_backend_options(score)
    score.set_defaults(handler=_score)

    onnx = commands.add_parser("onnx", description="the dialogue GRU's step as an ONNX graph, for a game engine")
    onnx.add_argument("file", metavar="FILE", help="such as npc.onnx; npc.int8.onnx and npc.json go beside it")
    option_group(onnx, MODEL).add_argument(
        "--model", metavar="M", default="dialogue", help="a GRU (default: the shipped one)"
    )
    onnx.set_defaults(handler=_onnx)


def _onnx(args: argparse.Namespace) -> None:
    from regdial.gru.onnx_step import write_onnx
    from regdial.llama.finding import find_gru

    for path in write_onnx(find_gru(args.model), Path(args.file).expanduser()):
        print(f"{printable(str(path))}  {path.stat().st_size:,} bytes")


def load_talker(args: argparse.Namespace) -> "Talker":
    from regdial.gru.talk import Talker
    from regdial.llama.finding import find_gru

    return Talker.load(find_gru(args.model or "dialogue"), args.backend or "torch", args.half)


def _score(args: argparse.Namespace) -> None:
    from regdial.reading import transcripts
    from regdial.reading.messages import Reading

    tally: Counter[str] = Counter()
    reading = Reading(format=args.format, quiet=True)
    conversations = list(transcripts.read(args.file, tally, reading=reading))
    scores = load_talker(args).score(conversations)
    notice(reading.summary(Path(args.file).name))
    words = "{bits_per_char:.4f} bits per character, top-1 {top1:.2%}, top-5 {top5:.2%}"
    print(json.dumps(scores) if args.json else words.format(**scores))
