"""The relay on the real Hub and Kaggle clients. `make test-kaggle` runs them on huggingface_hub 1.x."""

import json
import time
from contextlib import closing
from pathlib import Path

import pytest
from fake_services import REPO, TOKEN, FakeHub, FakeKaggle, call, client_environment, execute
from relay_parts import last_weights

from regdial.places import notebook_path
from regdial.relay.ledger import summary
from regdial.relay.packing import pack_notebook, pack_session
from regdial.runs.folder import Run

TINY = "vocab_size=400 width=16 layers=1 heads=2 kv_heads=1 ffn=32 steps=60 device=cpu".split()
_STRAIGHT = f"""
from pathlib import Path
from regdial.relay.address import open_store
from regdial.relay.bundles import restore
from regdial.relay.state import Relay
from regdial.tracks import train

relay = Relay(open_store({REPO!r}))
train(restore(relay, relay.read(), Path("straight"), shards=True))"""


@pytest.mark.kaggle_image
def test_the_real_clients_get_past_every_trap_of_the_fakes(tmp_path):
    with closing(FakeHub()) as unused:
        env = client_environment(tmp_path, unused)
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # a plugin would import the client
        options = ("-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider")
        done = call(env, "-m", "pytest", *options, Path(__file__).with_name("service_cases.py"))
    assert "passed" in done.stdout and unused.requests == []


def test_every_notebook_packs_well_under_900_kb_with_its_cells_unchanged():
    room = 900_000 - 2000 * 80  # for 2,000 more lines, even if they did not compress
    assert len(pack_session("hf:a/b", "kaggle-gpu").encode()) < room
    for source in notebook_path("any").parent.glob("*.ipynb"):
        name, text = pack_notebook("hf:a/b", source.stem)
        assert name == source.name and len(text.encode()) < room
        packed = ["".join(cell["source"]) for cell in json.loads(text)["cells"]]
        for cell in json.loads(source.read_bytes())["cells"]:
            assert "".join(cell["source"]) in packed


@pytest.mark.long
def test_a_run_is_prepared_trained_and_exported_on_kaggle_bit_for_bit_beside_a_users_helpers_py(tmp_path):
    with closing(FakeHub()) as hub, closing(FakeKaggle(tmp_path)) as kaggle:
        env = client_environment(tmp_path / "user", hub, kaggle)
        gpu_image = client_environment(tmp_path / "image", hub, kaggle)

        def relay(*args):
            return call(env, "-m", "regdial", "relay", *args, "--store", REPO, cwd=tmp_path).stdout

        def session(platform, image):
            assert f"Dispatched a session to {platform}" in relay("tick")
            done = kaggle.run_queued(image)
            assert done.returncode == 0, done.stderr[-3000:]
            return summary(hub.state, time.time())

        relay("start", "--profile", "smoke", "--prepare", "kaggle", "--set", *TINY)
        session("kaggle-cpu", env)
        assert not [path for path in hub.tree if "corpus" in path or "annotated" in path]
        call(env, "-c", _STRAIGHT, cwd=tmp_path)
        relay("start", "--set", "session_seconds=0.001")
        assert session("kaggle-gpu", gpu_image)["step"] == 1
        relay("start", "--set", "session_seconds=0")
        status = session("kaggle-gpu", gpu_image)
        assert (status["step"], status["weights_sha256"]) == (66, last_weights(tmp_path / "straight"))

        assert session("kaggle-cpu", env)["exported"]
        assert "finished" in relay("tick") and len(kaggle.pushes) == 4
        relay("fetch", "--out", "home")
        assert Run.open(out=tmp_path / "home").done("08")

        relay("pack", "09", "--out", "packed")
        assert json.loads((tmp_path / "packed/kernel-metadata.json").read_bytes())["code_file"] == "09_dials.ipynb"
        notebook = json.loads((tmp_path / "packed/09_dials.ipynb").read_bytes())
        own = {"id": "own", "source": "import helpers\nassert helpers.OWNER == 'the user'"}
        notebook["cells"].insert(1, notebook["cells"][0] | own)
        done = execute(json.dumps(notebook), tmp_path / "hand", env)
        assert (tmp_path / "hand/working/run/stamps/09.json").exists(), done.stderr[-3000:]

    outputs = [file for folder in tmp_path.glob("*/working") for file in folder.rglob("*") if file.is_file()]
    assert len(outputs) > 5 and not [file for file in outputs if TOKEN.encode() in file.read_bytes()]


def test_tick_and_status_load_none_of_the_heavy_packages(tmp_path):
    heavy = {"torch", "numpy", "polars", "matplotlib", "papermill", "psutil", "tokenizers", "nbclient", "ftfy", "emoji"}
    script = f"""
import sys
sys.modules.update(dict.fromkeys({heavy}))  # importing one now fails
sys.path.append({str(Path(__file__).parents[1] / "support")!r})
from relay_parts import Relay, begin
from regdial.cli import main
from regdial.relay.platforms import open_platform
from regdial.relay.address import open_store

relay = Relay(open_store({REPO!r}))
open_platform("kaggle-cpu").set_up(relay, begin(relay, ["kaggle-gpu"]))
sys.exit(main(["relay", "tick", "--store", {REPO!r}]) or main(["relay", "status", "--store", {REPO!r}]))"""
    with closing(FakeHub()) as hub, closing(FakeKaggle(tmp_path)) as kaggle:
        done = call(client_environment(tmp_path, hub, kaggle), "-c", script, cwd=tmp_path)
    assert "queued" in done.stdout and len(kaggle.pushes) == 1
    assert "kaggle-gpu" in (tmp_path / "outputs/relay_status.html").read_text(encoding="utf-8")
