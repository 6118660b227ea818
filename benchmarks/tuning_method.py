"""LoRA or full tuning? Each gets the same processor time, and is scored on unread training windows of a chat run.

    python benchmarks/tuning_method.py outputs/chat 120

The run must be through notebook 04. It writes outputs/reference/results/tuning_method.json.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from regdial.files import write_json
from regdial.llama.adapters import extended
from regdial.runs.folder import Run, software
from regdial.tracks.llama import LlamaTrack
from regdial.training import learner as learning

# Muon's own products would take longer than a whole step of the full model, so that gets AdamW.
TRIALS = [("lora", "muon", 4e-3), ("full", "adamw", 3e-4), ("full", "adamw", 1e-3)]

run, seconds, rows = Run.open(out=sys.argv[1]), float(sys.argv[2]), []
for method, optimizer, rate in TRIALS:
    track = LlamaTrack(
        Run(run.folder, run.request | {"overrides": run.request["overrides"] | {"optimizer": optimizer}})
    )
    unread = track.loader.take("anneal", 12)
    build = learning.adapt if method == "lora" else lambda folder, shape, seed: extended(folder, shape)
    with patch.object(learning, "adapt", build):
        learner = track.learner(replace(track.plan(), compiled=False))
    started, tokens = time.process_time(), 0
    while (done := (time.process_time() - started) / seconds) < 1:
        batch = track.loader.take("ramp", run.settings.batch)
        learner.train_step(batch, rate * min(0.2 + 8 * done, 1, 2.1 - 2 * done))
        tokens += batch.inputs.size
    snapshot = learner.snapshot()
    size = sum(tensor.nbytes for tensor in (*snapshot.weights.values(), *snapshot.optimizer.values()))
    rows.append({"method": method, "optimizer": optimizer, "rate": rate, "tokens": tokens})
    rows[-1] |= {"loss": learner.evaluate(unread), "checkpoint_bytes": size}
    print(json.dumps(rows[-1]), flush=True)
made_by = {"command": f"python benchmarks/tuning_method.py outputs/chat {seconds:.0f}", **software()}
write_json(
    Path(__file__).parents[1] / "outputs/reference/results/tuning_method.json", {"trials": rows, "made_by": made_by}
)
