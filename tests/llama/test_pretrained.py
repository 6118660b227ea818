"""Other people's Llamas: loading them, tuning them, and chatting with the result."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
from tiny import documents
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from regdial import Register, load
from regdial.cli import main
from regdial.decoding.chat import Chat
from regdial.dials.register import LEVELS
from regdial.display import widgets
from regdial.errors import UserError
from regdial.files import read_json
from regdial.llama.adapters import Adapter, adapt, load_base
from regdial.llama.export import PRETRAINED_TOLERANCE, TOLERANCE, logit_gaps, passes
from regdial.llama.foreign import stored_tokenizer
from regdial.runs.folder import Run
from regdial.tokens.loader import NO_TARGET, Batch
from regdial.tokens.tokenizer import Message, Tokenizer
from regdial.training import checkpoints

pytestmark = pytest.mark.long  # importing transformers' models takes seconds, and `tuned` runs a notebook
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>assistant:"


def checkpoint(folder, pieces=False, **config):
    """As transformers saves one: in bf16 shards, with a tokenizer that adds BOS and has never heard of us."""
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    kind, alphabet = ("Metaspace", []) if pieces else ("ByteLevel", tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bpe.pre_tokenizer = getattr(tokenizers.pre_tokenizers, kind)(**({} if pieces else {"add_prefix_space": False}))
    bpe.decoder = getattr(tokenizers.decoders, kind)()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    bpe.train_from_iterator(documents()["text"], trainer)
    bpe.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "vocab_size": bpe.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**sizes | {"rope_theta": 5e4, "initializer_range": 0.2} | config))
    model.bfloat16().save_pretrained(folder, max_shard_size="30KB")
    return folder


@pytest.fixture(scope="module")
def tuned(regdial, tmp_path_factory, head_start):
    """Notebook 11 on a tiny base, with a user's own text."""
    home = tmp_path_factory.mktemp("tuned")
    checkpoint(home / "base")
    head_start(Run.open("smoke", home / "run") / "chat")
    done = regdial(
        "run", "--profile", "smoke", "--base", "base", "--only", "11", "--out", "run", "--set", "requests=10", cwd=home
    )
    assert done.returncode == 0, done.stderr
    return home / "run/chat"


@pytest.mark.parametrize("options", [{}, {"tie_word_embeddings": True}, {"pieces": True}], ids=str)
def test_an_untouched_model_has_transformers_logits_and_greedy_text(tmp_path, options):
    writer = load(checkpoint(tmp_path, **options))
    theirs, words = (
        AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32),
        AutoTokenizer.from_pretrained(tmp_path),
    )
    assert logit_gaps(writer.model, theirs)["largest"] < 1e-4
    output = theirs.generate(words("the soup", return_tensors="pt").input_ids, max_new_tokens=48, do_sample=False)
    expected = words.decode(output[0], skip_special_tokens=True).replace("\ufffd", "")
    assert "the soup" + writer.write("the soup", temperature=0, plain=True) == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "mixtral"}, "model_type=mixtral"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "has no 'low_freq_factor'"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4}}, "rope_scaling=yarn"),
        ({"attention_bias": True}, "attention_bias"),
        ({"hidden_act": "gelu"}, "hidden_act=gelu"),
        ({"head_dim": 16}, "not a whole model"),
        ({"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
    ],
)
def test_what_we_do_not_implement_is_refused_by_name(tmp_path, change, named):
    config = checkpoint(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | change), encoding="utf-8")
    with pytest.raises(UserError, match=named):
        load(tmp_path)


@pytest.mark.parametrize("tied", [False, True])
def test_adapters_start_as_the_base_and_merge_into_what_they_compute(tmp_path, tied):
    base = load(checkpoint(tmp_path, tie_word_embeddings=tied)).model
    adapter = Adapter(str(tmp_path), rank=16, levels=LEVELS)
    shape = replace(base.shape, vocab_size=334, context=64)
    model = adapt(adapter, shape, 0)
    ids = torch.arange(270, 334)[None]
    torch.testing.assert_close(model.logits(ids[:, :30])[..., :300], base.logits(ids[:, :30]))
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data += 0.05 * torch.randn_like(weight)
    merged = load_base(adapter, shape)
    model.merge_into(merged)
    torch.testing.assert_close(merged.logits(ids), model.logits(ids), atol=1e-4, rtol=0)
    model(Batch(ids[:, :-1].numpy(), ids[:, 1:].numpy(), ids[:, 1:].numpy() == 271))[0].backward()
    logits = model.logits(ids[:, :-1])[0]
    loss = (
        torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="sum")
        + 1e-4 * logits.logsumexp(-1).square().sum()
    )
    torch.testing.assert_close(model.shifts.grad, torch.autograd.grad(loss, model.shifts)[0], atol=1e-3, rtol=1e-3)


def test_the_loss_falls_on_replies_and_their_ends_only(tmp_path):
    words = Tokenizer.extending(stored_tokenizer(checkpoint(tmp_path)))
    chat = [
        Message("so <|model|> late"),
        Message("ngl", Register(abbrev=1)),
        Message("cold?"),
        Message("very", Register()),
    ]
    ids = [*words.chat(chat), *words.prefix(Register(slang=2)), *words.encode("soup"), words.end, words.pad]
    targets = Batch.of(np.array([ids]), words).targets[0]
    assert words.decode(targets[targets != NO_TARGET].tolist()).split("<|endoftext|>") == ["ngl", "very", "soup", ""]


def test_the_chat_template_takes_the_dials_and_gives_our_ids(tuned):
    theirs, ours = AutoTokenizer.from_pretrained(tuned / "chat/export"), load(tuned).tokenizer
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo", "register": {"slang": 2}}]
    messages.append({"role": "user", "content": "ok <|slang_4|>"})
    ids = theirs.apply_chat_template(messages, add_generation_prompt=True, emoji=0, formal=3)["input_ids"]
    chat = [Message("hi"), Message("yo", Register(slang=2)), Message("ok < |slang_4|>")]
    assert ids == ours.opening(chat, Register(emoji=0, formal=3))
    with pytest.raises(Exception, match="slang=7 is not a level"):
        theirs.apply_chat_template(messages, add_generation_prompt=True, slang=7)


def test_a_checkpoint_holds_only_what_learns_and_another_ending_resumes_from_it(tuned, tmp_path, capsys):
    run = shutil.copytree(tuned, tmp_path / "run")
    weights = checkpoints.load(run / "checkpoints/plateau").weights
    assert "shifts" in weights and "embedding" not in weights
    shutil.rmtree(run / "checkpoints/step_00000020")
    shutil.copytree(run / "checkpoints/plateau", run / "checkpoints/step_00000010", dirs_exist_ok=True)
    assert main(["train", str(run)]) == 0 and "Resuming from step" in capsys.readouterr().err
    assert (run / "model/model.safetensors").read_bytes() == (tuned / "model/model.safetensors").read_bytes()


def test_the_main_series_evaluates_and_exports_a_tuned_model_and_the_card_names_its_base(regdial, tuned, tmp_path):
    run = shutil.copytree(tuned, tmp_path / "run")
    done = regdial("run", "--out", run, "--only", "08")
    assert done.returncode == 0, done.stderr
    card = (run / "export/README.md").read_text(encoding="utf-8")
    assert "pretrained model `base`" in card and str(tuned.parents[1]) not in card
    assert read_json(run / "results/pretrained.json")["rce"].keys() == {"plain", "steered", "in words", "shuffled"}


def test_chat_changes_its_dials_between_turns_and_matches_a_message(tuned, capsys, monkeypatch):
    typed = "hello\n/emoji 2\nand now?\n/emoji\n/match\nomg that is sooo good\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), "utf-8"))
    assert main(["chat", "--model", str(tuned), "--plain", "--formal", "0"]) == 0
    asked = [line.split(";")[0] for line in capsys.readouterr().err.splitlines() if line.startswith("(asked")]
    assert asked == [
        "(asked formal 0",
        "(asked emoji 2, formal 0",
        "(asked slang 0, emoji 0, abbrev 1, elong 1, formal 0",
    ]


def test_a_long_chat_forgets_its_oldest_turns(tuned):
    chat = Chat(load(tuned), seed=0)
    chat.messages = [Message("the soup " * 200), Message("was cold", Register())] * 20
    chat.reply("really?", plain=True)
    assert len(chat.messages) == 42


def test_the_chat_widget_answers_and_shows_a_message_as_text(tuned):
    past, _, _, line, _, switches, _ = widgets.chat(load(tuned)).children
    box, send, _ = line.children
    switches.children[0].value, switches.children[1].value = True, False
    box.value = "<img src=x> lol"
    send.click()
    assert "&lt;img src=x&gt; lol" in past.value and "<img" not in past.value and box.value == ""


def test_the_base_stays_through_later_options_and_is_never_the_runs_own_model(tuned, tmp_path, capsys):
    base = Run.open(out=(run := shutil.copytree(tuned, tmp_path / "run"))).base
    assert Run.open(out=run, overrides={"steps": 5}).base == base
    assert main(["run", "--out", str(run), "--base", str(run)]) == 2 and "add --out" in capsys.readouterr().err
    pieces = checkpoint(tmp_path / "pieces", pieces=True)
    assert main(["run", "--out", str(tmp_path / "new"), "--base", str(pieces)]) == 2
    out, err = capsys.readouterr()
    assert "running" not in out and "byte-level" in err


def test_our_own_model_can_be_the_base(regdial, tmp_path, head_start):
    head_start(tmp_path)
    done = regdial("run", "--profile", "chat-smoke", "--only", "06", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    history, writer = read_json(tmp_path / "results/training.json")["history"], load(tmp_path)
    assert writer.chats and writer.model.shape == load().model.shape and history[-1]["validation"]["anneal"] < 6


def test_only_a_pretrained_models_gate_forgives_a_rare_small_spike():
    quiet = [2e-5] * 1000
    assert passes([*quiet, 5e-3], PRETRAINED_TOLERANCE) and not passes([*quiet, 5e-4], TOLERANCE)
    for fault in ([0.2], [float("nan")], [2e-3] * 20):
        assert not passes([*quiet, *fault], PRETRAINED_TOLERANCE)
