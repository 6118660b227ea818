"""Publishing with the real Hub client against the fake, and GGUF in the real llama.cpp."""

import json
import re
import shlex
import shutil
from contextlib import closing

import gguf
import llama_server
import pytest
import torch
from fake_services import REPO, TOKEN, FakeHub, call, client_environment
from jinja2 import Template
from safetensors.torch import save_file

from regdial import Register, load
from regdial.cli import main
from regdial.decoding.sampling import Sampling
from regdial.dials.register import PRESETS
from regdial.files import write_json
from regdial.llama.finding import find_llama
from regdial.llama.lora import Lora
from regdial.model_lookup import find_model
from regdial.rewriting.prompts import MODEL_TYPE, TASKS, Prompts
from regdial.runs.folder import Run
from regdial.tokens.configs import CONTRACT_KEY, chat_template, declare_contract, read_config
from regdial.tokens.tokenizer import Message


@pytest.fixture
def hub(tmp_path):
    with closing(FakeHub()) as fake:
        env = client_environment(tmp_path / "user", fake)
        fake.env, fake.publish = env, lambda *args: call(env, "-m", "regdial", "publish", REPO, *args, check=False)
        yield fake


@pytest.fixture
def export(tmp_path):
    return shutil.copytree(find_model(), tmp_path / "export")


def test_a_published_model_is_private_whole_and_its_card_runs_from_the_hub(hub, export, tmp_path):
    (export / "notes.txt").write_text("mine", encoding="utf-8")
    done = hub.publish("--model", export)
    assert done.returncode == 0 and hub.private and hub.history == 2, done.stderr
    assert "notes.txt" not in hub.tree and hub.tree["model.safetensors"] == (export / "model.safetensors").read_bytes()
    snippet = hub.tree["README.md"].decode().split("```python\n")[1].split("```")[0]
    assert call(hub.env, "-c", snippet, cwd=tmp_path / "user").stdout.startswith("the new phone")


@pytest.mark.parametrize(("share", "said"), [(0, ""), (0.045, "4.5% of this model's"), (None, "no record")])
def test_publishing_warns_when_samples_copy_the_training_text(hub, export, share, said):
    (export / "copying.json").unlink(missing_ok=True)  # as in an export of release 0.1.0
    if share is not None:
        write_json(export / "copying.json", {"share": share})
    done = hub.publish("--model", export)
    assert (done.returncode, "Warning" in done.stderr) == (0, bool(said)) and said in done.stderr


def test_the_hint_to_export_first_quotes_its_path(export, tmp_path, capsys):
    run = Run.open("smoke", tmp_path / "my run")
    export.rename(run / "model")
    assert main(["publish", REPO, "--model", str(run.folder)]) == 2
    assert shlex.split(capsys.readouterr().err.split("`")[1])[3] == str(run.folder)


def test_gguf_replaces_only_a_file_that_it_wrote(tmp_path, capsys):
    ours, theirs, folder = (tmp_path / f"{name}.gguf" for name in ("ours", "theirs", "folder"))
    assert main(["gguf", str(ours)]) == main(["gguf", str(ours)]) == 0
    theirs.write_bytes(content := ours.read_bytes()[:5000].replace(b"regdial", b"mistral"))
    folder.mkdir()
    assert main(["gguf", str(theirs)]) == main(["gguf", str(folder)]) == 2
    assert theirs.read_bytes() == content and folder.is_dir() and "did not write it" in capsys.readouterr().err


def test_our_quantised_file_is_replaced_but_not_one_that_the_user_quantised(tmp_path):
    command = ["gguf", str(file := tmp_path / "model.gguf")]
    assert main([*command, "--quantise", "q8_0"]) == main(command) == 0
    kind = b"general.file_type\4\0\0\0"
    file.write_bytes(theirs := file.read_bytes()[:5000].replace(kind + b"\0", kind + b"\7"))
    assert main([*command, "--quantise", "q8_0"]) == 2 and file.read_bytes() == theirs


@pytest.mark.parametrize("task", ["continue", "reply"])
def test_a_modelfile_frames_a_prompt_as_we_do(export, tmp_path, task):
    writer, register = load(export), PRESETS["online"]
    contract = {CONTRACT_KEY: declare_contract(writer.tokenizer, export / "annotator", chats=task == "reply")}
    (export / "config.json").write_text(json.dumps(read_config(export) | contract), encoding="utf-8")
    assert main(["gguf", str(tmp_path / "m.gguf"), "--model", str(export), "--to", "online"]) == 0
    head, template, _ = (tmp_path / "m.online.Modelfile").read_text(encoding="utf-8").split('"""')
    persons_turn = re.sub(r"{{ range .*?{{ else }}|{{ end }}", "", template)
    opening = writer.tokenizer.opening([Message("hi")] if task == "reply" else "hi", register)
    assert re.sub(r"{{ \.(Prompt|Content) }}", "hi", persons_turn) == writer.tokenizer.decode(opening)
    assert 'FROM "./m.gguf"' in head and (tmp_path / "m.gguf").exists()


def test_a_bases_own_template_is_left_out_where_ollama_would_prefer_it_to_the_modelfile(export, tmp_path):
    contract = {CONTRACT_KEY: declare_contract(load(export).tokenizer, export / "annotator", chats=False)}
    (export / "config.json").write_text(json.dumps(read_config(export) | contract), encoding="utf-8")
    config = read_config(export, "tokenizer_config.json") | {"chat_template": "{{ tools }}{{ messages }}"}
    (export / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")
    for name, options, has_template in (("bare.gguf", [], True), ("casual.gguf", ["--to", "casual"], False)):
        assert main(["gguf", str(tmp_path / name), "--model", str(export), *options]) == 0
        assert ("tokenizer.chat_template" in gguf.GGUFReader(tmp_path / name).fields) == has_template


def test_the_fluent_model_has_its_adapter_merged_and_its_register_in_both_templates(tmp_path):
    model = Lora(load().model, 2, 0)  # the small model stands in for the base
    learned = {name: torch.full_like(one, 0.5) for name, one in model.named_parameters() if one.requires_grad}
    save_file(learned, tmp_path / "adapter.safetensors")
    base = shutil.copytree(find_llama(), tmp_path / "base")
    chatml = find_model("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    (base / "chat_template.jinja").write_text(chat_template(chatml), encoding="utf-8")
    write_json(
        tmp_path / "config.json", {"model_type": MODEL_TYPE, "base": str(base), "revision": None, "tasks": TASKS}
    )
    assert main(["gguf", str(tmp_path / "m.gguf"), "--model", str(tmp_path), "--to", "casual"]) == 0
    file = gguf.GGUFReader(tmp_path / "m.gguf")
    (down,) = (tensor.data for tensor in file.tensors if tensor.name == "blk.0.ffn_down.weight")
    assert down == pytest.approx(model.blocks[0].down.numpy() + 0.5)
    template = Template(file.fields["tokenizer.chat_template"].contents())
    asked = {"messages": [{"role": "user", "content": "hi"}], "add_generation_prompt": True}
    prompts = Prompts(chatml)
    for preset, options in (("casual", {}), ("formal", {"register": "formal"})):
        ours = prompts.conversation(asked["messages"]) + prompts.prefix(PRESETS[preset])
        assert template.render(asked | options) == prompts.tokenizer.decode(ours)
    assert 'assistant\n text casual:"""' in (tmp_path / "m.casual.Modelfile").read_text(encoding="utf-8")


def test_a_model_without_dials_gets_no_modelfile(export, tmp_path, capsys):
    config = read_config(export) | {
        CONTRACT_KEY: {"dials": [], "id_bits": 16, "tasks": ["reply"], "tokenizer": "tokenizer.json"}
    }
    (export / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert main(["gguf", str(tmp_path / "m.gguf"), "--model", str(export), "--to", "casual"]) == 2
    assert "no dials" in capsys.readouterr().err and not list(tmp_path.glob("m.*"))


@pytest.mark.parametrize("trouble", ["public", "relay's store", "try again"])
def test_a_refused_publication_gets_one_line_and_changes_nothing(hub, smoke, trouble):
    hub.exists, hub.private = True, trouble != "public"
    hub.commit({"RUN_STATE.json": b"{}"} if "relay" in trouble else {})
    hub.fail("POST .*/commit/", 500)
    before, done = hub.tree, hub.publish("--model", smoke)
    (line,) = (line for line in done.stderr.splitlines() if not line.startswith("Warning"))
    assert done.returncode == 2 and trouble in line and TOKEN not in line and hub.tree == before


@pytest.fixture
def llama_cpp(tmp_path):
    with llama_server.serving(tmp_path) as ask:
        yield ask


@llama_server.needed
def test_llama_cpp_gives_nearly_our_chances_from_a_quantised_file(tmp_path):
    writer = load()
    with llama_server.serving(tmp_path, "--quantise", "q8_0") as ask:
        assert llama_server.gap(ask, writer, writer.tokenizer.opening("the new phone", PRESETS["online"])) < 0.05
    assert (tmp_path / "model.gguf").stat().st_size < 1.2 * writer.model.shape.parameters


@llama_server.needed
def test_llama_cpp_gives_our_token_ids_and_our_greedy_text(llama_cpp):
    writer = load()
    tokenizer, banned = writer.tokenizer, [[id_, False] for id_ in writer.tokenizer.never_written]
    for text in (
        "Sooo good 👩🏽‍🚀  naïve\n\n#1, isn't it ?",
        "<|user|> I'LL pay $1,234.50\tby 10pm…  ",
        "नमस्ते 你好 we’re",
    ):
        ids = tokenizer.prefix(Register(slang=1)) + tokenizer.encode(text)
        assert llama_cpp("tokenize", content=tokenizer.decode(ids), add_special=True)["tokens"] == ids
    for register in PRESETS.values():
        ids = tokenizer.prefix(register) + tokenizer.encode("the new phone")
        reply = llama_cpp("completion", prompt=ids, n_predict=48, temperature=0, return_tokens=True, logit_bias=banned)
        (ours,) = writer.write_all([("the new phone", register)], Sampling(temperature=0, guarded=False), steering=None)
        assert tokenizer.readable([id_ for id_ in reply["tokens"] if id_ != tokenizer.end]) == ours != ""
