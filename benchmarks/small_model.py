"""What notebook 07 cannot measure of the shipped Llama. Each part adds to outputs/reference/results/small_model.json.

    python benchmarks/small_model.py errors     # plain errors: through llama.cpp, and on requests from other text
    python benchmarks/small_model.py sheet      # shuffle plain texts into a sheet, to which a blind reader adds `sense`
    python benchmarks/small_model.py ratings    # score the filled sheet

`errors` needs llama.cpp's llama-server on the path. tweet_requests.txt has the registers of 200 held-out documents of
the `reference` source list, which is mostly tweets with emoji.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from blind import Row, take_ratings, write_rows, write_sheet

from regdial import load
from regdial.decoding.sampling import PLAIN_TOKENS, UNGUARDED
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS, Register
from regdial.evaluation.metrics import Interval, interval
from regdial.evaluation.quality import strip_placeholders
from regdial.files import read_json, write_json
from regdial.model_lookup import RELEASED_BASE
from regdial.runs.folder import software

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "outputs/reference/results/small_model.json"
SHEET = ROOT / "outputs/small_model/sheet.jsonl"
SEEDS = 3
READ = 100  # texts of each way


def _registers(digits: Sequence[str]) -> list[Register]:
    return [Register(*map(int, levels)) for levels in digits]


def _held_out_samples() -> dict[str, list]:
    return read_json(RESULTS.with_name("scorecard.json"))["held_out"]["samples"]


def _error(requests: Sequence[Register], texts: Sequence[str]) -> Interval:
    annotator = Annotator.shipped()
    measured = annotator.registers(annotator.annotate(texts))
    return interval([misses / len(DIALS) for misses in map(reach.distance, requests, measured)])


def _write_plainly(writer: Writer, requests: Sequence[Register]) -> list[str]:
    return writer.write_all([("", request) for request in requests], UNGUARDED, seed=0, steering=None)


def _write_in_llama_cpp(writer: Writer, requests: Sequence[Register]) -> list[str]:
    sys.path.append(str(ROOT / "tests/support"))
    from llama_server import serving

    sampling = {"temperature": UNGUARDED.temperature, "top_k": UNGUARDED.top_k, "top_p": UNGUARDED.top_p, "min_p": 0}
    texts = []
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), "--model", "reference") as ask:
        for seed, request in enumerate(requests):
            prompt = writer.tokenizer.prefix(request)
            reply = ask("completion", prompt=prompt, n_predict=PLAIN_TOKENS, seed=seed, **sampling)
            texts.append(reply["content"])
    return texts


def errors() -> dict[str, Any]:
    writer = load("reference")
    held_out = _registers(_held_out_samples()["asked"]) * SEEDS
    of_tweets = _registers(Path(__file__).with_name("tweet_requests.txt").read_text(encoding="utf-8").split()) * SEEDS
    return {
        "llama_cpp": _error(held_out, _write_in_llama_cpp(writer, held_out)),
        "tweet_requests": _error(of_tweets, _write_plainly(writer, of_tweets)),
        "held_out_by_released_model": _error(held_out, _write_plainly(load(RELEASED_BASE), held_out)),
    }


def _readings() -> list[Row]:
    """A text that copies from the training data, or is unsafe, is not stored; it is read as an empty one."""
    samples = _held_out_samples()
    step = len(samples["asked"]) // READ
    ways = {way: samples[way][::step] for way in ("plain", "before")}
    ways["released model"] = _write_plainly(load(RELEASED_BASE), _registers(samples["asked"][::step]))
    return [{"way": way, "text": strip_placeholders(text or "")} for way, texts in ways.items() for text in texts]


def sheet() -> dict[str, Any]:
    SHEET.parent.mkdir(parents=True, exist_ok=True)
    write_sheet(SHEET, _readings(), lambda row: {"text": row["text"]})
    return {}


def ratings() -> dict[str, Any]:
    rows = _readings()
    take_ratings(SHEET, rows, ["sense"])
    write_rows(RESULTS.with_name("sense.jsonl"), [row for row in rows if row["way"] != "released model"])
    ways = dict.fromkeys(row["way"] for row in rows)
    return {way: interval([row["sense"] for row in rows if row["way"] == way]) for way in ways}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, sheet, ratings)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    name = parser.parse_args().part
    if figures := parts[name]():
        print(json.dumps(figures, indent=1))
        earlier = read_json(RESULTS) if RESULTS.exists() else {}
        write_json(RESULTS, earlier | {name: figures | {"made_by": software()}})
