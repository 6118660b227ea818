"""Draw continuations for a batch of prompts, a token at a time, from a KV cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from helpers.errors import UserError
from helpers.models.attention import Cache
from helpers.models.llama import Llama, linear


@dataclass(frozen=True)
class Sampling:
    """The defaults are the published protocol. Temperature 0 is greedy."""

    max_tokens: int = 48
    temperature: float = 0.8
    top_k: int = 50
    top_p: float = 0.95

    def __post_init__(self) -> None:
        if self.max_tokens < 1:
            raise UserError(f"max_tokens={self.max_tokens} leaves nothing to write; choose 1 or more.")
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"temperature={self.temperature} is out of range; choose 0 or more.")


def choose(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> Tensor:
    """One id for each row of (rows, vocabulary)."""
    if sampling.temperature == 0:
        return logits.argmax(-1)
    top, ids = logits.topk(min(sampling.top_k, logits.shape[-1]))
    chances = ((top - top[:, :1]).cpu().double() / sampling.temperature).softmax(-1)
    chances[chances.cumsum(-1) - chances >= sampling.top_p] = 0  # the id that crosses top_p stays
    return ids.gather(1, torch.multinomial(chances, 1, generator=generator).to(ids.device))[:, 0]


@torch.inference_mode()
def steps(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    sampling: Sampling,
    generator: torch.Generator,
    banned: Sequence[int],
) -> Iterator[list[int]]:
    """Yield the next id of every prompt, until `max_tokens` or the end of the model's context."""
    device, longest = model.embedding.device, max(map(len, prompts))
    if longest >= model.shape.context:
        raise UserError(f"prompt and prefix take {longest} tokens of the model's {model.shape.context}; shorten it.")
    count = min(sampling.max_tokens, model.shape.context - longest)
    # Padding goes on the left. RoPE sees only distances, so the shift changes nothing.
    ids = torch.tensor([[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts], device=device)
    visible = torch.arange(longest + count) >= torch.tensor([[longest - len(prompt)] for prompt in prompts])
    caches, position = [Cache(visible.to(device)) for _ in model.blocks], 0
    banned_ids = torch.tensor(banned, dtype=torch.long, device=device)
    for _ in range(count):
        logits = linear(model.hidden(ids, caches, position)[:, -1], model.head).index_fill_(1, banned_ids, -math.inf)
        position += ids.shape[1]
        ids = choose(logits, sampling, generator)[:, None]
        yield ids[:, 0].tolist()
