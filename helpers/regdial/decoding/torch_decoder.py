"""Our torch Llama as a decoder, with a KV cache."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from regdial.decoding.decoder import Ids, joined, room_after
from regdial.llama.attention import Cache
from regdial.llama.fused import linear
from regdial.llama.model import Llama


class TensorRows:
    """Rows of ids that grow together, on the model's device. `room` is how many more each can take."""

    def __init__(self, model: Llama, prompts: Sequence[Ids], max_tokens: int) -> None:
        self._model, device, longest = model, model.embedding.device, max(map(len, prompts))
        self.room, self._position = room_after(prompts, max_tokens, model.shape.context), 0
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
        self.unread = self.unread[rows]
        for cache in self._caches:
            cache.keep(rows)


class _Rows:
    @torch.inference_mode()
    def __init__(self, rows: TensorRows) -> None:
        self._rows, self.room, self._logits = rows, rows.room, rows.logits()

    def logits(self) -> np.ndarray:
        return self._logits.float().cpu().numpy()

    @torch.inference_mode()
    def feed(self, ids: np.ndarray) -> None:
        self._rows.unread = self._rows.unread.new_tensor(ids)[:, None]
        self._logits = self._rows.logits()

    @torch.inference_mode()
    def keep(self, rows: np.ndarray) -> None:
        self._rows.keep(kept := self._rows.unread.new_tensor(rows))
        self._logits = self._logits[kept]


class TorchDecoder:
    def __init__(self, model: Llama) -> None:
        self.model, self.context, self.vocab_size = model, model.shape.context, model.shape.vocab_size

    def start(self, prompts: Sequence[Ids], max_tokens: int) -> _Rows:
        return _Rows(TensorRows(self.model, prompts, max_tokens))

    @torch.inference_mode()
    def score(self, prompts: Sequence[Ids], continuations: Sequence[Ids]) -> list[np.ndarray]:
        device = self.model.embedding.device
        ids, scored = (torch.from_numpy(part).to(device) for part in joined(prompts, continuations, self.context))
        logits = linear(self.model.hidden(ids)[scored.roll(-1, 1)], self.model.head).float()
        chances = logits.log_softmax(-1).gather(1, ids[scored][:, None])[:, 0].cpu()
        return [part.numpy() for part in chances.split(list(map(len, continuations)))]


class TorchDraws:
    """A torch generator under NumPy's method names. With it a seed writes the text that it always wrote."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    @classmethod
    def seeded(cls, seed: int) -> "TorchDraws":
        return cls(torch.Generator().manual_seed(seed))

    def standard_exponential(self, size: tuple[int, ...]) -> np.ndarray:
        return torch.empty(size, dtype=torch.double).exponential_(generator=self._generator).numpy()

    def standard_normal(self, size: int) -> np.ndarray:
        return torch.randn(size, generator=self._generator).numpy()

    def integers(self, low: int, high: int) -> int:
        return int(torch.randint(low, high, (), generator=self._generator))
