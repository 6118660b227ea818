"""Draw continuations for a batch of prompts, a token at a time, from a KV cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import UserError
from ..llama.attention import Cache
from ..llama.model import Llama
from ..llama.products import linear

PLAIN_TOKENS = 48


@dataclass(frozen=True)
class Sampling:
    """The defaults are the published protocol. Temperature 0 is greedy."""

    max_tokens: int | None = None  # None is 48, or under steering as many as the request needs
    temperature: float = 0.8
    top_k: int = 50
    top_p: float = 0.95

    def __post_init__(self) -> None:
        if self.max_tokens is not None and self.max_tokens < 1:
            raise UserError(f"max_tokens={self.max_tokens} leaves nothing to write; choose 1 or more.")
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"temperature={self.temperature} is out of range; choose 0 or more.")


def choose(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> Tensor:
    """One id for each row of (rows, vocabulary)."""
    if sampling.temperature == 0:
        return torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)  # NumPy's is faster
    top, ids = logits.topk(min(sampling.top_k, logits.shape[-1]))
    chances = ((top - top[:, :1]).cpu().double() / sampling.temperature).softmax(-1)
    chances[chances.cumsum(-1) - chances >= sampling.top_p] = 0  # the id that crosses top_p stays
    return ids.gather(1, torch.multinomial(chances, 1, generator=generator).to(ids.device))[:, 0]


class Decoder:
    """Rows of ids that grow together. `room` is how many more each can take."""

    def __init__(self, model: Llama, prompts: Sequence[Sequence[int]], max_tokens: int) -> None:
        self._model, device, longest = model, model.embedding.device, max(map(len, prompts))
        if longest >= (context := model.shape.context):
            raise UserError(f"prompt and prefix take {longest} tokens of the model's {context}; shorten it.")
        self.room, self._position = min(max_tokens, context - longest), 0
        # Padding goes on the left. RoPE sees only distances, so the shift changes nothing.
        self.unread = torch.tensor([[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts], device=device)
        visible = torch.arange(longest + self.room) >= torch.tensor([[longest - len(prompt)] for prompt in prompts])
        self._caches = [Cache(visible.to(device)) for _ in model.blocks]

    def logits(self) -> Tensor:
        """Read the ids in `unread`, and give (rows, vocabulary) for the id that follows them."""
        hidden = self._model.hidden(self.unread, self._caches, self._position)
        self._position += self.unread.shape[1]
        return linear(hidden[:, -1:].contiguous(), self._model.head)[:, 0]

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only. One named twice forks."""
        self.unread = self.unread[rows]
        for cache in self._caches:
            cache.keep(rows)


@torch.inference_mode()
def steps(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    sampling: Sampling,
    generator: torch.Generator,
    banned: Sequence[int],
) -> Iterator[list[int]]:
    """Yield the next id of every prompt, until `max_tokens` or the end of the model's context."""
    decoder = Decoder(model, prompts, sampling.max_tokens or PLAIN_TOKENS)
    banned_ids = torch.tensor(banned, dtype=torch.long, device=model.embedding.device)
    for _ in range(decoder.room):
        ids = choose(decoder.logits().index_fill_(1, banned_ids, -math.inf), sampling, generator)
        decoder.unread = ids[:, None]
        yield ids.tolist()
