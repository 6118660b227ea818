"""The rewriter, as the loop sees it: parallel sets in `shards/`, and an adapter in `model/`."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from regdial.dials.annotator import Annotator
from regdial.files import atomic_write, read_json, sha256, write_json, write_text
from regdial.llama.config import Shape, read_shape
from regdial.llama.finding import find_llama
from regdial.llama.folder import load_model
from regdial.llama.foreign import ForeignTokenizer
from regdial.model_lookup import local_model
from regdial.rewriting.examples import SHIPPED_SETS, STAGE, PairLoader, ParallelSet, read_sets, split
from regdial.rewriting.model import RANK, Branching
from regdial.rewriting.prompts import ADAPTER, MODEL_TYPE
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import Plan, make_plan
from regdial.training.progress import Progress

_SETS = "shards/sets.jsonl"
_VALIDATION_WINDOWS = 8


def prepare(run: Run) -> None:
    """Bring the user's sets, or else the shipped ones, into `shards/`, and pin the base's revision."""
    run.refresh_digests("04")
    if run.done("04"):
        return
    run.begin("04")
    sets = read_sets([*map(Path, run.data)] or [SHIPPED_SETS], Annotator.shipped())
    split(sets, run.settings.held_out)  # too few are refused here, before the base is downloaded
    revision = None if local_model(run.base) else find_llama(run.base).name
    with atomic_write(run / "shards") as scratch:
        lines = (json.dumps({"topic": one.topic, "versions": one.versions}) + "\n" for one in sets)
        write_text(file := scratch / Path(_SETS).name, "".join(lines))
        write_json(scratch / "manifest.json", {"sha256": sha256(file), "base": {"revision": revision}})
    run.finish("04")


def stored_sets(run: Run) -> tuple[list[ParallelSet], list[ParallelSet]]:
    """Those that the run trains on, and those of its held-out topics."""
    return split(read_sets([run / _SETS], Annotator.shipped()), run.settings.held_out)


class RewriteLearner(Learner):
    def build(self, shape: Shape, settings: Settings, base: Path | None) -> Branching:
        assert base
        model = Branching(load_model(base), ForeignTokenizer(base).end, settings.seed).to(self.device.torch)
        model.hold_frozen_in(devices.DTYPES[self.plan.precision])
        return model


class RewriteTrack:
    keeps_best = False

    def __init__(self, run: Run, fetch: Callable[[Path], None] = lambda path: None) -> None:
        fetch(run / _SETS)
        self._run, settings, manifest = run, run.settings, read_json(run / "shards/manifest.json")
        self._revision = manifest["base"]["revision"]
        self._base = find_llama(run.base, self._revision)
        self._shape, tokenizer = replace(read_shape(self._base), context=settings.context), ForeignTokenizer(self._base)
        self.loader, held_out = (
            PairLoader(sets, tokenizer, settings.context, settings.seed) for sets in stored_sets(run)
        )
        self.validation = {STAGE: held_out.take(STAGE, min(_VALIDATION_WINDOWS, held_out.windows[STAGE]))}
        self.lineage = {
            "base": self._revision or run.request["base"]["digest"],
            "batch": [settings.batch, settings.context],
            "optimizer": settings.optimizer,
            "shards": manifest["sha256"],
        }

    def plan(self) -> Plan:
        return replace(make_plan(self._shape, self._run.settings, devices.choose(self._run.settings)), compiled=False)

    def learner(self, plan: Plan) -> RewriteLearner:
        return RewriteLearner(self._shape, self._run.settings, plan, self._base)

    def stage(self, progress: Progress) -> str:
        return STAGE

    def begin(self, learner: Learner) -> None:
        """The adapter starts at zero, so there is nothing to set up."""

    def publish(self, learner: Learner, folder: Path) -> dict[str, Any]:
        weights = {name: weight.half() for name, weight in learner.snapshot().weights.items()}
        config = {"model_type": MODEL_TYPE, "base": self._run.base, "revision": self._revision, "rank": RANK}
        write_json(folder / "config.json", config)
        save_file(weights, folder / ADAPTER)
        Annotator.shipped().save(folder / "annotator")
        return {"parameters": sum(weight.numel() for weight in weights.values())}
