"""Time and memory of a corpus build at two sizes, and its rate against datatrove's on the same tweets and cores.

Give the Python of an environment that has `datatrove[processing]` and `orjson`; without one that part is left out.
Times are of whole processes, start-up included. Memory is the peak of the resident sizes of a job's processes, summed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from regdial.files import write_json
from regdial.reading.downloads import pinned_file
from regdial.reading.readers import read
from regdial.runs.folder import software

EMOJI = ("eyes", "face_with_tears_of_joy", "fire", "loudly_crying_face", "melting_face", "skull", "thinking_face")
BUILD = """import sys; from regdial.corpus.build import build; from regdial.runs.folder import Run
build(Run.open(out=sys.argv[2], data=sys.argv[1]))"""
CORES = os.cpu_count() or 1


def save(path: Path, texts: Iterable[str]) -> Path:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    return path


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(name: str, documents: int, *command: object) -> dict[str, float]:
    started = time.perf_counter()
    used = children_cpu_seconds()
    peak = 0
    with tempfile.TemporaryFile() as log:
        job = psutil.Popen([str(word) for word in command], stdout=log, stderr=subprocess.STDOUT)
        while job.poll() is None:
            with suppress(psutil.Error):
                processes = [job, *job.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.05)
        if job.returncode:
            log.seek(0)
            sys.exit(log.read()[-2000:].decode(errors="replace"))
    seconds = time.perf_counter() - started
    cpu = children_cpu_seconds() - used
    figures = {"seconds": seconds, "cpu_seconds": cpu, "per_second": documents / seconds, "megabytes": peak / 1e6}
    print(f"{name:<10}{documents:>10,} documents", *(f"{key} {value:,.1f}" for key, value in figures.items()), sep="  ")
    return {"documents": documents} | {key: round(value, 1) for key, value in figures.items()}


def main(folder: Path, peer: list[str]) -> dict[str, object]:
    tweets = [row.text for name in EMOJI for row in read(pinned_file(f"tweets-with-emoji/{name}.csv.gz"))]
    rng = random.Random(0)
    tweet_words = [tweet.split(" ") for tweet in tweets]

    def splice_two() -> str:  # new documents without end, so that the index of repeats has to grow
        head, tail = rng.choices(tweet_words, k=2)
        return " ".join(head[: len(head) // 2 + 1] + tail[len(tail) // 2 :])

    result = {}
    for name, count in (("small", 150_000), ("large", 1_500_000)):
        file = save(folder / f"{name}.jsonl", (splice_two() for _ in range(count)))
        result[name] = measure(name, count, sys.executable, "-c", BUILD, file, folder / name)
    ratios = {key: result["large"][key] / result["small"][key] for key in ("seconds", "megabytes")}
    if peer:
        for core in range(CORES):  # datatrove shares work out by file
            data = save(folder / "tweets" / f"{core}.jsonl", tweets[core::CORES]).parent
        script = Path(__file__).with_name("corpus_datatrove.py")
        result["regdial"] = measure("regdial", len(tweets), sys.executable, "-c", BUILD, data, folder / "ours")
        result["datatrove"] = measure("datatrove", len(tweets), peer[0], script, data, folder / "theirs", CORES)
        ratios["rate_over_datatrove"] = result["datatrove"]["seconds"] / result["regdial"]["seconds"]
    print("Ratios:", *(f"{key} {value:.2f}" for key, value in ratios.items()), sep="  ")
    return {**result, "ratios": {key: round(value, 2) for key, value in ratios.items()}}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        result = main(Path(scratch), sys.argv[1:])
    result["made_by"] = {"command": "python benchmarks/corpus_speed.py DATATROVE_PYTHON", **software()}
    write_json(Path(__file__).parents[1] / "outputs/reference/results/corpus_speed.json", result)
