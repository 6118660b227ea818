"""Qwen 2.5, Qwen 3 and Llama 3 as bases, on tiny random checkpoints that transformers builds."""

import json
from dataclasses import asdict

import llama_server
import numpy as np
import pytest
import tiny
import tokenizers
import torch
from safetensors.torch import load_file
from tokenizers import pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from regdial import Register, load
from regdial.decoding.decoder import log_softmax
from regdial.decoding.engines import open_decoder
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.llama.config import Shape, read_shape
from regdial.llama.export import export, logit_gaps
from regdial.llama.folder import load_model
from regdial.llama.foreign import stored_tokenizer
from regdial.llama.lora import Lora
from regdial.rewriting.sets import TIDY_SETS
from regdial.runs.folder import Run
from regdial.tokens import mixture
from regdial.tokens.shards import write_shards
from regdial.tokens.tokenizer import Tokenizer, round_trip_gate
from regdial.tracks import prepare, train
from regdial.tracks.tuning import SET_RANK

pytestmark = pytest.mark.long  # importing transformers' models takes seconds
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.1}
SCALING = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
FAMILIES = {
    "qwen2": {"tie_word_embeddings": True, "max_position_embeddings": 160},  # its vocabulary is the large one
    "qwen3": {"head_dim": 32},
    "llama": {"head_dim": 32, "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e4, **SCALING}},
}
TEXT = "Sooo good 👩🏽‍🚀  naïve\n\n#1234, isn't it ?"


def family_tokenizer(family):
    """Laid out as the family's own: its way to split words, and its special tokens last."""
    qwen, bpe = family != "llama", tokenizers.Tokenizer(tokenizers.models.BPE())
    words = tokenizers.Regex(PRETOKENIZE_REGEX if qwen else TikTokenConverter().pattern)
    steps = pre_tokenizers.Split(words, "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.Sequence([*steps]), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=320, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    bpe.train_from_iterator([*tiny.documents()["text"], *["1234"] * 99], trainer)
    spec = json.loads(bpe.to_str())
    if family == "qwen2":  # past 16 bits
        spec["model"]["vocab"] |= {f"unused{id_}": id_ for id_ in range(bpe.get_vocab_size(), 2**16)}
    bpe = tokenizers.Tokenizer.from_str(json.dumps(spec))
    start, end = ("<|endoftext|>", "<|im_end|>") if qwen else ("<|begin_of_text|>", "<|eot_id|>")
    bpe.add_special_tokens([start, end])
    if qwen:
        bpe.normalizer = tokenizers.normalizers.NFC()
        bpe.add_tokens(["<think>"])
    else:
        marks = [(start, bpe.token_to_id(start))]
        bpe.post_processor = tokenizers.processors.TemplateProcessing(single=f"{start} $A", special_tokens=marks)
    named = {
        "bos_token": None if qwen else start,
        "eos_token": end,
        "chat_template": "{{ bos_token }}" * (not qwen) + TEMPLATE,
    }
    ids = {"bos_token_id": bpe.token_to_id(start), "eos_token_id": bpe.token_to_id(end)}
    return PreTrainedTokenizerFast(tokenizer_object=bpe, **named), ids


def changed(folder, **changes):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | changes), encoding="utf-8")
    return folder


@pytest.fixture(scope="module", params=FAMILIES)
def base(request, tmp_path_factory):
    """Its biases are not 0, nor its norms 1, and it has 50 rows that no token has."""
    folder, (words, ids) = tmp_path_factory.mktemp(request.param), family_tokenizer(request.param)
    words.save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(request.param, vocab_size=len(words) + 50, **SIZES | ids | FAMILIES[request.param])
    model = AutoModelForCausalLM.from_config(config)
    for weight in (weight for weight in model.parameters() if weight.ndim == 1):
        weight.data += 0.4 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder if request.param == "llama" else changed(folder, sliding_window=8)  # stated, but not in use


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REGDIAL_CACHE", str(tmp_path / "cache"))


def test_logits_are_transformers_in_fp32_and_near_them_in_8_bits_up_to_the_last_position(base):
    writer, theirs = load(base), AutoModelForCausalLM.from_pretrained(base).requires_grad_(False)
    assert logit_gaps(writer.model, theirs)["largest"] < 1e-4
    assert writer.model.shape.parameters == theirs.num_parameters()
    ids = np.random.RandomState(0).randint(300, size=writer.decoder.context - 1)
    expected = log_softmax(theirs(torch.tensor(ids)[None], logits_to_keep=2).logits[0].numpy())
    for decoder, tolerance in ((writer.decoder, 1e-5), (open_decoder(base), 0.04)):
        rows = decoder.start([ids[:-1].tolist()], 2)
        first = rows.logits()
        rows.feed(ids[-1:])
        assert np.abs(log_softmax(np.concatenate([first, rows.logits()])) - expected).mean() < tolerance


def test_a_row_that_no_token_has_is_never_written(base):
    writer = load(base)
    before, head = writer.write("the soup", temperature=0, plain=True, max_tokens=4), writer.model.head.data
    head[-50:] = 100 * torch.randn(50, head.shape[1])
    assert writer.write("the soup", temperature=0, plain=True, max_tokens=4) == before != ""


def test_a_tuned_export_is_of_its_own_family_and_keeps_the_bases_chat_template(base, tmp_path):
    settings = {name: tiny.SETTINGS[name] for name in ("context", "device", "precision")}
    settings |= {"base": str(base), "steps": 3, "warmup_steps": 1, "batch": 1}
    run, frame = Run.open("smoke", tmp_path / "run", overrides=settings), tiny.documents()
    words = Tokenizer.extending(stored_tokenizer(base))
    round_trip_gate(words, ["cafe\u0301"])
    words.save(run / "tokenizer.json")
    frame.write_parquet(part := run / "part.parquet")
    Annotator.shipped().save(run / "annotator")
    repeats = mixture.level_repeats(mixture.level_support(frame.lazy()), 1)
    write_shards(
        [part], frame.filter("held_out"), repeats, words, run.settings, run / "shards", {}, base={"revision": ""}
    )
    assert train(run).finished

    writer, old = load(run.folder), load_model(base)
    assert not torch.equal(writer.model.blocks[0].out, old.blocks[0].out)
    assert export(writer, run / "model", folder := tmp_path / "export", "")["largest"] < 1e-4
    was, now = (AutoConfig.from_pretrained(one) for one in (base, folder))
    assert (now.architectures, now.rope_parameters) == (was.architectures, was.rope_parameters)
    assert writer.write("the soup", Register(slang=1), plain=True, max_tokens=4, seed=0)
    chat = [{"role": "user", "content": TEXT}]
    before, after = (AutoTokenizer.from_pretrained(one).apply_chat_template(chat) for one in (base, folder))
    assert after["input_ids"] == before["input_ids"]
    generation = GenerationConfig.from_pretrained(folder)
    assert generation.eos_token_id == [words.end, was.eos_token_id]
    assert was.eos_token_id not in generation.suppress_tokens


def test_a_rewriter_trains_on_it_and_both_engines_apply_its_adapter(base, tmp_path):
    lines = (TIDY_SETS / "everyday.jsonl").read_text(encoding="utf-8").splitlines()[:4]
    (data := tmp_path / "sets.jsonl").write_text("\n".join(lines), encoding="utf-8")
    settings = {"base": str(base), "steps": 3, "warmup_steps": 1, "batch": 1, "context": 160, "learning_rate": 0.15}
    prepare(run := Run.open("rewrite-smoke", tmp_path / "run", [str(data)], overrides=settings))
    assert train(run).finished
    model = Lora(load_model(base), SET_RANK, 0)
    ids, adapter = list(range(40, 80)), run / "model/adapter.safetensors"
    untouched = model.logits(torch.tensor([ids]))[0, -1].log_softmax(-1).detach().numpy()
    assert not model.load_state_dict(load_file(adapter), strict=False).unexpected_keys
    expected = model.logits(torch.tensor([ids]))[0, -1].log_softmax(-1).detach().numpy()
    assert np.abs(expected - untouched).mean() > 0.1
    for device, tolerance in (("cpu", 1e-5), (None, 0.04)):
        logits = open_decoder(base, adapter, device).start([ids], 1).logits()
        assert np.abs(log_softmax(logits) - expected).mean() < tolerance


@llama_server.needed
def test_llama_cpp_reads_it_quantised_with_our_ids_chances_and_template(base, tmp_path):
    writer = load(base)
    with llama_server.serving(tmp_path, "--model", str(base), "--quantise", "q8_0") as ask:
        ids = writer.tokenizer.opening(TEXT, Register())
        assert ask("tokenize", content=TEXT, add_special=True)["tokens"] == ids
        assert "user: hi<|" in ask("apply-template", messages=[{"role": "user", "content": "hi"}])["prompt"]
        assert llama_server.gap(ask, writer, ids * 3) < 0.06


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"use_sliding_window": True, "sliding_window": 8}, "sliding_window=8"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling=yarn"),
        ({"model_type": "qwen3_moe"}, "model_type=qwen3_moe"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, "ForSequenceClassification"),
        ({"attention_bias": True}, "attention_bias"),
    ],
)
def test_what_a_qwen_may_have_beyond_that_is_refused_by_name(tmp_path, change, named):
    AutoConfig.for_model("qwen3", **SIZES).save_pretrained(tmp_path)
    assert read_shape(tmp_path).head_dim == 128
    with pytest.raises(UserError, match=named):
        read_shape(changed(tmp_path, **change))


def test_a_stored_shape_survives_json_and_a_plain_one_is_the_releases(base):
    stored = read_shape(base).stored()
    assert json.loads(json.dumps(stored)) == stored and Shape(**stored).stored() == stored
    plain = Shape(300, 64, 32, 2, 4, 2, 48)
    assert plain.stored() == dict(list(asdict(plain).items())[:10])
