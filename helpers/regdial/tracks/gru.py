"""The dialogue GRU, as the loop sees it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from regdial.errors import notice
from regdial.files import read_json, write_text
from regdial.gru import lanes
from regdial.gru.backends import gru_learner, gru_plan
from regdial.gru.folder import RELEASED, GruShape, Weights, load_gru, save_gru
from regdial.gru.latches import with_latches
from regdial.gru.recipe import GruLearner
from regdial.gru.talk import Talker, log_chances
from regdial.gru.trials import require_parity
from regdial.places import shipped_folder
from regdial.runs.folder import Run
from regdial.tokens.loader import Batch
from regdial.training import checkpoints
from regdial.training.plan import Plan
from regdial.training.progress import Progress

_ALSO_READ = {
    "turn_dials": "The rewriter's parallel sets, model-written for this project. Licence: MIT",
    "from_release": f"What the model of release {RELEASED} read, as training began from its weights; see its card",
}
_SAMPLE = 32, 256  # lanes and characters of a validation, and of the training text that sharpening is fitted on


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
        self._annotator = [run / "shards" / name for name in lanes.ANNOTATOR if s.turn_dials]
        for path in self._annotator:
            fetch(path)
        text = lanes.of_split(self._records, "train", "copy")
        self.loader = lanes.LaneLoader(text, s.batch, s.context * s.accumulation, s.speaker_hints, s.steps)
        self.validation = {lanes.STAGE: _sample(lanes.of_split(self._records, "validation"))}
        self.lineage = {
            "shape": GruShape.of(s).stored,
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
            require_parity(self._records, settings)
        if settings.from_release:
            weights, levels = load_gru(shipped_folder() / "dialogue" / RELEASED)[1], learner.weights()["embedding"]
            weights["embedding"] = np.concatenate([weights["embedding"], levels[len(weights["embedding"]) :]])
            learner.recall(with_latches(weights) if settings.speaker_hints else weights, learner.memory())

    def publish(self, learner: GruLearner, folder: Path) -> dict[str, Any]:
        """The best checkpoint, if this machine has it, and else the last weights."""
        weights, best, step = learner.weights(), self._run / "checkpoints" / checkpoints.BEST, None
        if not checkpoints.find_damage(best) and (snapshot := checkpoints.load(best)).state["lineage"] == self.lineage:
            weights = {name: one.numpy() for name, one in snapshot.weights.items()}
            step = snapshot.state["progress"]["step"]
            if step < 0.8 * self._run.settings.steps:
                notice(f"Validation loss was lowest at step {step:,}, so those weights are kept; more text would help.")
        text = lanes.of_split(self._records, "train")
        weights, factor = sharpened(learner.shape, weights, text, self._run.settings.backend)
        save_gru(folder, learner.shape, weights, self._run.settings.half_weights)
        for path in self._annotator:
            (folder / "annotator").mkdir(exist_ok=True)
            shutil.copyfile(path, folder / "annotator" / path.name)
        facts = {"parameters": learner.shape.parameters, "command": self._run.command}
        added = [line for setting, line in _ALSO_READ.items() if getattr(self._run.settings, setting)]
        sources = "\n".join(f"- {line}" for line in (*lanes.credits(self._run), *added))
        card = Path(__file__).with_name("gru_card.md").read_text(encoding="utf-8")
        write_text(folder / "README.md", card.format(**facts, sources=sources))
        return {"parameters": facts["parameters"], "best_step": step, "sharpening": factor, "running": learner.metrics}
