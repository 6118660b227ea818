"""A file for each kind of training run, and the choice among them. torch is loaded only once a track is opened."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.settings.tracks import GRU

if TYPE_CHECKING:
    from regdial.training.loop import Control
    from regdial.training.progress import Progress
    from regdial.training.track import Track


def open_track(run: Run, fetch: Callable[[Path], None] = lambda path: None) -> "Track":
    """`fetch` is called before a shard is read."""
    if run.track is GRU:
        from regdial.tracks.gru import GruTrack

        return GruTrack(run, fetch)
    if run.base:
        from regdial.tracks.tuning import TuningTrack

        return TuningTrack(run, fetch)
    from regdial.tracks.llama import LlamaTrack

    return LlamaTrack(run, fetch)


def train(run: Run, control: "Control | None" = None) -> "Progress":
    """Train from the newest whole checkpoint. A finished run gets its `model/` and `results/training.json`."""
    from regdial.training import loop

    return loop.train(run, open_track, control)


def shape_of(settings: Settings) -> Any:
    """The size of the model that these settings train from scratch."""
    if settings.track is GRU:
        from regdial.gru.folder import GruShape

        return GruShape.of(settings)
    from regdial.llama.config import Shape

    return Shape.of(settings)


def prepare(run: Run) -> None:
    """Write the shards of a track that has no main series to do it."""
    if run.track is GRU:
        from regdial.gru import shards

        shards.prepare(run)
    else:
        from regdial.rewriting.shards import store_sets

        store_sets(run)
