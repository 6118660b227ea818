"""The checks of `regdial check`. Each trains a small Llama on random text, and compares two ways that must agree."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from regdial.checkup.result import CheckResult
from regdial.llama import attention as kernels
from regdial.llama.config import Shape
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training import checkpoints, devices, distributed
from regdial.training.learner import Learner
from regdial.training.plan import Plan

_SHAPE = Shape(vocab_size=512, context=128, width=128, layers=2, heads=2, kv_heads=1, ffn=256)  # full-size heads
_TOLERANCE = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05}  # relative; several times what rounding gives
_RATE = 3e-3


def random_batch(shape: Shape, windows: int, seed: int = 0) -> Batch:
    """Draw documents of about 100 tokens. Each id is the one before plus 1 to 3, so there is something to learn."""
    rng = np.random.RandomState(seed)
    ids = rng.randint(1, 4, (windows, shape.context + 1)).cumsum(1) % shape.vocab_size
    starts = (rng.rand(windows, shape.context) < 0.01) | (np.arange(shape.context) == 0)
    return Batch(ids[:, :-1], ids[:, 1:], starts)


def _build_learner(
    settings: Settings, kind: type[Learner] = Learner, compiled: bool = False, fsdp: bool = False
) -> Learner:
    plan = Plan("", devices.choose(settings).precision, micro_batch=2, compiled=compiled, fsdp=fsdp)
    return kind(_SHAPE, settings, plan)


def _train_steps(learner: Learner, steps: range, windows: int = 4) -> Tensor:
    """Return the loss of each step."""
    return torch.tensor([learner.train_step(random_batch(_SHAPE, windows, step), _RATE)[0] for step in steps])


def _fill_zero_matrices(learner: Learner) -> None:
    """The scaled recipe starts each block's last matrices at zero, and no gradient passes back through those."""
    generator = torch.Generator().manual_seed(0)
    for weight in learner.model.parameters():
        if weight.ndim == 2 and not weight.any():
            weight.data.copy_(0.01 * torch.randn(weight.shape, generator=generator))


def _unit_gradient(learner: Learner) -> Tensor:
    """Return the gradient of one batch at a length of 1, which takes out the loss scale."""
    _fill_zero_matrices(learner)
    learner.backward(random_batch(_SHAPE, 4))
    gradient = torch.cat([p.grad.flatten().cpu() for p in learner.model.parameters() if p.grad is not None])
    learner.model.zero_grad()
    return gradient / gradient.norm()


def _compare(ours: Tensor, expected: Tensor, precision: str, what: str, cure: str, /, **facts: object) -> CheckResult:
    """Pass if the two agree as far as `precision` allows. `what` is a sentence with a place for their difference."""
    gap = ((ours - expected).norm() / expected.norm()).item()
    says = what.format(f"{gap:.2%}")
    facts["gap"] = gap if np.isfinite(gap) else None
    if gap <= _TOLERANCE[precision]:
        return CheckResult("ok", f"{says}.", facts)
    return CheckResult("failed", f"{says}; {cure}.", facts)


def precision(settings: Settings, seconds: float) -> CheckResult:
    exact = _build_learner(replace(settings, device="cpu", precision="fp32"))
    learner = _build_learner(settings)
    name = learner.device.name
    kind = learner.plan.precision
    gradient = _unit_gradient(learner)
    losses = _train_steps(learner, range(8))
    if not losses[-1] < losses[0]:
        return CheckResult("failed", f"in {kind} on {name} the loss does not fall; use --set precision=fp32.")
    what = f"{kind} on {name} learns, and its gradient is {{}} from that of fp32 on the CPU"
    cure = "use --set precision=fp32"
    return _compare(gradient, _unit_gradient(exact), kind, what, cure, device=name, precision=kind)


def attention(settings: Settings, seconds: float) -> CheckResult:
    device = devices.choose(settings)
    starts = np.isin(np.arange(1024), [0, 700, 720])[None]
    qkv = torch.randn(1, 1024, 4 + 2 * 2, 64, generator=torch.Generator().manual_seed(0))

    def output_and_gradient(attend: kernels.Attend, qkv: Tensor) -> Tensor:
        attended = attend(qkv.requires_grad_(), 4).float()
        (gradient,) = torch.autograd.grad(attended.sin().sum(), qkv)
        return torch.cat([attended.detach().flatten(), gradient.flatten()]).cpu()

    marks = torch.from_numpy(starts)
    on_tpu = device.torch.type == "xla"
    attend = kernels.masked(marks.to(device.torch)) if on_tpu else kernels.packed(starts, device.torch)
    with torch.autograd.profiler.profile() as profile:
        ours = output_and_gradient(attend, qkv.to(device.torch, devices.DTYPES[device.precision], copy=True))
    prefix = "aten::_scaled_dot_product_"
    called = {event.name.removeprefix(prefix) for event in profile.function_events if event.name.startswith(prefix)}
    used = sorted(name for name in called if not name.endswith("backward"))
    what = f"the kernel is {', '.join(used) or 'the device’s own'}, {{}} from a plain mask in fp32"
    expected = output_and_gradient(kernels.masked(marks), qkv)
    return _compare(ours, expected, device.precision, what, "use --set precision=fp32", kernels=used)


def resume(settings: Settings, seconds: float) -> CheckResult:
    settings = replace(settings, deterministic=True)
    straight = _build_learner(settings)
    resumed = _build_learner(settings)
    _train_steps(straight, range(3))
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save(Path(folder, "step"), straight.snapshot())
        resumed.restore(checkpoints.load(Path(folder, "step")))
    for learner in (straight, resumed):
        _train_steps(learner, range(3, 6))
    if all(torch.equal(a, b) for (_, a), (_, b) in zip(straight.weights(), resumed.weights(), strict=True)):
        return CheckResult("ok", "with deterministic=true, a stopped run ends on the same bits as a straight one.")
    return CheckResult(
        "failed", "a stopped run ends on other weights than a straight one; try another version of torch."
    )


def compilation(settings: Settings, seconds: float) -> CheckResult:
    device = devices.choose(settings)
    if settings.compile == "off" or not devices.can_compile(device):
        return CheckResult("skipped", f"training is not compiled on {device.name} with these settings.")
    compiled = _build_learner(settings, compiled=True)
    if not compiled.plan.compiled:
        return CheckResult("skipped", "torch.compile cannot build here, so training goes on without it, more slowly.")
    what = "the compiled gradient is {} from the plain one"
    ours = _unit_gradient(compiled)
    expected = _unit_gradient(_build_learner(settings))
    return _compare(ours, expected, device.precision, what, "use --set compile=off")


def on_ranks(count: int, lead: Callable[[], CheckResult]) -> CheckResult | None:
    """Start this check again on `count` ranks. There, rank 0 calls `lead`, and only it has a result."""
    if count > 1 and not distributed.under_torchrun():
        distributed.launch(count, sys.argv[1:])
        return None
    with distributed.process_group() as leading:
        return lead() if leading else None


def ranks(settings: Settings, seconds: float) -> CheckResult | None:
    count = distributed.choose_world_size(settings)
    if count == 1 and devices.device_type(settings) != "cpu":
        return CheckResult("skipped", "training here uses one device.")
    count = max(count, 2)
    windows = 2 * count + 1  # unequal shares
    settings = replace(settings, batch=windows)
    if distributed.under_torchrun():  # before the ranks join, so that each trains alone
        alone = _train_steps(_build_learner(settings), range(4), windows)

    def lead() -> CheckResult:
        shared = [
            _train_steps(_build_learner(settings, distributed.Leader, fsdp=fsdp), range(4), windows)
            for fsdp in (False, True)
        ]
        falls = torch.stack(shared) - alone[0]
        expected = (alone - alone[0]).expand(2, -1)
        what = f"with DDP and with FSDP2, the fall in loss on {count} ranks is {{}} from that on one"
        return _compare(falls, expected, devices.choose(settings).precision, what, "use --set ranks=1", ranks=count)

    return on_ranks(count, lead)
