"""The Llama that is trained from scratch, as the loop sees it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from regdial.llama.config import BEFORE, Shape
from regdial.llama.folder import save_model
from regdial.llama.model import llama_from_weights
from regdial.runs.folder import Run
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices, distributed
from regdial.training.plan import Plan, make_plan
from regdial.training.progress import Progress, next_stage
from regdial.training.warm_start import token_vectors


class LlamaTrack:
    keeps_best = False

    def __init__(self, run: Run, fetch: Callable[[Path], None] = lambda path: None) -> None:
        self._run = run
        settings = run.settings
        self.tokenizer = Tokenizer.load(run / "tokenizer.json")
        self.loader = Loader(run / "shards", self.tokenizer, fetch)
        self.shape = Shape.of(settings, self.tokenizer.size)
        self.validation = self.loader.validation_by_stage(settings.batch)
        self.lineage: dict[str, Any] = {
            "shape": self.shape.stored(),
            "batch": settings.batch,
            "optimizer": settings.optimizer,
            "shards": self.loader.digests,
        }
        if settings.scaled:
            self.lineage["recipe"] = "scaled"

    def plan(self) -> Plan:
        settings = self._run.settings
        return make_plan(self.shape, settings, devices.choose(settings), distributed.world_size())

    def learner(self, plan: Plan) -> distributed.Leader:
        settings = self._run.settings
        if not settings.reinforce_steps:
            return distributed.Leader(self.shape, settings, plan)
        from regdial.training.reinforcement import ReinforcedLearner  # only this needs the annotator's packages

        return ReinforcedLearner(self.shape, settings, plan, self.tokenizer, self._run / "annotator")

    def stage(self, progress: Progress) -> str:
        return next_stage(progress, self._run.settings, self.loader.windows["general"])

    def begin(self, learner: distributed.Leader) -> None:
        if self._run.settings.warm_start:
            learner.warm_start(token_vectors(self.loader, "general", self.shape, self._run.settings.seed))

    def publish(self, learner: distributed.Leader, folder: Path) -> dict[str, Any]:
        settings = self._run.settings
        models = {folder: learner.whole_model()}
        if earlier := getattr(learner, "earlier", None):
            models[folder / BEFORE] = llama_from_weights(self.shape, earlier)
        annotator = self._run / "annotator"
        for place, model in models.items():
            save_model(place, model, self.tokenizer, annotator, settings.half_weights, bool(settings.chats))
        return {"parameters": self.shape.parameters}
