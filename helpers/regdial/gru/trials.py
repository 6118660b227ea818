"""Short trials of a small GRU, one epoch each: for ablations, and for the gate that a cheaper arithmetic must pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regdial.errors import UserError, notice
from regdial.gru import lanes
from regdial.gru.backends import gru_learner
from regdial.gru.preparation import Record
from regdial.gru.talk import PARITY_LOSS, Talker
from regdial.settings import Settings
from regdial.status import with_progress
from regdial.training.progress import learning_rate, plateau_steps

TRIAL_CHARS = 400_000
_SIZES = {
    "width": 96,
    "batch": 32,
    "context": 32,
    "accumulation": 1,
    "speaker_hints": 0,
    "from_release": False,
}  # at most
_SOFTWARE_CHARS = 40_000  # for a Vulkan adapter, which may be a CPU at a hundredth of torch's speed


@dataclass(frozen=True)
class Trial:
    epoch_loss: float  # the mean over all the training text
    sums: np.ndarray  # `Talker.sums` of the validation conversations

    @property
    def bits_per_char(self) -> float:
        return float(self.sums[:, 1].sum() / self.sums[:, 0].sum())


def _thinned(conversations: list[np.ndarray], chars: int) -> list[np.ndarray]:
    return conversations[:: -(-sum(map(len, conversations)) // chars)]


def trial(records: Sequence[Record], settings: Settings, chars: int = TRIAL_CHARS) -> Trial:
    """One epoch over evenly spaced training conversations of about `chars` characters, with the whole schedule."""
    small = replace(settings, **{key: min(most, getattr(settings, key)) for key, most in _SIZES.items()})  # type: ignore[arg-type]
    text = _thinned(lanes.of_split(records, "train"), chars)
    if not settings.easy_first:
        text = [text[row] for row in np.random.RandomState(settings.seed).permutation(len(text))]
    loader = lanes.LaneLoader(text, small.batch, small.context)
    small = replace(small, steps=max(2, loader.windows[lanes.STAGE] // small.batch), warmup_steps=0, micro_batch=0)
    learner = gru_learner(small)
    for step in with_progress(range(small.steps), "a trial"):
        learner.train_step(loader.take(lanes.STAGE, small.batch), learning_rate(step, small, plateau_steps(small)))
    validation = _thinned(lanes.of_split(records, "validation"), chars // 5)
    return Trial(learner.metrics["loss"], Talker.of(learner.shape, learner.weights()).sums(validation))


def parity(cheaper: Trial, full: Trial) -> dict[str, float | bool]:
    """The gate is on the epoch's mean loss. The validation gap, in nats too, is one noisier draw."""
    gap, after = cheaper.epoch_loss - full.epoch_loss, (cheaper.bits_per_char - full.bits_per_char) * np.log(2)
    return {"gap": gap, "validation_gap": float(after), "accepted": abs(gap) <= PARITY_LOSS}


def require_parity(records: Sequence[Record], settings: Settings) -> None:
    """Refuse a run whose cheaper arithmetic does not keep up with fp32 in a trial."""
    name = f"int8={settings.int8}" if settings.int8 != "off" else f"precision={settings.precision}"
    chars = _SOFTWARE_CHARS if settings.backend == "vulkan" else TRIAL_CHARS
    full = replace(settings, int8="off", precision="fp32")
    verdict = parity(trial(records, settings, chars), trial(records, full, chars))
    effect = f"moves a trial epoch's loss by {verdict['gap']:+.4f}"
    if not verdict["accepted"]:
        raise UserError(f"{name} {effect}, past {PARITY_LOSS}; leave it off.")
    notice(f"{name} passes its gate: it {effect}.")
