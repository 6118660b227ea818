"""Which learner trains the GRU, and on what: torch, its 8-bit variants, or Vulkan."""

import numpy as np

from regdial.errors import UserError
from regdial.gru.folder import GruShape
from regdial.gru.int8 import Int8Learner
from regdial.gru.latches import with_latches
from regdial.gru.learner import TorchLearner
from regdial.gru.recipe import GruLearner
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.learner import VulkanLearner
from regdial.settings import Settings
from regdial.training import devices
from regdial.training.plan import Plan, memory_free


def _lanes_that_fit(settings: Settings, free_bytes: float) -> int:
    shape = GruShape.of(settings)
    lane_bytes = 4 * 16 * settings.context * shape.width * shape.layers  # that autograd keeps, by estimate
    return int(0.85 * free_bytes - 20 * shape.parameters) // lane_bytes


def gru_plan(settings: Settings) -> Plan:
    """A GPU gets mixed precision. A CPU does not, as torch's GRU gains nothing from it there."""
    micro_batch = min(settings.micro_batch, settings.batch)  # 0 leaves the choice to us
    if settings.backend == "vulkan":
        precision = "fp16" if settings.precision == "fp16" else "fp32"
        return Plan(shared_device().name, precision, micro_batch, False)

    device = devices.choose(settings)
    if device.torch.type not in settings.track.devices:
        raise UserError("the GRU does not train on a TPU; use --set device=cpu, or a GPU.")
    most_lanes = _lanes_that_fit(settings, memory_free(device))
    if most_lanes < max(micro_batch, 1):
        raise UserError(f"{device.name} has too little memory for this GRU; lower width, context or micro_batch.")
    if not micro_batch:
        micro_batch = min(settings.batch, 2 ** int(np.log2(most_lanes)))
    precision = device.precision
    if device.torch.type == "cpu" and settings.precision == "auto":
        precision = "fp32"
    return Plan(device.name, precision, micro_batch, False)


def gru_learner(settings: Settings, plan: Plan | None = None) -> GruLearner:
    """An untrained learner, on the back end that the settings name."""
    shape = GruShape.of(settings)
    plan = plan or gru_plan(settings)
    learner: GruLearner
    if settings.backend == "vulkan":
        learner = VulkanLearner(shape, settings, plan)
    elif settings.int8 != "off":
        learner = Int8Learner(shape, settings, plan)
    else:
        learner = TorchLearner(shape, settings, plan)
    if settings.speaker_hints:
        learner.load_state(with_latches(learner.weights()), learner.training_state())
    return learner
