"""The dialogue GRU in torch: an embedding, GRU layers that each end in a residual add and RMSNorm, and a head.

The layers are single ones, stacked here: cuDNN's own dropout between layers has a random state that cannot be saved.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regdial.gru.alphabet import PAD
from regdial.gru.folder import EMBEDDING_DROPOUT, GRADIENT_CLAMP, LAYER_DROPOUT, NORM_EPS, GruShape, Weights


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    """torch's CPU dropout draws a double for each entry. Sixteen bits are enough, and four times as quick."""
    if not x.is_cpu:
        return F.dropout(x, rate)
    random_bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    draws = random_bits.view(torch.int16)[: x.numel()].view(x.shape)
    kept = draws >= round(rate * 2**16) - 2**15
    return x * (kept * (1 / (1 - rate)))


class Gru(nn.Module):
    def __init__(self, shape: GruShape, weights: Weights) -> None:
        super().__init__()
        self.shape = shape
        self.loss_scale = 1.0  # what fp16 training multiplies the loss, and so every gradient, by
        with torch.device("meta"):
            self.embedding = nn.Parameter(torch.empty(shape.tensors["embedding"]))
            self.head = nn.Parameter(torch.empty(shape.tensors["head"]))
            self.cells = nn.ModuleList(nn.GRU(shape.width, shape.width) for _ in range(shape.layers))
            self.norms = nn.ParameterList(torch.empty(shape.width) for _ in range(shape.layers))
        self.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()}, assign=True)

    def clamp_gradient(self, gradient: Tensor) -> Tensor:
        """The limit is on the true gradient. An overflow stays infinite, or the loss scale would never come down."""
        limit = min(GRADIENT_CLAMP * self.loss_scale, torch.finfo(gradient.dtype).max)
        return torch.where(gradient.isinf(), gradient, gradient.clamp(-limit, limit))

    def forward(self, ids: Tensor, state: Tensor, dropout: bool = False) -> tuple[Tensor, list[Tensor]]:
        """From (time, lanes) ids and a (layers, lanes, width) state: logits, and each layer's state at every time."""
        x = F.embedding(ids, self.embedding * self.shape.width**0.5)
        if dropout:
            x = apply_dropout(x, EMBEDDING_DROPOUT)
        states = []
        for layer, (cell, norm) in enumerate(zip(self.cells, self.norms, strict=True)):
            cell_input = apply_dropout(x, LAYER_DROPOUT) if dropout and layer > 0 else x
            y, _ = cell(cell_input, state[layer, None])
            if y.requires_grad:
                y.register_hook(self.clamp_gradient)
            x = F.rms_norm(x + y, norm.shape, norm, NORM_EPS)
            states.append(y.detach().float())
        return F.linear(x, self.head).float(), states


class TorchLanes:
    """`inference.Lanes` in torch."""

    def __init__(self, model: Gru, count: int) -> None:
        self._model = model
        self._state = model.head.new_zeros(model.shape.layers, count, model.shape.width)

    def get_state(self) -> np.ndarray:
        return self._state.cpu().numpy().copy()

    def set_state(self, state: np.ndarray) -> None:
        self._state = torch.tensor(state, device=self._state.device)

    @torch.inference_mode()
    def read(self, ids: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(ids.T.astype(np.int64)).to(self._state.device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits, states = self._model(rows, self._state)
        history = torch.cat([self._state[:, None], torch.stack(states)], dim=1)
        lengths = (rows != PAD).sum(0)
        self._state = history[:, lengths, torch.arange(len(ids))]
        return logits.transpose(0, 1).cpu().numpy()
