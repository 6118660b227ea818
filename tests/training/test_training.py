import shutil
from dataclasses import replace

import polars as pl
import pytest
import safetensors.torch
import tiny
import torch

from regdial import status
from regdial.errors import UserError
from regdial.files import read_json, sha256
from regdial.llama.model import Shape
from regdial.runs.folder import Run
from regdial.settings import PROFILES
from regdial.tokens.loader import Loader
from regdial.tracks import train
from regdial.training import checkpoints
from regdial.training.learner import Learner
from regdial.training.loop import Control
from regdial.training.progress import Progress, TrainingStatus, learning_rate, plateau_steps
from regdial.training.warm_start import token_vectors


class Steps(Control):
    """Stops after `count` steps, and saves after every one."""

    def __init__(self, count=10**9, decay=False):
        self.left, self.decay = count, decay

    def should_stop(self):
        self.left -= 1
        return self.left < 0

    def should_save(self):
        return True

    def should_decay(self):
        return self.decay


def weights(run):
    return sha256(run / "model/model.safetensors")


@pytest.mark.parametrize(
    "settings", [{}, {"optimizer": "adamw", "precision": "bf16"}, {"precision": "fp16", "micro_batch": 4}], ids=str
)
def test_three_interruptions_leave_the_weights_bit_identical(tmp_path, settings):
    straight, relayed = (
        tiny.prepared_run(tmp_path / name, **settings | tiny.BEST_DEVICE) for name in ("straight", "relayed")
    )
    train(straight)
    for count in (1, 9, 6):  # in the general stage, after the ramp has wrapped around, and in the decay
        assert not train(relayed, Steps(count)).finished
    assert train(relayed).tokens_seen == 20 * 6 * 32
    assert weights(relayed) == weights(straight)
    assert relayed.result("training")["history"] == straight.result("training")["history"]
    assert relayed.result("training")["epochs"]["ramp"] > 1


def test_a_resumed_run_keeps_its_micro_batch_unless_told_otherwise(tmp_path):
    straight, relayed = (tiny.prepared_run(tmp_path / name, micro_batch=2) for name in ("straight", "relayed"))
    train(straight)
    train(relayed, Steps(5))
    train(Run.open(out=relayed.folder, overrides=tiny.SETTINGS))  # which alone would fit all six windows in a pass
    assert weights(relayed) == weights(straight)
    told = Run.open(out=relayed.folder, overrides=tiny.SETTINGS | {"micro_batch": 3})
    train(told)
    assert told.result("training")["plan"]["micro_batch"] == 3


def test_stages_come_in_order_and_each_is_validated_throughout(tmp_path):
    history = train(tiny.prepared_run(tmp_path, validate_steps=1)).history
    stages = [row["stage"] for row in history]
    assert stages == sorted(stages, key=["general", "ramp", "anneal"].index)
    assert stages[0] == "general" and stages[13:15] == ["ramp", "anneal"]
    assert all(history[-1]["validation"][stage] < history[0]["validation"][stage] for stage in set(stages))


def test_the_schedule_has_the_published_shape():
    settings = replace(PROFILES["125m"], scaled_rate=0, steps=4067, decay_share=936 / 4067)
    start = plateau_steps(settings)
    rates = [learning_rate(step, settings, start) for step in (74, 149, start - 1, start + 233, 4066)]
    assert start == 4067 - 936
    assert rates == pytest.approx([1.5e-4, 3e-4, 3e-4, 3e-5 + 2.7e-4 * 0.5, 3e-5])


def test_an_early_decay_jumps_to_the_anneal_and_another_ending_branches_from_the_plateau(tmp_path):
    straight, run = tiny.prepared_run(tmp_path / "straight"), tiny.prepared_run(tmp_path / "early")
    train(straight)
    train(run, Steps(7))
    early = train(run, Steps(decay=True))
    assert (early.decay_start, early.step, early.stage) == (7, 10, "anneal")

    branch = tiny.prepared_run(tmp_path / "branch")
    shutil.copytree(run / "checkpoints/plateau", branch / "checkpoints/step_00000007")
    train(branch)
    assert weights(branch) == weights(straight) != weights(run)


def test_the_trainer_stops_when_the_loader_serves_other_tokens_than_planned(tmp_path, monkeypatch):
    take = Loader.take
    monkeypatch.setattr(Loader, "take", lambda self, stage, count: take(self, stage, count - 1))
    with pytest.raises(UserError, match="served 160 tokens, not 192"):
        train(tiny.prepared_run(tmp_path))


def test_the_watchdog_compares_medians_of_fifty():
    calm, spiked = Progress(0), Progress(0)
    assert not any(calm.watch(loss) for loss in [2.0] * 100 + [90.0] * 24 + [2.0] * 50 + [2.99] * 50)
    assert [spiked.watch(loss) for loss in [2.0] * 100 + [3.1] * 26].index(True) == 125


def test_a_spike_rolls_back_to_before_it_at_half_the_rate(tmp_path, monkeypatch, capsys):
    learn, calls = Learner.train_step, []

    def spiking(self, batch, rate):
        calls.append(rate)
        loss, skipped = learn(self, batch, rate)
        return loss + 50 * (110 < len(calls) <= 135), skipped

    monkeypatch.setattr(Learner, "train_step", spiking)
    run = tiny.prepared_run(tmp_path, steps=160, decay_share=0.1, batch=2, validate_steps=200)
    progress = train(run, Steps())
    assert "spiked at step 135; back to step 50 " in capsys.readouterr().err
    assert (progress.rollbacks, progress.step, calls[135]) == (1, 160, calls[134] / 2)
    assert len(checkpoints.list_checkpoints(run / "checkpoints")) <= 5


def test_a_higher_loss_in_a_new_stage_is_not_a_spike(tmp_path, monkeypatch):
    losses = iter([1.0] * 120 + [9.0] * 120)
    monkeypatch.setattr(Learner, "train_step", lambda *_: (next(losses), False))
    assert train(tiny.prepared_run(tmp_path, steps=240, decay_share=0.5, validate_steps=240)).rollbacks == 0


def test_a_run_that_keeps_diverging_gives_up_with_advice(tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "train_step", lambda *_: (float("nan"), True))
    with pytest.raises(UserError, match="lower learning_rate"):
        train(tiny.prepared_run(tmp_path, tiny.documents(900)))


@pytest.mark.parametrize("file", ["weights.safetensors", "state.json", "manifest.json"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(tmp_path, capsys, file):
    straight, run = tiny.prepared_run(tmp_path / "straight"), tiny.prepared_run(tmp_path / "damaged")
    train(straight)
    train(run, Steps(6))
    path = run / f"checkpoints/step_00000006/{file}"
    path.write_bytes(path.read_bytes()[:-9] + b"corrupted")
    train(run)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "damaged" in line]
    assert file in line and "falling back to step_00000005" in line
    assert weights(run) == weights(straight)


def test_with_no_whole_checkpoint_the_run_stops_and_deletes_nothing(tmp_path):
    run = tiny.prepared_run(tmp_path)
    train(run, Steps(1))
    (run / "checkpoints/step_00000001/optimizer.safetensors").unlink()
    with pytest.raises(UserError, match="optimizer.safetensors is missing.*no earlier one"):
        train(run)
    assert (run / "checkpoints/step_00000001/weights.safetensors").exists()


def test_a_full_disk_while_saving_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    def full(tensors, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    run = tiny.prepared_run(tmp_path)
    train(run, Steps(3))
    monkeypatch.setattr(safetensors.torch, "save_file", full)
    with pytest.raises(UserError, match="No space left.*free some disk"):
        train(run, Steps(1))
    assert checkpoints.newest_intact(run / "checkpoints").name == "step_00000003"


def test_changed_settings_set_the_old_training_aside_and_changing_back_finds_it(tmp_path):
    first = tiny.prepared_run(tmp_path)
    train(first)
    before = weights(first)
    second = Run.open(out=tmp_path, overrides=tiny.SETTINGS | {"ffn": 64})
    with pytest.raises(UserError, match="other data or settings"):
        train(second)
    checkpoints.archive_stale(second)
    train(second)
    assert weights(second) != before
    shutil.rmtree(second / "checkpoints")  # to free disk; the model must still be kept
    checkpoints.archive_stale(first)
    assert len(list(tmp_path.glob("superseded/*/model"))) == 1
    assert weights(first) == before


def test_a_model_whose_records_were_deleted_is_set_aside_and_not_overwritten(tmp_path):
    run = Run.open("smoke", tmp_path)
    (run / "model").mkdir()
    (run / "model/model.safetensors").write_bytes(b"weights")
    checkpoints.archive_stale(run)
    assert [path.read_bytes() for path in tmp_path.glob("superseded/*/model/*")] == [b"weights"]


def test_under_fp16_an_overflow_is_a_skipped_step_and_the_scale_survives_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr("regdial.training.learner._FIRST_SCALE", 2.0**40)
    run = tiny.prepared_run(tmp_path, precision="fp16", steps=40, **tiny.BEST_DEVICE)
    train(run, Steps(1))
    untouched = checkpoints.load(run / "checkpoints/step_00000001").weights
    assert train(run, Steps(2)).skipped_steps == 3
    assert read_json(run / "checkpoints/step_00000003/state.json")["scaler"]["fp16"]["scale"] == 2.0**37
    torch.testing.assert_close(checkpoints.load(run / "checkpoints/step_00000003").weights, untouched, rtol=0, atol=0)
    end = train(run)
    assert 3 < end.skipped_steps < 30 and end.rollbacks == 0
    assert end.history[-1]["validation"]["ramp"] < end.history[0]["validation"]["ramp"]


def test_progress_is_a_line_a_minute_in_a_log_and_one_live_line_for_a_watcher(monkeypatch, capsys):
    clock = iter(range(-10, 10**6, 10))
    monkeypatch.setattr(status.time, "monotonic", lambda: next(clock))
    lines = TrainingStatus(Progress(100))
    for step in range(2, 14):
        lines.show(Progress(100, step, tokens_seen=step * 1000, tokens_per_second=100))
    assert [line.split(": ")[0] for line in capsys.readouterr().err.splitlines()] == [
        "step 6 of 100, 0:15:40 left",
        "step 12 of 100, 0:14:40 left",
    ]

    monkeypatch.setattr(status, "headless", lambda: False)
    assert list(status.with_progress("abc", "letters")) == ["a", "b", "c"]
    shown = capsys.readouterr().err
    assert "\rletters: 1 of 3, 0:00:40 left\r" in shown and "\n" not in shown and shown.endswith(" \r")


def test_a_warm_start_puts_tokens_that_are_used_alike_together_and_leaves_the_loader_alone(tmp_path):
    frame = tiny.documents(400).with_columns(
        text=pl.Series(["so phone good", "so bussin good", "the soup train"] * 133 + ["new"])
    )
    run, words = tiny.prepared_run(tmp_path, frame), tiny.tokenizer()
    loader = Loader(run / "shards", words)
    vectors = token_vectors(loader, "ramp", Shape.of(run.settings, words.size), seed=0)
    phone, alike, other = (vectors[words.encode(word)[-1]] for word in (" phone", " bussin", " good"))
    assert torch.cosine_similarity(phone, alike, dim=0) > torch.cosine_similarity(phone, other, dim=0) + 0.3
    assert not any(loader.cursor.values())
