"""Short trials of a small GRU, one epoch each: for ablations, and for the gate that a cheaper arithmetic must pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regdial.errors import UserError, notice
from regdial.gru import lanes
from regdial.gru.backends import gru_learner
from regdial.gru.preparation import Record
from regdial.gru.scoring import Scores
from regdial.gru.shards import of_split
from regdial.gru.talk import PARITY_LOSS, Talker
from regdial.settings import Settings
from regdial.status import with_progress
from regdial.training.progress import learning_rate, plateau_steps

TRIAL_CHARS = 400_000
_SOFTWARE_CHARS = 40_000  # for a Vulkan adapter, which may be a CPU at a hundredth of torch's speed


@dataclass(frozen=True)
class Trial:
    epoch_loss: float  # the mean over all the training text
    validation: Scores

    @property
    def bits_per_char(self) -> float:
        return float(self.validation.bits.sum() / self.validation.symbols.sum())


def thin_out(conversations: Sequence[np.ndarray], most_chars: int) -> list[np.ndarray]:
    """Evenly spaced conversations, of about `most_chars` characters at most."""
    stride = math.ceil(sum(map(len, conversations)) / most_chars)
    return list(conversations[::stride])


def _shrink(settings: Settings) -> Settings:
    return replace(
        settings,
        width=min(settings.width, 96),
        batch=min(settings.batch, 32),
        context=min(settings.context, 32),
        accumulation=1,
        micro_batch=0,
        warmup_steps=0,
        speaker_hints=0,
        from_release=False,
    )


def run_trial(records: Sequence[Record], settings: Settings, chars: int = TRIAL_CHARS) -> Trial:
    """One epoch over evenly spaced training conversations of about `chars` characters, with the whole schedule."""
    small = _shrink(settings)
    training = thin_out(of_split(records, "train"), chars)
    if not settings.easy_first:
        training = [training[row] for row in np.random.RandomState(settings.seed).permutation(len(training))]
    loader = lanes.LaneLoader(training, small.batch, small.context)
    small = replace(small, steps=max(2, loader.windows[lanes.STAGE] // small.batch))
    learner = gru_learner(small)
    for step in with_progress(range(small.steps), "a trial"):
        rate = learning_rate(step, small, plateau_steps(small))
        learner.train_step(loader.take(lanes.STAGE, small.batch), rate)
    validation = thin_out(of_split(records, "validation"), chars // 5)
    talker = Talker.of(learner.shape, learner.weights())
    return Trial(learner.metrics["loss"], talker.score_each(validation))


def parity(cheaper: Trial, full: Trial) -> dict[str, float | bool]:
    """The gate is on the epoch's mean loss. The validation gap, in nats too, is one noisier draw."""
    gap = cheaper.epoch_loss - full.epoch_loss
    validation_gap = (cheaper.bits_per_char - full.bits_per_char) * np.log(2)
    return {"gap": gap, "validation_gap": float(validation_gap), "accepted": abs(gap) <= PARITY_LOSS}


def require_parity(records: Sequence[Record], settings: Settings) -> None:
    """Refuse a run whose cheaper arithmetic does not keep up with fp32 in a trial."""
    name = f"int8={settings.int8}" if settings.int8 != "off" else f"precision={settings.precision}"
    chars = _SOFTWARE_CHARS if settings.backend == "vulkan" else TRIAL_CHARS
    full = replace(settings, int8="off", precision="fp32")
    verdict = parity(run_trial(records, settings, chars), run_trial(records, full, chars))
    effect = f"moves a trial epoch's loss by {verdict['gap']:+.4f}"
    if not verdict["accepted"]:
        raise UserError(f"{name} {effect}, past {PARITY_LOSS}; leave it off.")
    notice(f"{name} passes its gate: it {effect}.")
