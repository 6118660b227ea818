"""Tiny real parts for the model and training tests."""

import numpy as np
import polars as pl
import torch

from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS, LEVELS
from regdial.llama.model import Llama, Shape
from regdial.runs.folder import Run
from regdial.tokens import mixture
from regdial.tokens.loader import Batch
from regdial.tokens.shards import pack, write_shards
from regdial.tokens.tokenizer import Tokenizer

WORDS = "the soup train phone was is very so good late cold new ngl bussin 💀 however , . !".split()
SETTINGS = {
    **{"context": 32, "vocab_size": 330, "width": 32, "layers": 2, "heads": 4, "kv_heads": 2, "ffn": 48},
    **{"steps": 20, "warmup_steps": 2, "batch": 6, "validate_steps": 5, "device": "cpu", "precision": "fp32"},
    "checkpoint_seconds": 1000,
    "reinforce_steps": 0,
}
BEST_DEVICE = {"device": "auto", "deterministic": torch.cuda.is_available()}  # a GPU where there is one


def documents(count=90, seed=0):
    random = np.random.RandomState(seed)
    return pl.DataFrame(
        {
            "text": [" ".join(random.choice(WORDS, random.randint(1, 12))) for _ in range(count)],
            "stage": random.choice(mixture.DATA_STAGES, count),
            "held_out": np.arange(count) % 8 == 0,
            **{dial: random.randint(LEVELS[dial], size=count) for dial in DIALS},
        }
    )


def tokenizer():
    return Tokenizer.train(documents()["text"], 330)


def prepared_run(folder, frame=None, **overrides):
    """A run that has all the training loop reads."""
    run = Run.open("smoke", folder, overrides=SETTINGS | overrides)
    frame, words = documents() if frame is None else frame, tokenizer()
    frame.write_parquet(run / "part.parquet")
    words.save(run / "tokenizer.json")
    Annotator.shipped().save(run / "annotator")
    repeats = mixture.level_repeats(mixture.level_support(frame.lazy()), run.settings.max_repeats)
    write_shards([run / "part.parquet"], frame.filter("held_out"), repeats, words, run.settings, run / "shards", {})
    return run


def model(**changes):
    """Its weights are large enough for a wrong position or head to show in the logits."""
    shape = {"vocab_size": 330, "context": 64, "width": 32, "layers": 2, "heads": 4, "kv_heads": 2, "ffn": 48}
    built = Llama(Shape(**shape | changes))
    for weight in built.parameters():
        weight.data = (
            weight.data * 8 if weight.ndim == 2 else weight.data * weight.new_tensor(np.linspace(0.5, 1.5, 32))
        )
    return built


def batch(lengths=(3, 40, 17, 9, 64, 30, 1, 21), context=64):
    words, random = tokenizer(), np.random.RandomState(0)
    texts = [[words.end, *random.randint(40, 290, length - 1)] for length in lengths]
    return Batch.of(np.array(list(pack(texts, context, words.end, words.pad))), words)
