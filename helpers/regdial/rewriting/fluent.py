"""The fluent model. An untouched pretrained one writes, and the rewriter sets the register, so tone costs no knowledge.

The rewriter is loaded only once a register is asked for.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from regdial.decoding import guard
from regdial.decoding.chat import Chat
from regdial.decoding.drafts import BATCH_ROWS, Draft, next_batch, write_together
from regdial.decoding.engines import open_decoder
from regdial.decoding.sampling import Sampling
from regdial.decoding.steering import Steering
from regdial.decoding.writer import Writer, whole_seed
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.llama.chat_template import ChatTokenizer, Turn
from regdial.model_lookup import suggest_alternative
from regdial.rewriting import loading
from regdial.rewriting.rewriter import Rewriter
from regdial.tokens.tokenizer import Message, Prompt

MOST_TOKENS = 2048  # read, and as many written
_REPLY_TOKENS, _POST_TOKENS = 32, 8  # with no max_tokens, a text ends with the sentence that passes these
_DEFAULT_ROOM = 400  # or here at the latest, which leaves room for a code block
# With no system prompt. Asked in words alone, a small model repeats or refuses a statement. These replies have no
# detail that it could borrow. The last sets the tone: after a question of fact, it would echo a statement.
_OPENING = [
    {"role": role, "content": content}
    for role, content in (
        ("system", "You are the user's friend, chatting by text. Reply briefly, as a person would."),
        ("user", "Write a line of Python that prints 1."),
        ("assistant", "print(1)"),
        ("user", "What is the opposite of big?"),
        ("assistant", "The opposite of big is small."),
        ("user", "Please note that the times have changed."),
        ("assistant", "Understood, thank you for letting me know."),
        ("user", "Sorry, that was our mistake. We will put it right."),
        ("assistant", "That's all right. Thanks for sorting it out."),
        ("user", "ugh it broke again, just my luck"),
        ("assistant", "Oh no, that's so annoying!"),
        ("user", "can u grab it for me pls"),
        ("assistant", "Sure, no problem!"),
        ("user", "i finally did it!!"),
        ("assistant", "That's great news, well done!"),
    )
]
NUCLEUS = 0.6  # a model this small goes astray in the tail of its distribution
_WRITER = {"role": "system", "content": "You write realistic messages."}
_SO_FAR = "{so_far}"  # stands for the prompt; edits leave a field alone
_POST = "Write a short message that someone might send to a friend{about}."
_NOTICE = "Write one sentence from an official letter or report{about}."
_TOPICS = "dinner,the weekend,a film,a video game,the weather,work,a song,a trip,a pet,a match,a book,coffee".split(",")
_FREE, _SAMPLING, _STEERING = Register(), Sampling(), Steering()


def _turns(messages: Sequence[Message]) -> list[Turn]:
    return [{"role": "user" if register is None else "assistant", "content": text} for text, register in messages]


@contextmanager
def _preview(register: Register) -> Iterator[Callable[[str], None]]:
    """At a terminal, a text that waits for its register is shown on one line of standard error, and wiped after."""

    def show(text: str) -> None:
        if register != _FREE and sys.stderr.isatty():
            line = re.sub(r"[^ -~]+", " ", text)[: shutil.get_terminal_size().columns - 1]  # each is one column wide
            print(f"\r{line:{len(shown[0])}}\r{line}", end="", file=sys.stderr, flush=True)
            shown[0] = line

    shown = [""]
    try:
        yield show
    finally:
        show("")


@dataclass(frozen=True)
class _Seam:
    """Where a prompt ends in a rewrite of it and its continuation. It contains the rewrites that have no such place."""

    words: list[str]  # of the prompt's unfinished sentence

    def after(self, text: str) -> str | None:
        """What follows the prompt's last word, if that is still about where it was."""
        uses = sum(word.lower() == self.words[-1].lower() for word in self.words)
        found = list(re.finditer(rf"(?<!\S){re.escape(self.words[-1])}", text, re.I))[uses - 1 : uses]
        near = found and abs(len(text[: found[0].end()].split()) - len(self.words)) <= 2
        return text[found[0].end() :] if near and not text[found[0].end() :][:1].isalnum() else None

    def __contains__(self, text: object) -> bool:
        return self.after(str(text)) is None


class Fluent(Writer):
    """A writer whose steering is rewriting. A plain text gets the rewriter's safe edits only."""

    tokenizer: ChatTokenizer

    @classmethod
    def load(cls, folder: str | Path | None = None, device: str | None = None) -> Self:
        """With no `folder`, the rewriter's own base, which is downloaded on first use."""
        with suggest_alternative("`say` and `serve` take --model reference, and `chat` takes --model dialogue"):
            folder = Path(folder) if folder else loading.base_of(None)
        return cls(open_decoder(folder, device=device), ChatTokenizer(folder), Annotator.shipped(), chats=True)

    @cached_property
    def rewriter(self) -> Rewriter:
        with suggest_alternative("add --plain, or use --model reference with `say` and --model dialogue with `chat`"):
            return loading.load_rewriter().with_dials(self.annotator.dials)

    def draft(
        self, turns: Sequence[Turn], sampling: Sampling, seed: int | None, stops: Sequence[str] = (), begun: str = ""
    ) -> Draft:
        """A reply that is ready to be written. With no system prompt, it is shown a few short replies first."""
        not_first = []
        if turns[0]["role"] != "system" and self.tokenizer.has_template:
            # Its needless refusals open with "I apologize" or "I'm sorry, but as an AI".
            turns, not_first = [*_OPENING, *turns], self.tokenizer.encode("I")
        prompt = self.tokenizer.recent(turns, min(MOST_TOKENS, self.decoder.context * 3 // 4), begun)
        room = min(sampling.max_tokens or _DEFAULT_ROOM, MOST_TOKENS, self.decoder.context - len(prompt))
        enough = sampling.max_tokens or _REPLY_TOKENS
        return Draft(prompt, sampling, np.random.default_rng(whole_seed(seed)), room, enough, stops, not_first)

    def _draft_of(self, prompt: Prompt, register: Register, sampling: Sampling, seed: int) -> Draft:
        """A text to continue becomes the start of a quoted message, which spares us "Sure, here is"."""
        sampling = replace(sampling, top_p=NUCLEUS) if sampling.top_p == _SAMPLING.top_p else sampling
        if not isinstance(prompt, str):
            return self.draft(_turns(prompt), sampling, seed)
        about = "" if prompt.strip() else f" about {_TOPICS[seed % len(_TOPICS)]}"
        asked = [_WRITER, {"role": "user", "content": (_NOTICE if register.formal == 3 else _POST).format(about=about)}]
        draft = self.draft(asked, sampling, seed, ['"', "\n"], f'"{prompt.rstrip(" ")}')
        draft.lead_in = guard.lead_in(prompt)
        draft.enough = sampling.max_tokens or max(_POST_TOKENS, reach.shortest_length(register, self.annotator.dials))
        draft.not_first = self.tokenizer.word_endings if prompt.rstrip(" ")[-1:].isalpha() else ()
        return draft

    def growing(self, draft: Draft) -> Iterator[str]:
        return (draft.text for _ in write_together(self.decoder, self.tokenizer, [draft]))

    def restyled(self, text: str, register: Register, seed: int, plain: bool = False, prompt: Prompt = "") -> str:
        """`text` in `register`; or as it is, should the rewrite bring in a term that the guard bars."""
        if register == _FREE:
            return text
        rewritten = self._rewritten(text, register, seed, plain, prompt)
        return text if guard.barred([rewritten])[0] else rewritten

    def _rewritten(self, text: str, register: Register, seed: int, plain: bool, prompt: Prompt) -> str:
        """A text that finishes its prompt's sentence is rewritten with it, so that it still does."""
        edits = Rewriter(self.annotator)
        rewriter = edits if plain else self.rewriter
        begun = re.split(r"[.!?](?:\s|$)|\n", prompt)[-1].strip() if isinstance(prompt, str) else ""
        if not begun:
            return str(rewriter.rewrite(text, register, seed))
        seam = _Seam(begun.split())
        whole = rewriter.rewrite(begun + text, register, seed, seam)
        # Its levels are measured without the prompt. It starts in mid-sentence, so it gets no capital and no lead.
        lead, _, rest = edits.rewrite(_SO_FAR + (seam.after(whole) or text), register).partition(_SO_FAR)
        return re.sub(r"\W*$", rf" {lead.strip(' ,.!').lower()}\g<0>", rest, count=1) if lead else rest

    def write_each(
        self,
        requests: Sequence[tuple[Prompt, Register]],
        sampling: Sampling,
        seed: int | None,
        steering: Steering | None,
    ) -> Iterator[str]:
        first, done = whole_seed(seed), 0
        while done < len(requests):
            some = requests[done : done + BATCH_ROWS]
            drafts = [self._draft_of(*request, sampling, first + at) for at, request in enumerate(some, done)]
            with _preview(some[0][1]) as show:
                for _ in write_together(
                    self.decoder, self.tokenizer, batch := next_batch(drafts, self.decoder.context)
                ):
                    show(batch[0].text)
            for (prompt, register), draft in zip(some, batch, strict=False):
                with _preview(register) as show:
                    show(draft.text)
                    text = self.restyled(draft.text, register, first + done, not steering, prompt)
                yield text
                done += 1

    def stream(
        self,
        prompt: Prompt,
        register: Register,
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> Iterator[str]:
        """The base's text as it grows, and last the same in `register`."""
        draft = self._draft_of(prompt, self.annotator.check(register), sampling, seed := whole_seed(seed))
        yield from self.growing(draft)
        yield self.restyled(draft.text, register, seed, not steering, prompt)


class FluentChat(Chat):
    """The history holds the base's own answers. Were it to read the rewritten ones, it would imitate them badly."""

    writer: Fluent

    def __init__(self, writer: Fluent, seed: int | None = None, system: str = "") -> None:
        super().__init__(writer, seed)
        self._system = [{"role": "system", "content": system}] if system else []

    def stream(
        self, text: str, register: Register = _FREE, temperature: float = 0.7, plain: bool = False
    ) -> Iterator[str]:
        seed = whole_seed(self._seed) + len(self.messages)
        turns = self._system + _turns([*self.messages, Message(text)])
        draft = self.writer.draft(turns, Sampling(temperature=temperature, top_p=NUCLEUS), seed)
        with _preview(register) as show:
            for so_far in self.writer.growing(draft):
                show(so_far)
                yield so_far
            reply = self.writer.restyled(draft.text, register, seed, plain)
        yield reply
        self.messages += [Message(text), Message(draft.text, _FREE)]
