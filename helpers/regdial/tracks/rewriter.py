"""The tuned model, as the loop sees it: parallel sets in `shards/`, and an adapter in `model/`."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save_file

from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.files import atomic_write, read_json, sha256, write_json, write_text
from regdial.llama.branching import BranchingLora
from regdial.llama.config import Shape, read_shape
from regdial.llama.finding import find_llama
from regdial.llama.folder import load_model
from regdial.model_lookup import local_model
from regdial.places import shipped_folder
from regdial.rewriting.examples import STAGE, SetLoader
from regdial.rewriting.prompts import ADAPTER, MODEL_TYPE, TASKS, Prompts
from regdial.rewriting.sets import TRAINING_SETS, ParallelSet, read_sets, split
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import Plan, make_plan
from regdial.training.progress import Progress

_SETS = "shards/sets.jsonl"
_VALIDATION_WINDOWS = 8


class Adapter(NamedTuple):
    """The size of an adapter."""

    rank: int
    frozen_share: float  # of the blocks, from the bottom; no gradient passes through those, which saves time


ALL_TASKS_ADAPTER = Adapter(rank=8, frozen_share=1 / 3)
REWRITE_ONLY_ADAPTER = Adapter(rank=6, frozen_share=0)  # of a stored run whose shards list no tasks


def prepare(run: Run) -> None:
    """Bring the user's sets, or else the shipped ones, into `shards/`, and pin the base's revision."""
    run.refresh_digests("04")
    if run.done("04"):
        return
    run.begin("04")
    sets = read_sets([Path(name) for name in run.data] or [TRAINING_SETS], Annotator.shipped())
    split(sets, run.settings.held_out)  # too few are refused here, before the base is downloaded
    revision = None if local_model(run.base) else find_llama(run.base).name
    with atomic_write(run / "shards") as scratch:
        file = scratch / Path(_SETS).name
        write_text(file, "".join(json.dumps(one.stored()) + "\n" for one in sets))
        write_json(scratch / "manifest.json", {"sha256": sha256(file), "base": {"revision": revision}, "tasks": TASKS})
    run.finish("04")


def stored_sets(run: Run) -> tuple[list[ParallelSet], list[ParallelSet]]:
    """Those that the run trains on, and those of its held-out topics."""
    return split(read_sets([run / _SETS], Annotator.shipped()), run.settings.held_out)


class AdapterLearner(Learner):
    def __init__(
        self, shape: Shape, settings: Settings, plan: Plan, base: Path, adapter: Adapter = ALL_TASKS_ADAPTER
    ) -> None:
        self._adapter = adapter
        super().__init__(shape, settings, plan, base)

    def build(self, shape: Shape, settings: Settings, base: Path | None) -> BranchingLora:
        assert base
        first_layer = int(shape.layers * self._adapter.frozen_share)
        model = BranchingLora(load_model(base), self._adapter.rank, settings.seed, first_layer).to(self.device.torch)
        model.hold_frozen_in(devices.DTYPES[self.plan.precision])
        return model


class RewriteTrack:
    keeps_best = False

    def __init__(self, run: Run, fetch: Callable[[Path], None] = lambda path: None) -> None:
        fetch(run / _SETS)
        settings = run.settings
        manifest = read_json(run / "shards/manifest.json")
        self._run = run
        self._revision = manifest["base"]["revision"]
        self._base = find_llama(run.base, self._revision)
        self._shape = replace(read_shape(self._base), context=settings.context)
        self.prompts = Prompts(self._base, has_all_tasks="tasks" in manifest)
        self._adapter = ALL_TASKS_ADAPTER if self.prompts.has_all_tasks else REWRITE_ONLY_ADAPTER
        training_sets, held_out_sets = stored_sets(run)
        self.loader = SetLoader(training_sets, self.prompts, settings.context, settings.seed)
        held_out = SetLoader(held_out_sets, self.prompts, settings.context, settings.seed)
        windows = min(_VALIDATION_WINDOWS, held_out.windows[STAGE])
        self.validation: dict[str, Batch] = {STAGE: held_out.take(STAGE, windows)}
        self.lineage = {
            "base": self._revision or run.request["base"]["digest"],
            "batch": [settings.batch, settings.context],
            "optimizer": settings.optimizer,
            "shards": manifest["sha256"],
        }

    def plan(self) -> Plan:
        settings = self._run.settings
        return replace(make_plan(self._shape, settings, devices.choose(settings)), compiled=False)

    def learner(self, plan: Plan) -> AdapterLearner:
        return AdapterLearner(self._shape, self._run.settings, plan, self._base, self._adapter)

    def stage(self, progress: Progress) -> str:
        return STAGE

    def begin(self, learner: Learner) -> None:
        """A new adapter starts at zero. With `from_release` it starts as the shipped one."""
        if not self._run.settings.from_release:
            return
        shipped = shipped_folder() / "rewriter"
        shipped_base = read_json(shipped / "config.json")["base"]
        if self._run.base != shipped_base:
            raise UserError(f"from_release=true needs the base {shipped_base}; leave out --base, or that setting.")
        learner.restore_weights(load_file(shipped / ADAPTER).items())

    def publish(self, learner: Learner, folder: Path) -> dict[str, Any]:
        weights = {name: weight.half() for name, weight in learner.snapshot().weights.items()}
        config = {
            "model_type": MODEL_TYPE,
            "base": self._run.base,
            "revision": self._revision,
            "rank": self._adapter.rank,
        }
        if self.prompts.has_all_tasks:
            config["tasks"] = TASKS
        write_json(folder / "config.json", config)
        save_file(weights, folder / ADAPTER)
        Annotator.shipped().save(folder / "annotator")
        return {"parameters": sum(weight.numel() for weight in weights.values())}
