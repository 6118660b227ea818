"""LoRA or full tuning? Each gets the same processor time, and is scored on unread training windows of a chat run.

    python benchmarks/tuning_method.py outputs/chat 120

The run must be through notebook 04. It writes outputs/reference/results/tuning_method.json.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from regdial.files import read_json, write_json
from regdial.llama.adapters import load_with_control_tokens
from regdial.llama.config import Shape
from regdial.llama.finding import find_llama
from regdial.llama.model import Llama
from regdial.runs.folder import Run, software
from regdial.settings import Settings
from regdial.tracks.llama import LlamaTrack
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import make_plan

# Muon's own products would take longer than a whole step of the full model, so that gets AdamW.
TRIALS = [("lora", "muon", 4e-3), ("full", "adamw", 3e-4), ("full", "adamw", 1e-3)]
RESULT = Path(__file__).parents[1] / "outputs/reference/results/tuning_method.json"


class FullLearner(Learner):
    """Trains every weight of the base, where `Learner` trains adapters."""

    def build(self, shape: Shape, settings: Settings, base: Path | None) -> Llama:
        return load_with_control_tokens(base, shape)


def trial(run: Run, method: str, optimizer: str, rate: float, seconds: float) -> dict:
    track = LlamaTrack(run)
    unread = track.loader.take("anneal", 12)
    settings = replace(run.settings, optimizer=optimizer)
    plan = make_plan(track.shape, replace(settings, compile="off"), devices.choose(settings))
    revision = read_json(run / "shards/manifest.json")["base"]["revision"]
    kind = Learner if method == "lora" else FullLearner
    learner = kind(track.shape, settings, plan, find_llama(run.base, revision))

    started = time.process_time()
    done = 0.0  # the share of the time that is spent
    tokens = 0
    while done < 1:
        batch = track.loader.take("ramp", settings.batch)
        learner.train_step(batch, rate * min(0.2 + 8 * done, 1, 2.1 - 2 * done))  # rise, hold, fall
        tokens += batch.inputs.size
        done = (time.process_time() - started) / seconds

    snapshot = learner.snapshot()
    size = sum(tensor.nbytes for tensor in (*snapshot.weights.values(), *snapshot.optimizer.values()))
    asked = {"method": method, "optimizer": optimizer, "rate": rate}
    return asked | {"tokens": tokens, "loss": learner.evaluate(unread), "checkpoint_bytes": size}


if __name__ == "__main__":
    run = Run.open(out=sys.argv[1])
    seconds = float(sys.argv[2])
    rows = []
    for method, optimizer, rate in TRIALS:
        rows.append(trial(run, method, optimizer, rate, seconds))
        print(json.dumps(rows[-1]), flush=True)
    made_by = {"command": f"python benchmarks/tuning_method.py outputs/chat {seconds:.0f}", **software()}
    write_json(RESULT, {"trials": rows, "made_by": made_by})
