"""The GRU's step in ONNX Runtime."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession

from regdial import Register, load_dialogue
from regdial.cli import main
from regdial.gru.alphabet import encode
from regdial.gru.inference import log_probabilities
from regdial.reading.records import Turn


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    assert main(["onnx", str(folder / "npc.onnx")]) == 0
    return folder


@pytest.mark.parametrize(("name", "most_nats"), [("npc.onnx", 1e-5), ("npc.int8.onnx", 0.02)])
def test_a_batch_of_steps_has_torchs_loss_with_standard_operators_alone(exported, name, most_nats):
    onnx.checker.check_model(graph := onnx.load(exported / name), full_check=True)
    assert [one.domain for one in graph.opset_import] == [""]
    said = [Turn("a", "Hi! Do you like music? I play the drums."), Turn("b", "Yes, I listen to it all day.")]
    talker, ids = load_dialogue(), np.stack([encode(said), encode(said[::-1])]).astype(np.int64)
    session, state, steps = InferenceSession(exported / name), talker.lanes(2).get_state(), []
    for symbol in ids.T[:-1]:
        logits, state = session.run(["logits", "next_state"], {"symbol": symbol, "state": state})
        steps.append(logits)
    both = np.stack(steps, axis=1), talker.lanes(2).read(ids[:, :-1])
    ours, theirs = (np.take_along_axis(log_probabilities(logits), ids[:, 1:, None], -1).mean() for logits in both)
    assert abs(ours - theirs) < most_nats


def test_int8_is_under_half_the_size_and_only_our_own_files_are_replaced(exported, tmp_path):
    assert (exported / "npc.int8.onnx").stat().st_size < (exported / "npc.onnx").stat().st_size / 2
    assert main(["onnx", str(exported / "npc.onnx")]) == 0
    for name in ("a.json", "b.int8.onnx"):
        (tmp_path / name).write_text("mine", encoding="utf-8")
        assert main(["onnx", str(tmp_path / f"{name[0]}.onnx")]) == 2
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_the_manuals_loop_writes_our_greedy_text(exported, monkeypatch):
    manual, game = (Path(__file__).parents[2] / "docs/dialogue.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(exported)
    exec(re.findall(r"(?s)```python\n(import json.*?)print\(", manual)[0], game)
    talk = load_dialogue().conversation()
    talk.hear(0, "Hi! Do you like music?")
    for speaker, levels in ((1, {"formal": 0, "slang": 3}), (0, {}), (1, {"formal": 3})):
        assert game["reply"](speaker, 0, **levels) == talk.reply(speaker, 0, register=Register(**levels))
