"""Publishing with the real Hub client against the fake, and GGUF in the real llama.cpp."""

import json
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import closing
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from fake_services import REPO, TOKEN, FakeHub, call, client_environment

from helpers import Register, load
from helpers.cli import main
from helpers.dials.register import PRESETS
from helpers.files import write_json
from helpers.llama.finding import find_model
from helpers.run.folder import Run


@pytest.fixture
def hub(tmp_path):
    with closing(FakeHub()) as fake:
        env = client_environment(tmp_path / "user", fake)
        fake.env, fake.publish = env, lambda *args: call(env, "-m", "helpers", "publish", REPO, *args, check=False)
        yield fake


@pytest.fixture
def export(tmp_path):
    return shutil.copytree(find_model(), tmp_path / "export")


@pytest.mark.slow
def test_a_published_model_is_private_whole_and_its_card_runs_from_the_hub(hub, export, tmp_path):
    (export / "notes.txt").write_text("mine", encoding="utf-8")
    done = hub.publish("--model", export)
    assert done.returncode == 0 and hub.private and hub.history == 2, done.stderr
    assert "notes.txt" not in hub.tree and hub.tree["model.safetensors"] == (export / "model.safetensors").read_bytes()
    snippet = hub.tree["README.md"].decode().split("```python\n")[1].split("```")[0]
    assert call(hub.env, "-c", snippet, cwd=tmp_path / "user").stdout.startswith("the new phone")


@pytest.mark.slow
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


@pytest.mark.slow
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
    """Ask llama.cpp's own server about the shipped model's GGUF. Its cache is fp32, as ours is."""
    assert main(["gguf", str(tmp_path / "model.gguf")]) == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -ctk f32 -ctv f32 -fa off -t 1 -np 1".split()
    server = subprocess.Popen(["llama-server", "-m", tmp_path / "model.gguf", *options], stderr=subprocess.DEVNULL)

    def ask(route, **body):
        request = Request(f"http://127.0.0.1:{port}/{route}", json.dumps(body).encode())
        for _ in range(600):
            assert server.poll() is None
            try:
                return json.load(build_opener(ProxyHandler({})).open(request))
            except OSError:  # still loading
                time.sleep(0.1)

    yield ask
    server.terminate()
    server.wait()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on PATH")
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
        ours = writer.write("the new phone", register, temperature=0, plain=True)
        assert tokenizer.readable([id_ for id_ in reply["tokens"] if id_ != tokenizer.end]) == ours != ""
