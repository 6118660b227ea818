"""Accuracy and speed of the shipped annotator. Needs REGDIAL_MIRROR; writes outputs/reference/results/annotator.json.

POLARS_MAX_THREADS=1 is set here, and speeds are documents per second of processor time.

The recent terms are model-written, like the lexicon, so a list from people would probably score lower. lexnorm2015
leaves "ahhh" unmarked and marks "soo", which explains most of the elongation errors.
"""

import os

os.environ.update(POLARS_MAX_THREADS="1", OMP_NUM_THREADS="1")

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
from regdial.tone.audience import sample

HERE = Path(__file__).parent
NOT_SLANG = (  # swearing and everyday reductions
    r"fuck|shit|damn|asshole|arsehole|bitch|bastard|crap|piss|dick|cunt|pussy|prick|\b(?:cock|hell|ass|asses|gonna|wanna"
    r"|gotta|kinda|sorta|dunno|lemme|gimme|outta|ain't|y'all|ya|yeah|yea|yep|yup|nah|nope|ok|okay|cause|em)\b"
)
annotator = Annotator.shipped()


def share(hits: Sequence[bool] | pl.Series) -> dict[str, Any]:
    """Give the share of true values, with its 95% Wilson interval."""
    n = len(hits)
    p = float(np.mean(np.asarray(hits)))
    z = 1.96
    middle = p + z * z / (2 * n)
    half_width = z * (p * (1 - p) / n + z * z / (4 * n * n)) ** 0.5
    interval = [round(end / (1 + z * z / n), 4) for end in (middle - half_width, middle + half_width)]
    return {"share": round(p, 4), "interval": interval, "n": n}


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
    level_shares = {}
    for name, some in texts.items():
        counts = np.bincount(annotator.annotate(some)["formal"], minlength=4)
        level_shares[name] = (counts / len(some)).round(3).tolist()
    return {
        "fitted": fitting.agreement(annotator, held_out),
        "classic": fitting.agreement(Annotator.shipped(classic=True), held_out),
        "level shares": level_shares,
    }


def recent_slang() -> dict[str, Any]:
    """A term is known if, standing alone, it moves the slang dial."""
    lines = (HERE / "slang_terms.tsv").read_text(encoding="utf-8").splitlines()
    table = "\n".join(line for line in lines if not line.startswith("#"))
    rows = pl.read_csv(table.encode(), separator="\t", quote_char=None)
    alone = annotator.annotate(rows["term"])
    return {
        "as slang": share(alone["slang"] > 0),
        "in its example sentence": share(annotator.annotate(rows["example"])["slang"] > 0),
        "on any dial": share(alone["slang"] + alone["abbrev"] + alone["emoji"] > 0),
        "missed": rows["term"].filter(alone["slang"] == 0).to_list(),
    }


def read_pinned_table(name: str) -> pl.DataFrame:
    return pl.read_csv(pinned_text(name).encode(), separator="\t", infer_schema=False)


def film_slang() -> dict[str, Any]:
    slang = read_pinned_table("opensub-slang/slang_OpenSub.tsv.gz")
    others = read_pinned_table("opensub-slang/slang_OpenSub_negatives.tsv.gz")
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
    results = {}
    for name, texts in sets.items():
        levels = annotator.annotate(texts)
        alarm_rates = {dial: round((levels[dial] > 0).mean(), 4) for dial in DIALS if dial != "formal"}
        results[name] = {"n": len(levels), **alarm_rates}
    return results


def gold_marks(token: str, normalised: str) -> dict[str, bool]:
    """A token is elongated if normalising only shortens runs, and abbreviated if it adds letters beyond a final g."""
    typed = re.sub("[ ']", "", token.lower())
    meant = re.sub("[ ']", "", normalised.lower())
    typed_squeezed = re.sub(r"(.)\1+", r"\1", typed)
    meant_squeezed = re.sub(r"(.)\1+", r"\1", meant)
    return {
        "elong": len(typed) > len(meant) and typed_squeezed == meant_squeezed,
        "abbrev": len(typed_squeezed) < len(meant_squeezed) and typed + "g" != meant,
    }


def normalisation() -> dict[str, Any]:
    """Find precision and recall by token, against tweets that people normalised."""
    marks: dict[str, list[tuple[bool, bool]]] = {"abbrev": [], "elong": []}
    for tweet in json.loads(pinned_text("lexnorm2015/train_data.json.gz")):
        evidence = annotator.measure(" ".join(tweet["input"])).evidence
        start = 0
        for token, normalised in zip(tweet["input"], tweet["output"], strict=True):
            end = start + len(token)
            moved = {span.dial for span in evidence if span.start < end and start < span.end}
            for dial, gold in gold_marks(token, normalised).items():
                marks[dial].append((dial in moved, gold))
            start = end + 1
    return {
        dial: {
            "precision": share([gold for found, gold in pairs if found]),
            "recall": share([found for found, gold in pairs if gold]),
        }
        for dial, pairs in marks.items()
    }


def documents_per_second(work: Callable[[Any], object], texts: Sequence[str] | pl.Series) -> int:
    seconds = []
    for _ in range(3):
        annotator._tallier._describe_cached.cache_clear()  # or a repeat would know every token already
        start = time.process_time()
        work(texts)
        seconds.append(time.process_time() - start)
    return round(len(texts) / float(np.median(seconds)))


def speed() -> dict[str, Any]:
    """Time the annotator on distinct, uncleaned documents."""
    plain = PlainAnnotator(annotator)
    results = {}
    for name, files in {"SMS": CHAT["2015"], "Reddit": CHAT["2019"], "tweets": CHAT["2023"]}.items():
        texts = pinned_texts(files)
        few = sample(texts, 3000)
        assert [plain.levels(text) for text in few] == annotator.annotate(few).select(DIALS).rows()
        batch_speed = documents_per_second(annotator.annotate, texts)
        plain_speed = documents_per_second(lambda some: [plain.levels(text) for text in some], few)
        results[name] = {
            "documents": len(texts),
            "characters": round(texts.str.len_chars().mean()),
            "annotate": batch_speed,
            "plain Python": plain_speed,
            "ratio": round(batch_speed / plain_speed, 1),
            "measure": documents_per_second(lambda some: [annotator.measure(text) for text in some], few[:1000]),
        }
    return results


if __name__ == "__main__":
    results = {}
    for part in (formality, recent_slang, film_slang, false_alarms, normalisation, speed):
        results[part.__name__] = part()
        print(part.__name__, *(f"  {name}: {value}" for name, value in results[part.__name__].items()), sep="\n")
    made_by = {"command": "python benchmarks/annotator.py", "annotator": annotator.digest, **software()}
    write_json(HERE.parent / "outputs/reference/results/annotator.json", {**results, "made_by": made_by})
