"""All that writing asks of a language model. Our torch Llama is one decoder, and the 8-bit one another."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from regdial.errors import UserError
from regdial.llama.config import Shape

Ids = Sequence[int]
_TOKENS_SCORED_AT_ONCE = 2000


class Rows(Protocol):
    """Rows of ids that grow together."""

    room: int  # how many ids each row can take after its prompt

    def logits(self) -> np.ndarray:
        """(rows, vocabulary), for the id that comes next. The array is not to be changed."""

    def feed(self, ids: np.ndarray, guess: Ids = ()) -> None:
        """Add one id to each row. This runs the model, so drop rows first.

        A lone row may come with a `guess` of the ids that will follow. That can save time, and changes only rounding.
        """

    def keep(self, rows: np.ndarray) -> None:
        """Go on with these rows only. One named twice forks, so candidates share their prompt's work."""


@runtime_checkable
class Decoder(Protocol):
    shape: Shape
    context: int
    vocab_size: int

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> Rows:
        """Read a row for each prompt, with room for `max_tokens` more or for what is left of the context."""

    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        """The log-probability of each id of each continuation, after its prompt."""


def room_after(prompts: Sequence[Ids], max_tokens: int, context: int) -> int:
    longest = max(map(len, prompts))
    if longest >= context:
        raise UserError(f"prompt and prefix take {longest} tokens of the model's {context}; shorten it.")
    return min(max_tokens, context - longest)


def pad_for_scoring(
    prompts: Sequence[Ids], continuations: Sequence[Ids], context: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each prompt with its continuation, padded on the right; and a mask of where the continuations are."""
    texts = [[*prompt, *continuation] for prompt, continuation in zip(prompts, continuations, strict=True)]
    longest = max(map(len, texts))
    if min(map(len, prompts)) < 1 or longest > context:
        raise UserError(f"a text to score needs a prompt, and at most {context} tokens with it; shorten it.")
    ids = np.zeros((len(texts), longest), np.int64)
    scored = np.zeros(ids.shape, bool)
    for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        ids[row, : len(text)] = text
        scored[row, len(prompt) : len(text)] = True
    return ids, scored


def summed_nats(decoder: Decoder, rows: Sequence[tuple[Ids, Ids]]) -> np.ndarray:
    """Score any number of (lead, ids), in batches of texts that are about as long, each cut to the context."""
    rows = [(lead, ids[: decoder.context - len(lead)]) for lead, ids in rows]
    lengths = np.array([len(lead) + len(ids) for lead, ids in rows])
    sums = np.zeros(len(rows))
    waiting = np.argsort(-lengths)
    while len(waiting):
        batch_size = max(_TOKENS_SCORED_AT_ONCE // lengths[waiting[0]], 1)
        batch, waiting = np.split(waiting, [batch_size])
        scores = decoder.score([rows[at][0] for at in batch], [rows[at][1] for at in batch])
        sums[batch] = [-log_probabilities.sum() for log_probabilities in scores]
    return sums


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
