"""Candidates for a rewrite, from the tuned model. `upstream` takes them from a server instead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from regdial.decoding.completions import Completion, write_all
from regdial.decoding.decoder import Decoder
from regdial.decoding.sampling import Sampling
from regdial.dials.register import Register
from regdial.rewriting.prompts import Prompts

_GREEDY = Sampling(temperature=0, guarded=False)  # a rewrite may keep its source's swearing, and is checked afterwards
_VARIED = Sampling(temperature=0.7, top_k=20, top_p=0.9, guarded=False)
# The usual fault of a candidate is to leave something out. So the words of the message are made likelier, by these
# many nats: a little in a first candidate, and more in those of a second try.
_FIRST_COPY_NATS = 0.7
_RETRY_COPY_NATS = (2.0, 3.5, 1.5)
_GREEDY_CANDIDATES = 2
_SPARE_TOKENS = 24  # that a rewrite may have, beyond one and a half times its source's


@dataclass(frozen=True)
class Ask:
    """A request for candidates for one line, in which links and the like are already stand-ins."""

    text: str
    aim: Register  # with every dial set
    likely: str  # the message after safe edits, which the rewrite will resemble
    rng: np.random.Generator
    count: int = 1
    greedy: bool = False
    advice: str = ""  # what was wrong with the last try
    habits: Mapping[str, Any] | None = None  # an audience's, which the tuned model follows in place of `aim`


class Proposer(Protocol):
    def propose(self, asks: Sequence[Ask]) -> list[list[str]]:
        """The candidates for each of `asks`."""

    def is_grave(self, text: str) -> bool:
        """Whether the proposer takes `text` for news that must not be made playful."""


class TunedProposer:
    def __init__(self, decoder: Decoder, prompts: Prompts) -> None:
        self._decoder = decoder
        self._prompts = prompts

    def _prompt(self, ask: Ask) -> list[int]:
        prompts = self._prompts
        if ask.habits and prompts.has_all_tasks:
            return prompts.audience(ask.habits) + prompts.source(ask.text) + prompts.prefix(Register())
        return prompts.rewrite(ask.text, ask.aim)

    def _completion(self, ask: Ask, number: int) -> Completion:
        prompt = self._prompt(ask)
        room = _SPARE_TOKENS + len(self._prompts.text(ask.text)) * 3 // 2
        room = min(room, self._decoder.context - len(prompt))
        sampling = _GREEDY if ask.greedy and number < _GREEDY_CANDIDATES else _VARIED
        copy_nats = _RETRY_COPY_NATS[number % len(_RETRY_COPY_NATS)] if ask.count > 1 else _FIRST_COPY_NATS
        likely = self._prompts.text(ask.likely)
        return Completion(prompt, sampling, ask.rng, room, enough=room, resembles=likely, copy_nats=copy_nats)

    def propose(self, asks: Sequence[Ask]) -> list[list[str]]:
        groups = [[self._completion(ask, number) for number in range(ask.count)] for ask in asks]
        completions = [one for group in groups for one in group if one.room > 0]
        completions.sort(key=lambda one: len(one.prompt))  # so that those in a batch end at about the same time
        write_all(self._decoder, self._prompts.tokenizer, completions)
        return [[one.text.strip() for one in group if one.finish == "stop"] for group in groups]

    def is_grave(self, text: str) -> bool:
        prompt = self._prompts.start + self._prompts.source(text)
        if not self._prompts.has_all_tasks or len(prompt) >= self._decoder.context:
            return False
        (logits,) = self._decoder.start([prompt], 1).logits()
        return bool(logits[self._prompts.grave] > logits[self._prompts.ordinary])
