"""What do repeats of rare levels and rewritten copies each add? Trains four small models that differ only in those.

    python benchmarks/coverage.py WORK_FOLDER

It writes outputs/reference/results/coverage.json. Every model is sampled plainly, with three seeds.
"""

import math
import shutil
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import polars as pl

from regdial import load
from regdial.dials.register import DIALS
from regdial.evaluation import calibration as evaluation
from regdial.evaluation import scorecard
from regdial.evaluation.metrics import interval
from regdial.files import write_json
from regdial.runs.folder import Run, software
from regdial.series.runner import run_series

SMALL = {
    "sources": "reference",
    "held_out": 0.02,
    "optimizer": "muon",
    "scaled_rate": 0,
    "batch": 16,
    "reinforce_steps": 0,
    "documents": 100_000,
    "vocab_size": 4096,
    "width": 128,
    "layers": 3,
    "ffn": 352,
    "steps": 300,
    "decay_share": 0.4,
    "max_repeats": 2,
    "rewrite_share": 1.2,
}
TRIALS = {
    "neither": {"max_repeats": 1, "rewrite_share": 0},
    "repeats": {"rewrite_share": 0},
    "copies": {"max_repeats": 1},
    "repeats and copies": {},
}


def scores(run: Run) -> dict[str, np.ndarray]:
    """Errors by request, and bits a byte by document. The tokenizers differ, so nats a token would not compare."""
    writer = load(run.folder)
    held_out = pl.read_parquet(run / "held_out.parquet")
    protocols = {"held_out": scorecard.from_documents(evaluation.draw_requests(held_out, 200, 0))}
    protocols["grid"] = scorecard.even_grid(held_out, 960)
    found = {}
    for name, requests in protocols.items():
        asked = np.array([astuple(register) for register in requests.registers])
        entry = scorecard.write(writer, requests, "plain", range(3))
        measured = [writer.annotator.annotate(texts).select(DIALS).to_numpy() for texts in entry.texts]
        found[name] = np.abs(asked - measured).mean(axis=(0, 2))
    documents = held_out.filter(pl.col("text").str.len_bytes() < 240).sample(1000, seed=0)
    texts = documents["text"].to_list()
    tokens = np.array([len(ids) + 1 for ids in writer.tokenizer.encode_all(texts)])
    nats = evaluation.text_losses(writer, texts, evaluation.registers_of(documents)) * tokens
    return found | {"bits": nats / math.log(2) / documents["text"].str.len_bytes().mean()}


if __name__ == "__main__":
    work = Path(sys.argv[1])
    trials = {}
    run_series(Run.open("reference", work / "corpus", overrides=SMALL), ["03"])
    for name, changes in TRIALS.items():
        if not (work / name).exists():
            shutil.copytree(work / "corpus", work / name)
        run = Run.open("reference", work / name, overrides=SMALL | changes)
        if run.stamps.stage_needed_for("model"):
            run_series(run, ["06"])
        trials[name] = scores(run)

    def summary(values: dict[str, np.ndarray]) -> dict:
        return {measure: interval(column) for measure, column in values.items()}

    base = trials["neither"]
    result = {
        "trials": {name: summary(values) for name, values in trials.items()},
        "change": {name: summary({key: values[key] - base[key] for key in base}) for name, values in trials.items()},
        "made_by": {"command": "python benchmarks/coverage.py", "settings": SMALL, "changes": TRIALS, **software()},
    }
    write_json(Path(__file__).parents[1] / "outputs/reference/results/coverage.json", result)
    print(*result["trials"].items(), sep="\n")
