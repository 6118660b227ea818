"""A pretrained base with a LoRA, as the loop sees it.

It reads one of two kinds of data. Documents and chats come as the shards of the main series, with their register in
control tokens, so they may have any dials; the result is merged into a whole model. Parallel sets have their register
in words that the base knows, so the result is the adapter alone.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.llama.adapters import Adapter, load_base
from regdial.llama.config import read_shape
from regdial.llama.finding import find_llama
from regdial.llama.folder import save_model
from regdial.llama.lora import Lora
from regdial.places import shipped_folder
from regdial.rewriting.prompts import ADAPTER, MODEL_TYPE, TASKS, Prompts
from regdial.runs.folder import Run
from regdial.tokens.loader import Batch, Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices, distributed
from regdial.training.plan import Plan, make_plan
from regdial.training.progress import Progress, next_stage
from regdial.training.track import BatchLoader

SHARD_RANK = 16  # on every block, since the control tokens' gradient must pass through them all anyway
SET_RANK = 8  # on the top two thirds of the blocks; no gradient passes through the rest, which saves time
_REWRITE_ONLY_RANK = 6  # on every block, in a stored run whose sets list no tasks


class TuningTrack:
    keeps_best = False
    loader: BatchLoader
    validation: dict[str, Batch]

    def __init__(self, run: Run, fetch: Callable[[Path], None] = lambda path: None) -> None:
        self._run = run
        self._manifest = read_json(run / "shards/manifest.json")
        self._revision = self._manifest["base"]["revision"]
        self._base = find_llama(run.base, self._revision)
        self.shape = replace(read_shape(self._base), context=run.settings.context)
        self.lineage = {"base": self._revision or run.request["base"]["digest"], "optimizer": run.settings.optimizer}
        if run.settings.rewriter:
            self._open_sets(fetch)
        else:
            self._open_shards(fetch)

    def _open_shards(self, fetch: Callable[[Path], None]) -> None:
        batch = self._run.settings.batch
        self._tokenizer = Tokenizer.load(self._run / "tokenizer.json")
        self.shape = replace(self.shape, vocab_size=self._tokenizer.size)
        self._adapter = Adapter(str(self._base), SHARD_RANK, levels=self._tokenizer.levels)
        self.loader = Loader(self._run / "shards", self._tokenizer, fetch)
        self.validation = self.loader.validation_by_stage(batch)
        self.lineage |= {"shape": self.shape.stored(), "batch": batch, "shards": self.loader.digests}

    def _open_sets(self, fetch: Callable[[Path], None]) -> None:
        from regdial.rewriting.shards import open_sets  # it needs Polars, which Kaggle's image may lack

        settings = self._run.settings
        prompts = Prompts(self._base, has_all_tasks="tasks" in self._manifest)
        if prompts.has_all_tasks:
            self._adapter = Adapter(str(self._base), SET_RANK, first_layer=self.shape.layers // 3)
        else:
            self._adapter = Adapter(str(self._base), _REWRITE_ONLY_RANK)
        self.loader, self.validation = open_sets(self._run, prompts, fetch)
        self.lineage |= {"batch": [settings.batch, settings.context], "shards": self._manifest["sha256"]}

    def plan(self) -> Plan:
        settings = self._run.settings
        return make_plan(self.shape, settings, devices.choose(settings), distributed.world_size())

    def learner(self, plan: Plan) -> distributed.Leader:
        return distributed.Leader(self.shape, self._run.settings, plan, self._adapter)

    def stage(self, progress: Progress) -> str:
        settings = self._run.settings
        if settings.rewriter:
            (only_stage,) = self.loader.windows
            return only_stage
        return next_stage(progress, settings, self.loader.windows["general"])

    def begin(self, learner: distributed.Leader) -> None:
        """A new adapter starts at zero. With `from_release`, one for parallel sets starts as the shipped one."""
        if not (self._run.settings.rewriter and self._run.settings.from_release):
            return
        shipped = shipped_folder() / "rewriter"
        shipped_base = read_json(shipped / "config.json")["base"]
        if self._run.base != shipped_base:
            raise UserError(f"from_release=true needs the base {shipped_base}; leave out --base, or that setting.")
        learner.restore_weights(load_file(shipped / ADAPTER).items())

    def publish(self, learner: distributed.Leader, folder: Path) -> dict[str, Any]:
        save = self._save_adapter if self._run.settings.rewriter else self._save_merged
        return {"parameters": save(learner, folder)}

    def _save_merged(self, learner: distributed.Leader, folder: Path) -> int:
        """The base is read again, since the learner may hold it in 16 bits."""
        settings = self._run.settings
        context = max(read_shape(self._base).context, settings.context)
        model = load_base(self._adapter, replace(self.shape, context=context))
        assert isinstance(learner.model, Lora)
        learner.model.merge_into(model)
        annotator = self._run / "annotator"
        save_model(folder, model, self._tokenizer, annotator, settings.half_weights, bool(settings.chats), self._base)
        return self.shape.parameters

    def _save_adapter(self, learner: distributed.Leader, folder: Path) -> int:
        from regdial.dials.annotator import Annotator

        weights = {name: weight.cpu().half() for name, weight in learner.weights()}
        config = {"model_type": MODEL_TYPE, "base": self._run.base, "revision": self._revision}
        config["rank"] = self._adapter.rank
        if "tasks" in self._manifest:
            config["tasks"] = TASKS
        write_json(folder / "config.json", config)
        save_file(weights, folder / ADAPTER)
        Annotator.shipped().save(folder / "annotator")
        return sum(weight.numel() for weight in weights.values())
