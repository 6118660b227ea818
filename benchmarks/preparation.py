"""How fast Hub rows stream, and what the measured rates make of preparing `125m`. Needs REGDIAL_MIRROR.

A loopback Hub serves the `hub` source list, filled with public text of the same kinds. Speeches, news and abstracts in
documents of 4,000 characters stand in for web pages. Every time is processor time, in one process, the server's
included. The forecast divides by four only the work that runs on every core, and leaves out transfers.
"""

import json
import os
import pkgutil
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from fake_datasets import DatasetHub, hub_list, point_clients_at, reddit

from regdial.corpus import build, sources
from regdial.dials.annotator import Annotator
from regdial.dials.labelling import label_corpus
from regdial.dials.usage import CHAT, pinned_texts
from regdial.files import files_under, write_json
from regdial.reading import hub
from regdial.reading.downloads import pinned_file
from regdial.reading.messages import Reading
from regdial.runs.folder import Run, software
from regdial.settings import PROFILES
from regdial.tokens import copies, mixture, shards
from regdial.tokens.tokenizer import Tokenizer

DOCUMENTS = 25_000
PAGE_CHARS = 4000
CORES = 4
FULL = PROFILES["125m"].documents
seconds: Counter[tuple[str, bool]] = Counter()  # at full size, by step and by whether it runs on every core


def web_pages() -> list[str]:
    """Abstracts, news and speeches, joined and cut into documents of a web page's length."""
    prose = pinned_texts(["scitldr/train.jsonl.gz"]).to_list()
    for name in ("onestopenglish", "sotu"):
        with tarfile.open(pinned_file(f"{name}/{name}.tar.gz")) as tar:
            prose += [file.read().decode(errors="replace") for file in map(tar.extractfile, tar) if file]
    pages = []
    page = ""
    for text in prose:
        for sentence in text.split(". "):
            page += f"{sentence}. "
            if len(page) >= PAGE_CHARS:
                pages.append(page)
                page = ""
    return pages


def stand_ins() -> dict[str, list[str]]:
    """Public text for each source of the `hub` list."""
    tweets = pinned_texts(CHAT["2023"]).shuffle(0).to_list()
    comments = pinned_texts(CHAT["2019"]).shuffle(0).to_list()
    messages = pinned_texts(CHAT["2015"]).to_list()
    long_comments = [" ".join(comments[start : start + 3]) for start in range(0, 39_000, 3)]
    return {
        "soda": comments[39_000:41_000],
        "discord": comments[41_000:46_000],
        "youtube": comments[46_000:],
        "twitter": tweets,
        "twitch": messages[:5000],
        "hinglish": messages[5000:6000],
        "fineweb-edu": web_pages(),
        "reddit": long_comments[:9000],
        "recent-reddit": long_comments[9000:],
    }


def row_rates(served: DatasetHub, tweets: list[str]) -> dict[str, int]:
    table = pl.DataFrame({"body": tweets, "author": "kim", "date": "2025-01-15 00:54:55"})
    formats = {
        "parquet of 21 columns": ("::gaming", reddit([text for text in tweets for _ in range(3)], 1)),
        "csv": ("", {"a.csv": table.write_csv().encode()}),
        "json lines": ("", {"a.jsonl": table.write_ndjson().encode()}),
    }
    rates = {}
    for number, (name, (split, files)) in enumerate(formats.items()):
        served.publish(f"me/rows{number}", files)
        dataset = hub.Dataset.parse(f"hf:me/rows{number}{split}@{served.heads[f'me/rows{number}']}")
        next(hub.piece_messages(dataset, 0, Reading("body")))  # the imports and the listing of files happen only once
        began = time.process_time()
        count = sum(1 for _ in hub.piece_messages(dataset, 0, Reading("body")))
        rates[name] = round(count / (time.process_time() - began))
    return rates


@contextmanager
def step(name: str, scale: float, parallel: bool) -> Iterator[None]:
    """Add the block's time, less that of the steps inside it."""
    began = time.process_time()
    timed_before = seconds.total()
    yield
    at_full_size = (time.process_time() - began) * scale
    inner_steps = seconds.total() - timed_before
    seconds[name, parallel] += at_full_size - inner_steps


@contextmanager
def step_within(owner: object, function: str, name: str, scale: float, parallel: bool) -> Iterator[None]:
    """Time every call of `owner.function` as a step of its own."""
    timed = step(name, scale, parallel)(getattr(owner, function))
    with patch.object(owner, function, timed):
        yield


def prepare(home: Path) -> dict[str, float]:
    """Time the steps of notebooks 01, 03 and 04, and return the gigabytes of what they write at full size."""
    build.build(Run.open("125m", home / "warm", overrides={"documents": 400, "held_out": 0.1, "workers": 1}))
    run = Run.open("125m", home / "run", overrides={"documents": DOCUMENTS, "held_out": 0.002, "workers": 1})
    sources.parts(run)
    scale = FULL / DOCUMENTS
    sizes = {}

    def weigh(name: str, path: Path) -> None:
        sizes[name] = sum(file.stat().st_size for file in files_under(path)) * scale / 1e9

    with (
        step("01 read, sift and write", scale, True),
        step_within(build, "find_repeats", "01 find repeats", scale, False),
        patch.object(build, "remove", lambda work: weigh("parts of 01", work)),
    ):
        read = build.build(run)["read"]
    assert read == DOCUMENTS, f"the stand-ins gave only {read} documents"
    annotator = Annotator.shipped()
    annotator.save(run / "annotator")
    with step("03 measure", scale, True):
        label_corpus(run)

    parts = files_under(run / "annotated")
    real = pl.concat(mixture.sample_documents(parts, held_out=False, share=1))
    repeats = mixture.level_repeats(mixture.level_support(real.lazy()), run.settings.max_repeats)
    sampled = copies.MOST_SOURCES / len(real)
    half = real.gather_every(2)
    with step("04 copies", 2 * sampled, False):
        rewritten = copies.copies(half, run.settings.rewrite_share, annotator, 0)
    with step("04 tokenizer", sampled, False):
        texts = (text[:2000] for part in (mixture.repeated(real, repeats), rewritten) for text in part["text"])
        tokenizer = Tokenizer.train(texts, run.settings.vocab_size)
    held_out = pl.concat(mixture.sample_documents(parts, held_out=True, share=1))
    with step("04 encode and pack", scale, True):
        shards.write_shards(parts, held_out, repeats, tokenizer, run.settings, run / "shards", {})
    for name in ("corpus", "annotated", "shards"):
        weigh(name, run / name)
    return sizes | {"text": real["text"].str.len_bytes().sum() * scale / 1e9}


def main(home: Path, served: DatasetHub) -> None:
    def assign(name: str, value: object) -> None:
        module, _, attribute = name.rpartition(".")
        setattr(pkgutil.resolve_name(module), attribute, value)

    point_clients_at(served.url, home / "hf", assign)
    texts = stand_ins()
    rates = row_rates(served, texts["twitter"][:60_000])
    for repo, files in hub_list(texts | {"twitter": texts["twitter"][:10_000]}, shards=1).items():
        served.publish(repo, files)
    gigabytes = prepare(home)
    parallel_seconds = sum(spent for (_, parallel), spent in seconds.items() if parallel)
    serial_seconds = seconds.total() - parallel_seconds
    result = {
        "rows_per_cpu_second": rates,
        "core_hours": {name: round(spent / 3600, 2) for (name, _), spent in seconds.items()},
        "hours_on_four_cores": round((serial_seconds + parallel_seconds / CORES) / 3600, 2),
        "gigabytes": {name: round(size, 1) for name, size in gigabytes.items()},
    }
    print(json.dumps(result, indent=1))
    write_json(Path("outputs/reference/results/preparation.json"), result | {"made_by": software()})


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, closing(DatasetHub()) as loopback:
        main(Path(scratch), loopback)
