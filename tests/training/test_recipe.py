"""The scaled recipe, and which runs follow it."""

from dataclasses import replace

import pytest
import tiny
import torch
from test_training import Steps, weights

from regdial.files import read_json, write_json
from regdial.llama.config import Shape
from regdial.runs.folder import Run
from regdial.settings import PROFILES, settings_for
from regdial.tracks import train
from regdial.training import optimizers
from regdial.training.learner import Learner
from regdial.training.plan import Plan


def largest_steps(width, scaled_rate):
    """The spectral norm of each block matrix's second update, since the first reaches only `out` and `down`."""
    settings = settings_for("smoke", tiny.SETTINGS | {"context": 64, "width": width, "ffn": 2 * width, "layers": 1})
    settings = replace(settings, scaled_rate=scaled_rate)
    learner = Learner(Shape.of(settings), settings, Plan("", "fp32", 4, False))
    matrices = [p for p in learner.model.blocks.parameters() if p.ndim == 2]
    for _ in range(2):
        before = [matrix.detach().clone() for matrix in matrices]
        learner.train_step(tiny.batch([30, 20, 10]), 0.01)
    return torch.stack([torch.linalg.matrix_norm(a - b, 2) for a, b in zip(matrices, before, strict=True)]).detach()


def test_a_scaled_update_has_the_same_size_at_any_width_where_a_plain_one_grows():
    scaled, plain = (largest_steps(288, rate) / largest_steps(32, rate) for rate in (0.01, 0))
    assert ((scaled > 0.85) & (scaled < 1.15)).all()
    assert (plain > 2.5).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rank", [1, 16])
def test_the_scaled_direction_is_orthogonal_even_for_a_gradient_of_rank_one(dtype, rank):
    torch.manual_seed(0)
    matrix = torch.nn.Parameter(torch.zeros(16, 16))
    muon = optimizers.ScaledMuon([matrix], dtype, 16, 0.0)
    muon.param_groups[0]["lr"] = 1.0
    matrix.grad = (
        torch.diag((torch.arange(16) < rank) * torch.logspace(0, -2, 16)) @ torch.linalg.qr(torch.randn(16, 16)).Q
    )
    muon.step()
    assert ((torch.linalg.svdvals(matrix.detach())[:rank] - 1).abs() < 0.2).all()


def normuon_update(gradient, dtype=torch.float32):
    matrix = torch.nn.Parameter(torch.zeros_like(gradient))
    muon = optimizers.NorMuon([matrix], dtype, max(gradient.shape), 0.0)
    muon.param_groups[0]["lr"] = 1.0
    matrix.grad = gradient.clone()
    muon.step()
    return -matrix.detach()


@pytest.mark.parametrize("tall", [True, False])
def test_normuon_moves_every_neuron_as_far_and_keeps_the_size_of_an_orthogonal_update(tall):
    torch.manual_seed(0)
    gradient = torch.randn(64, 16) * torch.logspace(0, -2, 64)[:, None]
    update = normuon_update(gradient) if tall else normuon_update(gradient.T).T
    torch.testing.assert_close(update.norm(dim=1), torch.full([64], 1.3 * (16 / 64) ** 0.5), rtol=0.15, atol=0)
    assert (update * gradient).sum(1).min() > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_normuon_stays_small_for_a_gradient_of_rank_one_or_of_zero(dtype):
    torch.manual_seed(0)
    assert normuon_update(torch.randn(64, 1) * torch.randn(16), dtype).norm() < 1.7
    assert not normuon_update(torch.zeros(64, 16), dtype).any()


def test_beside_normuon_an_unseen_tokens_embedding_keeps_its_warm_start():
    def rare_over_common(optimizer):
        settings = settings_for("smoke", tiny.SETTINGS | {"context": 64, "scaled_rate": 0.02, "optimizer": optimizer})
        learner = Learner(Shape.of(settings), settings, Plan("", "fp32", 4, False))
        batch = tiny.batch()
        before = learner.model.embedding.detach().clone()
        learner.train_step(batch, 0.01)
        moved = (learner.model.embedding - before).norm(dim=1)
        return moved[300:].mean() / moved[batch.inputs.ravel()].mean()

    assert rare_over_common("normuon") < 0.3 < 0.9 < rare_over_common("muon")


@pytest.mark.parametrize("optimizer", ["muon", "normuon"])
def test_a_scaled_run_resumes_to_the_same_bits(tmp_path, optimizer):
    straight, stopped = (tiny.prepared_run(tmp_path / name, scaled_rate=0.02, optimizer=optimizer) for name in "ab")
    history = train(straight).history
    train(stopped, Steps(7))
    train(stopped)
    assert weights(stopped) == weights(straight)
    assert history[0]["rate"] == 0.02


@pytest.mark.parametrize("changes", [{"learning_rate": 1e-3}, {"optimizer": "adamw"}, {"base": "owner/name"}])
def test_a_setting_of_the_plain_recipe_chooses_that_recipe(changes):
    assert PROFILES["125m"].scaled
    settings = settings_for("125m", changes)
    assert not settings.scaled and settings.peak_rate == settings.learning_rate


def test_a_folder_from_the_release_keeps_its_recipe_when_it_is_opened_again(tmp_path):
    assert Run.open("125m", tmp_path).settings.scaled
    write_json(tmp_path / "run.json", {k: v for k, v in read_json(tmp_path / "run.json").items() if k != "recipe"})
    assert not Run.open("125m", tmp_path, overrides={"micro_batch": 2}).settings.scaled
    assert Run.open(out=tmp_path, overrides={"scaled_rate": 0.01}).settings.scaled
