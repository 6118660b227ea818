"""`regdial chat`: talk with a model in the terminal."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from regdial.cli.gru import add_backend_options, load_talker
from regdial.cli.help import GRU, MODEL, REGISTER, SAMPLING, option_group
from regdial.cli.inputs import add_like_options, load_audience
from regdial.cli.options import Commands, add_register_options, asked_register, format_levels
from regdial.cli.say import print_growing
from regdial.dials.register import LEVELS, Register
from regdial.errors import UserError, notice, printable

if TYPE_CHECKING:
    from regdial.decoding.chat import Chat
    from regdial.gru.talk import Talk
    from regdial.tone.audience import Audience


def add_commands(commands: Commands) -> None:
    chat = commands.add_parser("chat", description="talk in the terminal")
    model = option_group(chat, MODEL)
    model.add_argument("--model", metavar="M", help="a Llama tuned to reply, or a GRU such as dialogue")
    model.add_argument("--system", metavar="TEXT", default="", help="who the fluent model is, and what it knows")
    add_register_options(chat)
    add_like_options(chat)
    option_group(chat, REGISTER).add_argument(
        "--match", action="store_true", help="take the dials that you leave out from your message"
    )
    sampling = option_group(chat, SAMPLING)
    sampling.add_argument("--plain", action="store_true", help="quicker: no steering, and no dials of your own")
    sampling.add_argument("--seed", metavar="N", type=int, help="the same seed and messages get the same replies")
    sampling.add_argument("--temperature", metavar="T", type=float, default=0.7, help="0 is greedy (default: 0.7)")
    gru = option_group(chat, GRU)
    gru.add_argument("--state", metavar="FILE", type=Path, help="go on from this file, and keep it up to date")
    gru.add_argument("--no-safety", action="store_true", help="do not check replies against the safety list")
    gru.add_argument("--no-profanity", action="store_true", help="keep swearing out of replies as well")
    add_backend_options(chat)
    chat.set_defaults(handler=_chat)


def _typed_lines() -> Iterator[str]:
    """Lines until the end of the input or /quit. A prompt is shown only to a person."""
    if sys.stdin.isatty():
        prompt = "> "
    else:
        prompt = ""
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")  # type: ignore[union-attr]
    while True:
        try:
            line = input(prompt).strip()
        except EOFError:
            return
        if line in ("/quit", "/exit"):
            return
        yield line


def _split_command(line: str) -> tuple[str, str]:
    """`/slang 2` gives `slang` and `2`. A line with no slash has no command."""
    if not line.startswith("/"):
        return "", ""
    command, _, argument = line[1:].partition(" ")
    return command, argument.strip()


def _set_dial(register: Register, dial: str, level: str) -> Register:
    """`register` after a command such as `/slang 2`, or `/slang` alone, which frees the dial."""
    if level in ("", "free"):
        return Register.of([*register.items(), (dial, None)])
    if not level.isdecimal():
        raise UserError(f"/{dial} {level} gives no level; write /{dial} 1, or /{dial} alone to free it.")
    return Register.of([*register.items(), (dial, int(level))])


class _GruSession:
    """A chat in the terminal with the dialogue GRU."""

    help = (
        "An empty line lets it go on; /slang 2 sets a dial and /slang frees it; /save FILE; /load FILE; /reset; /quit"
    )

    def __init__(self, args: argparse.Namespace, register: Register) -> None:
        self._args = args
        self._talker = load_talker(args)
        if audience := load_audience(args, self._talker.annotator):
            register = audience.register_with(register)
        self._talk = self._new_talk()
        if args.state and args.state.exists():
            self._talk.restore(args.state)
        if register != Register():
            self._talk.set_register("model", register)

    def _new_talk(self) -> "Talk":
        args = self._args
        return self._talker.conversation(args.seed, safety=not args.no_safety, profanity=not args.no_profanity)

    def answer(self, line: str) -> None:
        command, argument = _split_command(line)
        register = self._talk.registers.get("model", Register())
        if command == "save" and argument:
            self._talk.save(Path(argument).expanduser())
        elif command == "load" and argument:
            self._talk.restore(Path(argument).expanduser())
        elif line == "/reset":
            self._talk = self._new_talk()
            self._talk.set_register("model", register)
        elif command in LEVELS:
            self._talk.set_register("model", _set_dial(register, command, argument))
        elif command.isalpha():
            raise UserError(f"/{command} is not a command here. {self.help}")
        else:
            self._print_reply(line, register)
        if self._args.state:
            self._talk.save(self._args.state)

    def _print_reply(self, line: str, register: Register) -> None:
        self._talk.hear("you", line)
        if self._args.match and line:
            heard = self._talker.annotator.measure(line).levels
            register = Register.of([*heard.items(), *register.items()])
        text = self._talk.reply("model", self._args.temperature, register=register, plain=self._args.plain)
        print(printable(text).replace("\n", " "), flush=True)


class _LlamaSession:
    """A chat in the terminal with the fluent model, or with a Llama that is tuned to reply."""

    help = "/slang 2 sets a dial and /slang frees it; /match answers in your register; /reset; /quit"

    def __init__(self, chat: "Chat", args: argparse.Namespace, register: Register, audience: "Audience | None") -> None:
        self._chat = chat
        self._audience = audience
        self._args = args
        self._annotator = chat.writer.annotator
        self._annotator.check(register)
        self._register = register
        self._match = args.match

    def answer(self, line: str) -> None:
        command, argument = _split_command(line)
        if command in self._annotator.names:
            self._register = self._annotator.check(_set_dial(self._register, command, argument))
        elif line == "/match":
            self._match = not self._match
            notice(f"Matching is {'on' if self._match else 'off'}.")
        elif line == "/reset":
            self._chat.messages.clear()
        elif command.isalpha():
            raise UserError(f"/{command} is not a command here. {self.help}")
        elif line:
            self._print_reply(line)

    def _print_reply(self, line: str) -> None:
        chat = self._chat
        args = self._args
        asked = chat.matching(line, self._register) if self._match else self._register
        if self._audience:
            register = self._audience.register_with(asked)
            reply = chat.reply(line, register, temperature=args.temperature, plain=args.plain)
            print(printable(self._audience.retype(reply, line, args.seed or 0, asked)), flush=True)
            return
        if chat.only_grows(asked, args.plain):
            print_growing(chat.stream(line, asked, args.temperature, args.plain))
        else:
            print(printable(chat.reply(line, asked, temperature=args.temperature, plain=args.plain)), flush=True)
        if asked != Register():
            levels = self._annotator.measure(chat.messages[-1].text).levels
            got = [(dial, level) for dial, level in levels.items() if asked.get(dial) is not None]
            notice(f"(asked {format_levels(asked.items())}; got {format_levels(got)})")


def _open_session(args: argparse.Namespace, register: Register) -> _GruSession | _LlamaSession:
    """With the model that is named. If none is, an option of the GRU's chooses it, and else it is the fluent model."""
    from regdial import load
    from regdial.decoding.chat import Chat
    from regdial.dials.annotator import Annotator
    from regdial.llama.finding import is_gru
    from regdial.model_lookup import find_model
    from regdial.rewriting.fluent import Fluent, FluentChat
    from regdial.rewriting.loading import is_adapter

    needs_gru = any((args.state, args.half, args.backend == "vulkan", args.no_safety, args.no_profanity))
    has_gru_option = needs_gru or args.backend is not None  # --backend torch suits any model that is named
    is_fluent = not args.model or is_adapter(args.model)
    if args.system and (has_gru_option or not is_fluent):
        raise UserError("only the fluent model reads --system; leave out --model and the GRU's options.")

    uses_gru = is_gru(find_model(args.model, weights=False)) if args.model else has_gru_option
    if uses_gru:
        if args.dial:
            raise UserError("the dialogue GRU takes no --dial; leave out --model and the GRU's options to use one.")
        return _GruSession(args, register)
    if needs_gru:
        raise UserError("--state, --backend, --half and the --no options are for the dialogue GRU; leave them out.")
    if not is_fluent:
        llama = load(args.model, dials=args.dial)
        return _LlamaSession(Chat(llama, args.seed), args, register, load_audience(args, llama.annotator))
    annotator = Annotator.shipped().with_dials(args.dial)
    annotator.check(register)  # before anything is downloaded
    audience = load_audience(args, annotator)
    fluent = Fluent.load(args.model).with_dials(annotator.dials)
    return _LlamaSession(FluentChat(fluent, args.seed, args.system), args, register, audience)


def _chat(args: argparse.Namespace) -> None:
    register = asked_register(args)
    if not 0 <= args.temperature < float("inf"):
        raise UserError(f"temperature={args.temperature} is out of range; choose 0 or more.")
    session = _open_session(args, register)
    if sys.stdin.isatty():
        notice(session.help)
    for line in _typed_lines():
        try:
            session.answer(line)
        except (UserError, OSError) as error:  # a person goes on; a script must learn that something failed
            if not sys.stdin.isatty():
                raise
            notice(f"regdial: {error}")
