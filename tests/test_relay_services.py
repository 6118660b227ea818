"""The relay on the real Hub and Kaggle clients. REGDIAL_HUB1 names a folder that holds huggingface_hub 1.x."""

import json
import os
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest
from fake_services import REPO, TOKEN, FakeHub, FakeKaggle, call, client_environment, execute
from relay_parts import straight_weights

from helpers.relay.packing import pack_notebook, pack_session
from helpers.run.folder import notebook_path

HUB1 = os.environ.get("REGDIAL_HUB1", "") and str(Path(os.environ["REGDIAL_HUB1"]).resolve())
NO_HUB1 = pytest.mark.skipif(not HUB1, reason="pip install --target DIR huggingface_hub==1.11.0; set REGDIAL_HUB1=DIR")


@pytest.mark.parametrize(
    "version, first",
    [
        pytest.param(metadata.version("huggingface_hub"), "", id="installed"),
        pytest.param("1.", HUB1, marks=NO_HUB1, id="hub1"),
    ],
)
def test_the_real_clients_get_past_every_trap_of_the_fakes(tmp_path, version, first):
    with closing(FakeHub()) as unused:
        env = client_environment(tmp_path, unused, first=first)
        env |= {"EXPECTED_HUB": version, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # a plugin would import the client
        done = call(
            env,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "--noconftest",
            "-p",
            "no:cacheprovider",
            Path(__file__).with_name("service_cases.py"),
        )
    assert "passed" in done.stdout and unused.requests == []


def test_every_notebook_packs_under_900_kb_with_its_own_cells_intact():
    assert len(pack_session("hf:a/b", "kaggle-gpu").encode()) < 900_000
    for source in notebook_path("any").parent.glob("*.ipynb"):
        name, text = pack_notebook("hf:a/b", source.name[:2])
        assert name == source.name and len(text.encode()) < 900_000
        packed = [cell["source"] for cell in json.loads(text)["cells"]]
        assert all(cell["source"] in packed for cell in json.loads(source.read_bytes())["cells"])


def test_a_smoke_run_is_prepared_trained_and_exported_on_kaggle_bit_for_bit(tmp_path, tmp_path_factory):
    with closing(FakeHub()) as hub, closing(FakeKaggle(tmp_path)) as kaggle:
        env = client_environment(tmp_path / "user", hub, kaggle)
        gpu_image = client_environment(tmp_path / "image", hub, kaggle, first=HUB1)

        def relay(*args):
            return call(env, "-m", "helpers", "relay", *args, "--store", REPO, cwd=tmp_path).stdout

        def session(platform, image):
            assert f"Dispatched a session to {platform}" in relay("tick")
            done = kaggle.run_queued(image)
            assert done.returncode == 0, done.stderr[-3000:]
            return json.loads(relay("status", "--json"))

        relay("start", "--profile", "smoke", "--prepare", "kaggle", "--set", "device=cpu")
        session("kaggle-cpu", env)
        assert not [path for path in hub.tree if "corpus" in path or "annotated" in path]
        relay("start", "--set", "session_seconds=0.5")
        steps = [session("kaggle-gpu", gpu_image)["step"] for _ in range(2)]
        relay("start", "--set", "session_seconds=0")
        status = session("kaggle-gpu", gpu_image)
        assert 0 < steps[0] < steps[1] < status["step"] == 240
        assert (status["state"], status["weights_sha256"]) == ("finished", straight_weights(tmp_path_factory))

        assert session("kaggle-cpu", env)["exported"]
        assert "finished" in relay("tick") and len(kaggle.pushes) == 5
        relay("fetch", "--out", "home")
        said = call(env, "-m", "helpers", "say", "--model", tmp_path / "home/export", "--plain", "--json")
        assert "levels" in json.loads(said.stdout)

        relay("pack", "09", "--out", "packed")
        assert json.loads((tmp_path / "packed/kernel-metadata.json").read_bytes())["code_file"] == "09_dials.ipynb"
        done = execute((tmp_path / "packed/09_dials.ipynb").read_text(encoding="utf-8"), tmp_path / "hand", env)
        assert (tmp_path / "hand/working/run/stamps/09.json").exists(), done.stderr[-3000:]

    outputs = [file for folder in tmp_path.glob("*/working") for file in folder.rglob("*") if file.is_file()]
    assert len(outputs) > 5 and not [file for file in outputs if TOKEN.encode() in file.read_bytes()]


def test_tick_and_status_load_none_of_the_heavy_packages(tmp_path):
    heavy = {"torch", "numpy", "polars", "matplotlib", "papermill", "psutil", "tokenizers", "nbclient", "ftfy", "emoji"}
    script = f"""
import sys
sys.modules.update(dict.fromkeys({heavy}))  # importing one now fails
sys.path.append({str(Path(__file__).parent)!r})
from relay_parts import Relay, begin
from helpers.cli import main
from helpers.relay.platforms import open_platform
from helpers.relay.stores import open_store

relay = Relay(open_store({REPO!r}))
open_platform("kaggle-cpu").set_up(relay, begin(relay, ["kaggle-gpu"]))
sys.exit(main(["relay", "tick", "--store", {REPO!r}]) or main(["relay", "status", "--store", {REPO!r}]))"""
    with closing(FakeHub()) as hub, closing(FakeKaggle(tmp_path)) as kaggle:
        done = call(client_environment(tmp_path, hub, kaggle), "-c", script, cwd=tmp_path)
    assert "queued" in done.stdout and len(kaggle.pushes) == 1
    assert "kaggle-gpu" in (tmp_path / "outputs/relay_status.html").read_text(encoding="utf-8")
