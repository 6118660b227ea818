"""Recompute the shipped model's figures without training it: notebooks 01 to 05, then 07 to 09 on its weights.

python benchmarks/rescore.py outputs/rescored
"""

import shutil
import sys

from helpers.run.folder import Run, shipped_folder
from helpers.run.series import run_series

shipped, run = shipped_folder() / "model", Run.open("reference", sys.argv[1])
if (run / "results/training.json").exists():
    sys.exit(f"{run.folder} has trained a model of its own; name another folder.")
if missing := [stage for stage in ("01", "02", "03", "04", "05") if not run.done(stage)]:
    run_series(run, missing)
if (run / "tokenizer.json").read_bytes() != (shipped / "tokenizer.json").read_bytes():
    sys.exit("This corpus is not the one that the shipped model learned from, so its held-out text may not be unseen.")
shutil.copytree(shipped, run / "model", ignore=shutil.ignore_patterns("README.md"), dirs_exist_ok=True)
run.finish("06")
run_series(run)
