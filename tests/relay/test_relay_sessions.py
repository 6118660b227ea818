"""Real sessions on a folder: killed, paused, orphaned, starved and branched."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from relay_parts import ONE_THREAD, forked, holder, last_weights, prepared, released

from regdial.checkup import runner as checkup
from regdial.cli import main
from regdial.errors import UserError
from regdial.files import read_json, sha256
from regdial.relay import actions, keeper
from regdial.relay.bundles import restore
from regdial.relay.ledger import summary
from regdial.relay.platforms import open_platform
from regdial.relay.session import work
from regdial.relay.state import Relay, current_step
from regdial.relay.stores import FolderStore, StoreFull, Unavailable
from regdial.runs.folder import Run
from regdial.series.kernel import execute
from regdial.tracks import train

LOCAL = open_platform("local")


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))

    def begin(**overrides):
        relay = Relay(FolderStore(tmp_path / "store"))
        actions.start(relay, prepared(tmp_path, **overrides))
        return relay

    return begin


@pytest.fixture
def spawn():
    children = []

    def begin(*args):
        options = {"env": os.environ | ONE_THREAD, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        children.append(subprocess.Popen([sys.executable, *args], **options))
        return children[-1]

    yield begin
    for child in children:
        child.kill()
        child.wait()
        child.stdout.close()


def until(relay, holds):
    for _ in range(12_000):
        if holds(state := relay.read()):
            return state
        time.sleep(0.01)
    raise AssertionError(f"it never came to pass: {state['sessions']}")


def status(relay):
    return summary(relay.read(), time.time())


@pytest.mark.long
def test_ten_kills_end_in_the_same_weights_as_none(start, tmp_path):
    relay, rng = start(steps=160, lease_seconds=2, checkpoint_seconds=0), random.Random(0)
    straight = restore(relay, relay.read(), tmp_path / "straight", shards=True).folder
    for kill in range(10):  # spread over all three stages; the decay begins at step 112
        before, child = max(13 * kill, current_step(relay.read())), forked("relay", "work", "--store", relay.store.name)
        until(relay, lambda state, before=before, child=child: current_step(state) > before or not child.is_alive())
        assert child.is_alive()
        time.sleep(rng.uniform(0, 0.02))
        child.kill()
        child.join()
    forked("relay", "work", "--store", relay.store.name).join()
    Run.open(out=straight, overrides=relay.read()["request"]["overrides"] | {"checkpoint_seconds": 1000})
    forked("train", straight).join()
    assert [line["outcome"] for line in relay.read()["sessions"]] == ["lost"] * 10 + ["done"]
    end = status(relay)
    assert (end["state"], end["holder"], end["weights_sha256"]) == ("finished", None, last_weights(straight))
    assert len(list((tmp_path / "store").rglob("*step_*"))) == 3 and not list((tmp_path / "scratch").glob("regdial-*"))


def test_a_session_whose_parent_dies_saves_releases_and_ends(start, spawn):
    relay = start(steps=5000, checkpoint_seconds=1000)
    working = ("-m", "regdial", "relay", "work", "--store", relay.store.name)
    parent = spawn("-c", "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])", *working)
    until(relay, lambda state: state["lease"])
    (orphan,) = psutil.Process(parent.pid).children()
    parent.kill()
    parent.wait()
    try:
        state = until(relay, lambda state: not state["lease"])
        assert "its parent died" in parent.stdout.read()  # returns when the orphan has closed it
    finally:
        if orphan.is_running():
            orphan.kill()
    assert current_step(state) > 0


def test_ctrl_c_saves_and_releases(start):
    relay = start(steps=5000, checkpoint_seconds=1000)
    threading.Thread(target=lambda: (until(relay, lambda s: s["lease"]), signal.raise_signal(signal.SIGINT))).start()
    work(relay, LOCAL)
    assert relay.read()["sessions"][0]["outcome"] == "interrupted" and status(relay)["step"] > 0


def test_a_session_that_has_lost_its_lease_stops_by_itself(start, capsys):
    relay = start(steps=5000, lease_seconds=1, checkpoint_seconds=1000)
    ahead = Relay(relay.store, now=lambda: time.time() + 10)
    threading.Thread(target=lambda: (until(relay, lambda s: s["lease"]), holder(ahead))).start()
    work(relay, LOCAL)
    assert "passed on" in capsys.readouterr().out and relay.read()["checkpoints"] == []


def test_a_session_checks_its_device_before_it_claims(start, monkeypatch):
    relay = start(device="auto")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match="no GPU"):
        work(relay, open_platform("kaggle-gpu"))
    assert relay.read()["sessions"] == []


def test_a_gpu_that_fails_its_check_costs_no_lease(start, monkeypatch):
    relay = start()
    monkeypatch.setattr("regdial.training.devices.device_type", lambda settings: "cuda")
    monkeypatch.setattr(checkup, "run_in_child", lambda *args, **more: checkup.CheckResult("failed", "it overflows"))
    with pytest.raises(UserError, match="it overflows"):
        work(relay, LOCAL)
    assert relay.read()["sessions"] == []


def test_training_runs_on_while_an_upload_hangs_and_fetches_only_the_shards_it_reads(start, monkeypatch, tmp_path):
    relay = start(steps=20, checkpoint_seconds=0)
    upload, download, sent, fetched = relay.store.upload, relay.store.download, [], []

    def slow(path, file):
        until(relay, lambda _: list((tmp_path / "scratch").glob("*/run/model")))  # that is, until training is over
        sent.append(Path(path).name.split("-")[0])
        upload(path, file)

    monkeypatch.setattr(relay.store, "download", lambda path, file: (fetched.append(path), download(path, file)))
    work(relay, LOCAL, seconds=1e-9)
    assert relay.read()["sessions"][0]["outcome"] == "out of time"
    assert [path for path in fetched if "shards_general" in path] and not [p for p in fetched if "shards_anneal" in p]
    monkeypatch.setattr(relay.store, "upload", slow)
    work(relay, LOCAL)
    assert sent[:3] == ["step_00000002", "step_00000014", "step_00000020"]  # the first, the plateau's and the last


@pytest.mark.parametrize("trouble", [StoreFull("storage is full."), Unavailable("no answer.")])
def test_a_failed_push_ends_the_session_and_keeps_both_copies(start, monkeypatch, capsys, trouble):
    relay = start(steps=5000, checkpoint_seconds=0, lease_seconds=1)
    work(relay, LOCAL, seconds=1e-9)

    def refuse(path, file):
        raise trouble

    monkeypatch.setattr(relay.store, "upload", refuse)
    monkeypatch.setattr(relay, "sleep", lambda seconds: time.sleep(0.01))
    monkeypatch.setattr(keeper, "_LEAST_PATIENCE_SECONDS", 1)
    with pytest.raises(type(trouble)):
        work(relay, LOCAL)
    kept = Path(capsys.readouterr().err.split("is kept in ")[1].strip().rstrip("."))
    assert list(kept.glob("step_*/weights.safetensors"))
    end = status(relay)
    assert (end["step"], end["state"]) == (1, "halted" if isinstance(trouble, StoreFull) else "waiting")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(start, tmp_path, capsys):
    relay = start()
    for _ in range(2):
        work(relay, LOCAL, seconds=1e-9)
    (tmp_path / "store" / relay.read()["checkpoints"][0]["blob"]["path"]).write_bytes(b"rot")
    lost = status(relay)["weights_sha256"]
    work(relay, LOCAL, seconds=1e-9)
    assert "step 2 is damaged" in capsys.readouterr().err and status(relay)["weights_sha256"] == lost


def test_a_relayed_gru_ends_on_its_best_weights_though_an_earlier_session_trained_them(tmp_path):
    settings = {"steps": 6, "validate_steps": 1, "learning_rate": 0.5}  # so high that the loss goes up again
    straight = Run.open(out=released("stopped", tmp_path, "gru"), overrides=settings)
    straight.stamps.seal()
    shutil.rmtree(straight / "checkpoints")
    relay = Relay(FolderStore(tmp_path / "store"))
    actions.start(relay, straight)
    for _ in range(6):
        work(relay, LOCAL, seconds=1e-9)
    relayed = actions.fetch(relay, tmp_path / "relayed")
    train(straight)
    assert relayed.result("training")["best_step"] == straight.result("training")["best_step"] < 6
    assert sha256(relayed / "model/model.safetensors") == sha256(straight / "model/model.safetensors")


def test_finish_ends_early_and_a_branch_gives_a_second_ending_beside_the_first(start, tmp_path):
    relay = start(steps=20)
    for _ in range(3):
        work(relay, LOCAL, seconds=1e-9)
    assert main(["relay", "finish", "--store", relay.store.name]) == 0
    work(relay, LOCAL)
    assert (status(relay)["state"], status(relay)["decay_start"], status(relay)["step"]) == ("finished", 3, 4)

    assert main(["relay", "start", "--store", relay.store.name, "--branch", "--set", "steps=30"]) == 0
    work(relay, LOCAL)
    assert (status(relay)["decay_start"], status(relay)["step"]) == (21, 30)
    early, late = actions.fetch(relay, tmp_path / "early", ending=1), actions.fetch(relay, tmp_path / "late")
    assert (early.result("training")["step"], late.result("training")["step"]) == (4, 30)
    assert early.done("06") and late.done("06")
    assert sha256(early / "model/model.safetensors") != sha256(late / "model/model.safetensors")
    with pytest.raises(UserError, match="holds other files"):
        actions.fetch(relay, tmp_path / "early")


@pytest.mark.long
def test_a_run_passes_from_two_ranks_to_one_and_a_watching_tick_ends_it_on_two(start, tmp_path, capsys):
    relay = start(steps=10)
    for ranks in (2, 1):
        actions.resume(relay, {"ranks": ranks})
        work(relay, LOCAL, seconds=1e-9)  # a session with no time left still makes a step
    actions.resume(relay, {"ranks": 2})
    tick = ["relay", "tick", "--store", relay.store.name, "--out", str(tmp_path / "status.html")]
    assert main(tick) == 0 and "--watch" in capsys.readouterr().out
    assert main([*tick, "--watch", "0.3"]) == 0 and "The run is finished" in capsys.readouterr().out
    assert [(line["first_step"], line["last_step"]) for line in relay.read()["sessions"]] == [(0, 1), (1, 2), (2, 10)]
    assert actions.fetch(relay, tmp_path / "home").result("training")["plan"]["hardware"].startswith("2 x")


@pytest.mark.long
def test_notebook_10_kills_sessions_and_draws_their_timeline(tmp_path):
    execute("10_relay", tmp_path, {"OUT": ".", "STEPS": 100, "KILLS": 1})
    sessions = read_json(tmp_path / "results/relay.json")["sessions"]
    assert [line["outcome"] for line in sessions] == ["lost", "lost", "done"]
    assert (tmp_path / "figures/relay_timeline.png").exists()
