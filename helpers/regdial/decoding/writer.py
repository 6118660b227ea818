"""A trained model with its tokenizer and annotator: a prompt and a register in, text out."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np

from regdial.decoding.decoder import Decoder, Ids
from regdial.decoding.guard import lead_in
from regdial.decoding.sampling import Draws, Sampling, grow
from regdial.decoding.steering import Steering, plan, steer
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import Register
from regdial.errors import UserError, notice
from regdial.llama.config import Parts
from regdial.llama.foreign import ForeignTokenizer
from regdial.tokens.configs import REPLY
from regdial.tokens.contract import Contract
from regdial.tokens.tokenizer import Prompt

_BATCH, _SCORED_TOKENS = 64, 2000  # texts written at once, and tokens scored at once
_FREE, _SAMPLING, _STEERING = Register(), Sampling(), Steering()
_Request = tuple[Prompt, Register]


def whole_seed(seed: int | None) -> int:
    """A plain integer that any generator takes; a random one for None."""
    if not isinstance(seed, Integral | None):
        raise UserError(f"seed={seed!r} is not a whole number; give one, or leave it out.")
    return secrets.randbits(64) if seed is None else int(seed) % 2**64


class Writer(Parts):
    @classmethod
    def load(cls, folder: str | Path, device: str | None = None) -> Self:
        """Ours, or an untouched Llama: that one has no dials, so only steering moves its register."""
        from regdial.llama.folder import load_model, usable_device

        folder, place = Path(folder), usable_device(device)
        model, contract = load_model(folder).to(place), Contract.read(folder)
        words, annotator = contract.open(folder) if contract.dials else (ForeignTokenizer(folder), Annotator.shipped())
        return cls(model, words, annotator, REPLY in contract.tasks)

    def with_dials(self, dials: Iterable[Dial | str | Path]) -> Self:
        """This model with more dials, or their files. It has no tokens for them, so only steering moves them."""
        annotator = self.annotator.with_dials(dials)
        return self if annotator is self.annotator else replace(self, annotator=annotator)

    def __repr__(self) -> str:
        if isinstance(self.model, Decoder):
            return f"Writer({type(self.model).__name__})"
        return f"Writer({self.model.shape.parameters:,} parameters)"

    @cached_property
    def decoder(self) -> Decoder:
        if isinstance(self.model, Decoder):
            return self.model
        from regdial.decoding.torch_decoder import TorchDecoder

        return TorchDecoder(self.model)

    def _draws(self, seed: int | None) -> Draws:
        if isinstance(self.model, Decoder):
            return np.random.default_rng(whole_seed(seed))
        from regdial.decoding.torch_decoder import TorchDraws

        return TorchDraws.seeded(whole_seed(seed))

    def nats(self, rows: Sequence[tuple[Ids, Ids]]) -> np.ndarray:
        """For each (lead, ids), the summed loss of the ids after the lead. What passes the context is left out."""
        rows = [(lead, ids[: self.decoder.context - len(lead)]) for lead, ids in rows]
        lengths, sums = np.array([len(lead) + len(ids) for lead, ids in rows]), np.zeros(len(rows))
        waiting = np.argsort(-lengths)  # so that the texts of a batch are about as long
        while len(waiting):
            batch, waiting = np.split(waiting, [max(_SCORED_TOKENS // lengths[waiting[0]], 1)])
            sums[batch] = [-one.sum() for one in self.decoder.score(*zip(*(rows[at] for at in batch), strict=True))]
        return sums

    def obstacle(self, prompt: Prompt, register: Register, max_tokens: int | None = None) -> str:
        """Why no continuation of `prompt` can have `register`; empty if one can."""
        taken = len(self.tokenizer.opening(prompt, register))
        return plan(self.annotator, register, max_tokens, self.decoder.context - taken).obstacle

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
        requests: Sequence[_Request],
        sampling: Sampling = _SAMPLING,
        seed: int | None = None,
        steering: Steering | None = _STEERING,
    ) -> list[str]:
        """A continuation for each (prompt, register). With no `steering` they are plain."""
        return list(self.write_each(requests, sampling, seed, steering))

    def write_each(
        self, requests: Sequence[_Request], sampling: Sampling, seed: int | None, steering: Steering | None
    ) -> Iterator[str]:
        """`write_all`, handing over each text as soon as it is done. Plain ones are written in batches."""
        draws, parts = self._draws(seed), (self.decoder, self.tokenizer, self.annotator)
        if steering:
            yield from (list(steer(*parts, *request, sampling, steering, draws))[-1] for request in requests)
            return
        for at in range(0, len(requests), _BATCH):
            *_, written = self._grow(requests[at : at + _BATCH], sampling, draws)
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
        draws = self._draws(seed)
        if steering:
            return steer(self.decoder, self.tokenizer, self.annotator, prompt, register, sampling, steering, draws)
        return (self.tokenizer.readable(ids) for (ids,) in self._grow([(prompt, register)], sampling, draws))

    def _grow(self, requests: Sequence[_Request], sampling: Sampling, draws: Draws) -> Iterator[list[list[int]]]:
        tokenizer = self.tokenizer
        prompts = [tokenizer.opening(prompt, self.annotator.check(register)) for prompt, register in requests]
        written: list[list[int]] = [[] for _ in requests]
        open_rows = list(range(len(requests)))
        lead_ins = [lead_in(prompt) if isinstance(prompt, str) else "" for prompt, _ in requests]

        def text_with(row: int, id_: int) -> str:
            if row not in open_rows or id_ in tokenizer.ends:
                return ""
            return lead_ins[row] + tokenizer.readable([*written[row], id_])

        guard = text_with if sampling.guarded else None
        for ids in grow(self.decoder, prompts, sampling, draws, tokenizer.never_written, guard):
            open_rows = [row for row in open_rows if ids[row] not in tokenizer.ends]
            for row in open_rows:
                written[row].append(ids[row])
            yield written
            if not open_rows:
                return
