"""The dialogue GRU, as the loop sees it."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import conversations
from ..errors import UserError, notice
from ..files import read_json, write_text
from ..run.folder import Run
from ..run.settings import Settings
from ..tokens.loader import Batch
from ..training import checkpoints, devices
from ..training.plan import Plan, memory_free
from ..training.progress import Progress
from . import lanes
from .folder import GruShape, Weights, save_gru
from .recipe import GruLearner
from .talk import Talker, log_chances

_SAMPLE = 32, 256  # lanes and characters of a validation, and of the training text that sharpening is fitted on


def gru_plan(settings: Settings) -> Plan:
    """A GPU gets mixed precision. A CPU does not, as torch's GRU gains nothing from it there."""
    shape, asked = GruShape.of(settings), min(settings.micro_batch, settings.batch)
    if settings.backend == "vulkan":
        from .vulkan.device import shared_device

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
    if settings.backend == "vulkan":
        from .vulkan.learner import VulkanLearner

        return VulkanLearner(shape, settings, plan)
    if settings.int8 != "off":
        from .int8 import Int8Learner

        return Int8Learner(shape, settings, plan)
    from .learner import TorchLearner

    return TorchLearner(shape, settings, plan)


def _sample(conversations: list[np.ndarray]) -> Batch:
    count = min(_SAMPLE[0], max(1, sum(map(len, conversations)) // _SAMPLE[1]))
    order = np.random.RandomState(0).permutation(len(conversations))  # or every lane would begin with an easy one
    return lanes.LaneLoader([conversations[row] for row in order], count, _SAMPLE[1]).take(lanes.STAGE, count)


def sharpened(shape: GruShape, weights: Weights, text: list[np.ndarray], backend: str) -> tuple[Weights, float]:
    """Label smoothing leaves a model unsure. Scaling its last norm, by what suits `text` best, undoes most of that."""
    batch, factors = _sample(text), np.linspace(1, 1.5, 26)
    logits = Talker.of(shape, weights, backend).lanes(len(batch)).read(batch.inputs)
    fits = [np.take_along_axis(log_chances(logits * factor), batch.targets[..., None], -1).sum() for factor in factors]
    factor, last = float(factors[np.argmax(fits)]), f"norms.{shape.layers - 1}"
    return weights | {last: weights[last] * factor}, factor


class GruTrack:
    keeps_best = True

    def __init__(self, run: Run, fetch: Callable[[Path], None]) -> None:
        self._run, self._records, s = run, lanes.read_records(run / "shards", fetch), run.settings
        self.loader = lanes.LaneLoader(lanes.of_split(self._records, "train"), s.batch, s.context * s.accumulation)
        self.validation = {lanes.STAGE: _sample(lanes.of_split(self._records, "validation"))}
        self.lineage = {
            "shape": asdict(GruShape.of(s)),
            "batch": [s.batch, s.context, s.accumulation],
            "shards": read_json(run / "shards/manifest.json")["sha256"],
        }

    def plan(self) -> Plan:
        return gru_plan(self._run.settings)

    def learner(self, plan: Plan) -> GruLearner:
        return gru_learner(self._run.settings, plan)

    def stage(self, progress: Progress) -> str:
        return lanes.STAGE

    def begin(self, learner: GruLearner) -> None:
        settings = self._run.settings
        if settings.int8 != "off" or (settings.backend, settings.precision) == ("vulkan", "fp16"):
            from .trials import require_parity

            require_parity(self._records, settings)

    def publish(self, learner: GruLearner, folder: Path) -> dict[str, Any]:
        """The best checkpoint, if this machine has it, and else the last weights."""
        weights, best, step = learner.weights(), self._run / "checkpoints" / checkpoints.BEST, None
        if not checkpoints.damage(best) and (snapshot := checkpoints.load(best)).state["lineage"] == self.lineage:
            weights = {name: one.numpy() for name, one in snapshot.weights.items()}
            step = snapshot.state["progress"]["step"]
            if step < 0.8 * self._run.settings.steps:
                notice(f"Validation loss was lowest at step {step:,}, so those weights are kept; more text would help.")
        text = lanes.of_split(self._records, "train")
        weights, factor = sharpened(learner.shape, weights, text, self._run.settings.backend)
        save_gru(folder, learner.shape, weights)
        facts = {"parameters": learner.shape.parameters, "command": self._run.command}
        sources = "\n".join(f"- {line}" for line in conversations.credits(self._run))
        card = Path(__file__).with_name("card.md").read_text(encoding="utf-8")
        write_text(folder / "README.md", card.format(**facts, sources=sources))
        return {"parameters": facts["parameters"], "best_step": step, "sharpening": factor, "running": learner.metrics}
