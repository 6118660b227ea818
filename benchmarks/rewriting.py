"""The rewriter's figures. Each part adds its own to outputs/reference/results/rewriting.json.

python benchmarks/rewriting.py write     # rewrite the held-out messages, and ask the base in words; resumes
python benchmarks/rewriting.py sheet     # shuffle both ways' rewrites into a sheet for a blind reader
python benchmarks/rewriting.py ratings   # score the filled sheet
python benchmarks/rewriting.py meaning   # the meaning check against people; needs REGDIAL_MIRROR
python benchmarks/rewriting.py step      # a LoRA step against peft's; needs peft
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl
from blind import read_rows, take_ratings, write_rows, write_sheet
from scipy.stats import bootstrap, spearmanr

from regdial.decoding.engines import open_decoder
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS
from regdial.evaluation import rewrites
from regdial.evaluation.metrics import interval
from regdial.files import read_json, write_json
from regdial.llama.foreign import ForeignTokenizer
from regdial.rewriting import examples, loading
from regdial.rewriting.edits import plain
from regdial.runs.folder import software
from regdial.status import with_progress

RESULTS = Path("outputs/reference/results/rewriting.json")
TEXTS, SHEET = RESULTS.with_name("rewrites.jsonl"), Path("outputs/rewriting-sheet.jsonl")
ASKED_IN_WORDS, RATED_PAIRS = 100, 1000


def write() -> dict[str, Any]:
    cases, rows, base = rewrites.held_out_cases(), read_rows(TEXTS), loading.base_of(None)
    rewriter, quick = loading.load_rewriter(), loading.load_rewriter(quick=True)
    for case in with_progress(cases[sum(row["way"] == "rewriter" for row in rows) :], "rewriting"):
        result = rewriter.rewrite(case.text, case.preset)
        row = {"way": "rewriter", "preset": case.preset, "source": case.text, "text": result.text}
        write_rows(TEXTS, rows := [*rows, row | {"passed": result.kept.ok}])
    sets = examples.read_sets([examples.SHIPPED_SETS], rewriter.annotator)
    untouched, tokenizer = open_decoder(base), ForeignTokenizer(base)
    for case in with_progress(cases[sum(row["way"] == "in words" for row in rows) : ASKED_IN_WORDS], "asking in words"):
        text = rewrites.asked_in_words(untouched, tokenizer, sets, case.text, PRESETS[case.preset])
        write_rows(
            TEXTS, rows := [*rows, {"way": "in words", "preset": case.preset, "source": case.text, "text": text}]
        )

    written = {way: [row["text"] for row in rows if row["way"] == way] for way in ("rewriter", "in words")}
    written |= {"copy": [case.text for case in cases], "quick": [quick.rewrite(c.text, c.preset) for c in cases]}
    ours = [row for row in rows if row["way"] == "rewriter"]
    return {
        "ways": {way: rewrites.summary(rewriter.annotator, cases[: len(own)], own) for way, own in written.items()},
        "nothing_passed": float(np.mean([not row["passed"] for row in ours])),
    }


def speed() -> dict[str, Any]:
    """By the clock, once loaded, on 15 messages of 18 to 22 words that are not on target already."""
    rewriter, seconds = loading.load_rewriter(), []
    for case in rewrites.held_out_cases():
        fits = 18 <= len(case.text.split()) <= 22 and len(seconds) < 16
        if fits and rewriter.annotator.measure(case.text).levels != PRESETS[case.preset]:
            started = time.perf_counter()
            rewriter.rewrite(case.text, case.preset)
            seconds.append(time.perf_counter() - started)
    return {"median": median(seconds[1:]), "longest": max(seconds[1:])}


def sheet() -> dict[str, Any]:
    """The reader adds `same_meaning` and `would_send` to each line, and is not told which way wrote it."""
    write_sheet(SHEET, read_rows(TEXTS), lambda row: {key: row[key] for key in ("source", "preset", "text")})
    return {}


def ratings() -> dict[str, Any]:
    rows, questions = read_rows(TEXTS), ("same_meaning", "would_send")
    take_ratings(SHEET, rows, questions)
    write_rows(TEXTS, rows)
    return {
        way: {question: interval([row[question] for row in rows if row["way"] == way]) for question in questions}
        for way in ("rewriter", "in words")
    }


def meaning() -> dict[str, Any]:
    """On a seeded sample of the odd rows of SGDD-TST. Even rows served to choose the entailment model."""
    table = pl.read_csv(Path(os.environ["REGDIAL_MIRROR"], "sgdd-tst/SGDD-TST.csv.gz"))
    table = table.gather_every(2, offset=1).sample(RATED_PAIRS, seed=0)
    pairs = table.select("INPUT:text_first", "INPUT:text_second").rows()
    check, people = loading.meaning_check(), table["average"].to_numpy()
    scores = np.array([check.scores([first], [second])[0] for first, second in with_progress(pairs, "scoring")])
    vetoed = np.array([bool(check.veto(plain(first), plain(second))) for first, second in pairs])

    def agreement(ours: np.ndarray) -> dict[str, float]:
        options: dict[str, Any] = {"paired": True, "n_resamples": 500, "method": "percentile", "rng": 0}
        low, high = bootstrap((ours, people), lambda *both: spearmanr(*both).statistic, **options).confidence_interval
        return {"mean": spearmanr(ours, people).statistic, "low": low, "high": high}

    return {
        "pairs": len(pairs),
        "spearman": agreement(scores),
        "vetoed": vetoed.mean(),
        "spearman_with_vetoes_as_0": agreement(scores * ~vetoed),
    }


def step() -> dict[str, Any]:
    """Processor seconds for the same batch, rank and matrices. Both hold their frozen weights in one precision."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    from regdial.llama.config import read_shape
    from regdial.rewriting.model import RANK, branches
    from regdial.settings import PROFILES
    from regdial.tracks.rewriter import RewriteLearner
    from regdial.training import devices
    from regdial.training.plan import Plan

    base, settings = loading.base_of(None), PROFILES["rewrite"]
    tokenizer, precision = ForeignTokenizer(base), devices.choose(settings).precision
    sets = examples.read_sets([examples.SHIPPED_SETS / "work.jsonl"], Annotator.shipped())
    batch = examples.PairLoader(sets, tokenizer, settings.context, 0).take(examples.STAGE, settings.batch)
    ours = RewriteLearner(read_shape(base), settings, Plan("", precision, settings.batch, False), base)
    theirs = AutoModelForCausalLM.from_pretrained(base, dtype=devices.DTYPES[precision])
    theirs = peft.get_peft_model(theirs, peft.LoraConfig(r=RANK, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in theirs.parameters() if weight.requires_grad], fused=True)
    ids, targets, starts = map(torch.from_numpy, (batch.inputs, batch.targets, batch.starts))
    positions, allowed = branches(starts, ids == tokenizer.end)
    mask = (allowed & (starts.cumsum(1)[:, :, None] == starts.cumsum(1)[:, None])).tril()[:, None]

    def their_step() -> float:
        loss = theirs(ids, attention_mask=mask, position_ids=positions, labels=targets, shift_labels=targets).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    steps: dict[str, Callable[[], float]] = {"ours": lambda: ours.train_step(batch, 1e-4)[0], "peft": their_step}
    losses, seconds = {name: take() for name, take in steps.items()}, {name: [] for name in steps}
    for _ in range(3):
        for name, take in steps.items():
            started = time.process_time()
            take()
            seconds[name].append(time.process_time() - started)
    took = {name: median(own) for name, own in seconds.items()}
    return {"precision": precision, "first_loss": losses, "seconds": took, "ratio": took["peft"] / took["ours"]}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (write, speed, sheet, ratings, meaning, step)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    if found := parts[name := parser.parse_args().part]():
        print(json.dumps(found, indent=1))
        write_json(RESULTS, (read_json(RESULTS) if RESULTS.exists() else {}) | {name: found | {"made_by": software()}})
