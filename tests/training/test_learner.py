import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import tiny
import torch

from regdial.errors import UserError
from regdial.evaluation.timing import peak_bytes
from regdial.llama.model import Shape
from regdial.settings import PROFILES, settings_for
from regdial.training import devices, optimizers
from regdial.training.learner import Learner
from regdial.training.plan import Plan, make_plan, memory_needed

SETTINGS = settings_for("smoke", tiny.SETTINGS | tiny.BEST_DEVICE | {"context": 64})
CPU = devices.choose(replace(SETTINGS, device="cpu"))


def gradients(batch, plan):
    learner = Learner(Shape.of(SETTINGS), SETTINGS, plan)
    loss = learner.backward(batch).item() / batch.target_count
    return loss, [weight.grad for weight in learner.model.parameters()], learner.plan.compiled


def test_passes_with_few_and_many_targets_add_up_to_one_large_batch():
    batch = tiny.batch([10, 64, 64])
    assert sorted(batch[i : i + 1].target_count for i in range(3)) == [10, 64, 64]
    whole, apart = (gradients(batch, Plan("", "fp32", size, False)) for size in (3, 1))
    torch.testing.assert_close(apart, whole, rtol=1e-5, atol=1e-7)  # fp32 sums in another order


def test_without_a_compiler_training_says_so_and_goes_on(tmp_path):
    script = (
        "import test_learner as t; from regdial.training.learner import *; "
        "learner = Learner(Shape.of(t.SETTINGS), replace(t.SETTINGS, device='cpu'), Plan('', 'fp32', 3, True)); "
        "print(learner.plan.compiled, learner.train_step(t.tiny.batch(), 1e-3)[1])"
    )
    env = {
        "PYTHONPATH": str(Path(tiny.__file__).parent),
        "CXX": str(tmp_path / "absent"),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
    }
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, env=env, capture_output=True)
    assert done.stdout.split() == [b"False", b"False"]
    assert done.stderr.startswith(b"torch.compile failed") and len(done.stderr.splitlines()) == 1


@pytest.mark.long
def test_compiled_and_plain_steps_have_the_same_gradients():
    batch = tiny.batch([30, 64, 20, 50])
    plain, compiled = (gradients(batch, Plan("", "fp32", 3, on)) for on in (False, True))
    if not compiled[2]:
        pytest.skip("torch.compile needs a C++ compiler")
    torch.testing.assert_close(compiled[:2], plain[:2], rtol=1e-4, atol=1e-6)


def test_each_half_of_a_block_is_one_graph_that_serves_any_number_of_rows(monkeypatch):
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    model = tiny.model()
    model.set_compiled(True)
    for lengths in ([64, 64], [30, 64, 20, 50], [64] * 5):
        model(tiny.batch(lengths))
    torch.compiler.reset()
    assert len(graphs) == 2


def test_muon_follows_torchs_own():
    ours, theirs = (torch.nn.Parameter(torch.zeros(48, 32)) for _ in range(2))
    reference = torch.optim.Muon([theirs], 0.01, 0.1, optimizers.MOMENTUM, adjust_lr_fn="match_rms_adamw")
    muon, generator = optimizers.Muon([ours], torch.float32), torch.Generator().manual_seed(0)
    muon.param_groups[0]["lr"] = 0.01
    for _ in range(4):
        ours.grad = torch.randn(48, 32, generator=generator)
        theirs.grad = ours.grad.clone()
        muon.step()
        reference.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # torch's works in bf16


def test_choosing_a_gpu_turns_off_the_attention_that_plans_for_every_shape(monkeypatch):
    h100 = {"is_available": True, "set_device": None, "get_device_capability": (9, 0), "get_device_name": "H100"}
    for name, answer in h100.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert devices.choose(PROFILES["125m"]).precision == "bf16"
    assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.flash_sdp_enabled()


def test_a_t4_gets_fp16_and_later_gpus_bf16():
    assert [devices.gpu_precision(capability) for capability in ((7, 5), (8, 0), (9, 0))] == ["fp16", "bf16", "bf16"]


def test_the_micro_batch_shrinks_to_fit_and_a_hopeless_run_is_refused():
    settings = PROFILES["125m"]
    shape = Shape.of(settings)
    sizes = [make_plan(shape, settings, CPU, free_bytes=gigabytes * 10**9).micro_batch for gigabytes in (20, 5, 3.5)]
    assert sizes == [4, 2, 1]
    with pytest.raises(UserError, match=r"needs about \d\.\d GB .* can give 1\.7 GB; use --set recompute"):
        make_plan(shape, settings, CPU, free_bytes=2 * 10**9)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_fsdp_is_chosen_only_where_copies_do_not_fit_so_1b_fits_two_t4s(optimizer, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    t4 = devices.Device(torch.device("cuda"), "fp16", "Tesla T4")

    def plan(profile, ranks, **changes):
        settings = replace(PROFILES[profile], optimizer=optimizer, **changes)
        return make_plan(Shape.of(settings), settings, t4, ranks, free_bytes=15_400_000_000)

    assert [plan(profile, 2).fsdp for profile in ("125m", "400m", "1b")] == [False, False, True]
    assert plan("125m", 2, fsdp="on").fsdp and not plan("125m", 1, fsdp="on").fsdp
    with pytest.raises(UserError, match="use more GPUs or a smaller profile"):
        plan("1b", 1)
    with pytest.raises(UserError, match="use --set fsdp=auto"):
        plan("1b", 2, fsdp="off")


@pytest.mark.parametrize(("precision", "recompute"), [("fp32", False), ("bf16", False), ("fp32", True)])
def test_the_memory_estimate_is_a_little_above_the_measurement(precision, recompute):
    settings = replace(PROFILES["quick"], precision=precision, recompute=recompute, device="cpu")
    shape, batch = Shape.of(settings), tiny.batch([25, 40, 31, 55, 18, 70] * 8, context=256)
    learner = Learner(shape, settings, Plan("", precision, len(batch), False))
    learner.backward(batch)  # from the second pass on, the gradients already exist
    estimate = memory_needed(shape, settings, learner.device, len(batch))[1]
    assert 1.0 <= estimate / peak_bytes(lambda: learner.backward(batch), learner.device.torch) <= 1.5
