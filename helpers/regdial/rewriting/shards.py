"""A run's parallel sets, as they lie in its `shards/`."""

import json
from collections.abc import Callable
from pathlib import Path

from regdial.dials.annotator import Annotator
from regdial.files import atomic_write, sha256, write_json, write_text
from regdial.llama.finding import find_llama
from regdial.model_lookup import local_model
from regdial.rewriting.examples import STAGE, SetLoader
from regdial.rewriting.prompts import TASKS, Prompts
from regdial.rewriting.sets import TRAINING_SETS, read_sets, split
from regdial.runs.folder import Run
from regdial.tokens.loader import Batch

_SETS = "shards/sets.jsonl"
_VALIDATION_WINDOWS = 8


def store_sets(run: Run) -> None:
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


def open_sets(run: Run, prompts: Prompts, fetch: Callable[[Path], None]) -> tuple[SetLoader, dict[str, Batch]]:
    """Return a loader of the sets that the run trains on, and a batch of its held-out topics."""
    settings = run.settings
    fetch(run / _SETS)
    sides = split(read_sets([run / _SETS], Annotator.shipped()), settings.held_out)
    training, held_out = (SetLoader(sets, prompts, settings.context, settings.seed) for sets in sides)
    windows = min(_VALIDATION_WINDOWS, held_out.windows[STAGE])
    return training, {STAGE: held_out.take(STAGE, windows)}
