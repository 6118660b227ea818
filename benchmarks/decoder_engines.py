"""ONNX Runtime against llama.cpp, on the tuned model's own work: greedy rewrites of real messages.

    pip install xllamacpp gguf
    python benchmarks/decoder_engines.py      # needs REGDIAL_MIRROR; writes outputs/reference/results/engines.json

Both hold the weights in 8 bits and get the same prompts. The meaning check is left out.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from peer import llama_cpp
from real_messages import Message, real_messages

from regdial.dials.register import PRESETS
from regdial.files import write_json
from regdial.rewriting import loading
from regdial.rewriting.proposing import Ask, TunedProposer
from regdial.runs.folder import software

GGUF = Path("outputs/fluent.gguf")
ALONE = 10
TOGETHER = 32
SLOTS = 16

if not GGUF.exists():
    subprocess.run(
        [sys.executable, "-m", "regdial", "gguf", GGUF, "--model", "fluent", "--quantise", "q8_0"], check=True
    )
tuned = loading.load_tuned()
proposer = TunedProposer(tuned.decoder, tuned.prompts)
server = llama_cpp(GGUF, SLOTS)


def onnx_runtime(messages: list[Message], guess: bool = True) -> None:
    rng = np.random.default_rng(0)
    proposer.propose(
        [Ask(one.text, PRESETS[one.preset], one.text if guess else "", rng, greedy=True) for one in messages]
    )


def with_llama_cpp(messages: list[Message]) -> None:
    def complete(message: Message) -> None:
        prompt = tuned.prompts.rewrite(message.text, PRESETS[message.preset])
        server.handle_completions({"prompt": prompt, "temperature": 0, "max_tokens": 100})

    with ThreadPoolExecutor(SLOTS) as pool:
        list(pool.map(complete, messages))


def seconds_a_message(write: Callable[[list[Message]], None], batches: list[list[Message]]) -> float:
    started = time.perf_counter()
    for batch in batches:
        write(batch)
    return (time.perf_counter() - started) / sum(map(len, batches))


warm_up, *messages = real_messages()
alone = [[message] for message in messages[:ALONE]]
together = [messages[-TOGETHER:]]
figures = {}
for name, write in {"onnx_runtime": onnx_runtime, "llama_cpp": with_llama_cpp}.items():
    write([warm_up])
    figures[name] = {"alone": seconds_a_message(write, alone), "together": seconds_a_message(write, together)}
figures["onnx_runtime"]["alone_without_guesses"] = seconds_a_message(lambda batch: onnx_runtime(batch, False), alone)
print(json.dumps(figures, indent=1))
write_json(Path("outputs/reference/results/engines.json"), {"seconds_a_message": figures, "made_by": software()})
