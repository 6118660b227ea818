import json

import pytest
import tiny
import torch

from helpers import Register, load
from helpers.dials.annotator import Annotator
from helpers.errors import UserError
from helpers.llama import export as exporting
from helpers.llama.folder import save_model
from helpers.report.peer import transformers_twin
from helpers.writing.released import choose, steps
from helpers.writing.sampling import Sampling

GREEDY = Sampling(max_tokens=20, temperature=0)


@pytest.fixture
def folder(tmp_path):
    tokenizer = tiny.tokenizer()
    Annotator.shipped().save(tmp_path / "annotator")
    save_model(tmp_path / "model", tiny.model(vocab_size=tokenizer.size), tokenizer, tmp_path / "annotator")
    return tmp_path / "model"


def test_a_cached_batch_of_uneven_prompts_equals_transformers_one_by_one():
    model = tiny.model(tied=False)
    prompts = [[40 + i + j for j in range(1 + 3 * i)] for i in range(9)]
    ours = zip(*steps(model, prompts, GREEDY, torch.Generator(), banned=[]), strict=True)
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
    drawn = choose(logits, sampling, torch.Generator().manual_seed(0))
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


def test_a_prompt_longer_than_the_context_is_refused(folder):
    with pytest.raises(UserError, match="of the model's 64; shorten"):
        load(folder).write("zq " * 100)


def test_a_damaged_model_gets_one_line(folder):
    (folder / "model.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match="not a whole model"):
        load(folder)


def test_the_export_suits_transformers_4_and_5(folder, tmp_path):
    from transformers import AutoTokenizer

    assert exporting.export(load(folder), folder, tmp_path / "export", "card")["largest"] < 1e-4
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
