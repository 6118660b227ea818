"""Try one recipe for the race in notebook 14, on a token budget instead of a clock, so that a busy machine can do it.

    python benchmarks/race_tuning.py outputs/reference-run peer 3.6e6 batch=8 learning_rate=1.7e-3
    python benchmarks/race_tuning.py outputs/reference-run ours 1.6e6 batch=16 optimizer=normuon scaled_rate=0.022

The peer's trials use our model with AdamW, which learns the same (tests/evaluation/test_speed.py)
in half the time. A trial is scored on training windows that it has not reached, so the held-out text stays unseen.
"""

import argparse
from dataclasses import replace
from typing import Any

from regdial.evaluation.race import MODEL
from regdial.llama.config import Shape
from regdial.runs.folder import Run
from regdial.settings import requested_settings
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import make_plan
from regdial.training.progress import learning_rate, plateau_steps
from regdial.training.warm_start import token_vectors

RECIPES = {"peer": ("adamw", 0.037, 0.23), "ours": ("muon", 0.02, 0.6)}  # optimizer, warmup share, decay share
SCORED_WINDOWS = 128


def trial(run: Run, side: str, tokens: float, overrides: dict[str, Any]) -> float:
    optimizer, warmup_share, decay_share = RECIPES[side]
    changes = MODEL | {"optimizer": optimizer, "decay_share": decay_share} | overrides
    settings = requested_settings(run.request, changes)
    steps = int(tokens / settings.step_tokens)
    settings = replace(settings, steps=steps, warmup_steps=round(warmup_share * steps), compile="off")
    shape = Shape.of(settings)
    loader = Loader(run / "shards", Tokenizer.load(run / "tokenizer.json"))
    learner = Learner(shape, settings, make_plan(shape, settings, devices.choose(settings)))
    if side == "ours" and settings.warm_start:
        learner.warm_start(token_vectors(loader, "ramp", shape, settings.seed))
    for step in range(steps):
        batch = loader.take("ramp", settings.batch)
        learner.train_step(batch, learning_rate(step, settings, plateau_steps(settings)))
    loader.cursor["ramp"] = loader.windows["ramp"] - SCORED_WINDOWS
    return learner.evaluate(loader.take("ramp", SCORED_WINDOWS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("side", choices=RECIPES)
    parser.add_argument("tokens", type=float)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = dict(pair.split("=", 1) for pair in args.settings)
    loss = trial(Run.open(out=args.folder), args.side, args.tokens, changes)
    print(f"{args.side} {changes}: {loss:.4f} nats")
