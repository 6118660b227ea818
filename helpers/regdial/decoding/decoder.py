"""All that writing asks of a language model. Our torch Llama is one decoder, and any other engine can be another."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from regdial.errors import UserError

Ids = Sequence[int]


class Rows(Protocol):
    """Rows of ids that grow together."""

    room: int  # how many ids each row can take after its prompt

    def logits(self) -> np.ndarray:
        """(rows, vocabulary), for the id that comes next. The array is not to be changed."""

    def feed(self, ids: np.ndarray) -> None:
        """Add one id to each row. This runs the model, so drop rows first."""

    def keep(self, rows: np.ndarray) -> None:
        """Go on with these rows only. One named twice forks, so candidates share their prompt's work."""


@runtime_checkable
class Decoder(Protocol):
    context: int
    vocab_size: int

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> Rows:
        """Read a row for each prompt, with room for `max_tokens` more or for what is left of the context."""

    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        """The log-probability of each id of each continuation, after its prompt."""


def room_after(prompts: Sequence[Ids], max_tokens: int, context: int) -> int:
    if (longest := max(map(len, prompts))) >= context:
        raise UserError(f"prompt and prefix take {longest} tokens of the model's {context}; shorten it.")
    return min(max_tokens, context - longest)


def joined(prompts: Sequence[Ids], continuations: Sequence[Ids], context: int) -> tuple[np.ndarray, np.ndarray]:
    """For scoring: each prompt with its continuation, padded on the right, and where the continuations are."""
    lengths = np.array([(len(one), len(one) + len(more)) for one, more in zip(prompts, continuations, strict=True)])
    if lengths.min() < 1 or lengths.max() > context:
        raise UserError(f"a text to score needs a prompt, and at most {context} tokens with it; shorten it.")
    places = np.arange(lengths.max())
    ids = np.zeros((len(lengths), len(places)), np.int64)
    ids[places < lengths[:, 1:]] = [id_ for pair in zip(prompts, continuations, strict=True) for p in pair for id_ in p]
    return ids, (lengths[:, :1] <= places) & (places < lengths[:, 1:])


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
