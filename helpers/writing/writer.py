"""A trained model with its tokenizer and annotator: a prompt and a register in, text out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ..dials.annotator import Annotator
from ..dials.register import Register
from ..errors import notice
from ..llama.finding import find_model
from ..llama.folder import chat_template, load_model
from ..llama.foreign import ForeignTokenizer, has_dials
from ..llama.model import Llama
from ..tokens.tokenizer import Prompt, Tokenizer
from .sampling import Sampling, steps
from .steering import Steering, plan, search

__all__ = ["Writer", "find_model"]

_BATCH = 64
_FREE, _SAMPLING, _STEERING = Register(), Sampling(), Steering()


def _generator(seed: int | None) -> torch.Generator:
    generator = torch.Generator()
    return generator.manual_seed(generator.seed() if seed is None else seed % 2**64)


@dataclass(frozen=True, repr=False)
class Writer:
    model: Llama
    tokenizer: Tokenizer
    annotator: Annotator
    chats: bool = False  # whether it has learned to reply

    @classmethod
    def load(cls, folder: Path) -> Writer:
        """Ours, or an untouched Llama: that one has no dials, so only steering moves its register."""
        model, chats = (
            load_model(folder).to("cuda" if torch.cuda.is_available() else "cpu"),
            bool(chat_template(folder)),
        )
        if not has_dials(folder):
            return cls(model, ForeignTokenizer(folder), Annotator.shipped(), chats)
        return cls(model, Tokenizer.load(folder / "tokenizer.json"), Annotator.load(folder / "annotator"), chats)

    def __repr__(self) -> str:
        return f"Writer({self.model.shape.parameters:,} parameters)"

    def obstacle(self, prompt: Prompt, register: Register, max_tokens: int | None = None) -> str:
        """Why no continuation of `prompt` can have `register`; empty if one can."""
        taken = len(self.tokenizer.opening(prompt, register))
        return plan(self.annotator, register, max_tokens, self.model.shape.context - taken).obstacle

    def write(
        self,
        prompt: Prompt = "",
        register: Register = _FREE,
        *,
        seed: int | None = None,
        temperature: float = Sampling.temperature,
        max_tokens: int | None = None,
        plain: bool = False,
    ) -> str:
        """What follows `prompt`, a text or a chat, in `register`. An unset dial is free; `plain` turns steering off."""
        sampling, steering = Sampling(max_tokens, temperature), None if plain else _STEERING
        (text,) = self.write_all([(prompt, register)], sampling, seed, steering)
        if not plain and (reason := self.obstacle(prompt, register, max_tokens)):
            notice(f"{reason}; this is the nearest that can be written.")
        return text

    def write_all(
        self,
        requests: Sequence[tuple[Prompt, Register]],
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> list[str]:
        """A continuation for each (prompt, register). With no `steering` they are plain."""
        return list(self.write_each(requests, sampling, seed, steering))

    def write_each(
        self,
        requests: Sequence[tuple[Prompt, Register]],
        sampling: Sampling,
        seed: int | None,
        steering: Steering | None,
    ) -> Iterator[str]:
        """`write_all`, handing over each text as soon as it is done. Plain ones are written in batches."""
        generator = _generator(seed)
        if steering:
            yield from (list(self._search(*request, sampling, steering, generator))[-1] for request in requests)
            return
        for at in range(0, len(requests), _BATCH):
            *_, written = self._grow(requests[at : at + _BATCH], sampling, generator)
            yield from map(self.tokenizer.readable, written)

    def stream(
        self,
        prompt: Prompt,
        register: Register,
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> Iterator[str]:
        """The continuation so far. A plain one only grows; a steered one changes when another candidate leads."""
        if steering:
            return self._search(prompt, register, sampling, steering, _generator(seed))
        return (self.tokenizer.readable(ids) for (ids,) in self._grow([(prompt, register)], sampling, _generator(seed)))

    def _search(
        self, prompt: Prompt, register: Register, sampling: Sampling, steering: Steering, generator: torch.Generator
    ) -> Iterator[str]:
        parts = self.model, self.tokenizer, self.annotator
        return search(*parts, prompt, register, sampling, steering, generator)

    def _grow(
        self, requests: Sequence[tuple[Prompt, Register]], sampling: Sampling, generator: torch.Generator
    ) -> Iterator[list[list[int]]]:
        tokenizer = self.tokenizer
        prompts = [tokenizer.opening(prompt, register) for prompt, register in requests]
        written: list[list[int]] = [[] for _ in requests]
        open_rows = list(range(len(requests)))
        for ids in steps(self.model, prompts, sampling, generator, tokenizer.never_written):
            open_rows = [row for row in open_rows if ids[row] not in tokenizer.ends]
            for row in open_rows:
                written[row].append(ids[row])
            yield written
            if not open_rows:
                return
