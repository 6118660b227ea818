"""The one training loop. Stopped anywhere and started again, it ends on the same bits.

A `Track` gives it the text and the model. It knows nothing of sessions or stores: a `Control` tells it when to save,
when to stop and when to begin the decay.
"""

import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from regdial.errors import UserError, notice
from regdial.files import atomic_write, read_json
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.training import checkpoints
from regdial.training import progress as schedule
from regdial.training.plan import Plan
from regdial.training.progress import Progress, TrainingStatus
from regdial.training.track import OpenTrack, Reinforceable, Track, Trainable

MAX_ROLLBACKS = 5


class Control:
    """When to save, stop and decay. This one saves on a timer, and runs to the end of the budget."""

    checkpoint_seconds = 0.0  # `train` sets these two
    last_saved = 0.0

    def should_stop(self) -> bool:
        """Asked before every step; on True the loop saves and returns."""
        return False

    def should_save(self) -> bool:
        return time.monotonic() - self.last_saved >= self.checkpoint_seconds

    def should_decay(self) -> bool:
        """Whether to end the plateau now, before the budget would."""
        return False

    def saved(self, folder: Path, progress: Progress) -> None:
        """Called once a checkpoint is whole."""

    def may_delete(self, folder: Path) -> bool:
        """Asked before an old checkpoint is rotated out."""
        return True

    def shard(self, path: Path) -> None:
        """Called, perhaps from the prefetching thread, before a shard is read."""


def _keep_earlier_choices(plan: Plan, earlier: Plan, settings: Settings) -> Plan:
    """On the same hardware, keep what the settings leave open, so that a resumed run rounds as it did before."""
    if (earlier.hardware, earlier.precision, earlier.fsdp) != (plan.hardware, plan.precision, plan.fsdp):
        return plan
    if not settings.micro_batch:
        plan = replace(plan, micro_batch=earlier.micro_batch)
    if settings.compile == "auto":
        plan = replace(plan, compiled=earlier.compiled)
    return plan


class _Training:
    """What the loop carries from step to step, and its way to and from the disk."""

    def __init__(self, run: Run, open_track: OpenTrack, control: Control) -> None:
        self.run = run
        self.control = control
        self.home = run / "checkpoints"
        self.track = open_track(run, control.shard)
        self.loader = self.track.loader
        newest = checkpoints.newest_intact(self.home)
        state = read_json(newest / "state.json") if newest else {}
        if state and state["lineage"] != self.track.lineage:
            raise UserError(f"{newest} was trained on other data or settings; move {self.home} away to start again.")
        plan = self.track.plan()
        if state:
            plan = _keep_earlier_choices(plan, Plan(**state["plan"]), run.settings)
        self.learner = self.track.learner(plan)
        self.progress = Progress(run.settings.total_steps)
        self.saved_step = 0
        self.resumed = newest is not None
        if newest:
            self.restore(newest)
            notice(f"Resuming from step {self.progress.step:,}.")
        else:
            self.begin()

    def begin(self) -> None:
        self.progress = Progress(self.run.settings.total_steps)
        self.loader.cursor = dict.fromkeys(self.loader.cursor, 0)
        self.track.begin(self.learner)

    def restore(self, folder: Path) -> None:
        snapshot = checkpoints.load(folder)
        self.learner.restore(snapshot)
        self.progress = Progress(**snapshot.state["progress"])
        self.loader.cursor = dict(self.progress.cursor)
        self.saved_step = self.progress.step
        if self.progress.decay_start is None:
            self.progress.total_steps = self.run.settings.total_steps

    def save(self, name: str = "") -> None:
        """Write a checkpoint under `name`, or with none as the newest of those that are rotated."""
        self.progress.cursor = dict(self.loader.cursor)
        folder = self.home / (name or f"step_{self.progress.step:08}")
        snapshot = self.learner.snapshot()
        snapshot.state |= {"progress": asdict(self.progress), "plan": asdict(self.learner.plan)}
        snapshot.state |= {"lineage": self.track.lineage, "key": self.run.stamps.key("06")}
        checkpoints.save(folder, snapshot)
        if name != checkpoints.BEST:
            self.control.saved(folder, self.progress)
        if not name:
            self.control.last_saved = time.monotonic()
            self.saved_step = self.progress.step
            checkpoints.rotate(self.home, self.control.may_delete)

    def roll_back(self) -> None:
        """Return, at half the rate, to the newest checkpoint before the spike, or else to where this session began."""
        spiked_at = self.progress.step
        rollbacks = self.progress.rollbacks + 1
        if rollbacks > MAX_ROLLBACKS:
            cure = f"set a lower {'scaled_rate' if self.run.settings.scaled else 'learning_rate'}"
            if self.learner.plan.precision == "fp16":
                cure += ", or precision=fp32"
            raise UserError(f"the loss blew up {rollbacks} times, last at step {spiked_at}; {cure}.")
        folders = [folder for folder in checkpoints.list_checkpoints(self.home) if not checkpoints.find_damage(folder)]
        must_keep = 1 if self.resumed else 0  # a resumed run does not go back to step 0
        while len(folders) > must_keep and checkpoints.step_of(folders[0]) > spiked_at - schedule.WATCH_STEPS:
            checkpoints.discard(folders.pop(0))
        if folders:
            self.restore(folders[0])
        else:
            plan = self.learner.plan
            del self.learner  # the device may have no room for two
            self.learner = self.track.learner(plan)
            self.begin()
        self.progress.rollbacks = rollbacks
        notice(f"The loss spiked at step {spiked_at:,}; back to step {self.progress.step:,} at half the rate.")
        self.save()

    def validate(self, rate: float) -> None:
        progress = self.progress
        losses = {stage: self.learner.evaluate(batch) for stage, batch in self.track.validation.items()}
        row = {"step": progress.step, "tokens": progress.tokens_seen, "stage": progress.stage, "rate": rate}
        is_best = all(sum(losses.values()) < sum(before["validation"].values()) for before in progress.history)
        progress.history.append(row | {"train": median(progress.watched[-20:]), "validation": losses})
        if is_best and self.track.keeps_best:
            self.save(checkpoints.BEST)

    def publish(self) -> None:
        with atomic_write(self.run / "model") as scratch:
            facts = self.track.publish(self.learner, scratch)
        epochs = {stage: served / self.loader.windows[stage] for stage, served in self.loader.cursor.items()}
        summary = {key: value for key, value in asdict(self.progress).items() if key not in ("watched", "cursor")}
        summary |= {"epochs": epochs, "plan": asdict(self.learner.plan), **facts, "key": self.run.stamps.key("06")}
        self.run.save_result("training", summary)


def take_step(track: Track, learner: Trainable, progress: Progress, settings: Settings) -> tuple[float, float]:
    """Train on the next batch, and count it in `progress`. Return its loss, and the learning rate."""
    stage = track.stage(progress)
    if stage != progress.stage:  # other text has another loss, which the watchdog must not take for a spike
        progress.stage = stage
        progress.watched = []

    started = time.monotonic()
    batch = track.loader.take(stage, settings.batch)
    progress.tokens_seen += batch.inputs.size
    planned = (progress.step + 1) * settings.step_tokens
    if progress.tokens_seen != planned:
        raise UserError(f"the loader served {progress.tokens_seen:,} tokens, not {planned:,}; shard again.")

    if progress.is_reinforcing:
        assert isinstance(learner, Reinforceable)
        batch, error = learner.add_samples(batch, progress.step)
        progress.sample_errors.append(error)
        rate = schedule.reinforcing_rate(progress, settings)
    else:
        rate = schedule.learning_rate(progress.step, settings, progress.decay_start)
    rate /= 2**progress.rollbacks
    loss, skipped = learner.train_step(batch, rate)
    progress.count_step(time.monotonic() - started, settings.step_tokens, skipped)
    return loss, rate


def _run_steps(training: _Training) -> None:
    """Take steps until the run is finished or its control says stop."""
    settings = training.run.settings
    control = training.control
    control.checkpoint_seconds = settings.checkpoint_seconds
    control.last_saved = time.monotonic()
    with closing(TrainingStatus(training.progress)) as status:
        while not training.progress.finished and not control.should_stop():
            progress = training.progress  # a rollback replaces it
            budget_spent = progress.step >= schedule.plateau_steps(settings)
            if progress.decay_start is None and (budget_spent or control.should_decay()):
                training.save("plateau")  # another ending can branch from here
                progress.start_decay(settings)

            loss, rate = take_step(training.track, training.learner, progress, settings)

            if progress.watch(loss):
                training.roll_back()
                continue
            ends_a_phase = progress.finished or progress.step == progress.reinforce_start
            if ends_a_phase or progress.step % settings.validate_steps == 0:
                training.validate(rate)
            if control.should_save():
                training.save()
            status.show(progress)
    if training.progress.step != training.saved_step:
        training.save()


def train(run: Run, open_track: OpenTrack, control: Control | None = None) -> Progress:
    """Train from the newest whole checkpoint. A finished run gets its `model/` and `results/training.json`."""
    with run.lock("training", checkpoints.LOCK_SECONDS):
        training = _Training(run, open_track, control or Control())
        _run_steps(training)
        if training.progress.finished:
            training.publish()
    return training.progress
