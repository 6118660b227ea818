"""The Llama, from scratch or from a pretrained base, as the loop sees it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from regdial.files import read_json
from regdial.llama.adapters import Adapted, tuned_shape
from regdial.llama.config import Shape, read_shape
from regdial.llama.finding import find_llama
from regdial.llama.folder import save_model
from regdial.runs.folder import Run
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices, distributed
from regdial.training.plan import Plan, make_plan
from regdial.training.progress import Progress, next_stage
from regdial.training.warm_start import token_vectors

_VALIDATION_BATCHES = 4  # of each stage


class LlamaTrack:
    keeps_best = False

    def __init__(self, run: Run, fetch: Callable[[Path], None] = lambda path: None) -> None:
        self._run = run
        settings = run.settings
        manifest = read_json(run / "shards/manifest.json")
        self.tokenizer = Tokenizer.load(run / "tokenizer.json")
        self.loader = Loader(run / "shards", self.tokenizer, fetch)
        self._base = find_llama(run.base, manifest["base"]["revision"]) if run.base else None
        if self._base:
            self.shape = tuned_shape(self._base, settings.context, self.tokenizer.levels)
        else:
            self.shape = Shape.of(settings, self.tokenizer.size)
        windows = _VALIDATION_BATCHES * settings.batch
        self.validation = {stage: self.loader.validation(stage, windows) for stage in self.loader.windows}
        self.lineage: dict[str, Any] = {
            "shape": self.shape.stored(),
            "batch": settings.batch,
            "optimizer": settings.optimizer,
            "shards": [stage["train"][0]["sha256"] for stage in manifest["stages"].values()],
        }
        if settings.scaled:
            self.lineage["recipe"] = "scaled"
        if run.base:
            self.lineage["base"] = manifest["base"]["revision"]

    def plan(self) -> Plan:
        settings = self._run.settings
        return make_plan(self.shape, settings, devices.choose(settings), distributed.world_size())

    def learner(self, plan: Plan) -> distributed.Leader:
        return distributed.Leader(self.shape, self._run.settings, plan, self._base, self.tokenizer.levels)

    def stage(self, progress: Progress) -> str:
        return next_stage(progress, self._run.settings, self.loader.windows["general"])

    def begin(self, learner: distributed.Leader) -> None:
        if self._run.settings.warm_start and not self._base:
            learner.warm_start(token_vectors(self.loader, "general", self.shape, self._run.settings.seed))

    def publish(self, learner: distributed.Leader, folder: Path) -> dict[str, Any]:
        settings = self._run.settings
        model = learner.whole_model()
        if self._base and isinstance(model, Adapted):
            model = model.merged(max(read_shape(self._base).context, settings.context))
        annotator = self._run / "annotator"
        save_model(folder, model, self.tokenizer, annotator, settings.half_weights, bool(settings.chats), self._base)
        return {"parameters": self.shape.parameters}
