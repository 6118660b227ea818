"""The shipped GRU's two ONNX graphs on one core, in the loop of docs/dialogue.md. Times are processor time.

python benchmarks/onnx_reply.py
"""

import re
import tempfile
import time
from collections import Counter
from contextlib import chdir
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from regdial import load_dialogue
from regdial.corpus.conversations import SAMPLE
from regdial.gru.alphabet import BOS, encode
from regdial.gru.inference import log_probabilities
from regdial.gru.onnx_step import write_onnx
from regdial.llama.finding import find_gru
from regdial.reading import transcripts
from regdial.reading.records import Conversation, Turn

Game = dict[str, Any]  # the names that the manual's loop defines


def load_manual_loop() -> Game:
    """Run the manual's example, which reads npc.onnx and npc.json from the current folder."""
    manual = (Path(__file__).parents[1] / "docs/dialogue.md").read_text(encoding="utf-8")
    example = re.findall(r"(?s)```python\n(import json.*?)```", manual)[0]
    game: Game = {}
    exec(example, game)
    return game


def time_replies(game: Game, lines: list[str]) -> tuple[list[str], float]:
    """The greedy reply to each line, and the seconds that they took together."""
    replies = []
    seconds = 0.0
    for line in lines:
        game["state"] = np.zeros_like(game["state"])
        game["feed"](BOS)
        game["hear"](0, line)
        started = time.process_time()
        replies.append(game["reply"](1, temperature=0))
        seconds += time.process_time() - started
    return replies, seconds


def bits_per_char(game: Game, talks: list[Conversation]) -> float:
    nats = []
    for turns in talks:
        game["state"] = np.zeros_like(game["state"])
        for symbol, following in pairwise(encode(turns)):
            logits = game["feed"](symbol)
            nats.append(-log_probabilities(logits)[following])
    return np.mean(nats) / np.log(2)


def main() -> None:
    talks = list(transcripts.read(SAMPLE, Counter()))[:40]
    lines = [turns[0].text for turns in talks]
    expected = load_dialogue().reply_all([[Turn("a", line)] for line in lines], "b", temperature=0)
    one_core = onnxruntime.SessionOptions()
    one_core.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        *graphs, _ = write_onnx(find_gru("dialogue"), Path("npc.onnx"))
        game = load_manual_loop()
        for graph in graphs:
            game["model"] = onnxruntime.InferenceSession(graph, one_core)
            replies, seconds = time_replies(game, lines)
            chars = sum(map(len, replies))
            same = np.count_nonzero(np.array(replies) == np.array(expected))
            bits = bits_per_char(game, talks[:15])
            print(f"{graph}: {graph.stat().st_size:,} bytes, a state of {game['state'].nbytes:,} bytes")
            print(f"  {1000 * seconds / len(lines):.1f} ms a reply of {chars / len(lines):.0f} characters")
            print(f"  {same} of {len(lines)} greedy replies are ours; {bits:.4f} bits a character")


if __name__ == "__main__":
    main()
