"""The fluent model's and the server's figures. Each part adds its own to outputs/reference/results/serving.json.

python benchmarks/serving.py facts      # easy questions, answered by the base and then in each preset
python benchmarks/serving.py replies    # replies to the held-out messages; the presets take turns
python benchmarks/serving.py say        # continuations of the evaluation's prompts
python benchmarks/serving.py sheet      # shuffle those replies and continuations into a sheet for a blind reader
python benchmarks/serving.py ratings    # score the filled sheet
python benchmarks/serving.py start      # seconds from the command to its first text
python benchmarks/serving.py load       # many clients at once, against one
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import psutil
import requests

from helpers import report
from helpers.dials import reach
from helpers.dials.register import PRESETS, Register
from helpers.files import read_json, write_json
from helpers.report.metrics import interval
from helpers.report.rewrites import held_out_cases
from helpers.run.folder import software
from helpers.run.status import counted
from helpers.serving.fluent import Fluent, FluentChat
from helpers.tokens.tokenizer import Message
from helpers.writing.sampling import Sampling

RESULTS, SHEET = Path("outputs/reference/results/serving.json"), Path("outputs/serving-sheet.json")
TEXTS = RESULTS.with_name("serving_texts.json")
COMMAND = [sys.executable, "-m", "helpers"]
Found = dict[str, Any]


def _table(name: str) -> list[list[str]]:
    return [line.split("\t") for line in Path(report.__file__).with_name(name).read_text("utf-8").splitlines()[1:]]


def _store(path: Path, name: str, found: Any) -> None:
    write_json(path, (read_json(path) if path.exists() else {}) | {name: found})


def _kept(fluent: Fluent, name: str, rows: list[Found]) -> Found:
    """Store the texts. Their register error is in levels, averaged over the dials."""
    _store(TEXTS, name, rows)
    styled = [(PRESETS[row["preset"]], row["text"]) for row in rows if row["preset"] in PRESETS]
    missed = [reach.distance(asked, fluent.annotator.measure(text).levels) for asked, text in styled]
    return {"texts": len(styled), "rce": interval([one / len(fluent.annotator.dials) for one in missed])}


def facts(args: argparse.Namespace) -> Found:
    fluent, table, rows = Fluent.load(), _table("facts.tsv")[: args.count], []
    answers = fluent.write_all([([Message(question)], Register()) for question, _ in table], Sampling(temperature=0))
    for (question, right), answer in counted(list(zip(table, answers, strict=True)), "rewriting"):
        for preset, register in ({"base": Register()} | PRESETS).items():
            text = fluent.restyled(answer, register, 0)
            is_right = bool(re.search(rf"\b(?:{right})", text, re.IGNORECASE))
            rows.append({"preset": preset, "prompt": question, "text": text, "right": is_right})
    shares = {name: interval([row["right"] for row in rows if row["preset"] == name]) for name in ("base", *PRESETS)}
    return {"right": shares} | _kept(fluent, "facts", rows)


def replies(args: argparse.Namespace) -> Found:
    fluent, rows = Fluent.load(), []
    for seed, case in enumerate(counted(held_out_cases()[: args.count], "replying")):
        text = FluentChat(fluent, seed).reply(case.text, PRESETS[case.preset])
        rows.append({"preset": case.preset, "prompt": case.text, "text": text})
    return _kept(fluent, "replies", rows)


def say(args: argparse.Namespace) -> Found:
    """Each prompt in its own preset, as a user would ask."""
    fluent, rows = Fluent.load(), []
    for seed, (preset, prompt) in enumerate(counted(list(islice(cycle(_table("prompts.tsv")), args.count)), "writing")):
        rows.append({"preset": preset, "prompt": prompt, "text": fluent.write(prompt, PRESETS[preset], seed=seed)})
    return _kept(fluent, "say", rows)


def _shuffled(texts: Found) -> list[tuple[str, Found]]:
    rows = [(kind, row) for kind in ("replies", "say") for row in texts[kind]]
    return Random(0).sample(rows, len(rows))


def sheet(args: argparse.Namespace) -> Found:
    """The reader adds `usable` to each row: whether it is on topic and could be sent. No level is shown."""
    shown = [
        {"message": row["prompt"] + row["text"]} if kind == "say" else {"message": row["prompt"], "reply": row["text"]}
        for kind, row in _shuffled(read_json(TEXTS))
    ]
    write_json(SHEET, {"rows": shown})
    return {}


def ratings(args: argparse.Namespace) -> Found:
    for (_, row), rated in zip(_shuffled(texts := read_json(TEXTS)), read_json(SHEET)["rows"], strict=True):
        row["usable"] = rated["usable"]
    write_json(TEXTS, texts)
    return {kind: interval([row["usable"] for row in texts[kind]]) for kind in ("replies", "say")}


def _first_text(words: str) -> float:
    started, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *words.split(), "--seed", "0"], **pipes, bufsize=0) as process:
        process.stdin.write(b"What is the capital of Japan?\n")
        assert process.stdout.read(1), f"`regdial {words}` wrote nothing."
        process.kill()
        return time.perf_counter() - started


def start(args: argparse.Namespace) -> Found:
    """The median, with the weights cached."""
    commands = ("say", "chat", "chat --formal 0")
    return {"seconds": {words: median(_first_text(words) for _ in range(args.repeats)) for words in commands}}


def _pressed(url: str, server: psutil.Process, clients: int, args: argparse.Namespace) -> Found:
    """Each client asks again as soon as it is answered."""
    cases, started, megabytes = held_out_cases(), time.monotonic(), []

    def client(number: int) -> list[int | None]:
        tokens, random = [], Random(number)
        while time.monotonic() - started < args.seconds:
            body = {"model": args.model, "messages": [{"role": "user", "content": random.choice(cases).text}]}
            try:
                reply = requests.post(f"{url}/chat/completions", json=body | {"seed": len(tokens)}, timeout=600)
                tokens.append(reply.json()["usage"]["completion_tokens"] if reply.ok else None)
            except requests.RequestException:
                tokens.append(None)
        return tokens

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, number) for number in range(clients)]
        while not all(one.done() for one in running):
            megabytes.append(round(server.memory_info().rss / 1e6))
            time.sleep(0.2)
    tokens, took = [count for one in running for count in one.result()], time.monotonic() - started
    return {
        "clients": clients,
        "replies": len(tokens),
        "errors": tokens.count(None),
        "tokens_a_second": sum(filter(None, tokens)) / took,
        "peak_megabytes_by_fifth": [
            max(megabytes[len(megabytes) * n // 5 :][: len(megabytes) // 5 + 1]) for n in range(5)
        ],
    }


def load(args: argparse.Namespace) -> Found:
    with subprocess.Popen([*COMMAND, "serve", "--port", "0"], stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://127\S+/v1", line)))
            one, many = (_pressed(url, psutil.Process(process.pid), count, args) for count in (1, args.clients))
        finally:
            process.terminate()
    ratio = many["tokens_a_second"] / one["tokens_a_second"]
    return {"model": args.model, "seconds": args.seconds, "one": one, "many": many, "ratio": ratio}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (facts, replies, say, sheet, ratings, start, load)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int, default=100, help="questions or texts")
    parser.add_argument("--repeats", type=int, default=5, help="of each command, in start")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=300, help="for one client, and again for many")
    parser.add_argument("--model", default="regdial", help="what the clients ask for, such as regdial:casual")
    options = parser.parse_args()
    if found := parts[options.part](options):
        print(json.dumps(found, indent=1))
        _store(RESULTS, options.part, found | {"made_by": software()})
