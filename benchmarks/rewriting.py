"""The tuned model on real messages, beside its peer. Each part adds to outputs/reference/results/rewriting.json.

    python benchmarks/rewriting.py peer       # the peer's rewrites; it resumes
    python benchmarks/rewriting.py ours       # our rewrites and replies
    python benchmarks/rewriting.py sheet      # shuffle all of those into sheets for a blind reader
    python benchmarks/rewriting.py ratings    # score the filled sheets
    python benchmarks/rewriting.py speed      # both, taking turns, on an idle machine
    python benchmarks/rewriting.py meaning    # the meaning check against people's ratings

All need REGDIAL_MIRROR, and `peer` and `speed` need what peer.py does. The texts stay in outputs/rewriting/, since they
are close to the corpora's own. The ratings are stored with each message's file and row.
"""

import argparse
import json
import os
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import polars as pl
from blind import Row, read_rows, take_ratings, write_rows, write_sheet
from real_messages import Message, real_messages
from scipy.stats import bootstrap, spearmanr

from regdial.decoding.completions import write_all
from regdial.decoding.sampling import Sampling
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS
from regdial.dials.words import token_pattern
from regdial.evaluation.metrics import interval
from regdial.files import read_json, write_json
from regdial.rewriting import loading
from regdial.rewriting.fluent import NUCLEUS, Fluent
from regdial.rewriting.jobs import Job
from regdial.runs.folder import software
from regdial.status import with_progress

RESULTS = Path("outputs/reference/results/rewriting.json")
RATINGS = RESULTS.with_name("rewrites.jsonl")
WORK = Path("outputs/rewriting")
REPLIES = 100
TIMED_ALONE = 20
TIMED_TOGETHER = 48
PEER_SLOTS = 8
RATED_PAIRS = 1000
REWRITE_QUESTIONS = ("same_meaning", "would_send")


def _row(message: Message, way: str, text: str) -> Row:
    annotator = Annotator.shipped()
    missed = reach.distance(PRESETS[message.preset], annotator.measure(text).levels)
    source_is_hasty = annotator.measure(message.text).levels.formal == 0
    return {
        "way": way,
        "file": message.file,
        "row": message.row,
        "preset": message.preset,
        "hasty_to_plain": source_is_hasty and message.preset in ("formal", "neutral"),
        "error": missed / len(annotator.dials),
        "source": message.text,
        "text": text,
    }


def _commonest_addition(rows: list[Row]) -> dict[str, Any]:
    """The word or emoji that is added to the most `online` texts."""
    online = [row for row in rows if row["preset"] == "online"]
    added: Counter[str] = Counter()
    for row in online:
        before, after = (set(token_pattern().findall(row[key].lower())) for key in ("source", "text"))
        added.update(token for token in after - before if not re.fullmatch(r"[!-/:-@]", token))
    token, count = added.most_common(1)[0]
    return {"token": token, "share": count / len(online)}


def _by_preset(rows: list[Row], key: str) -> dict[str, float]:
    return {preset: mean(row[key] for row in rows if row["preset"] == preset) for preset in PRESETS}


def _register_figures(rows: list[Row]) -> dict[str, Any]:
    return {
        "error": interval([row["error"] for row in rows]),
        "error_by_preset": _by_preset(rows, "error"),
        "commonest_addition": _commonest_addition(rows),
    }


def peer() -> dict[str, Any]:
    from peer import Peer

    rows = read_rows(WORK / "peer.jsonl")
    model = Peer(PEER_SLOTS)
    waiting = real_messages()[len(rows) :]
    with ThreadPoolExecutor(PEER_SLOTS) as pool:
        texts = pool.map(lambda message: model.rewrite(message.text, message.preset), waiting)
        for message, text in zip(with_progress(waiting, "asking the peer"), texts, strict=True):
            rows.append(_row(message, "peer", text))
            write_rows(WORK / "peer.jsonl", rows)
    return _register_figures(rows)


def _jobs(messages: list[Message]) -> list[Job]:
    return [Job(message.text, PRESETS[message.preset]) for message in messages]


def _replies(messages: list[Message]) -> list[Row]:
    """As `regdial chat` writes them."""
    fluent = Fluent.load()
    sampling = Sampling(temperature=0.7, top_p=NUCLEUS)
    completions = [
        fluent.reply([{"role": "user", "content": message.text}], PRESETS[message.preset], sampling, seed)
        for seed, message in enumerate(messages)
    ]
    write_all(fluent.decoder, fluent.tokenizer, completions)
    return [_row(message, "reply", one.text) for message, one in zip(messages, completions, strict=True)]


def ours() -> dict[str, Any]:
    messages = real_messages()
    results = loading.load_rewriter().rewrite_all(_jobs(messages))
    rows = []
    for message, result in zip(messages, results, strict=True):
        rows.append(_row(message, "ours", result.text) | {"passed": result.kept.ok})
    write_rows(WORK / "ours.jsonl", rows)
    replies = _replies(messages[:REPLIES])
    write_rows(WORK / "replies.jsonl", replies)
    quick = loading.load_rewriter(quick=True).rewrite_all(_jobs(messages))
    return _register_figures(rows) | {
        "passed": interval([row["passed"] for row in rows]),
        "reply_error": interval([row["error"] for row in replies]),
        "quick_error": interval(
            [_row(message, "", text)["error"] for message, text in zip(messages, quick, strict=True)]
        ),
        "copy_error": interval([_row(message, "", message.text)["error"] for message in messages]),
    }


def _rewrites() -> list[Row]:
    return read_rows(WORK / "ours.jsonl") + read_rows(WORK / "peer.jsonl")


def sheet() -> dict[str, Any]:
    """The reader adds `same_meaning` and `would_send` to each rewrite, and `usable` to each reply."""

    def without_its_way(row: Row) -> Row:
        return {key: row[key] for key in ("source", "preset", "text")}

    write_sheet(WORK / "rewrites-sheet.jsonl", _rewrites(), without_its_way)
    write_sheet(WORK / "replies-sheet.jsonl", read_rows(WORK / "replies.jsonl"), without_its_way)
    return {}


def ratings() -> dict[str, Any]:
    rewrites = _rewrites()
    replies = read_rows(WORK / "replies.jsonl")
    take_ratings(WORK / "rewrites-sheet.jsonl", rewrites, REWRITE_QUESTIONS)
    take_ratings(WORK / "replies-sheet.jsonl", replies, ["usable"])
    without_texts = [{key: row[key] for key in row if key not in ("source", "text")} for row in rewrites + replies]
    write_rows(RATINGS, without_texts)
    figures: dict[str, Any] = {"replies_usable": interval([row["usable"] for row in replies])}
    for way in ("ours", "peer"):
        rows = [row for row in rewrites if row["way"] == way]
        hasty = [row["would_send"] for row in rows if row["hasty_to_plain"]]
        figures[way] = {question: interval([row[question] for row in rows]) for question in REWRITE_QUESTIONS}
        figures[way]["would_send_by_preset"] = _by_preset(rows, "would_send")
        figures[way]["hasty_to_plain"] = interval(hasty) | {"messages": len(hasty)}
    return figures


def speed() -> dict[str, Any]:
    """Once loaded: seconds for one message at a time, and messages a second from a file."""
    from peer import Peer

    messages = real_messages()
    rewriter = loading.load_rewriter()
    model = Peer()
    ways = {"ours": rewriter.rewrite, "peer": model.rewrite}
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    for message in messages[: TIMED_ALONE + 1]:
        for way, rewrite in ways.items():
            started = time.perf_counter()
            rewrite(message.text, message.preset)
            seconds[way].append(time.perf_counter() - started)
    figures = {way: {"median_seconds": median(own[1:]), "mean_seconds": mean(own[1:])} for way, own in seconds.items()}

    together = messages[-TIMED_TOGETHER:]
    started = time.perf_counter()
    rewriter.rewrite_all(_jobs(together))
    figures["ours"]["messages_a_second"] = len(together) / (time.perf_counter() - started)
    del ways, rewrite, model
    batching_model = Peer(PEER_SLOTS)
    with ThreadPoolExecutor(PEER_SLOTS) as pool:
        started = time.perf_counter()
        list(pool.map(lambda message: batching_model.rewrite(message.text, message.preset), together))
        figures["peer"]["messages_a_second"] = len(together) / (time.perf_counter() - started)
    return figures


def _spearman(ours: np.ndarray, people: np.ndarray) -> dict[str, float]:
    options: dict[str, Any] = {"paired": True, "n_resamples": 500, "method": "percentile", "rng": 0}
    low, high = bootstrap((ours, people), lambda *both: spearmanr(*both).statistic, **options).confidence_interval
    return {"mean": spearmanr(ours, people).statistic, "low": low, "high": high}


def meaning() -> dict[str, Any]:
    """On a seeded sample of the odd rows of SGDD-TST. Even rows served to choose the entailment model."""
    table = pl.read_csv(Path(os.environ["REGDIAL_MIRROR"], "sgdd-tst/SGDD-TST.csv.gz"))
    table = table.gather_every(2, offset=1).sample(RATED_PAIRS, seed=0)
    sources = table["INPUT:text_first"].to_list()
    rewrites = table["INPUT:text_second"].to_list()
    people = table["average"].to_numpy()
    check = loading.meaning_check()
    scores = check.scores(sources, rewrites)
    vetoed = np.array([bool(check.veto(*pair)) for pair in zip(sources, rewrites, strict=True)])
    rated_the_same = (table["OUTPUT:result"] == "OK").to_numpy()
    return {
        "pairs": len(table),
        "spearman": _spearman(scores, people),
        "spearman_with_vetoes_as_0": _spearman(np.where(vetoed, 0, scores), people),
        "vetoed": vetoed.mean(),
        "vetoed_of_those_rated_the_same": vetoed[rated_the_same].mean(),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, ours, sheet, ratings, speed, meaning)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    name = parser.parse_args().part
    WORK.mkdir(parents=True, exist_ok=True)
    if figures := parts[name]():
        print(json.dumps(figures, indent=1))
        earlier = read_json(RESULTS) if RESULTS.exists() else {}
        write_json(RESULTS, earlier | {name: figures | {"made_by": software()}})
