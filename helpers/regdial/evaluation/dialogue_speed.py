"""The speed and memory of the dialogue GRU's training step, on each back end and in 8 bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from regdial.evaluation.timing import time_in_turns
from regdial.gru.backends import gru_learner
from regdial.gru.int8 import Int8Learner
from regdial.gru.lanes import random_batch
from regdial.gru.recipe import GruLearner
from regdial.gru.vulkan.commands import Buffer, Dispatch
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.products import TILES, Matrix, product
from regdial.settings import Settings
from regdial.training import devices

_RATE = 1e-4
_Timed = Callable[[int], Any]  # it is given the number of the round


def _learner_step(learner: GruLearner) -> _Timed:
    batch = random_batch(learner.settings)
    return lambda _: learner.train_step(batch, _RATE)


def _bare_step(settings: Settings, precision: str) -> _Timed:
    """`torch.nn.GRU` alone, on ready vectors: forward, backward and NAdam, with no embedding, norm, dropout or head."""
    device = devices.choose(settings).torch
    dtype = devices.DTYPES[precision]
    model = torch.nn.GRU(settings.width, settings.width, settings.layers).to(device)
    optimizer = torch.optim.NAdam(model.parameters(), lr=_RATE)
    x = torch.randn(settings.context, settings.batch, settings.width, device=device, requires_grad=True)

    def step(_: int) -> None:
        for _ in range(settings.accumulation):
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                output, _ = model(x)
                output.float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_speeds(learners: dict[str, GruLearner], rounds: int, bare: bool = False) -> dict[str, float]:
    """Characters a second, with the learners taking turns. They must have one size of step."""
    first = next(iter(learners.values()))
    steps = {name: _learner_step(learner) for name, learner in learners.items()}
    if bare:
        steps["bare"] = _bare_step(first.settings, first.plan.precision)
    return {name: first.settings.step_tokens / seconds for name, seconds in time_in_turns(steps, rounds).items()}


def _step_bytes(learner: GruLearner) -> dict[str, int]:
    """What a window keeps for its backward pass, and what the optimizer keeps, by counting the tensors."""
    bytes_by_address: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        owner = tensor if tensor._base is None else tensor._base
        if not isinstance(owner, torch.nn.Parameter):
            storage = tensor.untyped_storage()
            bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        learner.train_step(random_batch(learner.settings), _RATE)
    moments = sum(one.nbytes for name, one in learner.training_state().items() if "exp_avg" in name)
    return {"activation_bytes": sum(bytes_by_address.values()), "optimizer_bytes": moments}


def int8_costs(settings: Settings, options: Sequence[str], rounds: int) -> dict[str, dict[str, float]]:
    """Memory and speed of one window's step: for torch's GRU, the written-out one, and each of `options`."""
    fp32 = replace(settings, int8="off", backend="torch", precision="fp32", accumulation=1)
    usual = gru_learner(fp32)
    learners = {"fp32": usual, "fp32, written out": Int8Learner(usual.shape, fp32, usual.plan)}
    learners |= {option: gru_learner(replace(fp32, int8=option)) for option in options}
    speeds = step_speeds(learners, rounds)
    return {name: {"chars_per_second": speeds[name], **_step_bytes(one)} for name, one in learners.items()}


def _random_matrix(rows: int, columns: int) -> Matrix:
    values = np.random.RandomState(0).randn(rows, columns).astype(np.float32)
    return Matrix(shared_device().upload(values), rows, columns)


def _run_and_read(command: Dispatch, result: Buffer) -> _Timed:
    def run(_: int) -> None:
        shared_device().run([command])
        shared_device().read(result)

    return run


def _product_flops(a: Matrix, b: Matrix, rounds: int) -> dict[str, float]:
    """Operations a second, for each of the product's kernels."""
    device = shared_device()
    result = device.zeros(a.rows * b.columns)
    runs = {kernel: _run_and_read(product(device, a, b, result, kernel=kernel), result) for kernel in TILES}
    operations = 2 * a.rows * a.columns * b.columns
    return {kernel: operations / seconds for kernel, seconds in time_in_turns(runs, rounds).items()}


def vulkan_speeds(settings: Settings, rounds: int) -> dict[str, Any]:
    """Our product against a naive shader, at the three shapes that a step spends its time in; then the whole step."""
    device = shared_device()
    rows = settings.batch * settings.context
    x = _random_matrix(rows, settings.width)
    weight = _random_matrix(3 * settings.width, settings.width)
    grad_gates = _random_matrix(rows, 3 * settings.width)
    factors = {
        "a window's inputs": (x, weight.T),
        "one time step": (x.part(0, settings.batch), weight.T),
        "a weight's gradient": (grad_gates.T, x),
    }
    learners = {backend: gru_learner(replace(settings, backend=backend)) for backend in ("torch", "vulkan")}
    return {
        "adapter": device.name,
        "software": device.software,
        "width": settings.width,
        "rows": rows,
        "products": [{"name": name, **_product_flops(a, b, rounds)} for name, (a, b) in factors.items()],
        "chars_per_second": step_speeds(learners, rounds),
    }
