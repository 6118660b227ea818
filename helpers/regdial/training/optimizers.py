"""AdamW, the published recipe, and Muon, which replaces it on the blocks' matrices: plain, scaled, or as NorMuon."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regdial.settings import Settings

BETAS = (0.9, 0.95)
WEIGHT_DECAY = 0.1
CLIP = 1.0  # the largest norm that the whole gradient may have
MOMENTUM = 0.9
ADAM_BOOST = 3.0  # beside Muon, the embedding and the norms learn this much faster; the blocks would outrun them
_STACK_ENTRIES = 2**23  # 32 MB of fp32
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

# The scaled recipe with NorMuon (Li et al. 2025).
WARM_GAIN = 1.6  # its warm start's embeddings are this much larger, so each step disturbs them less
_NEURON_BETA = 0.95
_LARGEST_VALUE = 1.8  # what the last three steps of Polar Express take, with room for rounding
_BRIEF_GAIN = 1.3  # those three leave a real gradient's update this much smaller than all five do
_EPSILON_SHARE = 0.6  # of the root mean square of the embedding's gradient


def _apply_polynomial(x: Tensor, gram: Tensor, a: float, b: float, c: float) -> Tensor:
    """Turn each singular value s of `x` into a s + b s^3 + c s^5. `gram` is `x @ x.mT`."""
    polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    return torch.baddbmm(x, polynomial, x, beta=a)


def orthogonalise(matrices: Tensor, steps: Sequence[tuple[float, float, float]] = _NEWTON_SCHULZ) -> Tensor:
    """Push every singular value of (count, rows, columns) towards 1, with a polynomial for each step."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    for coefficients in steps:
        x = _apply_polynomial(x, x @ x.mT, *coefficients)
    return x.mT if tall else x


def _orthogonalise_briefly(x: Tensor) -> Tensor:
    """Do with three steps, for matrices that are not tall. Their Gram matrices bound the largest value more tightly."""
    first_step, *later_steps = POLAR_EXPRESS[-3:]
    gram = x @ x.mT
    bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True, dtype=torch.float32).sqrt()
    scale = _LARGEST_VALUE / bound.clamp(min=1e-2)  # which matters only for a gradient of 0
    x = _apply_polynomial(x * scale.to(x.dtype), gram * scale.square().to(x.dtype), *first_step)
    return orthogonalise(x, later_steps)


def _stack_by_shape(matrices: list[nn.Parameter]) -> list[list[nn.Parameter]]:
    """Group matrices of one shape, to be orthogonalised together."""
    by_shape = defaultdict(list)
    for matrix in matrices:
        by_shape[matrix.shape].append(matrix)
    stacks = []
    for shape, group in by_shape.items():
        size = max(1, _STACK_ENTRIES // shape.numel())
        stacks += [group[at : at + size] for at in range(0, len(group), size)]
    return stacks


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised. Updates are scaled to AdamW's size, so the two share a learning rate.

    torch's own Muon always works in bf16, which a T4 and many CPUs only emulate; this one uses the run's `dtype`.
    """

    _decay = WEIGHT_DECAY

    def __init__(self, matrices: list[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._dtype = dtype
        self._stacks = _stack_by_shape(matrices)

    def _nesterov_update(self, matrix: nn.Parameter) -> Tensor:
        """Advance the momentum, and return the update at a norm of 1, so that fp16 cannot underflow."""
        assert matrix.grad is not None
        state = self.state[matrix]
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        momentum = state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
        update = matrix.grad.lerp_(momentum, MOMENTUM)
        return update.div_(update.norm() + 1e-12)

    def _directions(self, stack: list[nn.Parameter], updates: Tensor) -> tuple[Tensor, float]:
        """Return the directions in which a stack of matrices moves, and how far it moves at a rate of 1."""
        return orthogonalise(updates), 0.2 * max(updates.shape[1:]) ** 0.5

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for matrices in self._stacks:
            stack = [matrix for matrix in matrices if matrix.grad is not None]
            if not stack:
                continue
            updates = stack[0].new_empty(len(stack), *stack[0].shape, dtype=self._dtype)
            for matrix, update in zip(stack, updates, strict=True):
                update.copy_(self._nesterov_update(matrix))
            directions, size = self._directions(stack, updates)
            for matrix, direction in zip(stack, directions, strict=True):
                matrix.mul_(1 - rate * self._decay)
                matrix.add_(direction, alpha=-rate * size)


class ScaledMuon(Muon):
    """Its update changes a matrix's output by as much at any `width`, so one rate serves them all."""

    def __init__(self, matrices: list[nn.Parameter], dtype: torch.dtype, width: int, decay: float) -> None:
        super().__init__(matrices, dtype)
        self._width = width
        self._decay = decay

    def _directions(self, stack: list[nn.Parameter], updates: Tensor) -> tuple[Tensor, float]:
        updates /= 1.02  # the polynomials blow up just above 1, where rounding could put a value
        return orthogonalise(updates, POLAR_EXPRESS), self._size(updates)

    def _size(self, updates: Tensor) -> float:
        return (max(updates.shape[1:]) / self._width) ** 0.5


class NorMuon(ScaledMuon):
    """An orthogonal update can still move a few neurons far more than the rest, so this evens them out.

    The neurons lie along a matrix's longer side, and are its rows if it is square.
    """

    def _running_squares(self, stack: list[nn.Parameter], squares: Tensor) -> Tensor:
        """Add the neurons' squared updates to their running means, and return those."""
        for matrix, latest in zip(stack, squares, strict=True):
            state = self.state[matrix]
            if "squares" not in state:
                state["squares"] = torch.zeros_like(latest)
        means = [self.state[matrix]["squares"] for matrix in stack]
        torch._foreach_lerp_(means, list(squares), 1 - _NEURON_BETA)
        return torch.stack(means)

    def _directions(self, stack: list[nn.Parameter], updates: Tensor) -> tuple[Tensor, float]:
        neurons_are_rows = updates.shape[1] >= updates.shape[2]
        directions = _orthogonalise_briefly(updates.mT if neurons_are_rows else updates)  # a column for each neuron
        squares = directions.square().sum(1, keepdim=True, dtype=torch.float32)
        factors = self._running_squares(stack, squares).add_(1e-12).rsqrt_()
        evened_total = (squares * factors.square()).sum(2, keepdim=True)
        factors *= (squares.sum(2, keepdim=True) / (evened_total + 1e-12)).sqrt()  # the whole update keeps its norm
        directions = directions * factors
        return directions.mT if neurons_are_rows else directions, _BRIEF_GAIN * self._size(updates)


def _block_matrices(model: nn.Module) -> list[nn.Parameter]:
    return [p for name, p in model.named_parameters() if p.requires_grad and p.ndim == 2 and name.startswith("blocks.")]


def _adamw(
    model: nn.Module, taken: set[nn.Parameter], boost: float, decay: float, betas: tuple[float, float] = BETAS
) -> torch.optim.Optimizer:
    """Build AdamW for all that learns and is not `taken`, at `boost` times the rate. Only matrices decay."""
    rest = [p for p in model.parameters() if p.requires_grad and p not in taken]
    groups = [
        {"params": [p for p in rest if p.ndim >= 2], "weight_decay": decay, "boost": boost},
        {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0.0, "boost": boost},
    ]
    return torch.optim.AdamW(groups, betas=betas, fused=next(model.parameters()).device.type != "xla")


def _spare_rare_rows(adamw: torch.optim.Optimizer, *_: Any) -> None:
    """Before a step, raise a tied embedding's epsilon to near the usual size of its gradient.

    AdamW would move a rare token's row as far as a common one's, and so erase what the warm start knew of it.
    """
    group = adamw.param_groups[0]
    (embedding,) = group["params"]
    if embedding.grad is not None:
        root_mean_square = embedding.grad.norm().item() / embedding.numel() ** 0.5
        group["eps"] = _EPSILON_SHARE * root_mean_square + 1e-8


def build_plain(model: nn.Module, kind: str, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Build AdamW and Muon or, if `kind` is "adamw", AdamW alone."""
    matrices = _block_matrices(model)
    if kind != "adamw" and matrices:
        return [_adamw(model, set(matrices), ADAM_BOOST, WEIGHT_DECAY), Muon(matrices, dtype)]
    return [_adamw(model, set(), 1.0, WEIGHT_DECAY)]


def _build_scaled(model: nn.Module, settings: Settings, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """The scaled recipe's rate is high, so a long run needs a weaker decay."""
    matrices = _block_matrices(model)
    decay = min(WEIGHT_DECAY, _DECAYS / (settings.scaled_rate * settings.steps))
    boost = _ADAM_WIDTH / settings.width
    if settings.warm_start:  # those embeddings are larger
        boost *= ADAM_BOOST
    adamw = _adamw(model, set(matrices), boost, decay, _SCALED_BETAS)
    if not settings.normuon:
        return [adamw, ScaledMuon(matrices, dtype, settings.width, decay)]
    if settings.warm_start and settings.tied:
        adamw.register_step_pre_hook(_spare_rare_rows)
    return [adamw, NorMuon(matrices, dtype, settings.width, decay)]


def build_optimizers(model: nn.Module, settings: Settings, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Build the optimizers of the settings' recipe, which between them cover `model`."""
    if settings.scaled:
        return _build_scaled(model, settings, dtype)
    return build_plain(model, settings.optimizer, dtype)


def set_rate(optimizers: Sequence[torch.optim.Optimizer], rate: float) -> None:
    """Give each group of parameters the learning rate, times its boost."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate * group.get("boost", 1)
