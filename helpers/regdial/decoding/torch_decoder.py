"""Our torch Llama as a decoder, with a KV cache."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from regdial.decoding.decoder import Ids, pad_for_scoring, room_after
from regdial.llama.attention import Cache
from regdial.llama.fused import linear
from regdial.llama.model import Llama


class TorchRows:
    """Rows of ids that grow together, on the model's device."""

    @torch.inference_mode()
    def __init__(self, model: Llama, prompts: Sequence[Ids], max_tokens: int) -> None:
        self._model = model
        self._device = model.embedding.device
        self._position = 0
        self.room = room_after(prompts, max_tokens, model.shape.context)
        # Padding goes on the left. RoPE sees only distances, so the shift changes nothing.
        longest = max(map(len, prompts))
        paddings = torch.tensor([[longest - len(prompt)] for prompt in prompts])
        visible = torch.arange(longest + self.room) >= paddings
        self._caches = [Cache(visible.to(self._device)) for _ in model.blocks]
        padded = [[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts]
        self._read(torch.tensor(padded, device=self._device))

    def _read(self, ids: Tensor) -> None:
        hidden = self._model.hidden(ids, self._caches, self._position)
        self._position += ids.shape[1]
        self._logits = linear(hidden[:, -1:].contiguous(), self._model.head)[:, 0]

    def logits(self) -> np.ndarray:
        return self._logits.float().cpu().numpy()

    @torch.inference_mode()
    def best(self, count: int, banned: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest ids and their log-probabilities. Only these leave the device, which spares a GPU."""
        log_probabilities = self._logits.float().log_softmax(-1)
        log_probabilities[:, banned] = -torch.inf
        values, ids = log_probabilities.topk(min(count, log_probabilities.shape[1]))
        return ids.cpu().numpy(), values.cpu().numpy()

    @torch.inference_mode()
    def feed(self, ids: np.ndarray, guess: Ids = ()) -> None:
        self._read(torch.tensor(ids, dtype=torch.long, device=self._device)[:, None])

    @torch.inference_mode()
    def keep(self, rows: np.ndarray) -> None:
        kept = torch.tensor(rows, dtype=torch.long, device=self._device)
        for cache in self._caches:
            cache.keep(kept)
        self._logits = self._logits[kept]


class TorchDecoder:
    def __init__(self, model: Llama) -> None:
        self.model = model
        self.shape = model.shape
        self.context = model.shape.context
        self.vocab_size = model.shape.vocab_size

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> TorchRows:
        return TorchRows(self.model, prompts, max_tokens)

    @torch.inference_mode()
    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        device = self.model.embedding.device
        ids, scored = (
            torch.from_numpy(part).to(device) for part in pad_for_scoring(prompts, continuations, self.context)
        )
        hidden = self.model.hidden(ids)[scored.roll(-1, 1)]  # at the place before each scored id
        logits = linear(hidden, self.model.head).float()
        log_probabilities = logits.log_softmax(-1).gather(1, ids[scored][:, None])[:, 0].cpu()
        return [part.numpy() for part in log_probabilities.split(list(map(len, continuations)))]


class TorchDraws:
    """A torch generator under NumPy's method names, so that a seed writes the same text in every release."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def standard_exponential(self, size: tuple[int, ...]) -> np.ndarray:
        return torch.empty(size, dtype=torch.double).exponential_(generator=self._generator).numpy()

    def standard_normal(self, size: int) -> np.ndarray:
        return torch.randn(size, generator=self._generator).numpy()

    def integers(self, low: int, high: int) -> int:
        return int(torch.randint(low, high, (), generator=self._generator))
