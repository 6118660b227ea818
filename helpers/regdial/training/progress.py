"""Where a run stands, and the schedule, watchdog and status line that read it. Nothing here loads torch.

The learning rate warms up, holds its peak, and then decays. The *plateau* is all the steps before the decay.
A model trained from scratch then has a last phase, in which it learns from the annotator (`reinforcement.py`).
A *stage* here is a phase of the training mixture (see `tokens/mixture.py`), and not a notebook of the series.
"""

import math
from dataclasses import dataclass, field
from statistics import median

from regdial.settings import Settings
from regdial.status import StatusLine, format_duration

FINAL_RATE = 0.1  # of the peak, at the end of the decay
WATCH_STEPS = 50  # the watchdog compares the median loss of this many steps with that of as many before
SPIKE = 1.5  # the ratio of those medians that counts as a spike
DIVERGED = 1e9  # stands for a loss that is not finite


@dataclass
class Progress:
    """All of a checkpoint that is not a tensor."""

    total_steps: int
    step: int = 0
    tokens_seen: int = 0
    stage: str = "general"
    cursor: dict[str, int] = field(default_factory=dict)  # windows served from each stage
    decay_start: int | None = None
    reinforce_start: int | None = None  # known once the decay starts, in a run that has that phase
    rollbacks: int = 0  # each halves the learning rate
    skipped_steps: int = 0
    watched: list[float] = field(default_factory=list)  # the latest losses within this stage
    history: list[dict] = field(default_factory=list)  # a row for each validation
    sample_errors: list[float] = field(default_factory=list)  # the register error of each step of the last phase
    seconds: float = 0.0  # spent in training steps
    tokens_per_second: float = 0.0

    @property
    def finished(self) -> bool:
        return self.decay_start is not None and self.step >= self.total_steps

    @property
    def is_reinforcing(self) -> bool:
        """Whether the next step belongs to the last phase."""
        return self.reinforce_start is not None and self.step >= self.reinforce_start

    def start_decay(self, settings: Settings) -> None:
        """End the plateau, which fixes the length of the rest."""
        self.decay_start = self.step
        self.total_steps = steps_if_decay_starts(self.step, settings)
        if settings.last_phase_steps:
            self.reinforce_start = self.total_steps
            self.total_steps += settings.last_phase_steps

    @property
    def loss(self) -> float | None:
        """The training loss over the latest steps."""
        return median(self.watched[-10:]) if self.watched else None

    def count_step(self, seconds: float, tokens: int, skipped: bool) -> None:
        self.step += 1
        self.seconds += seconds
        if skipped:
            self.skipped_steps += 1
        usual = tokens / self.tokens_per_second if self.tokens_per_second else seconds
        moving_average = usual + (seconds - usual) / min(self.step, 20)
        self.tokens_per_second = tokens / max(moving_average, 1e-9)

    def watch(self, loss: float) -> bool:
        """Record a step's loss, and return True if the run has spiked or diverged."""
        self.watched.append(loss if math.isfinite(loss) else DIVERGED)
        del self.watched[: -2 * WATCH_STEPS]
        if self.watched[-5:] == [DIVERGED] * 5:
            return True
        before = self.watched[:-WATCH_STEPS]
        latest = self.watched[-WATCH_STEPS:]
        return len(before) == WATCH_STEPS and median(latest) > SPIKE * median(before)


def plateau_steps(settings: Settings) -> int:
    """Return the step at which the profile's budget starts the decay."""
    return settings.steps - max(1, round(settings.steps * settings.decay_share))


def steps_if_decay_starts(step: int, settings: Settings) -> int:
    """Return the run's length when its decay starts at `step`. An early decay keeps its share of the shorter run."""
    planned = plateau_steps(settings)
    return step + max(1, round(step * (settings.steps - planned) / max(planned, 1)))


def learning_rate(step: int, settings: Settings, decay_start: int | None = None) -> float:
    """Return the rate, under Warmup-Stable-Decay, of the update that follows `step` finished ones."""
    warmup = settings.warmup_steps or round(settings.track.warmup_share * settings.steps)
    rate = settings.peak_rate * min(1.0, (step + 1) / max(warmup, 1))
    if decay_start is None or step < decay_start:
        return rate
    decay_steps = steps_if_decay_starts(decay_start, settings) - decay_start
    done = min(1.0, (step + 1 - decay_start) / decay_steps)
    return rate * (FINAL_RATE + (1 - FINAL_RATE) * settings.track.decay(done))


def reinforcing_rate(progress: Progress, settings: Settings) -> float:
    """Return the rate of the next step of the last phase. It falls in a line, as far as the decay's does."""
    assert progress.reinforce_start is not None
    done = (progress.step - progress.reinforce_start) / (progress.total_steps - progress.reinforce_start)
    return settings.peak_rate * settings.reinforce_rate * (1 - (1 - FINAL_RATE) * done)


def next_stage(progress: Progress, settings: Settings, general_windows: int) -> str:
    """Return the stage of the mixture that the next step reads. They come in this order:

    - "general" leans to general text. It is read once at most, for up to `general_share` of the plateau.
    - "ramp" holds more community text, and lasts for the rest of the plateau.
    - "anneal" holds the most community text, and is read while the learning rate decays.
    """
    if progress.decay_start is not None:
        return "anneal"
    steps_in_one_pass = general_windows // settings.batch
    general_steps = min(steps_in_one_pass, settings.general_share * plateau_steps(settings))
    return "general" if progress.stage == "general" and progress.step < general_steps else "ramp"


class TrainingStatus:
    """The status line of a training run."""

    def __init__(self, progress: Progress) -> None:
        self._line = StatusLine()
        self.show(progress)

    def show(self, progress: Progress) -> None:
        tokens_left = (progress.total_steps - progress.step) * progress.tokens_seen / max(progress.step, 1)
        left = format_duration(tokens_left / max(progress.tokens_per_second, 1))
        state = f"{progress.stage}, loss {progress.loss or 0:.3f}, {progress.tokens_per_second:,.0f} tokens/s"
        if progress.sample_errors:
            state = f"reinforcing, register error {median(progress.sample_errors[-10:]):.3f}"
        self._line.show(f"step {progress.step:,} of {progress.total_steps:,}, {left} left: {state}")

    def close(self) -> None:
        self._line.close()
