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


def gru_plan(settings: Settings) -> Plan:
    """A GPU gets mixed precision. A CPU does not, as torch's GRU gains nothing from it there."""
    shape, asked = GruShape.of(settings), min(settings.micro_batch, settings.batch)
    if settings.backend == "vulkan":
        return Plan(shared_device().name, "fp16" if settings.precision == "fp16" else "fp32", asked, False)
    if (device := devices.choose(settings)).torch.type not in settings.track.devices:
        raise UserError("the GRU does not train on a TPU; use --set device=cpu, or a GPU.")
    lane = 4 * 16 * settings.context * shape.width * shape.layers  # bytes that autograd keeps, by estimate
    if (fits := int(0.85 * memory_free(device) - 20 * shape.parameters) // lane) < max(asked, 1):
        raise UserError(f"{device.name} has too little memory for this GRU; lower width, context or micro_batch.")
    precision = "fp32" if device.torch.type == "cpu" and settings.precision == "auto" else device.precision
    return Plan(device.name, precision, asked or min(settings.batch, 2 ** int(np.log2(fits))), False)


def gru_learner(settings: Settings, plan: Plan | None = None) -> GruLearner:
    shape, plan = GruShape.of(settings), plan or gru_plan(settings)
    kind = VulkanLearner if settings.backend == "vulkan" else TorchLearner if settings.int8 == "off" else Int8Learner
    learner = kind(shape, settings, plan)
    if settings.speaker_hints:
        learner.recall(with_latches(learner.weights()), learner.memory())
    return learner
