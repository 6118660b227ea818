"""A trained model with its tokenizer and annotator: a prompt and a register in, text out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from helpers.errors import UserError
from helpers.models.folder import load_model
from helpers.models.llama import Llama
from helpers.models.sampling import Sampling, steps
from helpers.text.annotator import Annotator
from helpers.text.register import Register
from helpers.text.tokenizer import Tokenizer
from helpers.workspace import outputs_folder

_BATCH = 64
_FREE = Register()


def find_model(name: str | Path | None = None) -> Path:
    """The model in `name`, which may be a run's folder; with no name, the newest under `outputs/`."""
    if name is None:
        trained = sorted(outputs_folder().glob("*/model/model.safetensors"), key=lambda path: path.stat().st_mtime)
        if not trained:
            raise UserError("there is no model under outputs/; train one with `regdial run`, or name its folder.")
        real = [path for path in trained if path.parents[1].name != "smoke"]  # a rehearsal is the last resort
        return (real or trained)[-1].parent
    for folder in (Path(os.path.expanduser(name)), Path(os.path.expanduser(name), "model")):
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

    def write(
        self,
        prompt: str = "",
        register: Register = _FREE,
        *,
        seed: int | None = None,
        temperature: float = Sampling.temperature,
        max_tokens: int | None = None,
    ) -> str:
        """The continuation of `prompt` in `register`, whose unset dials are free."""
        return self.write_all([(prompt, register)], Sampling(max_tokens, temperature), seed)[0]

    def write_all(
        self, requests: Sequence[tuple[str, Register]], sampling: Sampling | None = None, seed: int | None = None
    ) -> list[str]:
        """A continuation for each (prompt, register), written in batches."""
        generator = _generator(seed)
        texts: list[str] = []
        for at in range(0, len(requests), _BATCH):
            *_, written = self._grow(requests[at : at + _BATCH], sampling or Sampling(), generator)
            texts += map(self.tokenizer.readable, written)
        return texts

    def stream(
        self, prompt: str, register: Register, sampling: Sampling | None = None, seed: int | None = None
    ) -> Iterator[str]:
        """The continuation so far, after each token."""
        for (ids,) in self._grow([(prompt, register)], sampling or Sampling(), _generator(seed)):
            yield self.tokenizer.readable(ids)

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
