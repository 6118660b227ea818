"""Colab and Lightning against stand-ins for their clients, and what a packed notebook does when it arrives."""

import json
import os
import shlex
import subprocess
import sys
import threading
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from relay_parts import Clock, begin

from regdial import install
from regdial.errors import UserError
from regdial.relay import packing, remote
from regdial.relay.bundles import receive, send
from regdial.relay.packing import PACKAGE
from regdial.relay.platforms import open_platform
from regdial.relay.stores import FolderStore
from regdial.relay.tick import tick

_COLAB = """#!{python}
import json, os, sys
files = [open(word, encoding="utf-8").read() for word in sys.argv[1:] if os.path.isfile(word)]
with open({log!r}, "a", encoding="utf-8") as log:
    print(json.dumps([sys.argv[1:], files]), file=log)
sys.exit(sys.argv[2] == os.environ.get("FAILING"))
"""


@pytest.fixture
def relay(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    relay = Clock().relay(FolderStore(tmp_path / "store"))
    begin(relay)
    return relay


@pytest.fixture
def colab_calls(tmp_path, monkeypatch):
    log, threads = tmp_path / "calls", set(threading.enumerate())
    (tmp_path / "colab").write_text(_COLAB.format(python=sys.executable, log=str(log)), encoding="utf-8")
    (tmp_path / "colab").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def calls():
        for thread in set(threading.enumerate()) - threads:
            thread.join()
        return [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]

    return calls


def test_colab_gets_the_token_as_a_file_and_a_long_timeout_and_is_always_stopped(relay, colab_calls):
    assert "--watch" in tick(relay, [open_platform("colab")]).message
    colab = open_platform("colab", watching=True)
    assert tick(relay, [colab]).message.startswith("Dispatched")
    new, upload, execute, stop = colab_calls()
    assert [call[0][:2] for call in (new, stop)] == [["--auth=adc", "new"], ["--auth=adc", "stop"]]
    assert upload[1] == ["hf_dummy"] and "hf_dummy" not in json.dumps([upload[0], execute])
    assert execute[0][-2:] == ["--timeout", "15000"] and "PLATFORM = 'colab'" in execute[1][0]
    relay.sleep(601)
    assert tick(relay, [colab]).state["sessions"][0]["outcome"].startswith("never started")
    colab_calls()


@pytest.mark.parametrize("failing, verbs", [("new", ["new"]), ("upload", ["new", "upload", "stop"])])
def test_colab_goes_no_further_than_a_failed_step(relay, colab_calls, monkeypatch, failing, verbs):
    monkeypatch.setenv("FAILING", failing)
    tick(relay, [open_platform("colab", watching=True)])
    assert [call[0][1] for call in colab_calls()] == verbs


def test_a_tick_without_hf_token_starts_no_colab_machine(relay, colab_calls, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN")
    assert "set HF_TOKEN" in tick(relay, [open_platform("colab", watching=True)]).message
    assert not (tmp_path / "calls").exists()


def test_a_lightning_job_fetches_the_packed_session_by_hash_under_a_time_limit(relay, monkeypatch, tmp_path):
    jobs, status = [], SimpleNamespace(name="Pending")

    def job(name, teamspace):
        assert (name, teamspace) == (jobs[-1]["name"], "me/space")
        return SimpleNamespace(status=status)

    job.run = lambda **options: jobs.append(options)
    monkeypatch.setitem(sys.modules, "lightning_sdk", SimpleNamespace(Job=job, Machine=SimpleNamespace(T4="T4")))
    monkeypatch.delenv("LIGHTNING_API_KEY", raising=False)
    lightning = open_platform("lightning")
    with pytest.raises(UserError, match="LIGHTNING_API_KEY"):
        lightning.check()
    for name in ("USER_ID", "API_KEY", "TEAMSPACE", "DISABLE_VERSION_CHECK"):
        monkeypatch.setenv(f"LIGHTNING_{name}", "me/space")

    for _ in range(2):
        tick(relay, [lightning])
        relay.sleep(601)
    (sent,), packed = jobs, relay.read()["assets"]["session.ipynb"]
    words = shlex.split(sent["command"])
    assert sent["env"] == {"HF_TOKEN": "hf_dummy"} and "hf_dummy" not in sent["command"]
    assert packed["sha256"] in words and words[words.index("timeout") + 1] == "15000"
    receive(relay, packed, tmp_path)
    assert json.loads((tmp_path / "session.ipynb").read_bytes())["cells"][1]["metadata"]["tags"] == ["parameters"]
    status.name = "Failed"
    assert tick(relay, [lightning]).state["sessions"][0]["outcome"] == "never started: Failed"


@pytest.mark.parametrize("name", ["kaggle-gpu", "kaggle-tpu", "colab", "lightning"])
def test_a_store_with_another_releases_data_gets_todays_before_a_launch_and_only_once(
    relay, name, tmp_path, monkeypatch
):
    (old := tmp_path / "old/helpers/regdial/text/shipped/lexicon.tsv").parent.mkdir(parents=True)
    old.write_bytes(b"as release 0.1.0 laid it out")
    blob = send(relay, "abc123", "data", tmp_path / "old", [old], "")
    relay.update(lambda state: state.update(assets={"data": blob, "session.ipynb": blob}), [blob])
    platform, launched = open_platform(name, watching=True), []
    monkeypatch.setattr(platform, "quota", lambda: None)
    monkeypatch.setattr(platform, "ended", lambda state, session: "gone")
    monkeypatch.setattr(platform, "launch", lambda store, state, session, seconds: launched.append(state["assets"]))
    for _ in range(2):
        tick(relay, [platform])
        relay.sleep(601)
    assert launched[0] == launched[1] and blob not in launched[0].values()
    receive(relay, launched[0]["data"], tmp_path / "new")
    lexicon = "dials/shipped/lexicon.tsv"
    assert (tmp_path / "new/regdial" / lexicon).read_bytes() == (PACKAGE / lexicon).read_bytes()


def test_the_first_cell_needs_only_its_own_code_to_reach_the_store_and_then_has_the_whole_package(relay, tmp_path):
    packing.share_package(relay, relay.read())
    first = json.loads(packing.pack_session(relay.store.name, "local"))["cells"][0]["source"]
    env = os.environ | {"TMPDIR": str(tmp_path), "PIP_NO_INDEX": "1"}
    script = f"{first}\nprint(remote.PACKAGE)"
    done = subprocess.run([sys.executable, "-"], input=script, env=env, capture_output=True, encoding="utf-8")
    assert done.stdout.startswith(str(tmp_path)), done.stderr
    home = Path(done.stdout.strip()).parent
    assert all((home / name).read_bytes() == file.read_bytes() for file, name in packing.package_files().items())


def test_a_packed_notebook_leaves_a_folder_named_run_alone(relay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (mine := tmp_path / "run/notes.txt").parent.mkdir()
    mine.write_bytes(b"mine")
    with pytest.raises(UserError, match="holds other files"):
        remote.copy_run(relay, "05")
    assert list(mine.parent.iterdir()) == [mine]


def test_a_notebook_packed_with_other_data_files_than_the_stores_is_refused(relay, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setattr(remote, "receive", lambda *_: None)  # which would write over this very package
    packing.share_package(relay, relay.read())
    assert remote.connect(relay.store.name, packing.data_digest()).read()["run"] == relay.read()["run"]
    with pytest.raises(UserError, match="pack` again"):
        remote.connect(relay.store.name, "another")


def test_only_missing_packages_are_installed_and_the_images_own_versions_are_pinned(monkeypatch):
    class Installing(Exception):
        pass

    def pip(command, **options):
        at = command.index("-c") + 1
        raise Installing(command[at + 1 :], Path(command[at]).read_text(encoding="utf-8").split())

    monkeypatch.setattr(install.subprocess, "run", pip)
    with pytest.raises(Installing) as caught:
        install.install_missing(["torch>=99", "not-on-this-image>=1", "huggingface-hub>=99", "tqdm>=1", "polars>=99"])
    wanted, pins = caught.value.args
    assert wanted == ["not-on-this-image>=1", "polars>=99"]
    assert {f"{name}=={metadata.version(name)}" for name in ("torch", "huggingface-hub", "tqdm")} <= set(pins)
