"""`regdial chat`, `score` and `onnx`: talk with a model; measure the dialogue GRU, and export it for a game."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.options import Commands, add_dials, asked_register, format_levels
from regdial.cli.say import print_growing
from regdial.dials.register import LEVELS, Register
from regdial.errors import UserError, notice, printable

if TYPE_CHECKING:
    from regdial.decoding.chat import Chat
    from regdial.gru.talk import Talker

_DIAL_HELP = "/slang 2 sets a dial and /slang frees it; /match answers in your register; /reset; /quit"
_GRU_HELP = (
    "An empty line lets it go on; /slang 2 sets a dial and /slang frees it; /save FILE; /load FILE; /reset; /quit"
)


def _add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("torch", "vulkan"), help="the GRU's arithmetic (default: torch)")
    parser.add_argument("--half", action="store_true", help="vulkan: keep the weights in fp16")


def add_commands(commands: Commands) -> None:
    chat = commands.add_parser("chat", help="talk in the terminal")
    chat.add_argument("--model", metavar="M", help="a Llama tuned to reply, or a GRU such as dialogue")
    chat.add_argument("--system", metavar="TEXT", default="", help="who the fluent model is, and what it knows")
    add_dials(chat)
    chat.add_argument("--match", action="store_true", help="take the dials that you leave out from your message")
    chat.add_argument("--plain", action="store_true", help="quicker: no steering, and no dials of your own")
    chat.add_argument("--seed", metavar="N", type=int, help="the same seed and messages get the same replies")
    chat.add_argument("--temperature", metavar="T", type=float, default=0.7, help="0 is greedy (default: 0.7)")
    chat.add_argument("--state", metavar="FILE", type=Path, help="GRU: go on from this file, and keep it up to date")
    chat.add_argument("--no-safety", action="store_true", help="GRU: do not check replies against the safety list")
    chat.add_argument("--no-profanity", action="store_true", help="GRU: keep swearing out of replies as well")
    _add_backend(chat)
    chat.set_defaults(handler=_chat)

    score = commands.add_parser("score", help="bits per character of conversations under the dialogue GRU")
    score.add_argument("file", metavar="FILE", help='JSON lines of {"turns": [{"speaker", "text"}]}, or a chat log')
    score.add_argument("--format", metavar="F", default="", type=str.lower, help="the format, if not told by content")
    score.add_argument("--model", metavar="M", default="dialogue", help="a GRU (default: the shipped one)")
    score.add_argument("--json", action="store_true", help="one line, with bits_per_char, top1 and top5")
    _add_backend(score)
    score.set_defaults(handler=_score)

    onnx = commands.add_parser("onnx", help="the dialogue GRU's step as an ONNX graph, for a game engine")
    onnx.add_argument("file", metavar="FILE", help="such as npc.onnx; npc.int8.onnx and npc.json go beside it")
    onnx.add_argument("--model", metavar="M", default="dialogue", help="a GRU (default: the shipped one)")
    onnx.set_defaults(handler=_onnx)


def _onnx(args: argparse.Namespace) -> None:
    from regdial.gru.onnx_step import write_onnx
    from regdial.llama.finding import find_gru

    for path in write_onnx(find_gru(args.model), Path(args.file).expanduser()):
        print(f"{printable(str(path))}  {path.stat().st_size:,} bytes")


def _gru_options(args: argparse.Namespace) -> list[object]:
    return list(filter(None, (args.state, args.half, args.backend, args.no_safety, args.no_profanity)))


def _talker(args: argparse.Namespace) -> "Talker":
    from regdial.gru.talk import Talker
    from regdial.llama.finding import find_gru

    return Talker.load(find_gru(args.model or "dialogue"), args.backend or "torch", args.half)


def _score(args: argparse.Namespace) -> None:
    from regdial.reading import transcripts
    from regdial.reading.messages import Reading

    tally: Counter[str] = Counter()
    reading = Reading(format=args.format, quiet=True)
    conversations = list(transcripts.read(args.file, tally, reading=reading))
    scores = _talker(args).score(conversations)
    notice(reading.summary(Path(args.file).name))
    words = "{bits_per_char:.4f} bits per character, top-1 {top1:.2%}, top-5 {top5:.2%}"
    print(json.dumps(scores) if args.json else words.format(**scores))


def _typed() -> Iterator[str]:
    """Lines until the end of the input or /quit. A prompt is shown only to a person."""
    at_terminal = sys.stdin.isatty()
    if not at_terminal:
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")  # type: ignore[union-attr]
    try:
        while (line := input("> " * at_terminal).strip()) not in ("/quit", "/exit"):
            yield line
    except EOFError:
        return


def _turned(register: Register, line: str) -> Register:
    """`register` after a line such as `/slang 2`, or `/slang` alone, which frees the dial."""
    command, _, level = line.partition(" ")
    if level.strip() not in ("", "free") and not level.strip().isdecimal():
        raise UserError(f"{line} gives no level; write {command} 1, or {command} alone to free it.")
    return Register.of([*register.items(), (command[1:], int(level) if level.strip().isdecimal() else None)])


def _with_gru(args: argparse.Namespace, register: Register) -> Callable[[str], None]:
    talker = _talker(args)
    begin = partial(talker.conversation, args.seed, not args.no_safety, not args.no_profanity)
    talk = begin()
    if args.state and args.state.exists():
        talk.restore(args.state)
    if register != Register():
        talk.set_register("model", register)

    def answer(line: str) -> None:
        nonlocal talk
        command, _, file = line.partition(" ")
        asked = talk.registers.get("model", Register())
        if command in ("/save", "/load") and file:
            (talk.save if command == "/save" else talk.restore)(Path(file.strip()).expanduser())
        elif line == "/reset":
            (talk := begin()).set_register("model", asked)
        elif command[:1] == "/" and command[1:] in LEVELS:
            talk.set_register("model", _turned(asked, line))
        elif command[:1] == "/" and command[1:].isalpha():
            raise UserError(f"{command} is not a command here. {_GRU_HELP}")
        else:
            talk.hear("you", line)
            if args.match and line:
                asked = Register.of([*talker.annotator.measure(line).levels.items(), *asked.items()])
            text = talk.reply("model", args.temperature, register=asked, plain=args.plain)
            print(printable(text).replace("\n", " "), flush=True)
        if args.state:
            talk.save(args.state)

    return answer


def _with_dials(chat: "Chat", args: argparse.Namespace, register: Register) -> Callable[[str], None]:
    annotator = chat.writer.annotator
    match = args.match
    annotator.check(register)

    def answer(line: str) -> None:
        nonlocal register, match
        command = line.partition(" ")[0]
        if command[:1] == "/" and command[1:] in annotator.names:
            register = annotator.check(_turned(register, line))
        elif line == "/match":
            match = not match
            notice(f"Matching is {'on' if match else 'off'}.")
        elif line == "/reset":
            chat.messages.clear()
        elif command[:1] == "/" and command[1:].isalpha():
            raise UserError(f"{command} is not a command here. {_DIAL_HELP}")
        elif line:
            _print_reply(chat, line, chat.matching(line, register) if match else register, args)

    return answer


def _print_reply(chat: "Chat", line: str, asked: Register, args: argparse.Namespace) -> None:
    if chat.only_grows(asked, args.plain):
        print_growing(chat.stream(line, asked, args.temperature, args.plain))
    else:
        print(printable(chat.reply(line, asked, temperature=args.temperature, plain=args.plain)), flush=True)
    if asked != Register():
        levels = chat.writer.annotator.measure(chat.messages[-1].text).levels
        got = [(dial, level) for dial, level in levels.items() if asked.get(dial) is not None]
        notice(f"(asked {format_levels(asked.items())}; got {format_levels(got)})")


def _llama_chat(args: argparse.Namespace, register: Register) -> "Chat | None":
    """The chat that the options ask for, or None if it is the GRU's."""
    from regdial import load
    from regdial.decoding.chat import Chat
    from regdial.dials.annotator import Annotator
    from regdial.llama.finding import is_gru
    from regdial.model_lookup import find_model
    from regdial.rewriting.fluent import Fluent, FluentChat
    from regdial.rewriting.loading import is_adapter

    gru_options = _gru_options(args)
    is_tuned = not args.model or is_adapter(args.model)
    if args.system and (gru_options or not is_tuned):
        raise UserError("only the fluent model reads --system; leave out --model and the GRU's options.")
    if is_gru(find_model(args.model, weights=False)) if args.model else gru_options:
        if args.dial:
            raise UserError("the dialogue GRU takes no --dial; leave out --model and the GRU's options to use one.")
        return None
    if set(gru_options) - {"torch"}:
        raise UserError("--state, --backend, --half and the --no options are for the dialogue GRU; leave them out.")
    if not is_tuned:
        return Chat(load(args.model, dials=args.dial), args.seed)
    annotator = Annotator.shipped().with_dials(args.dial)
    annotator.check(register)  # before anything is downloaded
    return FluentChat(Fluent.load(args.model).with_dials(annotator.dials), args.seed, args.system)


def _chat(args: argparse.Namespace) -> None:
    register = asked_register(args)
    if not 0 <= args.temperature < float("inf"):
        raise UserError(f"temperature={args.temperature} is out of range; choose 0 or more.")
    chat = _llama_chat(args, register)
    answer = _with_dials(chat, args, register) if chat else _with_gru(args, register)
    if sys.stdin.isatty():
        notice(_DIAL_HELP if chat else _GRU_HELP)
    for line in _typed():
        try:
            answer(line)
        except (UserError, OSError) as error:  # a person goes on; a script must learn that something failed
            if not sys.stdin.isatty():
                raise
            notice(f"regdial: {error}")
