"""AdamW, the published recipe, and Muon, which replaces it on the blocks' matrices, plain or scaled to the width."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regdial.settings import Settings

BETAS, WEIGHT_DECAY, CLIP = (0.9, 0.95), 0.1, 1.0
MOMENTUM = 0.9
ADAM_BOOST = 3.0  # beside Muon, the embedding and the norms learn this much faster; the blocks would outrun them
_NEWTON_SCHULZ = [(3.4445, -4.775, 2.0315)] * 5

# The scaled recipe. Polar Express (Amsel et al. 2025) has a polynomial for each step, which lifts small values sooner.
POLAR_EXPRESS = [
    (8.15655, -22.48329, 15.87877),
    (4.04293, -2.80892, 0.50002),
    (3.89167, -2.77248, 0.50606),
    (3.28575, -2.36813, 0.46449),
    (2.34654, -1.70978, 0.42324),
]
_SCALED_BETAS = (0.8, 0.99)
_ADAM_WIDTH = 32  # AdamW has Muon's rate at this width and half at twice it, as the head sums over the width
_DECAYS = 2  # the most that weight decay times the peak rate may add up to over a run


def orthogonalise(matrices: Tensor, steps: Sequence[tuple[float, float, float]] = _NEWTON_SCHULZ) -> Tensor:
    """Push every singular value s of (count, rows, columns) towards 1. Each step makes it a s + b s^3 + c s^5."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    for a, b, c in steps:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised. Updates are scaled to AdamW's size, so the two share a learning rate.

    torch's own Muon always works in bf16, which a T4 and many CPUs only emulate; this one uses the run's `dtype`.
    """

    _decay = WEIGHT_DECAY

    def __init__(self, matrices: list[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._dtype = dtype
        alike = defaultdict(list)
        for matrix in matrices:
            alike[matrix.shape].append(matrix)
        self._stacks = [  # matrices of one shape go through together, up to 32 MB of them
            group[at : at + size]
            for shape, group in alike.items()
            for size in [max(1, 2**23 // shape.numel())]
            for at in range(0, len(group), size)
        ]

    def _directions(self, updates: Tensor) -> tuple[Tensor, float]:
        """Where a stack of matrices goes, and how far at a rate of 1."""
        return orthogonalise(updates), 0.2 * max(updates.shape[1:]) ** 0.5

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for alike in self._stacks:
            if not (stack := [matrix for matrix in alike if matrix.grad is not None]):
                continue
            updates = stack[0].new_empty(len(stack), *stack[0].shape, dtype=self._dtype)
            for matrix, update in zip(stack, updates, strict=True):
                assert matrix.grad is not None
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                ahead = matrix.grad.lerp_(self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
                update.copy_(ahead.div_(ahead.norm() + 1e-12))  # normalised first, or fp16 would underflow
            directions, size = self._directions(updates)
            for matrix, direction in zip(stack, directions, strict=True):
                matrix.mul_(1 - rate * self._decay).add_(direction, alpha=-rate * size)


class ScaledMuon(Muon):
    """Its update changes a matrix's output by as much at any `width`, so one rate serves them all."""

    def __init__(self, matrices: list[nn.Parameter], dtype: torch.dtype, width: int, decay: float) -> None:
        super().__init__(matrices, dtype)
        self._width, self._decay = width, decay

    def _directions(self, updates: Tensor) -> tuple[Tensor, float]:
        updates /= 1.02  # the polynomials blow up just above 1, where rounding could put a value
        return orthogonalise(updates, POLAR_EXPRESS), (max(updates.shape[1:]) / self._width) ** 0.5


def _blocks_matrices(model: nn.Module) -> list[nn.Parameter]:
    return [p for name, p in model.named_parameters() if p.requires_grad and p.ndim == 2 and name.startswith("blocks.")]


def _adamw(
    model: nn.Module, taken: set[nn.Parameter], boost: float, decay: float, betas: tuple[float, float] = BETAS
) -> torch.optim.Optimizer:
    """For all that learns and is not `taken`, at `boost` times the rate. Only matrices decay."""
    rest = [p for p in model.parameters() if p.requires_grad and p not in taken]
    groups = [
        {"params": [p for p in rest if p.ndim >= 2], "weight_decay": decay, "boost": boost},
        {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0.0, "boost": boost},
    ]
    return torch.optim.AdamW(groups, betas=betas, fused=next(model.parameters()).device.type != "xla")


def build(model: nn.Module, kind: str, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """The optimizers that between them cover `model`."""
    if kind == "muon" and (inner := _blocks_matrices(model)):
        return [_adamw(model, set(inner), ADAM_BOOST, WEIGHT_DECAY), Muon(inner, dtype)]
    return [_adamw(model, set(), 1.0, WEIGHT_DECAY)]


def build_scaled(model: nn.Module, settings: Settings, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """The same for the scaled recipe. Its rate is high, so a long run needs a weaker decay."""
    inner, decay = _blocks_matrices(model), min(WEIGHT_DECAY, _DECAYS / (settings.scaled_rate * settings.steps))
    boost = _ADAM_WIDTH / settings.width * (ADAM_BOOST if settings.warm_start else 1)  # warm embeddings are larger
    return [_adamw(model, set(inner), boost, decay, _SCALED_BETAS), ScaledMuon(inner, dtype, settings.width, decay)]
