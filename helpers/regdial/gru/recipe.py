"""Stateful truncated backpropagation on any back end: the constants, the windows and the running metrics."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch

from regdial.gru.folder import GruShape, Weights
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training.checkpoints import Snapshot
from regdial.training.plan import Plan

BETAS = (0.9, 0.999)  # these three are NAdam's usual ones
EPSILON = 1e-8
MOMENTUM_DECAY = 4e-3
WEIGHT_DECAY = 0.01  # decoupled, on matrices
CLIP = 2.5  # on the norm of the whole gradient
SMOOTHING = 0.10
ROW_NORMS = {"embedding": 8.0, "head": 3.0}  # the longest that a row may get

TrainingState = dict[str, np.ndarray]  # all but the weights that a resume needs, by name


class ScoreSums(NamedTuple):
    """How well the targets of one step were predicted, summed over them all."""

    nats: float  # of unsmoothed cross-entropy
    top1_hits: float  # targets that were the likeliest symbol
    top5_hits: float  # targets among the five likeliest


class GruLearner(ABC):
    """A batch is `accumulation` windows of every lane, end to end. State crosses a window's edge; gradients do not."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        self.shape = shape
        self.settings = settings
        self.plan = plan
        self.smoothing = 0.0 if settings.unsmoothed else SMOOTHING
        self._windows = 0  # read so far
        self._sums = np.zeros(3)  # their `ScoreSums`, added up

    @abstractmethod
    def backward(self, window: Batch, seed: int) -> None:
        """Add one window's share of the step's gradient, and leave its last state for the next."""

    @abstractmethod
    def update(self, rate: float) -> tuple[ScoreSums, bool]:
        """Clip, step and cap the rows. Returns the sums since the last update, and whether it had to be skipped."""

    @abstractmethod
    def evaluate(self, batch: Batch) -> float:
        """The mean unsmoothed cross-entropy of `batch`, in fp32 and from a blank state."""

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def training_state(self) -> TrainingState:
        """Return the lanes' hidden state as `carry`, and NAdam's state as `<weight>/<torch's name for it>`."""

    @abstractmethod
    def load_state(self, weights: Weights, state: TrainingState) -> None:
        """Take on what `weights` and `training_state` gave, from any back end."""

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        for at in range(0, batch.inputs.shape[1], self.settings.context):
            columns = np.s_[:, at : at + self.settings.context]
            self._windows += 1  # dropout is drawn from this count, so there is no random state to lose
            seed = (self.settings.seed * 1_000_003 + self._windows) % 2**32
            self.backward(Batch(batch.inputs[columns], batch.targets[columns], batch.starts[columns]), seed)
        sums, skipped = self.update(rate)
        self._sums += np.nan_to_num(sums, posinf=0)
        return float(sums.nats) / batch.inputs.size, skipped

    @property
    def metrics(self) -> dict[str, float]:
        """Means over all the training text so far."""
        seen = max(self._windows, 1) * self.settings.batch * self.settings.context
        loss, top1, top5 = (self._sums / seen).tolist()
        return {"loss": loss, "top1": top1, "top5": top5}

    def snapshot(self) -> Snapshot:
        weights = {name: torch.tensor(one) for name, one in self.weights().items()}
        state = {name: torch.tensor(one) for name, one in self.training_state().items()}
        return Snapshot(weights, state, {"windows": self._windows, "sums": self._sums.tolist()})

    def restore(self, snapshot: Snapshot) -> None:
        weights = {name: one.numpy() for name, one in snapshot.weights.items()}
        state = {name: one.numpy() for name, one in snapshot.optimizer.items()}
        self.load_state(weights, state)
        self._windows = snapshot.state["windows"]
        self._sums = np.array(snapshot.state["sums"])
