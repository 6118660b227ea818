"""A trained model with its tokenizer and annotator: a prompt and a register in, text out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from helpers.errors import UserError, notice
from helpers.models.folder import load_model
from helpers.models.llama import Llama
from helpers.models.sampling import Sampling, steps
from helpers.models.search import Steering, plan, search
from helpers.text.annotator import Annotator
from helpers.text.register import Register
from helpers.text.tokenizer import Tokenizer
from helpers.workspace import shipped_folder

_BATCH = 64
_FREE, _SAMPLING, _STEERING = Register(), Sampling(), Steering()


def find_model(name: str | Path | None = None) -> Path:
    """The model in `name`, which may be a run's folder; with no name, or `reference`, the shipped one."""
    if name is None or name == "reference" and not Path(name).exists():
        name = shipped_folder()
    for folder in (Path(os.path.expanduser(name), part) for part in (".", "model")):
        if (folder / "config.json").is_file():
            return folder
    raise UserError(f"{name} holds no model; give the folder of a finished run, or its export/.")


def _generator(seed: int | None) -> torch.Generator:
    generator = torch.Generator()
    return generator.manual_seed(generator.seed() if seed is None else seed % 2**64)


@dataclass(frozen=True, repr=False)
class Writer:
    model: Llama
    tokenizer: Tokenizer
    annotator: Annotator

    @classmethod
    def load(cls, folder: Path) -> Writer:
        model = load_model(folder).to("cuda" if torch.cuda.is_available() else "cpu")
        return cls(model, Tokenizer.load(folder / "tokenizer.json"), Annotator.load(folder / "annotator"))

    def __repr__(self) -> str:
        return f"Writer({self.model.shape.parameters:,} parameters)"

    def obstacle(self, prompt: str, register: Register, max_tokens: int | None = None) -> str:
        """Why no continuation of `prompt` can have `register`; empty if one can."""
        taken = len(self.tokenizer.prefix(register)) + len(self.tokenizer.encode(prompt.rstrip(" ")))
        return plan(self.annotator, register, max_tokens, self.model.shape.context - taken).obstacle

    def write(
        self,
        prompt: str = "",
        register: Register = _FREE,
        *,
        seed: int | None = None,
        temperature: float = Sampling.temperature,
        max_tokens: int | None = None,
        plain: bool = False,
    ) -> str:
        """The continuation of `prompt` in `register`, whose unset dials are free. `plain` turns steering off."""
        sampling, steering = Sampling(max_tokens, temperature), None if plain else _STEERING
        (text,) = self.write_all([(prompt, register)], sampling, seed, steering)
        if not plain and (reason := self.obstacle(prompt, register, max_tokens)):
            notice(f"{reason}; this is the nearest that can be written.")
        return text

    def write_all(
        self,
        requests: Sequence[tuple[str, Register]],
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> list[str]:
        """A continuation for each (prompt, register). With no `steering` they are plain."""
        return list(self.write_each(requests, sampling, seed, steering))

    def write_each(
        self, requests: Sequence[tuple[str, Register]], sampling: Sampling, seed: int | None, steering: Steering | None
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
        prompt: str,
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
        self, prompt: str, register: Register, sampling: Sampling, steering: Steering, generator: torch.Generator
    ) -> Iterator[str]:
        parts = self.model, self.tokenizer, self.annotator
        return search(*parts, prompt.rstrip(" "), register, sampling, steering, generator)

    def _grow(
        self, requests: Sequence[tuple[str, Register]], sampling: Sampling, generator: torch.Generator
    ) -> Iterator[list[list[int]]]:
        tokenizer = self.tokenizer
        # A space belongs to the word after it, so a trailing one would be a token the model has hardly seen.
        prompts = [tokenizer.prefix(register) + tokenizer.encode(prompt.rstrip(" ")) for prompt, register in requests]
        written: list[list[int]] = [[] for _ in requests]
        open_rows = list(range(len(requests)))
        for ids in steps(self.model, prompts, sampling, generator, tokenizer.never_written):
            open_rows = [row for row in open_rows if ids[row] != tokenizer.end]
            for row in open_rows:
                written[row].append(ids[row])
            yield written
            if not open_rows:
                return
