"""The Vulkan back end's speed: its product against a naive shader, and its training step against torch's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..gru.track import gru_learner
from ..gru.vulkan.device import Buffer, Dispatch, shared_device
from ..gru.vulkan.products import TILES, Matrix, product
from ..run.settings import Settings
from .dialogue import step_speeds
from .speed import in_turns


def _finish(command: Dispatch, result: Buffer, _: int) -> None:
    shared_device().run([command])
    shared_device().read(result)  # which waits for the work


def measure(settings: Settings, rounds: int) -> dict[str, Any]:
    """The products have the three shapes that a step of this GRU spends its time in."""
    device, rows, width = shared_device(), settings.batch * settings.context, settings.width

    def drawn(*size: int) -> Matrix:
        return Matrix(device.holding(np.random.RandomState(0).randn(*size).astype(np.float32)), size[0], size[1])

    x, weight, by_gates = drawn(rows, width), drawn(3 * width, width), drawn(rows, 3 * width)
    shapes = {"a window's inputs": (x, weight.T), "one time step": (x.part(0, settings.batch), weight.T)}
    products = []
    for name, (a, b) in (shapes | {"a weight's gradient": (by_gates.T, x)}).items():
        c = device.zeros(a.rows * b.columns)
        seconds = in_turns({one: partial(_finish, product(device, a, b, c, kernel=one), c) for one in TILES}, rounds)
        products.append({"name": name} | {one: 2 * a.rows * a.columns * b.columns / seconds[one] for one in TILES})
    learners = {backend: gru_learner(replace(settings, backend=backend)) for backend in ("torch", "vulkan")}
    facts = {"adapter": device.name, "software": device.software, "width": width, "rows": rows}
    return facts | {"products": products, "chars_per_second": step_speeds(learners, rounds)}
