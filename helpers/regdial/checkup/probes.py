"""The checks of `regdial check`. Each trains a small Llama on random text, and compares two ways that must agree."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from regdial.checkup.runner import Finding
from regdial.llama import attention as attending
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
    """Documents of about 100 tokens. Each id is the one before plus 1 to 3, so there is something to learn."""
    random = np.random.RandomState(seed)
    ids = random.randint(1, 4, (windows, shape.context + 1)).cumsum(1) % shape.vocab_size
    starts = (random.rand(windows, shape.context) < 0.01) | (np.arange(shape.context) == 0)
    return Batch(ids[:, :-1], ids[:, 1:], starts)


def _learner(settings: Settings, kind: type[Learner] = Learner, compiled: bool = False, fsdp: bool = False) -> Learner:
    return kind(_SHAPE, settings, Plan("", devices.choose(settings).precision, 2, compiled, fsdp))


def _losses(learner: Learner, steps: range, windows: int = 4) -> Tensor:
    return torch.tensor([learner.train_step(random_batch(_SHAPE, windows, step), _RATE)[0] for step in steps])


def _fill_zero_matrices(learner: Learner) -> None:
    """The scaled recipe starts each block's last matrices at zero, and no gradient passes back through those."""
    generator = torch.Generator().manual_seed(0)
    for weight in learner.model.parameters():
        if weight.ndim == 2 and not weight.any():
            weight.data.copy_(0.01 * torch.randn(weight.shape, generator=generator))


def _gradient(learner: Learner) -> Tensor:
    """Of length 1, which takes out the loss scale."""
    _fill_zero_matrices(learner)
    learner.backward(random_batch(_SHAPE, 4))
    gradient = torch.cat([p.grad.flatten().cpu() for p in learner.model.parameters() if p.grad is not None])
    learner.model.zero_grad()
    return gradient / gradient.norm()


def _compared(ours: Tensor, expected: Tensor, kind: str, what: str, cure: str, **facts: object) -> Finding:
    """`kind` is the precision, and `what` a sentence with a place for the relative difference."""
    gap = ((ours - expected).norm() / expected.norm()).item()
    says, facts = what.format(f"{gap:.2%}"), facts | {"gap": gap if np.isfinite(gap) else None}
    return Finding("ok", f"{says}.", facts) if gap <= _TOLERANCE[kind] else Finding("failed", f"{says}; {cure}.", facts)


def precision(settings: Settings, seconds: float) -> Finding:
    exact, learner = _learner(replace(settings, device="cpu", precision="fp32")), _learner(settings)
    name, kind = learner.device.name, learner.plan.precision
    gradient, losses = _gradient(learner), _losses(learner, range(8))
    if not losses[-1] < losses[0]:
        return Finding("failed", f"in {kind} on {name} the loss does not fall; use --set precision=fp32.")
    what = f"{kind} on {name} learns, and its gradient is {{}} from that of fp32 on the CPU"
    return _compared(gradient, _gradient(exact), kind, what, "use --set precision=fp32", device=name, precision=kind)


def attention(settings: Settings, seconds: float) -> Finding:
    device, starts = devices.choose(settings), np.isin(np.arange(1024), [0, 700, 720])[None]
    qkv = torch.randn(1, 1024, 4 + 2 * 2, 64, generator=torch.Generator().manual_seed(0))

    def both_ways(attend: attending.Attend, qkv: Tensor) -> Tensor:
        attended = attend(qkv.requires_grad_(), 4).float()
        (gradient,) = torch.autograd.grad(attended.sin().sum(), qkv)
        return torch.cat([attended.detach().flatten(), gradient.flatten()]).cpu()

    marks = torch.from_numpy(starts)
    on_tpu = device.torch.type == "xla"
    attend = attending.masked(marks.to(device.torch)) if on_tpu else attending.packed(starts, device.torch)
    with torch.autograd.profiler.profile() as profile:
        ours = both_ways(attend, qkv.to(device.torch, devices.DTYPES[device.precision], copy=True))
    prefix = "aten::_scaled_dot_product_"
    called = {event.name.removeprefix(prefix) for event in profile.function_events if event.name.startswith(prefix)}
    kernels = sorted(name for name in called if not name.endswith("backward"))
    what = f"the kernel is {', '.join(kernels) or 'the device’s own'}, {{}} from a plain mask in fp32"
    expected = both_ways(attending.masked(marks), qkv)
    return _compared(ours, expected, device.precision, what, "use --set precision=fp32", kernels=kernels)


def resume(settings: Settings, seconds: float) -> Finding:
    settings = replace(settings, deterministic=True)
    straight, resumed = _learner(settings), _learner(settings)
    _losses(straight, range(3))
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save(Path(folder, "step"), straight.snapshot())
        resumed.restore(checkpoints.load(Path(folder, "step")))
    for learner in (straight, resumed):
        _losses(learner, range(3, 6))
    if all(torch.equal(a, b) for (_, a), (_, b) in zip(straight.weights(), resumed.weights(), strict=True)):
        return Finding("ok", "with deterministic=true, a stopped run ends on the same bits as a straight one.")
    return Finding("failed", "a stopped run ends on other weights than a straight one; try another version of torch.")


def compilation(settings: Settings, seconds: float) -> Finding:
    device = devices.choose(settings)
    if settings.compile == "off" or not devices.can_compile(device):
        return Finding("skipped", f"training is not compiled on {device.name} with these settings.")
    compiled = _learner(settings, compiled=True)
    if not compiled.plan.compiled:
        return Finding("skipped", "torch.compile cannot build here, so training goes on without it, more slowly.")
    what = "the compiled gradient is {} from the plain one"
    return _compared(
        _gradient(compiled), _gradient(_learner(settings)), device.precision, what, "use --set compile=off"
    )


def on_ranks(count: int, lead: Callable[[], Finding]) -> Finding | None:
    """Start this check again on `count` ranks. There, rank 0 calls `lead`, and only it has a finding."""
    if count > 1 and not distributed.under_torchrun():
        distributed.launch(count, sys.argv[1:])
        return None
    with distributed.process_group() as leading:
        return lead() if leading else None


def ranks(settings: Settings, seconds: float) -> Finding | None:
    count = distributed.choose_world_size(settings)
    if count == 1 and devices.device_type(settings) != "cpu":
        return Finding("skipped", "training here uses one device.")
    count, windows = max(count, 2), 2 * max(count, 2) + 1  # unequal shares
    settings = replace(settings, batch=windows)
    alone = _losses(_learner(settings), range(4), windows) if distributed.under_torchrun() else torch.empty(0)

    def lead() -> Finding:
        shared = [_losses(_learner(settings, distributed.Leader, fsdp=fsdp), range(4), windows) for fsdp in (False, True)]
        what = f"with DDP and with FSDP2, the fall in loss on {count} ranks is {{}} from that on one"
        falls, kind = torch.stack(shared) - alone[0], devices.choose(settings).precision
        return _compared(falls, (alone - alone[0]).expand(2, -1), kind, what, "use --set ranks=1", ranks=count)

    return on_ranks(count, lead)
