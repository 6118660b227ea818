"""Compare engines on the work of one rewrite, in processor time on one thread, and on their loss.

    pip install ctranslate2
    python benchmarks/decoder_engines.py HuggingFaceTB/SmolLM2-135M-Instruct [REVISION]

The work: 12 rows of 35 tokens after one prompt of 30, then the scores of 6 pairs of 30 + 30 tokens. CTranslate2 cannot
hand over logits and fork rows between steps, so it runs its own greedy loop, with the prompt cached.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import numpy as np
import torch
from tokenizers import Tokenizer

import regdial
from regdial.decoding.engines import open_decoder
from regdial.llama.finding import find_llama

ROWS, STEPS, PAIRS, LENGTH = 12, 35, 6, 30

torch.set_num_threads(1)
folder = find_llama(*sys.argv[1:3])
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
files = sorted(Path(regdial.__file__).parent.glob("*/parallel/*.jsonl"))
sets = [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
text = "\n".join(one["versions"][number % 5] for number, one in enumerate(sets[:: len(sets) // 150]))
windows = np.reshape(tokenizer.encode(text).ids[: 3 * PAIRS * 2 * LENGTH], (3, PAIRS, 2 * LENGTH)).tolist()


def ours(device: str | None) -> tuple[Callable, Callable]:
    decoder = open_decoder(folder, device=device, threads=1)

    def write(prompt: list[int]) -> None:
        rows = decoder.start([prompt], STEPS)
        rows.keep(np.zeros(ROWS, int))
        for _ in range(STEPS - 1):
            rows.feed(rows.logits().argmax(-1))

    return write, lambda texts: decoder.score([ids[:LENGTH] for ids in texts], [ids[LENGTH:] for ids in texts])


def theirs() -> tuple[Callable, Callable]:
    with tempfile.TemporaryDirectory() as scratch:
        ctranslate2.converters.TransformersConverter(str(folder)).convert(scratch, quantization="int8", force=True)
        generator = ctranslate2.Generator(scratch, compute_type="int8", intra_threads=1)

    def write(prompt: list[int]) -> None:
        *lead, last = map(tokenizer.id_to_token, prompt)
        lengths = {"min_length": STEPS, "max_length": STEPS, "include_prompt_in_result": False}
        generator.generate_batch([[last]] * ROWS, static_prompt=lead, **lengths)

    def score(texts: list[list[int]]) -> list[list[float]]:
        scored = generator.score_batch([list(map(tokenizer.id_to_token, ids)) for ids in texts])
        return [one.log_probs[-LENGTH:] for one in scored]

    return write, score


for name, opened in {
    "torch fp32": lambda: ours("cpu"),
    "ours, 8 bits": lambda: ours(None),
    "CTranslate2": theirs,
}.items():
    write, score = opened()
    started = time.process_time()
    write(windows[0][0][:LENGTH])
    written = time.process_time()
    loss = -np.mean([score(texts) for texts in windows])
    scoring = (time.process_time() - written) / len(windows)
    print(f"{name:<13} writing {written - started:.2f} s, scoring {scoring:.2f} s, loss {loss:.4f}", flush=True)
