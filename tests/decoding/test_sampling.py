import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from regdial import Register, load
from regdial.decoding.chat import Chat
from regdial.decoding.sampling import Sampling, draw, grow
from regdial.decoding.torch_decoder import TorchDecoder
from regdial.decoding.writer import Writer
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.evaluation.race import transformers_twin
from regdial.llama import export as exporting
from regdial.llama.folder import save_model
from regdial.runs.folder import Run

GREEDY = Sampling(max_tokens=20, temperature=0)


@pytest.fixture
def folder(tmp_path):
    tokenizer = tiny.tokenizer()
    Annotator.shipped().save(tmp_path / "annotator")
    save_model(tmp_path / "model", tiny.model(vocab_size=tokenizer.size), tokenizer, tmp_path / "annotator", chats=True)
    return tmp_path / "model"


def test_a_cached_batch_of_uneven_prompts_equals_transformers_one_by_one():
    model = tiny.model(tied=False)
    prompts = [[40 + i + j for j in range(1 + 3 * i)] for i in range(9)]
    ours = zip(*grow(TorchDecoder(model), prompts, GREEDY, np.random.default_rng(0), banned=[]), strict=True)
    twin = transformers_twin(model)
    for prompt, written in zip(prompts, ours, strict=True):
        theirs = twin.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False, eos_token_id=None)
        assert list(written) == theirs[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1, 1.0, top_k=4, top_p=1.0), [0.5, 0.3, 0.15, 0.05]),
        (Sampling(1, 1.0, top_k=2, top_p=1.0), [0.625, 0.375, 0, 0]),
        (Sampling(1, 1.0, top_k=4, top_p=0.9), [0.526, 0.316, 0.158, 0]),
        (Sampling(1, 0.5, top_k=2, top_p=1.0), [0.735, 0.265, 0, 0]),
        (Sampling(1, 1e-300), [1, 0, 0, 0]),
    ],
)
def test_temperature_top_k_and_top_p_shape_the_draw(sampling, expected):
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(20_000, 4)
    drawn = torch.from_numpy(draw(logits.numpy(), sampling, np.random.default_rng(0)))
    assert (drawn.bincount(minlength=4) / 20_000).tolist() == pytest.approx(expected, abs=0.01)


def test_written_text_is_seeded_and_holds_no_control_token_or_broken_character(folder):
    writer, requests = load(folder), [("the", Register(emoji=2))] * 70
    texts, again, other = (writer.write_all(requests, Sampling(temperature=3), seed, None) for seed in (1, 1, 2))
    assert texts == again != other
    assert not any(mark in text for text in texts for mark in ("\ufffd", "<|reg|>", "<|slang", "<|endoftext|>"))


def test_a_plain_stream_only_grows_and_ends_on_the_written_text(folder):
    writer = load(folder)
    seen = list(writer.stream("the", Register(), seed=3, steering=None))
    assert all(later.startswith(earlier) for earlier, later in zip(seen, seen[1:], strict=False))
    assert seen[-1] == writer.write("the", seed=3, plain=True) != ""


def test_forked_rows_go_on_as_if_they_had_been_read_from_the_start():
    model = tiny.model()
    rows = TorchDecoder(model).start([[40, 41, 42], [50]], 5)
    first = rows.logits()
    rows.keep(np.array([1, 0, 1]))
    np.testing.assert_array_equal(rows.logits(), first[[1, 0, 1]])
    rows.feed(np.array([60, 61, 62]))
    whole = [model.logits(torch.tensor([ids]))[0, -1].detach() for ids in ([50, 60], [40, 41, 42, 61], [50, 62])]
    np.testing.assert_allclose(rows.logits(), np.stack(whole), atol=1e-4)  # another order of sums


def test_a_batch_of_uneven_texts_scores_as_each_does_alone(folder):
    writer, pairs = load(folder), [([40, 41, 42], [50]), ([60], [61, 62, 63, 64, 65]), ([70], [])]
    scores = writer.decoder.score(*zip(*pairs, strict=True))
    for (prompt, more), score in zip(pairs, scores, strict=True):
        chances = writer.model.logits(torch.tensor([prompt + more]))[0].log_softmax(-1).detach().numpy()
        np.testing.assert_allclose(score, [chances[at, id_] for at, id_ in enumerate(more, len(prompt) - 1)], atol=1e-4)
    np.testing.assert_allclose(writer.nats(pairs * 200), [-score.sum() for score in scores] * 200, atol=1e-3)
    with pytest.raises(UserError, match="at most 64 tokens"):
        writer.decoder.score([[40]], [[41] * 64])


def test_any_decoder_writes_and_steers_without_torch(folder):
    program = """
import sys, numpy as np
from regdial.llama.config import read_shape
from regdial.llama.finding import find_llama
from regdial.tokens.contract import Contract
from regdial.decoding.chat import Chat
from regdial.decoding.writer import Writer

folder = find_llama(sys.argv[1])
class Even:
    shape = read_shape(folder)
    context, vocab_size, room, score = 64, shape.vocab_size, 8, len
    def start(self, prompts, max_tokens): self.keep(prompts); return self
    def logits(self): return np.zeros((self.count, self.vocab_size), np.float32)
    def keep(self, rows): self.count = len(rows)
    feed = keep

writer = Writer(Even(), *Contract.read(folder).open(folder), chats=True)
assert writer.write("so", seed=1) == writer.write("so", seed=1) != writer.write("so", seed=2)
assert Chat(writer, 0).reply("hi", plain=True) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, folder], check=True)


def test_a_seed_is_any_whole_number(folder):
    writer = load(folder)
    assert writer.write("the", seed=np.int64(3), plain=True) == writer.write("the", seed=3, plain=True)
    assert Chat(writer, np.uint8(3)).reply("hi", plain=True) == Chat(writer, 3).reply("hi", plain=True)
    with pytest.raises(UserError, match="seed=1.5 is not a whole number"):
        writer.write(seed=1.5)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_a_bad_device_gets_one_line(folder, device):
    with pytest.raises(UserError, match=f"no device '{device}'"):
        Writer.load(folder, device)


def test_a_card_names_the_models_own_dials_and_no_dask_address(folder, tmp_path):
    run = Run.open("smoke", tmp_path / "run", overrides={"dask": "tcp://scheduler.invalid:8786", "steps": 7})
    writer, shipped = load(folder), Annotator.shipped()
    writer = replace(writer, annotator=Annotator(shipped.terms, shipped.weights, shipped.dials[1:4]))
    errors = dict.fromkeys(("plain", "shuffled", "steered"), {"mean": 0.2, "low": 0.1, "high": 0.3})
    card = exporting.render_card(writer, run.command, 10, errors, None, [], "texts")
    assert "steps=7" in card and "scheduler" not in card
    assert "<|elong_2|>" in card and "emoji=2" in card and "slang" not in card


def test_a_prompt_longer_than_the_context_is_refused(folder):
    with pytest.raises(UserError, match="of the model's 64; shorten"):
        load(folder).write("zq " * 100)


def test_a_damaged_model_gets_one_line(folder):
    (folder / "model.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match="not a whole model"):
        load(folder)


def test_the_export_suits_transformers_4_and_5(folder, tmp_path):
    from transformers import AutoTokenizer

    assert exporting.export(load(folder), folder, tmp_path / "export", "card", copying={"mean": 0.25})["largest"] < 1e-4
    assert json.loads((tmp_path / "export/copying.json").read_bytes())["share"] == 0.25
    config = json.loads((tmp_path / "export/config.json").read_bytes())
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"] == 10_000
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "export")
    assert set(tokenizer("so good")) == {"input_ids", "attention_mask"}
    assert min(tokenizer("<|slang_4|>", split_special_tokens=True)["input_ids"]) >= 34


def test_the_gate_exports_nothing_when_logits_differ(folder, tmp_path):
    writer = load(folder)
    config = (folder / "config.json").read_text(encoding="utf-8")
    (folder / "config.json").write_text(config.replace("10000.0", "11000.0"), encoding="utf-8")
    with pytest.raises(UserError, match="nothing was exported"):
        exporting.export(writer, folder, tmp_path / "export", "card")
    assert not (tmp_path / "export").exists()
