"""The fluent model, behind `say`, `chat` and `serve`: the tuned model writes in a register, in one pass.

A dial of the user's own has no words in its prefix, so that one is set afterwards, by the changes in `tones`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from regdial.decoding import guard
from regdial.decoding.chat import Chat
from regdial.decoding.completions import MOST_ROWS, Completion, write_all, write_steps
from regdial.decoding.engines import open_decoder
from regdial.decoding.sampling import Sampling, whole_seed
from regdial.decoding.steering import Steering
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import LEVELS, Register
from regdial.errors import UserError
from regdial.llama.chat_template import ChatTokenizer, Turn
from regdial.model_lookup import suggest_alternative
from regdial.rewriting import loading
from regdial.rewriting.prompts import Prompts, with_system
from regdial.rewriting.rewriter import Rewriter
from regdial.tokens.tokenizer import Message, Prompt

MOST_TOKENS = 2048  # that are read, and as many are written
NUCLEUS = 0.6  # top_p for replies; a model this small goes astray in the tail of its distribution
_REPLY_TOKENS = 64  # with no max_tokens, a text ends with the sentence that passes so many
_DEFAULT_ROOM = 400  # or here at the latest, which leaves room for a code block
_SAY_CANDIDATES = 6  # of which the annotator keeps the nearest to the register
_FREE = Register()
_SAMPLING = Sampling()
_STEERING = Steering()
_WITHOUT_IT = "`say` and `serve` take --model reference, and `chat` takes --model dialogue"


def _turns(messages: Sequence[Message]) -> list[Turn]:
    return [{"role": "user" if register is None else "assistant", "content": text} for text, register in messages]


@dataclass(frozen=True, repr=False)
class Fluent(Writer):
    """With no `prompts` it is an untuned chat model, which knows no dials and only replies."""

    tokenizer: ChatTokenizer
    prompts: Prompts | None = None

    @classmethod
    def load(cls, folder: str | Path | None = None) -> Self:  # type: ignore[override]
        """The shipped tuned model, whose base is downloaded on first use; or the adapter or chat model in `folder`."""
        if folder and not loading.is_adapter(folder):
            folder = Path(folder)
            return cls(open_decoder(folder), ChatTokenizer(folder), Annotator.shipped(), chats=True)
        if not loading.has_all_tasks(folder):
            raise UserError(f"{folder} has learned only to rewrite; train it again with `run --profile rewrite`.")
        with suggest_alternative(_WITHOUT_IT):
            tuned = loading.load_tuned(folder)
        return cls(tuned.decoder, tuned.prompts.tokenizer, tuned.annotator, chats=True, prompts=tuned.prompts)

    def unlearned(self, register: Register) -> Register:
        """The part of `register` that the model cannot write in by itself."""
        if not self.prompts:
            return register
        return Register.of((dial, level) for dial, level in register.items() if dial not in LEVELS)

    def reply(
        self, turns: Sequence[Turn], register: Register, sampling: Sampling, seed: int | None, stops: Sequence[str] = ()
    ) -> Completion:
        """A reply that is ready to be written."""
        most_read = min(MOST_TOKENS, self.decoder.context * 3 // 4)
        if self.prompts:
            prompt = self.tokenizer.recent(with_system(turns), most_read) + self.prompts.prefix(register)
        else:
            prompt = self.tokenizer.recent(turns, most_read)
        return replace(self._completion(prompt, sampling, seed), stops=stops, unpadded=bool(self.prompts))

    def _completion(self, prompt: list[int], sampling: Sampling, seed: int | None) -> Completion:
        room = min(sampling.max_tokens or _DEFAULT_ROOM, MOST_TOKENS, self.decoder.context - len(prompt))
        enough = sampling.max_tokens or _REPLY_TOKENS
        rng = np.random.default_rng(whole_seed(seed))
        return Completion(prompt, sampling, rng, room, enough, not_first=list(self.tokenizer.ends))  # no text is empty

    def _continuation(self, prompt: Prompt, register: Register, sampling: Sampling, seed: int) -> Completion:
        if not isinstance(prompt, str):
            return self.reply(_turns(prompt), register, sampling, seed)
        if not self.prompts:
            raise UserError("this model only replies; to continue a text, load it with `regdial.load`.")
        begun = prompt.rstrip(" ")
        ids = self.prompts.continuation() + self.prompts.prefix(register)
        if begun:
            ids += self.prompts.text(begun)
        completion = self._completion(ids, sampling, seed)
        completion.lead_in = guard.lead_in(prompt)
        completion.unpadded = not begun
        if begun[-1:].isalpha():
            completion.not_first = [*completion.not_first, *self.tokenizer.word_endings]
        return completion

    def grow(self, completion: Completion) -> Iterator[str]:
        """The text so far, after each token."""
        return (completion.text for _ in write_steps(self.decoder, self.tokenizer, [completion]))

    def with_own_dials(self, text: str, register: Register, seed: int) -> str:
        """`text`, moved on the dials that the model has not learned; or as it is, should that add a barred term."""
        unlearned = self.unlearned(register)
        if unlearned == _FREE:
            return text
        with suggest_alternative("add --plain"):
            rewriter = Rewriter(self.annotator, check=loading.meaning_check())
        moved = rewriter.rewrite(text, unlearned, seed).text
        return text if guard.barred([moved])[0] else moved

    def _nearest(self, candidates: list[Completion], register: Register) -> str:
        texts = [candidate.text for candidate in candidates]
        levels = self.annotator.registers(self.annotator.annotate_few(texts))
        misses = [reach.distance(register, found) for found in levels]
        return texts[misses.index(min(misses))]

    def write_each(
        self,
        requests: Sequence[tuple[Prompt, Register]],
        sampling: Sampling,
        seed: int | None,
        steering: Steering | None,
    ) -> Iterator[str]:
        """With `steering`, several candidates are written for each request, and the nearest to its register is kept."""
        first_seed = whole_seed(seed)
        can_vary = steering is not None and sampling.temperature > 0
        at_once = MOST_ROWS // _SAY_CANDIDATES if can_vary else MOST_ROWS
        for first in range(0, len(requests), at_once):
            some = requests[first : first + at_once]
            groups = []
            for number, (prompt, register) in enumerate(some, first):
                count = _SAY_CANDIDATES if can_vary and register != _FREE else 1
                seeds = [first_seed + number + len(requests) * candidate for candidate in range(count)]
                groups.append([self._continuation(prompt, register, sampling, one) for one in seeds])
            write_all(self.decoder, self.tokenizer, [candidate for group in groups for candidate in group])
            for (_, register), candidates in zip(some, groups, strict=True):
                text = self._nearest(candidates, register)
                yield self.with_own_dials(text, register, first_seed) if steering else text

    def stream(
        self,
        prompt: Prompt,
        register: Register,
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> Iterator[str]:
        """The text as it grows. A steered one comes whole, since its candidates are compared at their end."""
        self.annotator.check(register)
        if steering and register != _FREE:
            return self.write_each([(prompt, register)], sampling, seed, steering)
        return self.grow(self._continuation(prompt, register, sampling, whole_seed(seed)))


class FluentChat(Chat):
    writer: Fluent

    def __init__(self, writer: Fluent, seed: int | None = None, system: str = "") -> None:
        super().__init__(writer, seed)
        self._system = [{"role": "system", "content": system}] if system else []

    def only_grows(self, register: Register, plain: bool) -> bool:
        return plain or self.writer.unlearned(register) == _FREE

    def stream(
        self, text: str, register: Register = _FREE, temperature: float = 0.7, plain: bool = False
    ) -> Iterator[str]:
        seed = whole_seed(self._seed) + len(self.messages)
        turns = self._system + _turns([*self.messages, Message(text)])
        completion = self.writer.reply(turns, register, Sampling(temperature=temperature, top_p=NUCLEUS), seed)
        yield from self.writer.grow(completion)
        reply = completion.text if plain else self.writer.with_own_dials(completion.text, register, seed)
        yield reply
        self.messages += [Message(text), Message(reply, register)]
