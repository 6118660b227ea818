"""Time every feature through every interface, on real messages. Needs REGDIAL_MIRROR, and about five idle minutes.

    python benchmarks/features.py                 # writes outputs/reference/results/features.json
    python benchmarks/features.py text small      # only these parts; `tuned` needs the tuned model's download

A command is timed from a cold start. Python, the server and the widgets' callbacks have had one message before. An
interface that takes one message at a time is stopped after a few seconds, and its row says how many it got through.
The messages are tweets, Reddit comments, text messages and IRC lines. The million has each about two and a half times.
"""

import argparse
import gzip
import html
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr
from functools import partial
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import feature_cases
import psutil
from feature_cases import Batch, Case, Messages

from regdial import Audience
from regdial.files import read_json, write_json
from regdial.reading.messages import Reading
from regdial.reading.readers import read_messages
from regdial.runs.folder import software

RESULTS = Path(__file__).resolve().parents[1] / "outputs/reference/results/features.json"
# Each part's cases, and the seconds after which one that takes a message at a time is stopped.
PARTS = {
    "text": (feature_cases.text_cases, 1.5),
    "small": (feature_cases.small_model_cases, 2),
    "tuned": (feature_cases.tuned_model_cases, 4),
}
FIRST = "honestly i think its fine, see u at the usual place tmrw"  # the one message, model-written
WARM_UP = "lol ok that works for me, what time r we meeting"


def _read_texts(path: Path, column: str = "") -> list[str]:
    return [message.text for message in read_messages(path, Reading(column, quiet=True))]


def real_texts(mirror: Path) -> list[str]:
    """In a seeded order."""
    texts = _read_texts(mirror / "tweets-with-emoji") + _read_texts(mirror / "ubuntu-irc")
    with gzip.open(mirror / "goemotions/train.tsv.gz", "rt", encoding="utf-8") as rows:
        texts += [row.partition("\t")[0] for row in rows]
    phones = gzip.decompress((mirror / "nus-sms/smsCorpus_en_2015.03.09_all.xml.gz").read_bytes()).decode()
    texts += map(html.unescape, re.findall(r"<text>([^<]+)</text>", phones))
    Random(0).shuffle(texts)
    return texts


def _processor_seconds() -> float:
    """Of this process and its children, whether or not they have ended."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [own, *own.children()])


def _timed(work: Callable[[], int]) -> dict[str, Any]:
    """`work` returns how many messages it got through."""
    processor_before = _processor_seconds()
    started = time.perf_counter()
    count = work()
    seconds = time.perf_counter() - started
    return {"messages": count, "seconds": seconds, "processor_seconds": _processor_seconds() - processor_before}


def _work_through(case: Case, messages: Messages, most_seconds: float) -> int:
    if isinstance(case, Batch):
        case.work(messages)
        return len(messages.texts)
    deadline = time.perf_counter() + most_seconds
    for done, text in enumerate(messages.texts, 1):
        case.work(text)
        if time.perf_counter() > deadline:
            return done
    return len(messages.texts)


def time_case(case: Case, by_size: dict[int, Messages], most_seconds: float) -> Iterator[dict[str, Any]]:
    with redirect_stderr(StringIO()):  # notices and progress bars
        if case.interface != "command" and 1 in case.sizes:
            _work_through(case, Messages([WARM_UP], "warm-up"), most_seconds)
        for size in sorted(by_size.keys() & case.sizes):
            timing = _timed(partial(_work_through, case, by_size[size], most_seconds))
            yield {"feature": case.feature, "interface": case.interface, **timing}


def format_row(row: dict[str, Any]) -> str:
    rate = row["messages"] / row["seconds"]
    numbers = f"{row['messages']:>10,}{row['seconds']:>10.3f}{row['processor_seconds']:>11.2f}{rate:>12,.1f}"
    return f"{row['feature']:<31}{row['interface']:<17}{numbers}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", metavar="PART", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    about = "leave out the sizes above N, which is 10000 or more, and write nothing"
    parser.add_argument("--most", metavar="N", type=int, default=10**6, help=about)
    args = parser.parse_args()
    texts = real_texts(Path(os.environ["REGDIAL_MIRROR"]).resolve())
    sizes = [size for size in {*feature_cases.FEW_DOZEN, *feature_cases.MILLION} if 1 < size <= args.most]
    results = read_json(RESULTS) if RESULTS.exists() else {}
    print(f"{'feature':<31}{'interface':<17}{'messages':>10}{'seconds':>10}{'processor':>11}{'a second':>12}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Audience(texts[-5000:]).save(feature_cases.AUDIENCE)
        by_size = {size: Messages(list(islice(cycle(texts), size)), str(size)) for size in sizes}
        by_size[1] = Messages([FIRST], "one")
        for part in args.parts:
            list_cases, most_seconds = PARTS[part]
            rows = []
            for case in list_cases():
                for row in time_case(case, by_size, most_seconds):
                    print(format_row(row), flush=True)
                    rows.append(row)
            results[part] = {"rows": rows, "made_by": {"command": "python benchmarks/features.py", **software()}}
    if args.most == parser.get_default("most"):
        write_json(RESULTS, results)


if __name__ == "__main__":
    main()
