"""Paths that differ by device. They run on a GPU where there is one, and otherwise on the CPU."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch.distributed as dist

from regdial import Register
from regdial.checkup import probes
from regdial.decoding.writer import Writer
from regdial.dials.register import LEVELS
from regdial.evaluation.race import transformers_twin
from regdial.llama import export
from regdial.llama.adapters import Adapter, load_base
from regdial.llama.folder import read_shape
from regdial.llama.model import Llama, Shape
from regdial.settings import settings_for
from regdial.tokens.loader import TreeBatch
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import Plan

SETTINGS = settings_for("smoke", tiny.SETTINGS | tiny.BEST_DEVICE)
DEVICE = devices.choose(SETTINGS).torch
SHIPPED = Path(__file__).parents[2] / "outputs/reference/model"


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("probe", [probes.precision, probes.attention, probes.resume], ids=lambda one: one.__name__)
def test_each_precision_passes_the_checks(probe, precision, monkeypatch):
    monkeypatch.setattr(probes, "_SHAPE", replace(probes._SHAPE, context=32, width=32, ffn=32, vocab_size=64))
    finding = probe(replace(SETTINGS, precision=precision), 60)
    assert finding.status == "ok", finding.says


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_fsdp_in_a_group_of_one_learns_what_a_plain_learner_does(precision):
    """On a GPU the group is NCCL's."""
    shape, plan = Shape.of(SETTINGS), Plan("", precision, 2, False)
    batches, losses = [probes.random_batch(shape, 4, seed) for seed in range(3)], []
    backend = "cpu:gloo,cuda:nccl" if DEVICE.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        for fsdp in (False, True):
            learner = Learner(shape, replace(SETTINGS, recompute=True), replace(plan, fsdp=fsdp))
            losses.append([learner.train_step(batch, 1e-2)[0] for batch in batches] + [learner.evaluate(batches[0])])
    finally:
        dist.destroy_process_group()
    assert losses[1] == pytest.approx(losses[0], abs=2e-3) and losses[1][-1] < losses[1][0] - 0.05


@pytest.mark.parametrize(("levels", "precision"), [(LEVELS, "bf16"), (LEVELS, "fp16"), (None, "fp16")])
def test_adapters_learn_and_resume(levels, precision):
    adapter = Adapter(str(SHIPPED), rank=16, levels=levels)
    shape = replace(read_shape(SHIPPED), context=8)
    settings = replace(SETTINGS, recompute=precision == "fp16")
    batch = probes.random_batch(shape, 1)
    if not levels:
        batch = TreeBatch(batch.inputs, batch.targets, batch.starts, forks=batch.starts & False)
    first, second = (Learner(shape, settings, Plan("", precision, 1, False), adapter) for _ in range(2))
    first.loss_scale.scale = min(first.loss_scale.scale, 64)  # or the first steps would only search for a scale
    before = first.train_step(batch, 3e-3)[0]
    second.restore(deepcopy(first.snapshot()))
    assert first.train_step(batch, 3e-3) == second.train_step(batch, 3e-3)
    assert first.evaluate(batch) == second.evaluate(batch) < before
    merged = load_base(adapter, shape)
    first.model.merge_into(merged)
    loss = merged(batch)[1].item() / batch.target_count
    assert loss == pytest.approx(first.evaluate(batch), rel=0.02)  # the learner multiplies in 16 bits, or in 8


def test_a_model_on_the_device_writes_steers_and_exports(tmp_path):
    writer, asked = Writer.load(SHIPPED), Register(emoji=2)
    assert writer.model.embedding.device.type == DEVICE.type
    for plain in (True, False):
        first, again = (writer.write("so", asked, seed=1, max_tokens=12, plain=plain) for _ in range(2))
        assert first == again != ""
    assert export.export(writer, SHIPPED, tmp_path / "export", "card")["largest"] < export.TOLERANCE
    assert writer.model.embedding.device.type == DEVICE.type


def test_the_export_gate_admits_a_large_models_rounding_and_still_sees_a_wrong_rope():
    shape = Shape(512, context=64, width=512, layers=4, heads=8, kv_heads=4, ffn=1408)
    model = Llama(shape)
    for weight in model.parameters():
        weight.data *= 4 if weight.ndim == 2 else 1
    model.norm.data *= 20  # which magnifies rounding as far as a sound model of 135M did
    twin = transformers_twin(model)
    sound = export.logit_gaps(model.to(DEVICE), twin)
    assert sound["largest"] > export.TOLERANCE and export.passes(sound["by_position"], sound["tolerance"])
    model.rope = Llama(replace(shape, layers=0, rope_theta=10_100)).rope
    faulty = export.logit_gaps(model, twin)
    assert not export.passes(faulty["by_position"], faulty["tolerance"])
    assert export.logit_gaps(small := tiny.model(), transformers_twin(small))["tolerance"] == export.TOLERANCE
