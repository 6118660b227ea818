"""Try settings of the search on requests from training documents, so that the held-out ones stay unseen, and
on as many settings of the grid.

    python benchmarks/steering_tuning.py outputs/reference-run 100 "" "guidance=2 candidates=8"

Each argument after the count is one trial; an empty one takes the defaults.
"""

import json
import sys
from pathlib import Path

import polars as pl

from regdial import load
from regdial.decoding.steering import Steering
from regdial.evaluation import calibration as evaluation
from regdial.evaluation import quality, scorecard
from regdial.evaluation.metrics import format_interval
from regdial.runs.folder import Run

folder, count, *trials = sys.argv[1:]
run = Run.open(out=folder)
writer = load(folder)
training = pl.read_parquet(Path(folder, "annotated/*.parquet")).filter(~pl.col("held_out"))
protocols = {
    "training documents": scorecard.from_documents(evaluation.draw_requests(training, int(count), seed=100)),
    "grid": scorecard.even_grid(training, int(count), writer.annotator.dials),
}
for trial in trials:
    pairs = [pair.split("=") for pair in trial.split()]
    scorecard.WAYS[trial or "steered"] = Steering(**{key: json.loads(value) for key, value in pairs})
ways = ["real", "plain", *(trial or "steered" for trial in trials)]
judge = quality.open_judge(run.settings.judge)
for name, requests in protocols.items():
    entries = {way: scorecard.write(writer, requests, way, [100]) for way in ways}
    entries.setdefault("steered", entries[ways[-1]])
    card = scorecard.score(writer, requests, entries, run / "shards", judge)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200):
        print(name, scorecard.table(card), sep="\n")
    if card["steered_over_plain"]:
        print("perplexity, steered over plain:", format_interval(card["steered_over_plain"]))
