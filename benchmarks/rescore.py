"""Recompute the shipped model's figures without training it: notebooks 01 to 05, then 07 to 09 on its weights.

python benchmarks/rescore.py outputs/rescored
python benchmarks/rescore.py outputs/rescored grid=60      # sooner, with wider intervals

A hash of its words decides whether a document is held out, so the model has not read today's held-out text either.
"""

import shutil
import sys

from regdial.files import sha256
from regdial.places import shipped_folder
from regdial.runs.folder import Run
from regdial.series.kernel import execute
from regdial.series.runner import run_series

shipped = shipped_folder() / "model"
changes = dict(pair.split("=", 1) for pair in sys.argv[2:])
run = Run.open("reference", sys.argv[1], overrides=changes)
if (run / "results/training.json").exists():
    sys.exit(f"{run.folder} has trained a model of its own; name another folder.")
if missing := [stage for stage in ("01", "02", "03") if not run.done(stage)]:
    run_series(run, missing)
if not run.done("04") or sha256(run / "tokenizer.json") != sha256(shipped / "tokenizer.json"):
    execute("04_tokenization", run.folder, {"OUT": ".", "TOKENIZER": str(shipped / "tokenizer.json")})
shutil.copytree(shipped, run / "model", ignore=shutil.ignore_patterns("README.md"), dirs_exist_ok=True)
run.finish("06")
run_series(run)
