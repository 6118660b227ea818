"""The GRU and its training in torch, from one window to a relay."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from relay_parts import ONE_THREAD

from regdial import Register
from regdial.errors import UserError
from regdial.evaluation.dialogue_dials import marker_reach
from regdial.evaluation.dialogue_speed import int8_costs
from regdial.files import read_json, sha256
from regdial.gru import int8 as gru_int8
from regdial.gru import shards, trials
from regdial.gru.alphabet import encode
from regdial.gru.backends import gru_learner
from regdial.gru.folder import GruShape, first_weights
from regdial.gru.lanes import random_batch
from regdial.gru.model import Gru, apply_dropout
from regdial.reading.records import Turn
from regdial.runs.folder import Run
from regdial.settings import PROFILES
from regdial.tokens.loader import Batch
from regdial.tracks import train
from regdial.training import checkpoints
from regdial.training.loop import Control
from regdial.training.progress import learning_rate, plateau_steps

SETTINGS = replace(PROFILES["dialogue-smoke"], dropout=False, device="cpu")


def prepared(folder, **overrides):
    shards.prepare(run := Run.open("dialogue-smoke", folder, overrides=overrides))
    return run


def gradients(learner):
    return {name: weight.grad.clone() for name, weight in learner.model.named_parameters()}


def test_the_published_size_has_the_published_count():
    assert GruShape(2048).parameters == 75_982_848 == sum(np.prod(size) for size in GruShape(2048).tensors.values())


def test_two_carried_windows_equal_one_long_window():
    two, one = (gru_learner(replace(SETTINGS, context=64 // n, accumulation=n)) for n in (2, 1))
    batch = random_batch(two.settings)
    assert two.train_step(batch, 0)[0] == pytest.approx(one.train_step(batch, 0)[0], abs=1e-6)  # sums in another order
    torch.testing.assert_close(two.carry, one.carry)
    cut = gru_learner(replace(two.settings, carry=False))
    assert abs(cut.train_step(batch, 0)[0] - one.metrics["loss"]) > 1e-4


def test_no_gradient_crosses_the_edge_of_a_window():
    learner, symbol = gru_learner(SETTINGS), np.full((SETTINGS.batch, SETTINGS.context), 40)
    learner.backward(Batch(symbol, symbol, symbol == 1), 0)
    learner.model.zero_grad()
    learner.backward(Batch(symbol + 1, symbol, symbol == 1), 0)
    assert learner.carry.any() and learner.model.embedding.grad.any(dim=1).nonzero().flatten().tolist() == [41]


def test_the_loss_is_smoothed_for_learning_and_plain_for_the_record():
    learner, batch = gru_learner(replace(SETTINGS, micro_batch=3)), random_batch(SETTINGS)
    twin = Gru(learner.shape, first_weights(learner.shape, 0))
    logits = twin(torch.tensor(batch.inputs.T), torch.zeros_like(learner.carry))[0].flatten(0, 1)
    targets = torch.tensor(batch.targets.T).flatten()
    F.cross_entropy(logits, targets, label_smoothing=0.1).backward()
    learner.backward(batch, 0)
    torch.testing.assert_close(gradients(learner), {name: p.grad for name, p in twin.named_parameters()})
    assert learner.update(0)[0].nats / targets.numel() == pytest.approx(F.cross_entropy(logits, targets).item())


def test_rows_are_capped_and_dropout_keeps_the_mean():
    learner = gru_learner(SETTINGS)
    learner.train_step(random_batch(SETTINGS), rate=10)
    longest = [np.linalg.norm(learner.weights()[name], axis=1).max() for name in ("embedding", "head")]
    assert longest == pytest.approx([8, 3], rel=1e-4)
    dropped = apply_dropout(torch.ones(333, 301), 0.15)
    assert [(dropped == 0).float().mean().item(), dropped.mean().item()] == pytest.approx([0.15, 1], abs=0.01)


@pytest.mark.parametrize("scale", [1, 1024])
def test_the_clamp_acts_on_true_gradients_and_lets_an_overflow_through(scale):
    model = Gru(shape := GruShape(8, 1), first_weights(shape, 0))
    model.loss_scale, seen = scale, []
    model.cells[0].register_full_backward_pre_hook(lambda _, gradients: seen.append(gradients[0].abs().max().item()))
    for weight in (1, 10, 1e6):
        (model(torch.tensor([[40]]), torch.zeros(1, 1, 8))[0][0, 0, 0] * weight * scale).backward()
    assert seen[1] == pytest.approx(10 * seen[0]) and seen[2] == 1000 * scale
    assert model.clamp_gradient(torch.tensor([np.inf, -6e4]).half()).tolist() == [np.inf, max(-6e4, -1000 * scale)]


def test_fp16_has_the_gradients_of_fp32_and_an_overflow_lowers_its_scale():
    batch, full = random_batch(SETTINGS), gru_learner(SETTINGS)
    half = gru_learner(replace(SETTINGS, precision="fp16"))
    for learner in (full, half):
        learner.model.head.data *= 30  # so that scaled gradients pass 1,000, and true ones do not
        learner.backward(batch, 0)
    ours, theirs = (gradients(learner)["cells.2.bias_ih_l0"] for learner in (half, full))
    assert (ours / half.model.loss_scale - theirs).norm() < 0.02 * theirs.norm()
    half.model.head.data *= 30
    assert half.train_step(batch, 0)[1] and half.training_state()["scaler"][0] < half.model.loss_scale


def test_an_untrained_gru_remembers_the_last_marker_only_through_its_latches():
    plain, latched = (gru_learner(replace(SETTINGS, speaker_hints=share)).model for share in (0, 0.1))
    assert marker_reach(plain, [100])[0] < 1e-5 and marker_reach(latched, [100])[0] > 0.1


def test_an_untrained_gru_holds_a_turns_levels_until_the_next_marker():
    model = gru_learner(replace(SETTINGS, width=64, turn_dials=True, speaker_hints=0.1)).model
    turns = [Turn("a", "and so it went on " * 5), Turn("b", "well")]
    ids = torch.tensor(encode(turns, [Register(slang=2, formal=0)]), dtype=torch.long)
    held = model(ids[:, None], torch.zeros(3, 1, 64))[1][0][:, 0, 8:24].round()
    assert held[-7].tolist() == [1, 1, 1, -1, -1, *[0] * 7, 1, -1, -1, -1] and not held[-2].any()


def test_the_published_schedule_warms_over_a_fiftieth_and_ends_on_a_cosine():
    settings = replace(PROFILES["dialogue-76m"], steps=1000)
    rates = [learning_rate(step, settings, plateau_steps(settings)) for step in (9, 19, 899, 949, 999)]
    assert rates == pytest.approx([5e-4, 1e-3, 1e-3, 5.5e-4, 1e-4])


class StopAt(Control):
    def __init__(self, steps):
        self.left = steps

    def should_stop(self):
        self.left -= 1
        return self.left < 0


def last_checkpoint(run):
    snapshot = checkpoints.load(checkpoints.list_checkpoints(run / "checkpoints")[0])
    return snapshot.weights | snapshot.optimizer, snapshot.state["sums"], snapshot.state["progress"]["history"]


def assert_resumes_exactly(tmp_path, **overrides):
    straight, broken = (prepared(tmp_path / name, steps=40, validate_steps=15, **overrides) for name in "ab")
    train(straight)
    for steps in (7, 20, 100):  # an epoch has about 25 steps
        train(broken, StopAt(steps))
    (ours, *own), (theirs, *other) = last_checkpoint(broken), last_checkpoint(straight)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert own == other and ours["carry"].any() and (broken / "checkpoints/best").is_dir()


@pytest.mark.parametrize(
    "overrides", [{"accumulation": 2, "speaker_hints": 0.1}, {"precision": "fp16"}, {"int8": "moments"}], ids=str
)
def test_a_run_stopped_mid_epoch_ends_on_the_same_bits_with_carry_and_metrics(tmp_path, overrides):
    assert_resumes_exactly(tmp_path, **overrides)


@pytest.mark.long
def test_a_run_killed_in_the_relay_ends_on_the_same_weights(regdial, command, tmp_path):
    store, options = ["--store", tmp_path / "store"], ["--set", "steps=150", "checkpoint_seconds=0.2"]
    started = command("relay", "start", *store, "--profile", "dialogue-smoke", "--out", tmp_path / "run", *options)
    assert started.returncode == 0, started.stderr
    work = [sys.executable, "-m", "regdial", "relay", "work", *map(str, store)]
    with subprocess.Popen(work, env=os.environ | ONE_THREAD) as session:
        while not json.loads(command("relay", "status", *store, "--json").stdout)["step"]:
            assert session.poll() is None
            time.sleep(0.05)
        session.kill()
    assert regdial("relay", "work", *store, env=ONE_THREAD).returncode == 0
    assert regdial("train", tmp_path / "run", env=ONE_THREAD).returncode == 0
    status = json.loads(command("relay", "status", *store, "--json").stdout)
    assert status["weights_sha256"] == sha256(tmp_path / "run/checkpoints/step_00000150/weights.safetensors")
    assert command("relay", "fetch", *store, "--out", tmp_path / "home").returncode == 0
    ours, theirs = (read_json(tmp_path / name / "results/training.json") for name in ("home", "run"))
    assert ours["running"] == theirs["running"] and ours["history"] == theirs["history"]


@pytest.mark.parametrize(
    ("option", "least", "most"), [("off", 0, 1e-5), ("gates", 1e-4, 0.03), ("backward", 1e-4, 0.05)]
)
def test_the_written_out_recurrence_has_torchs_gradients_but_for_rounding(option, least, most):
    plain, batch = gru_learner(SETTINGS), random_batch(SETTINGS)
    written = gru_int8.Int8Learner(plain.shape, replace(SETTINGS, int8=option), plain.plan)
    for learner in (plain, written):
        learner.backward(batch, 0)
    errors = [(own - gradients(plain)[name]).norm() / own.norm() for name, own in gradients(written).items()]
    assert least <= max(errors) < most


def test_int8_really_stores_less_and_rounds_each_weight_once_a_step(monkeypatch):
    costs = int8_costs(replace(SETTINGS, width=64), ["moments", "gates"], rounds=1)
    assert costs["moments"]["optimizer_bytes"] < 0.27 * costs["fp32"]["optimizer_bytes"]
    assert costs["gates"]["activation_bytes"] < 0.75 * costs["fp32, written out"]["activation_bytes"]
    learner, rounded, quantise = (
        gru_learner(replace(SETTINGS, int8="backward", accumulation=2)),
        [],
        gru_int8.quantise_tensor,
    )
    monkeypatch.setattr(gru_int8, "quantise_tensor", lambda x, dim: rounded.append(x.shape) or quantise(x, dim))
    for _ in range(2):
        learner.train_step(random_batch(learner.settings), 1e-3)
    assert rounded.count((96, 32)) == 2 * 2 * SETTINGS.layers


def test_an_option_that_fails_its_gate_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gru_int8, "int8_product", lambda a, b: -(a @ (b[0] * b[1])))
    with pytest.raises(UserError, match=f"past {trials.PARITY_LOSS}"):
        train(prepared(tmp_path, int8="backward"))


@pytest.mark.long
def test_notebook_12_goes_from_a_users_log_to_a_model_that_chats(command, tmp_path):
    from regdial.corpus.conversations import SAMPLE

    log = [f"1/2/24, 9:15 - {line}" for line in SAMPLE.read_text(encoding="utf-8").split("\n") if line]
    (tmp_path / "chat.txt").write_text("\n".join(log), encoding="utf-8")
    done = command("run", "--profile", "smoke", "--only", "12", "--data", "chat.txt", "--out", "mine", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (
        read_json(tmp_path / "mine/dialogue/results/dialogue.json")["sources"]["log 1"]["bits_per_char"]["mean"] < 4.2
    )
    assert len(command("chat", "--model", tmp_path / "mine/dialogue", stdin="hello\nwell?\n").stdout.splitlines()) == 2
    assert command("figures", tmp_path / "mine/dialogue").stdout.count(".png") == 2
