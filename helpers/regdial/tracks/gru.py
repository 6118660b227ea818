"""The dialogue GRU, as the loop sees it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from regdial.errors import notice
from regdial.files import read_json, write_text
from regdial.gru import lanes, shards
from regdial.gru.backends import gru_learner, gru_plan
from regdial.gru.folder import RELEASED, GruShape, Weights, load_gru, save_gru
from regdial.gru.inference import target_log_probabilities
from regdial.gru.latches import with_latches
from regdial.gru.recipe import GruLearner
from regdial.gru.talk import Talker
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
_SAMPLE_LANES = 32  # of a validation, and of the training text that sharpening is fitted on
_SAMPLE_CHARS = 256  # in each lane


def _sample_batch(conversations: list[np.ndarray]) -> Batch:
    full_lanes = sum(map(len, conversations)) // _SAMPLE_CHARS
    count = min(_SAMPLE_LANES, max(1, full_lanes))
    order = np.random.RandomState(0).permutation(len(conversations))  # or every lane would begin with an easy one
    loader = lanes.LaneLoader([conversations[row] for row in order], count, _SAMPLE_CHARS)
    return loader.take(lanes.STAGE, count)


def _sharpen(shape: GruShape, weights: Weights, text: list[np.ndarray], backend: str) -> tuple[Weights, float]:
    """Label smoothing leaves a model unsure. Scaling its last norm, by what suits `text` best, undoes most of that."""
    batch = _sample_batch(text)
    logits = Talker.of(shape, weights, backend).lanes(len(batch)).read(batch.inputs)
    factors = np.linspace(1, 1.5, 26)
    likelihoods = [target_log_probabilities(logits * factor, batch.targets).sum() for factor in factors]
    best_factor = float(factors[np.argmax(likelihoods)])
    last_norm = f"norms.{shape.layers - 1}"
    return weights | {last_norm: weights[last_norm] * best_factor}, best_factor


def _start_from_release(learner: GruLearner) -> None:
    """Take on the earlier shipped model's weights. It has no dials, so the levels keep their fresh embeddings."""
    _, weights = load_gru(shipped_folder() / "dialogue" / RELEASED)
    level_rows = learner.weights()["embedding"][len(weights["embedding"]) :]
    weights["embedding"] = np.concatenate([weights["embedding"], level_rows])
    if learner.settings.speaker_hints:
        weights = with_latches(weights)
    learner.load_state(weights, learner.training_state())


class GruTrack:
    keeps_best = True

    def __init__(self, run: Run, fetch: Callable[[Path], None]) -> None:
        settings = run.settings
        self._run = run
        self._records = shards.read_records(run / "shards", fetch)
        self._annotator_files = [run / "shards" / name for name in shards.ANNOTATOR_FILES if settings.turn_dials]
        for path in self._annotator_files:
            fetch(path)
        text = shards.of_split(self._records, "train", "copy")
        span = settings.context * settings.accumulation
        self.loader = lanes.LaneLoader(text, settings.batch, span, settings.speaker_hints, settings.steps)
        self.validation = {lanes.STAGE: _sample_batch(shards.of_split(self._records, "validation"))}
        self.lineage = {
            "shape": GruShape.of(settings).stored,
            "batch": [settings.batch, settings.context, settings.accumulation],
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
        is_vulkan_fp16 = settings.backend == "vulkan" and settings.precision == "fp16"
        if settings.int8 != "off" or is_vulkan_fp16:
            require_parity(self._records, settings)
        if settings.from_release:
            _start_from_release(learner)

    def publish(self, learner: GruLearner, folder: Path) -> dict[str, Any]:
        settings = self._run.settings
        weights, best_step = self._best_weights(learner)
        if best_step is not None and best_step < 0.8 * settings.steps:
            notice(
                f"Validation loss was lowest at step {best_step:,}, so those weights are kept; more text would help."
            )
        weights, factor = _sharpen(learner.shape, weights, shards.of_split(self._records, "train"), settings.backend)
        save_gru(folder, learner.shape, weights, settings.half_weights)
        for path in self._annotator_files:
            (folder / "annotator").mkdir(exist_ok=True)
            shutil.copyfile(path, folder / "annotator" / path.name)
        write_text(folder / "README.md", self._render_card(learner.shape))
        return {
            "parameters": learner.shape.parameters,
            "best_step": best_step,
            "sharpening": factor,
            "running": learner.metrics,
        }

    def _best_weights(self, learner: GruLearner) -> tuple[Weights, int | None]:
        """The best checkpoint's weights and its step, if this machine has it, and else the last weights."""
        best = self._run / "checkpoints" / checkpoints.BEST
        if not checkpoints.find_damage(best):
            snapshot = checkpoints.load(best)
            if snapshot.state["lineage"] == self.lineage:
                weights = {name: one.numpy() for name, one in snapshot.weights.items()}
                return weights, snapshot.state["progress"]["step"]
        return learner.weights(), None

    def _render_card(self, shape: GruShape) -> str:
        also_read = [line for setting, line in _ALSO_READ.items() if getattr(self._run.settings, setting)]
        sources = "\n".join(f"- {line}" for line in (*shards.credits(self._run), *also_read))
        template = Path(__file__).with_name("gru_card.md").read_text(encoding="utf-8")
        return template.format(parameters=shape.parameters, command=self._run.command, sources=sources)
