"""Stateful truncated backpropagation on any back end: the constants, the windows and the running metrics."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from regdial.gru.folder import GruShape, Weights
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training.checkpoints import Snapshot
from regdial.training.plan import Plan

BETAS, EPSILON, MOMENTUM_DECAY = (0.9, 0.999), 1e-8, 4e-3  # NAdam's usual ones
WEIGHT_DECAY = 0.01  # decoupled, on matrices
CLIP, SMOOTHING = 2.5, 0.10
ROW_NORMS = {"embedding": 8.0, "head": 3.0}


class GruLearner(ABC):
    """A batch is `accumulation` windows of every lane, end to end. State crosses a window's edge; gradients do not."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        self.shape, self.settings, self.plan = shape, settings, plan
        self.smoothing = 0.0 if settings.unsmoothed else SMOOTHING
        self._windows, self._sums = 0, np.zeros(3)  # windows read, and their nats, top-1 and top-5 hits

    @abstractmethod
    def backward(self, window: Batch, seed: int) -> None:
        """Add one window's share of the step's gradient, and leave its last state for the next."""

    @abstractmethod
    def update(self, rate: float) -> tuple[np.ndarray, bool]:
        """Clip, step and cap the rows. Returns the sums since the last update, and whether it had to be skipped."""

    @abstractmethod
    def evaluate(self, batch: Batch) -> float:
        """The mean unsmoothed cross-entropy of `batch`, in fp32 and from a blank state."""

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def memory(self) -> Weights:
        """All else that a resume needs: `carry`, and NAdam's state as `<weight>/<torch's name for it>`."""

    @abstractmethod
    def recall(self, weights: Weights, memory: Weights) -> None: ...

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        for at in range(0, batch.inputs.shape[1], self.settings.context):
            columns = np.s_[:, at : at + self.settings.context]
            self._windows += 1  # dropout is drawn from this count, so there is no random state to lose
            seed = (self.settings.seed * 1_000_003 + self._windows) % 2**32
            self.backward(Batch(batch.inputs[columns], batch.targets[columns], batch.starts[columns]), seed)
        sums, skipped = self.update(rate)
        self._sums += np.nan_to_num(sums, posinf=0)
        return float(sums[0]) / batch.inputs.size, skipped

    @property
    def metrics(self) -> dict[str, float]:
        """Means over all the training text so far."""
        seen = max(self._windows, 1) * self.settings.batch * self.settings.context
        return dict(zip(("loss", "top1", "top5"), (self._sums / seen).tolist(), strict=True))

    def snapshot(self) -> Snapshot:
        weights = {name: torch.tensor(one) for name, one in self.weights().items()}
        memory = {name: torch.tensor(one) for name, one in self.memory().items()}
        return Snapshot(weights, memory, {"windows": self._windows, "sums": self._sums.tolist()})

    def restore(self, snapshot: Snapshot) -> None:
        weights = {name: one.numpy() for name, one in snapshot.weights.items()}
        self.recall(weights, {name: one.numpy() for name, one in snapshot.optimizer.items()})
        self._windows, self._sums = snapshot.state["windows"], np.array(snapshot.state["sums"])
