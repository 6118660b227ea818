"""What the loop asks of the thing it trains. `tracks/` has a class that does this for each kind of run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from regdial.runs.folder import Run
from regdial.tokens.loader import Batch
from regdial.training.checkpoints import Snapshot
from regdial.training.plan import Plan
from regdial.training.progress import Progress


class BatchLoader(Protocol):
    """Serves batches by stage. `cursor` is its whole position, and `windows` the size of an epoch."""

    cursor: dict[str, int]
    windows: dict[str, int]

    def take(self, stage: str, count: int) -> Batch: ...


class Trainable(Protocol):
    """A model with its optimizer: see `learner.Learner`."""

    plan: Plan

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]: ...
    def evaluate(self, batch: Batch) -> float: ...
    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot) -> None: ...


@runtime_checkable
class Reinforceable(Protocol):
    """What the last phase asks of a learner: see `reinforcement.ReinforcedLearner`."""

    def add_samples(self, batch: Batch, step: int) -> tuple[Batch, float]: ...


class Track(Protocol):
    validation: dict[str, Batch]
    lineage: dict[str, Any]  # what a checkpoint must share with a run to go on in it; the schedule is free
    keeps_best: bool

    @property
    def loader(self) -> BatchLoader: ...
    def plan(self) -> Plan: ...
    def learner(self, plan: Plan) -> Trainable: ...
    def stage(self, progress: Progress) -> str: ...

    def begin(self, learner: Any) -> None:
        """Called before step 1, and not on a resume."""

    def publish(self, learner: Any, folder: Path) -> dict[str, Any]:
        """Write the finished model; returns facts for the record of the run."""


OpenTrack = Callable[[Run, Callable[[Path], None]], Track]  # the second argument is called before a shard is read
