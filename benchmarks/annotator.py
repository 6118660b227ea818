"""Accuracy and speed of the shipped annotator. Needs REGDIAL_MIRROR; writes outputs/reference/results/annotator.json.

POLARS_MAX_THREADS=1 is set here, and speeds are documents per second of processor time.
"""

import os

os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import json
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from plain_annotator import PlainAnnotator

from regdial.dials import fitting
from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS
from regdial.dials.usage import CHAT, pinned_text, pinned_texts
from regdial.files import write_json
from regdial.reading.downloads import pinned_file
from regdial.reading.readers import read
from regdial.runs.folder import software
from regdial.tone.cringe import sample

HERE = Path(__file__).parent
NOT_SLANG = (  # swearing and everyday reductions
    r"fuck|shit|damn|asshole|arsehole|bitch|bastard|crap|piss|dick|cunt|pussy|prick|\b(?:cock|hell|ass|asses|gonna|wanna"
    r"|gotta|kinda|sorta|dunno|lemme|gimme|outta|ain't|y'all|ya|yeah|yea|yep|yup|nah|nope|ok|okay|cause|em)\b"
)
annotator = Annotator.shipped()


def share(hits: Sequence[bool] | pl.Series) -> dict[str, Any]:
    """A share with its 95% Wilson interval."""
    n, p, z = len(hits), float(np.mean(np.asarray(hits))), 1.96
    middle, half = p + z * z / (2 * n), z * (p * (1 - p) / n + z * z / (4 * n * n)) ** 0.5
    return {
        "share": round(p, 4),
        "interval": [round((middle + side) / (1 + z * z / n), 4) for side in (-half, half)],
        "n": n,
    }


def sentences(texts: Sequence[str] | pl.Series) -> list[str]:
    return [sentence for text in texts for sentence in re.split(r"(?<=[a-z][.!?]) +(?=[A-Z])", text)]


def formality() -> dict[str, Any]:
    held_out = fitting.load_ratings().filter("held_out")
    abstracts = pinned_texts(["scitldr/test.jsonl.gz"])
    texts = {
        "held-out sentences": held_out["text"],
        "Reddit": pinned_texts(["goemotions/test.tsv.gz"]),
        "tweets with emoji": pinned_texts(CHAT["2023"][-2:]),
        "abstracts": abstracts,
        "abstracts cut off at 130 characters": abstracts.str.head(130),  # about 48 tokens of a small vocabulary
    }
    levels = {name: annotator.annotate(some)["formal"] for name, some in texts.items()}
    return {
        "fitted": fitting.agreement(annotator, held_out),
        "classic": fitting.agreement(Annotator.shipped(classic=True), held_out),
        "level shares": {
            name: (np.bincount(of, minlength=4) / len(of)).round(3).tolist() for name, of in levels.items()
        },
    }


def recent_slang() -> dict[str, Any]:
    """A term is known if, standing alone, it moves the slang dial."""
    lines = (HERE / "slang_terms.tsv").read_text(encoding="utf-8").splitlines()
    rows = pl.read_csv("\n".join(line for line in lines if line[:1] != "#").encode(), separator="\t", quote_char=None)
    alone = annotator.annotate(rows["term"])
    return {
        "as slang": share(alone["slang"] > 0),
        "in its example sentence": share(annotator.annotate(rows["example"])["slang"] > 0),
        "on any dial": share(alone["slang"] + alone["abbrev"] + alone["emoji"] > 0),
        "missed": rows["term"].filter(alone["slang"] == 0).to_list(),
    }


def film_slang() -> dict[str, Any]:
    slang, others = (
        pl.read_csv(
            pinned_text(f"opensub-slang/slang_OpenSub{name}.tsv.gz").encode(), separator="\t", infer_schema=False
        )
        for name in ("", "_negatives")
    )
    slang = slang.filter(pl.col("ANNOTATOR_CONFIDENCE").cast(float) >= 2)
    proper = slang.filter(~pl.col("SLANG_TERM").str.to_lowercase().str.contains(NOT_SLANG))
    sets = {"slang sentences": proper, "with swearing and reductions": slang, "other sentences": others}
    return {name: share(annotator.annotate(rows["SENTENCE"])["slang"] > 0) for name, rows in sets.items()}


def false_alarms() -> dict[str, Any]:
    """On abstracts and speeches that were not looked at while the lists were written."""
    abstracts = pinned_texts(["scitldr/dev.jsonl.gz", "scitldr/test.jsonl.gz"])
    speeches = [
        row.text
        for row in read(pinned_file("sotu/sotu.tar.gz"), max_chars=10**6)
        if re.search(r"\d{3}[13579]_", row.where)
    ]
    sets = {
        "abstracts": abstracts,
        "their sentences": sentences(abstracts),
        "sentences of speeches": sentences(speeches),
    }
    levels = {name: annotator.annotate(texts) for name, texts in sets.items()}
    return {name: {"n": len(of), **{d: round((of[d] > 0).mean(), 4) for d in DIALS[:4]}} for name, of in levels.items()}


def normalisation() -> dict[str, Any]:
    """By token. Elongation: normalising only shortens runs. Abbreviation: it adds letters, beyond a final g."""
    marks: dict[str, list[tuple[bool, bool]]] = {"abbrev": [], "elong": []}
    for tweet in json.loads(pinned_text("lexnorm2015/train_data.json.gz")):
        evidence, start = annotator.measure(" ".join(tweet["input"])).evidence, 0
        for token, normal in zip(tweet["input"], tweet["output"], strict=True):
            typed, meant = (re.sub("[ ']", "", word.lower()) for word in (token, normal))
            squeezed, meant_squeezed = (re.sub(r"(.)\1+", r"\1", word) for word in (typed, meant))
            gold = {
                "elong": len(typed) > len(meant) and squeezed == meant_squeezed,
                "abbrev": len(squeezed) < len(meant_squeezed) and typed + "g" != meant,
            }
            for dial, pairs in marks.items():
                found = any(at.dial == dial and at.start < start + len(token) and start < at.end for at in evidence)
                pairs.append((found, gold[dial]))
            start += len(token) + 1
    return {
        dial: {"precision": share([g for f, g in pairs if f]), "recall": share([f for f, g in pairs if g])}
        for dial, pairs in marks.items()
    }


def _rate(work: Callable[[Any], object], texts: Sequence[str] | pl.Series) -> int:
    seconds = []
    for _ in range(3):
        annotator._tallier._describe_cached.cache_clear()  # or a repeat would know every token already
        start = time.process_time()
        work(texts)
        seconds.append(time.process_time() - start)
    return round(len(texts) / float(np.median(seconds)))


def speed() -> dict[str, Any]:
    """Distinct, uncleaned documents."""
    plain, found = PlainAnnotator(annotator), {}
    for name, files in {"SMS": CHAT["2015"], "Reddit": CHAT["2019"], "tweets": CHAT["2023"]}.items():
        texts = pinned_texts(files)
        few = sample(texts, 3000)
        assert [plain.levels(text) for text in few] == annotator.annotate(few).select(DIALS).rows()
        batch, by_hand = _rate(annotator.annotate, texts), _rate(lambda few: [plain.levels(text) for text in few], few)
        found[name] = {
            "documents": len(texts),
            "characters": round(texts.str.len_chars().mean()),
            "annotate": batch,
            "plain Python": by_hand,
            "ratio": round(batch / by_hand, 1),
            "measure": _rate(lambda few: [annotator.measure(text) for text in few], few[:1000]),
        }
    return found


if __name__ == "__main__":
    results = {}
    for part in (formality, recent_slang, film_slang, false_alarms, normalisation, speed):
        results[part.__name__] = part()
        print(part.__name__, *(f"  {name}: {value}" for name, value in results[part.__name__].items()), sep="\n")
    made_by = {"command": "python benchmarks/annotator.py", "annotator": annotator.digest, **software()}
    write_json(HERE.parent / "outputs/reference/results/annotator.json", {**results, "made_by": made_by})
