"""The shipped GRU's two ONNX graphs on one core, in the loop of docs/dialogue.md. Times are processor time.

python benchmarks/onnx_reply.py
"""

import re
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from regdial import load_dialogue
from regdial.corpus.conversations import SAMPLE
from regdial.gru.alphabet import BOS, Turn, encode, log_chances
from regdial.gru.onnx_step import write_onnx
from regdial.llama.finding import find_gru
from regdial.reading import transcripts

manual = (Path(__file__).parents[1] / "docs/dialogue.md").read_text(encoding="utf-8")
talks, options = list(transcripts.read(SAMPLE, Counter()))[:40], onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
lines = [turns[0].text for turns in talks]
greedy = load_dialogue().reply_all([[Turn("a", line)] for line in lines], "b", temperature=0)

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    graphs, game = write_onnx(find_gru("dialogue"), Path("npc.onnx"))[:2], dict[str, Any]()
    exec(re.findall(r"(?s)```python\n(import json.*?)```", manual)[0], game)
    for graph in graphs:
        game["model"], blank = onnxruntime.InferenceSession(graph, options), 0 * game["state"]
        texts, seconds, nats = [], 0.0, []
        for line in lines:
            game["state"] = blank
            game["feed"](BOS)
            game["hear"](0, line)
            started = time.process_time()
            texts.append(game["reply"](1, temperature=0))
            seconds += time.process_time() - started
        for ids in map(encode, talks[:15]):
            game["state"] = blank
            nats += [-log_chances(game["feed"](one))[following] for one, following in zip(ids, ids[1:], strict=False)]
        chars, same = sum(map(len, texts)), sum(a == b for a, b in zip(texts, greedy, strict=True))
        print(f"{graph}: {graph.stat().st_size:,} bytes, a state of {blank.nbytes:,} bytes")
        print(f"  {1000 * seconds / len(lines):.1f} ms a reply of {chars / len(lines):.0f} characters")
        print(f"  {same} of {len(lines)} greedy replies are ours; {np.mean(nats) / np.log(2):.4f} bits a character")
