"""The fluent model's and the server's figures. Each part adds its own to outputs/reference/results/serving.json.

python benchmarks/serving.py facts      # easy questions, answered by the base and then in each preset
python benchmarks/serving.py replies    # replies to the held-out messages; the presets take turns
python benchmarks/serving.py larger     # the same, with the answers of SmolLM2-1.7B
python benchmarks/serving.py say        # continuations of the evaluation's prompts
python benchmarks/serving.py tuned      # the questions and messages, to the tuned model in llama.cpp
python benchmarks/serving.py sheet      # shuffle those replies and continuations into a sheet for a blind reader
python benchmarks/serving.py ratings    # score the filled sheet
python benchmarks/serving.py start      # seconds from the command to its first text
python benchmarks/serving.py load       # many clients at once, against one
python benchmarks/serving.py generate   # tokens a second, beside transformers and llama.cpp
python benchmarks/serving.py loss       # the base's loss in 8 bits and in fp32

`tuned` and `generate` need `pip install llama-cpp-python`, which builds llama.cpp for this machine.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import psutil
import requests
from blind import take_ratings, write_sheet
from filelock import FileLock, Timeout

from regdial import display as report
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.evaluation.metrics import interval
from regdial.evaluation.rewrites import held_out_cases
from regdial.files import read_json, write_json
from regdial.llama.config import TOP_K
from regdial.llama.finding import find_llama
from regdial.rewriting.fluent import Fluent, FluentChat
from regdial.rewriting.loading import base_of
from regdial.runs.folder import software

RESULTS, SHEET = Path("outputs/reference/results/serving.json"), Path("outputs/serving-sheet.jsonl")
WORK = Path("outputs/serving")  # delete it to write the texts anew
TEXTS = RESULTS.with_name("serving_texts.json")
COMMAND = [sys.executable, "-m", "regdial"]
LARGER, RATED = "HuggingFaceTB/SmolLM2-1.7B-Instruct", ("replies", "larger", "say")
Found = dict[str, Any]


def _table(name: str) -> list[list[str]]:
    return [line.split("\t") for line in Path(report.__file__).with_name(name).read_text("utf-8").splitlines()[1:]]


def _store(path: Path, name: str, found: Any) -> None:
    write_json(path, (read_json(path) if path.exists() else {}) | {name: found})


def _kept(name: str, rows: list[Found]) -> Found:
    """Store the texts. Their register error is in levels, averaged over the dials."""
    _store(TEXTS, name, rows)
    styled = [(PRESETS[row["preset"]], row["text"]) for row in rows if row["preset"] in PRESETS]
    annotator = Annotator.shipped()
    missed = [reach.distance(asked, annotator.measure(text).levels) for asked, text in styled]
    return {"texts": len(styled), "rce": interval([one / len(annotator.dials) for one in missed])}


def _right(answer: str, text: str) -> bool:
    return bool(re.search(rf"\b(?:{answer})", text, re.IGNORECASE))


def _shares_right(rows: list[Found]) -> Found:
    presets = dict.fromkeys(row["preset"] for row in rows)
    return {"right": {name: interval([row["right"] for row in rows if row["preset"] == name]) for name in presets}}


def _each(name: str, jobs: list[Any], write: Callable[..., Any]) -> list[Any]:
    """`write(number, *job)` for each. Results are kept as they come, so a run resumes and several can share one."""
    (WORK / name).mkdir(parents=True, exist_ok=True)
    files = [WORK / name / f"{number:03}.json" for number in range(len(jobs))]
    for patience in (0, -1):
        for number, (file, job) in enumerate(zip(files, jobs, strict=True)):
            with suppress(Timeout), FileLock(f"{file}.lock", timeout=patience):
                if not file.exists():
                    write_json(file, {"made": write(number, *job)})
    return [read_json(file)["made"] for file in files]


def facts(args: argparse.Namespace) -> Found:
    fluent = Fluent.load()

    def write(number: int, question: str, right: str) -> list[Found]:
        answer = FluentChat(fluent, 0).reply(question, temperature=0)
        texts = {name: fluent.restyled(answer, to, 0) for name, to in ({"base": Register()} | PRESETS).items()}
        return [{"preset": name, "prompt": question, "text": t, "right": _right(right, t)} for name, t in texts.items()]

    rows = [row for some in _each("facts", _table("facts.tsv")[: args.count], write) for row in some]
    return _shares_right(rows) | _kept("facts", rows)


def replies(args: argparse.Namespace, name: str = "replies", folder: Path | None = None) -> Found:
    fluent = Fluent.load(folder)

    def write(seed: int, preset: str, prompt: str) -> Found:
        text = (chat := FluentChat(fluent, seed)).reply(prompt, PRESETS[preset])
        return {"preset": preset, "prompt": prompt, "text": text, "answer": chat.messages[-1].text}

    return _kept(name, _each(name, [(c.preset, c.text) for c in held_out_cases()[: args.count]], write))


def larger(args: argparse.Namespace) -> Found:
    return replies(args, "larger", find_llama(LARGER))


def say(args: argparse.Namespace) -> Found:
    """Each prompt in its own preset, as a user would ask."""
    fluent = Fluent.load()

    def write(seed: int, preset: str, prompt: str) -> Found:
        return {"preset": preset, "prompt": prompt, "text": fluent.write(prompt, PRESETS[preset], seed=seed)}

    return _kept("say", _each("say", list(islice(cycle(_table("prompts.tsv")), args.count)), write))


def tuned(args: argparse.Namespace) -> Found:
    """In llama.cpp, from the Q8_0 file and under its own template: the questions greedily, the messages sampled."""
    from jinja2 import Template
    from llama_cpp import Llama

    if not (file := WORK / "fluent.gguf").exists():
        subprocess.run([*COMMAND, "gguf", str(file), "--model", "fluent", "--quantise", "q8_0"], check=True)
    model = Llama(str(file), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    template = Template(model.metadata["tokenizer.chat_template"])
    sampling = {"temperature": float(model.metadata["general.sampling.temp"]), "min_p": 0, "top_k": TOP_K}
    sampling["top_p"] = float(model.metadata["general.sampling.top_p"])

    def write(seed: int, preset: str, prompt: str, right: str = "") -> Found:
        asked = {"messages": [{"role": "user", "content": prompt}], "register": preset, "add_generation_prompt": True}
        options = {"temperature": 0} if right else sampling
        text = model(template.render(asked), max_tokens=64, seed=seed, **options)["choices"][0]["text"]
        return {"preset": preset, "prompt": prompt, "text": text} | ({"right": _right(right, text)} if right else {})

    asked = _each("tuned_facts", [(name, *row) for row in _table("facts.tsv") for name in PRESETS], write)
    told = _each("tuned_replies", [(case.preset, case.text) for case in held_out_cases()[: args.count]], write)
    return {"facts": _shares_right(asked) | _kept("tuned_facts", asked), "replies": _kept("tuned_replies", told)}


def sheet(args: argparse.Namespace) -> Found:
    """The reader adds `usable` to each line: whether it is on topic and could be sent. No level is shown."""

    def shown(row: Found) -> Found:
        prompt, text = row["prompt"], row["text"]
        return {"message": prompt, "reply": text} if "answer" in row else {"message": prompt + text}

    texts = read_json(TEXTS)
    write_sheet(SHEET, [row for kind in RATED for row in texts[kind]], shown)
    return {}


def ratings(args: argparse.Namespace) -> Found:
    texts = read_json(TEXTS)
    take_ratings(SHEET, [row for kind in RATED for row in texts[kind]], ["usable"])
    write_json(TEXTS, texts)
    return {kind: interval([row["usable"] for row in texts[kind]]) for kind in RATED}


def generate(args: argparse.Namespace) -> Found:
    """As in the speed notebook, with llama.cpp."""
    from regdial.evaluation.decoding import generate_speeds

    return {"base": args.base, "speeds": generate_speeds(find_llama(args.base), args.repeats, llama_cpp=True)}


def loss(args: argparse.Namespace) -> Found:
    from regdial.evaluation.decoding import losses

    return losses(base_of(None))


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


def _pressed(url: str, server: psutil.Process, clients: int, seconds: float, args: argparse.Namespace) -> Found:
    """Each client asks again as soon as it is answered."""
    cases, started, megabytes = held_out_cases(), time.monotonic(), []

    def client(number: int) -> list[int | None]:
        tokens, random = [], Random(number)
        while time.monotonic() - started < seconds:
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
            phases = (1, min(args.seconds, 60)), (args.clients, args.seconds)
            one, many = (_pressed(url, psutil.Process(process.pid), *phase, args) for phase in phases)
        finally:
            process.terminate()
    ratio = many["tokens_a_second"] / one["tokens_a_second"]
    return {"model": args.model, "seconds": args.seconds, "one": one, "many": many, "ratio": ratio}


if __name__ == "__main__":
    known = (facts, replies, larger, say, tuned, sheet, ratings, start, load, generate, loss)
    parts = {part.__name__: part for part in known}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int, default=100, help="questions or texts")
    parser.add_argument("--repeats", type=int, default=5, help="in start and generate")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=300, help="for many clients; one has a minute at most")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the model, in generate")
    parser.add_argument("--model", default="regdial", help="what the clients ask for, such as regdial:casual")
    options = parser.parse_args()
    if found := parts[options.part](options):
        print(json.dumps(found, indent=1))
        _store(RESULTS, options.part, found | {"made_by": software()})
