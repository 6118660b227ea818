"""A trained model with its tokenizer and annotator: a prompt and a register in, text out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from regdial.decoding.decoder import Decoder, Ids, summed_nats
from regdial.decoding.guard import lead_in
from regdial.decoding.sampling import Draws, Sampling, grow, whole_seed
from regdial.decoding.steering import Steering, plan, steer
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import Register
from regdial.errors import notice
from regdial.llama.config import Parts
from regdial.llama.foreign import ForeignTokenizer
from regdial.tokens.configs import REPLY
from regdial.tokens.contract import Contract
from regdial.tokens.tokenizer import Prompt

_TEXTS_AT_ONCE = 64
_FREE = Register()
_SAMPLING = Sampling()
_STEERING = Steering()
_Request = tuple[Prompt, Register]


class Writer(Parts):
    @classmethod
    def load(cls, folder: str | Path, device: str | None = None) -> Self:
        """Ours, or an untouched Llama: that one has no dials, so only steering moves its register."""
        from regdial.llama.folder import load_model, usable_device

        folder = Path(folder)
        place = usable_device(device)
        model = load_model(folder).to(place)
        contract = Contract.read(folder)
        if not contract.dials:
            return cls(model, ForeignTokenizer(folder), Annotator.shipped(), REPLY in contract.tasks)
        tokenizer, annotator = contract.open(folder)
        return cls(model, tokenizer, annotator, REPLY in contract.tasks)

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

        return TorchDraws(whole_seed(seed))

    def nats(self, rows: Sequence[tuple[Ids, Ids]]) -> np.ndarray:
        """For each (lead, ids), the summed loss of the ids after the lead. What passes the context is left out."""
        return summed_nats(self.decoder, rows)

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
        steering = None if plain else _STEERING
        (text,) = self.write_all([(prompt, register)], Sampling(max_tokens, temperature), seed, steering)
        reason = "" if plain else self.obstacle(prompt, register, max_tokens)
        if reason:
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
        draws = self._draws(seed)
        if steering:
            for prompt, register in requests:
                *_, kept = steer(
                    self.decoder, self.tokenizer, self.annotator, prompt, register, sampling, steering, draws
                )
                yield kept
            return
        for at in range(0, len(requests), _TEXTS_AT_ONCE):
            *_, written = self._grow(requests[at : at + _TEXTS_AT_ONCE], sampling, draws)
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
