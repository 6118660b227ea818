"""The fluent model's and the server's figures. Each part adds its own to outputs/reference/results/serving.json.

python benchmarks/serving.py facts    # easy questions, answered in each preset
python benchmarks/serving.py say      # the register error of continuations
python benchmarks/serving.py start    # seconds from a command to its first text, and its memory
python benchmarks/serving.py load     # the server's first word, and many clients at once against one
python benchmarks/serving.py loss     # the tuned model's loss in 8 bits and in fp32
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import numpy as np
import psutil
import requests

from regdial import evaluation, measure
from regdial.decoding.completions import write_all
from regdial.decoding.engines import open_decoder
from regdial.decoding.sampling import Sampling
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS, PRESETS
from regdial.evaluation.metrics import interval
from regdial.files import read_json, write_json
from regdial.rewriting import loading
from regdial.rewriting.fluent import Fluent
from regdial.rewriting.prompts import ADAPTER
from regdial.rewriting.sets import TIDY_SETS, read_sets
from regdial.runs.folder import software

RESULTS = Path("outputs/reference/results/serving.json")
COMMAND = [sys.executable, "-m", "regdial"]
REPEATS = 3
CLIENTS = 16
LOAD_SECONDS = 30
Figures = dict[str, Any]


def _table(name: str) -> list[list[str]]:
    lines = Path(evaluation.__file__).with_name(name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def _messages() -> list[str]:
    """Model-written, and not among those that the tuned model learned from."""
    return [one.versions[1] for one in read_sets([TIDY_SETS / "everyday.jsonl"], Annotator.shipped())]


def _error(preset: str, text: str) -> float:
    return reach.distance(PRESETS[preset], measure(text).levels) / len(DIALS)


def facts() -> Figures:
    fluent = Fluent.load()
    cases = [(preset, question, answer) for question, answer in _table("facts.tsv") for preset in PRESETS]
    replies = [
        fluent.reply([{"role": "user", "content": question}], PRESETS[preset], Sampling(temperature=0), 0)
        for preset, question, _ in cases
    ]
    write_all(fluent.decoder, fluent.tokenizer, replies)
    wrong = []
    for (preset, question, answer), reply in zip(cases, replies, strict=True):
        if not re.search(rf"\b(?:{answer})", reply.text, re.IGNORECASE):
            wrong.append({"preset": preset, "question": question, "reply": reply.text})
    errors = [_error(case[0], reply.text) for case, reply in zip(cases, replies, strict=True)]
    return {"asked": len(cases), "wrong": wrong, "error": interval(errors)}


def say() -> Figures:
    """Each of the evaluation's prompts in its own preset, as a user would ask."""
    cases = _table("prompts.tsv")
    texts = Fluent.load().write_all([(prompt, PRESETS[preset]) for preset, prompt in cases], seed=0)
    errors = [_error(preset, text) for (preset, _), text in zip(cases, texts, strict=True)]
    return {"error": interval(errors), "texts": [prompt + text for (_, prompt), text in zip(cases, texts, strict=True)]}


def _first_text(words: list[str]) -> tuple[float, float]:
    """Seconds until the command prints anything, and its megabytes of memory then."""
    started = time.perf_counter()
    with psutil.Popen([*COMMAND, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"What is the capital of Japan?\n")
        assert process.stdout.read(1), f"`regdial {words[0]}` wrote nothing."
        measured = (time.perf_counter() - started, process.memory_info().rss / 1e6)
        process.kill()
        return measured


def start() -> Figures:
    """The medians, with the model downloaded and converted."""
    commands = {
        "rewrite": ["rewrite", "cant make it tmrw, somethings come up at work", "--to", "formal"],
        "say": ["say", "--seed", "0"],
        "chat": ["chat", "--formal", "0", "--emoji", "2", "--seed", "0"],
    }
    figures = {}
    for name, words in commands.items():
        seconds, megabytes = zip(*(_first_text(words) for _ in range(REPEATS)), strict=True)
        figures[name] = {"seconds": median(seconds), "megabytes": median(megabytes)}
    return figures


def _request(message: str) -> dict[str, Any]:
    return {"model": "regdial:casual", "messages": [{"role": "user", "content": message}], "seed": 0}


def _first_word_seconds(url: str, message: str) -> float:
    started = time.perf_counter()
    with requests.post(url, json=_request(message) | {"stream": True}, stream=True, timeout=60) as reply:
        next(line for line in reply.iter_lines(chunk_size=None) if re.search(rb'"content": "[^"]', line))
        seconds = time.perf_counter() - started
    time.sleep(0.2)  # for the server to notice that we left
    return seconds


def _press(url: str, server: psutil.Process, clients: int) -> Figures:
    """Each client asks again as soon as it is answered."""
    messages = _messages()
    started = time.monotonic()

    def client(number: int) -> list[requests.Response]:
        random = Random(number)
        replies = []
        while time.monotonic() - started < LOAD_SECONDS:
            replies.append(requests.post(url, json=_request(random.choice(messages)), timeout=600))
        return replies

    megabytes = []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, number) for number in range(clients)]
        while not all(one.done() for one in running):
            megabytes.append(server.memory_info().rss / 1e6)
            time.sleep(0.2)
    replies = [reply for one in running for reply in one.result()]
    tokens = sum(reply.json()["usage"]["completion_tokens"] for reply in replies if reply.ok)
    return {
        "clients": clients,
        "replies": len(replies),
        "errors": sum(not reply.ok for reply in replies),
        "tokens_a_second": tokens / (time.monotonic() - started),
        "peak_megabytes": max(megabytes),
    }


def load() -> Figures:
    with psutil.Popen([*COMMAND, "serve", "--port", "0"], stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            announcement = next(line for line in server.stderr if "http://127" in line)
            url = re.findall(r"http://\S+/v1", announcement)[0] + "/chat/completions"
            first_word = median(_first_word_seconds(url, message) for message in _messages()[:10])
            return {
                "first_word_seconds": first_word,
                "one": _press(url, server, 1),
                "many": _press(url, server, CLIENTS),
            }
        finally:
            server.terminate()


def loss() -> Figures:
    """In nats a token, on the rewrites of 40 sets from the formal version to the casual one."""
    tuned = loading.load_tuned()
    sets = read_sets([TIDY_SETS / "everyday.jsonl"], tuned.annotator)[:40]
    prompts = [tuned.prompts.rewrite(one.versions[0], one.levels[2]) for one in sets]
    rewrites = [tuned.prompts.text(one.versions[2]) for one in sets]
    exact = open_decoder(loading.base_of(None), loading.find_adapter(None) / ADAPTER, device="cpu")
    return {
        name: -float(np.concatenate(decoder.score(prompts, rewrites)).mean())
        for name, decoder in {"int8": tuned.decoder, "fp32": exact}.items()
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (facts, say, start, load, loss)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    name = parser.parse_args().part
    figures = parts[name]()
    print(json.dumps(figures, indent=1, ensure_ascii=False))
    earlier = read_json(RESULTS) if RESULTS.exists() else {}
    write_json(RESULTS, earlier | {name: figures | {"made_by": software()}})
