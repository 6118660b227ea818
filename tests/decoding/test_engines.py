"""The 8-bit decoder, against torch in fp32 on the shipped model."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from regdial import load
from regdial.decoding.decoder import log_softmax
from regdial.decoding.engines import open_decoder
from regdial.decoding.torch_decoder import TorchDecoder
from regdial.errors import UserError
from regdial.llama.lora import Lora
from regdial.model_lookup import RELEASED_BASE, find_model

TEXTS = [
    "ngl the new phone is sooo good 😭",
    "The committee will meet again on Thursday to review the budget.",
    "ok",
    "",
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REGDIAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def writer():
    return load(RELEASED_BASE)  # its weights never change, and the bounds on rounding are for them


def scores(decoder, writer):
    prompts = [[writer.tokenizer.end] * (1 + number) for number in range(len(TEXTS))]
    return np.concatenate(decoder.score(prompts, writer.tokenizer.encode_all(TEXTS)))


def adapted(writer, path, seed=0):
    model, generator = Lora(writer.model, 4, seed), torch.Generator().manual_seed(seed)
    learned = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in learned.values():
        weight.data = (0.07 * torch.randn(weight.shape, generator=generator)).half().float()
    save_file({name: weight.data.half() for name, weight in learned.items()}, path)
    return TorchDecoder(model)


def test_8_bits_cost_under_2_percent_of_the_loss(writer):
    exact, rounded = scores(writer.decoder, writer), scores(open_decoder(find_model(RELEASED_BASE)), writer)
    assert rounded.mean() == pytest.approx(exact.mean(), rel=0.02) and np.abs(rounded - exact).max() < 0.3


def test_weights_are_converted_on_loading_only_where_signed_sums_overflow(writer, monkeypatch):
    """The conversion gives the same scores, but takes seconds and a gigabyte for the tuned model."""
    as_made = scores(open_decoder(find_model(RELEASED_BASE)), writer)
    monkeypatch.setattr("regdial.decoding.int8_sums.signed_sums_overflow", lambda: True)
    converted = open_decoder(find_model(RELEASED_BASE))
    assert converted._session.get_session_options().get_session_config_entry("session.x64quantprecision") == "1"
    assert scores(converted, writer) == pytest.approx(as_made, abs=1e-4)

    monkeypatch.setattr("regdial.decoding.int8_sums.signed_sums_overflow", lambda: False)
    options = open_decoder(find_model(RELEASED_BASE))._session.get_session_options()
    with pytest.raises(RuntimeError, match="does not have configuration"):
        options.get_session_config_entry("session.x64quantprecision")


def test_forked_and_reordered_rows_of_uneven_prompts_follow_torch(writer):
    both = [
        decoder.start([[0, 400, 410, 420], [0]], 3)
        for decoder in (open_decoder(find_model(RELEASED_BASE)), writer.decoder)
    ]
    for kept, ids in [([1, 0, 1], [500, 600, 700]), ([1, 1, 0], [800, 900, 510]), ([2, 0], [610, 620])]:
        for rows in both:
            rows.keep(np.array(kept))
            rows.feed(np.array(ids))
        assert np.abs(np.subtract(*(log_softmax(rows.logits()) for rows in both))).mean(1).max() < 0.1
    with pytest.raises(ValueError, match="one id each"):
        both[0].feed(np.array([1, 1, 1]))


def test_a_guess_saves_passes_and_changes_no_logit_whether_it_is_right_or_wrong(monkeypatch):
    decoder, text = open_decoder(find_model(RELEASED_BASE)), list(range(400, 470))  # long enough for the cache to grow
    guesses = [[999 if place % 9 == 0 else text[place] for place in range(at + 1, min(at + 6, 70))] for at in range(70)]
    plain, guessing, passes = decoder.start([[0, 300]], 80), decoder.start([[0, 300]], 80), []
    run = decoder.run
    monkeypatch.setattr(decoder, "run", lambda *args: passes.append(1) or run(*args))
    for id_, guess in zip(text, guesses, strict=True):
        plain.feed(np.array([id_]))
        guessing.feed(np.array([id_]), guess)
        assert np.abs(log_softmax(guessing.logits()) - log_softmax(plain.logits())).mean() < 0.1  # 8-bit rounding
    assert len(passes) - len(text) < len(text) / 3


def test_rows_that_join_leave_and_fork_are_as_if_each_were_alone():
    decoder, random = open_decoder(find_model(RELEASED_BASE)), np.random.default_rng(0)
    texts = [[0, 400, 410, 420]]
    rows = decoder.start(texts, 9)
    for step in range(8):
        texts.append([0, 400, *random.integers(300, 900, 3 * step).tolist()])  # its start has been read before
        rows.add(texts[-1:], 9)
        rows.keep(kept := random.integers(0, len(texts), random.integers(1, 6)))
        rows.feed(ids := random.integers(300, 900, len(kept)))
        texts = [[*texts[row], int(id_)] for row, id_ in zip(kept, ids, strict=True)]
        alone = [decoder.score([text], [[500]])[0][0] for text in texts]
        np.testing.assert_allclose(log_softmax(rows.logits())[:, 500], alone, atol=0.1)


@pytest.mark.parametrize(("device", "tolerance"), [(None, 0.3), ("cpu", 1e-3)])
def test_an_adapter_gives_what_lora_computes_also_once_it_is_trained_again(writer, tmp_path, device, tolerance):
    for seed in (0, 1):
        expected = scores(adapted(writer, path := tmp_path / "adapter.safetensors", seed), writer)
        assert np.abs(expected - scores(writer.decoder, writer)).max() > 1
        np.testing.assert_allclose(
            scores(open_decoder(find_model(RELEASED_BASE), path, device), writer), expected, atol=tolerance
        )


def test_a_bad_adapter_or_model_gets_one_line(writer, tmp_path):
    with pytest.raises(UserError, match="cannot read the adapter"):
        open_decoder(find_model(RELEASED_BASE), path := tmp_path / "adapter.safetensors")
    adapted(writer, path)
    save_file(load_file(path) | {"blocks.1.narrow.out": torch.zeros(4, 7)}, other := tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="does not fit this model at 'blocks.1.out'"):
        open_decoder(find_model(RELEASED_BASE), other)
    (shutil.copytree(find_model(RELEASED_BASE), tmp_path / "model") / "model.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match="not a whole model"):
        open_decoder(tmp_path / "model")


def test_the_copy_is_made_once_and_again_if_a_byte_of_it_changes(writer, cache, capsys):
    before = scores(open_decoder(find_model(RELEASED_BASE)), writer)
    open_decoder(find_model(RELEASED_BASE))
    assert capsys.readouterr().err.count("8-bit copy") == 1
    (file,) = cache.rglob("weights.bin")
    file.write_bytes(file.read_bytes()[:-1] + bytes([file.read_bytes()[-1] ^ 1]))
    np.testing.assert_array_equal(scores(open_decoder(find_model(RELEASED_BASE)), writer), before)
    assert f"damaged 8-bit copy in {file.parent}" in capsys.readouterr().err


def test_a_cached_commit_is_found_without_asking_the_hub(tmp_path, monkeypatch):
    folder = shutil.copytree(find_model(RELEASED_BASE), tmp_path / "models--owner--name/snapshots" / ("a" * 40))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert find_model("owner/name", "a" * 40) == folder


def test_converting_and_steering_need_no_torch():
    program = """
import sys
from regdial import Register
from regdial.llama.finding import find_llama
from regdial.tokens.contract import Contract
from regdial.decoding.engines import open_decoder
from regdial.decoding.writer import Writer

writer = Writer(open_decoder(folder := find_llama()), *Contract.read(folder).open(folder))
assert writer.annotator.measure(writer.write("so", Register(emoji=2), seed=0)).levels.emoji == 2
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
