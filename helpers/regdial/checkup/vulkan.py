"""Hold this machine's Vulkan adapter to torch, in each arithmetic that it has. `regdial check` runs this."""

from dataclasses import replace

import numpy as np

from regdial.checkup.result import CheckResult
from regdial.errors import UserError
from regdial.gru.folder import GruShape
from regdial.gru.lanes import random_batch
from regdial.gru.learner import TorchLearner
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.learner import VulkanLearner
from regdial.settings import PROFILES, Settings
from regdial.training.plan import Plan

# Sizes that fit no tile.
AWKWARD = replace(PROFILES["dialogue-smoke"], width=37, batch=19, context=7, dropout=False, device="cpu")
LIMITS = {"fp32": 1e-4, "fp16": 5e-3, "cooperative": 5e-3}  # fp16 rounds each factor by up to 5e-4


def gradient_gap(arithmetic: str, settings: Settings = AWKWARD) -> float:
    """Return the largest gap between a gradient and torch's in fp32, as a share of that gradient's largest entry."""
    shape = GruShape.of(settings)
    plan = Plan("cpu", "fp32", settings.batch, False)
    theirs = TorchLearner(shape, settings, plan)
    with shared_device().cooperating(arithmetic == "cooperative"):
        ours = VulkanLearner(shape, settings, replace(plan, precision="fp32" if arithmetic == "fp32" else "fp16"))
    for learner in (theirs, ours):
        learner.backward(random_batch(settings), seed=0)
    own = ours.fetch(ours.gradients)
    true = {name: np.asarray(weight.grad) for name, weight in theirs.model.named_parameters()}
    return float(np.max([np.abs(own[name] - one).max() / np.abs(one).max() for name, one in true.items()]))


def gradient_gaps(settings: Settings = AWKWARD) -> dict[str, float]:
    """`fp16` is the plain product on rounded weights. `cooperative` is left out if the adapter lacks it."""
    return {one: gradient_gap(one, settings) for one in LIMITS if one != "cooperative" or shared_device().best_tile}


def check(settings: Settings, seconds: float) -> CheckResult:
    try:
        device = shared_device()
    except UserError as error:
        return CheckResult("failed" if settings.backend == "vulkan" else "skipped", str(error))
    gaps = gradient_gaps()
    facts = {"adapter": device.name, "software": device.software, "tiles": device.tiles, "gaps": gaps}
    for name, gap in gaps.items():
        if not gap < LIMITS[name]:
            cure = "set REGDIAL_COOPERATIVE=0" if name == "cooperative" else "use backend=torch"
            return CheckResult("failed", f"{device.name} gets {name} gradients wrong by {gap:.1e}; {cure}.", facts)
    tile = device.best_tile
    matrices = "and has no cooperative matrices"
    if tile:
        matrices = f"with cooperative tiles of {'x'.join(map(str, tile))} too"
    return CheckResult("ok", f"{device.name} gives torch's gradients in fp32 and fp16, {matrices}.", facts)
