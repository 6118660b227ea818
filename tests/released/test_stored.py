"""What the releases b66a563 and 7de35d2 stored opens whole, and goes on. `record.py` says how they wrote it."""

import json
import os
import shutil
import tarfile
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fake_services import execute
from relay_parts import ONE_THREAD
from safetensors.numpy import load_file

from regdial.decoding.writer import Writer
from regdial.dials.register import PRESETS
from regdial.files import read_json, write_json
from regdial.relay import remote, sittings
from regdial.relay.bundles import receive
from regdial.relay.ledger import summary
from regdial.relay.platforms import open_platform
from regdial.relay.session import work
from regdial.relay.state import Relay
from regdial.relay.stores import FolderStore
from regdial.relay.tick import tick
from regdial.rewriting.loading import load_tuned
from regdial.runs.folder import Run
from regdial.settings import settings_for

STORED = Path(__file__).with_name("stored")
RELAY = ("--store", "./llama/relay")
only_7de35d2 = pytest.mark.parametrize("stored", ["7de35d2"], indirect=True)


@pytest.fixture(params=["b66a563", "7de35d2"])
def stored(request, tmp_path, monkeypatch):
    """Unpack a release's files into the working folder, and give what that release made of them."""
    for path in (STORED / request.param).glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((STORED / request.param / "expected.json").read_bytes())


@pytest.fixture
def succeed(command):
    """Call the command, which must succeed."""

    def call(*words, **options):
        done = command(*words, **options)
        assert done.returncode == 0, done.stderr
        return done

    return call


def values(settings, names):
    return {name: getattr(settings, name) for name in names}


def assert_same_weights(folder, released):
    """To within what other rounding can do: another micro-batch alone moves a weight by up to 1e-3."""
    ours, theirs = (load_file(f"{one}/model.safetensors") for one in (folder, released))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=3e-3, err_msg=name)


def assert_includes(now, released):
    """A later release may add keys."""
    assert {key: now[key] for key in released} == released


def relay_in(folder):
    return Relay(FolderStore(Path(folder)))


def test_a_run_keeps_its_settings_and_its_finished_stages(stored):
    for folder, expected in stored["runs"].items():
        run = Run.open(out=folder)
        assert values(run.settings, expected["settings"]) == expected["settings"]
        assert [stage for stage in run.stages if run.done(stage)] == expected["done"]
        assert run.command == expected["command"]


def test_every_profile_keeps_its_values_and_its_stage_keys(stored):
    """A folder holds only its profile's name, so a change to either would set a user's training aside."""
    request = Run.open(out="llama/stopped").request
    recipe = {key: request[key] for key in request.keys() & {"recipe"}}
    for name, expected in stored["profiles"].items():
        settings = stored["profiles"]["quick"]["settings"] | expected["settings"]
        run = Run(Path("absent"), {"profile": name, "data": [], "column": "", "overrides": {}, "terms": None} | recipe)
        assert values(run.settings, settings) == settings, name
        assert {stage: run.stamps.key(stage)[:12] for stage in expected["keys"]} == expected["keys"], name


def test_every_setting_can_be_set_by_its_name(stored):
    for expected in stored["runs"].values():
        typed = {name: str(value) for name, value in expected["settings"].items()}
        assert values(settings_for("quick", typed), typed) == expected["settings"]


def test_the_command_that_made_a_finished_run_finds_nothing_to_do(stored, succeed):
    expected = stored["runs"]["llama/finished"]
    done = succeed("run", *expected["options"], "--out", "llama/finished")
    assert done.stdout.count("up to date") == len(expected["done"])


def test_a_finished_runs_results_are_drawn(stored, succeed):
    succeed("figures", "llama/finished")
    assert {"corpus", "training", "sweep"} <= {path.stem for path in Path("llama/finished/figures").glob("*.png")}


@pytest.mark.parametrize(("folder", "model"), [("llama/stopped", "llama/finished/model"), ("gru/stopped", "gru/model")])
def test_training_resumes_and_ends_on_the_releases_weights(stored, succeed, folder, model):
    assert f"from step {stored['runs'][folder]['step']}" in succeed("train", folder).stderr
    assert not Path(folder, "superseded").exists()
    assert_same_weights(f"{folder}/model", model)


@pytest.mark.parametrize("model", ["llama/finished", "llama/finished/export"])
def test_a_model_writes_what_it_wrote_when_it_is_steered_as_it_was(stored, succeed, model, monkeypatch):
    released = {"guidance": 2.75, "length": 23, "least_nats": 0, "rarity": 0.85, "logit_noise": 0.65}
    write_each = Writer.write_each

    def as_released(writer, requests, sampling, seed, steering):
        return write_each(writer, requests, sampling, seed, steering and replace(steering, **released))

    monkeypatch.setattr(Writer, "write_each", as_released)
    for words, printed in stored["llama"]["sayings"]:
        assert_includes(json.loads(succeed("say", *words, "--json", "--model", model).stdout), json.loads(printed))


@pytest.mark.parametrize("file", ["gru/own.talk", "gru/shipped.talk"])
def test_a_talk_goes_on_with_its_history(stored, succeed, file):
    talk = stored["talks"][file]
    assert succeed("chat", "--model", talk["model"], "--state", file, stdin=talk["typed"]).stdout == talk["replies"]


@only_7de35d2
def test_a_fitted_dial_gives_the_levels_that_it_gave(stored, succeed):
    dial = stored["llama"]["dial"]
    now = succeed(*dial["words"], stdin=dial["typed"]).stdout.splitlines()
    for line, released in zip(now, dial["printed"].splitlines(), strict=True):
        assert "pirate" in released
        assert_includes(json.loads(line), json.loads(released))


def test_a_relay_shows_its_status_and_goes_on_to_the_releases_loss(stored, succeed):
    released = stored["llama"]["status"]
    assert_includes(json.loads(succeed("relay", "status", *RELAY, "--json").stdout), released)
    assert f"Resuming from step {released['step']}" in succeed("relay", "work", *RELAY).stderr
    assert len(relay_in("llama/relay").read()["sessions"]) == released["sessions"] + 1
    succeed("relay", "fetch", *RELAY, "--out", "fetched")
    # It resumes so early that rounding alone moves single weights by 0.1, though hardly the loss.
    ours, theirs = (Run.open(out=folder).result("training") for folder in ("fetched", "llama/finished"))
    assert ours["history"][-1]["validation"] == pytest.approx(theirs["history"][-1]["validation"], abs=2e-3)
    assert (ours["step"], ours["epochs"]) == (theirs["step"], theirs["epochs"])


@only_7de35d2
def test_a_grus_relay_that_carried_no_best_checkpoint_goes_on_to_the_releases_weights(stored, succeed):
    assert "Resuming from step 3" in succeed("relay", "work", "--store", "./gru/relay").stderr
    succeed("relay", "fetch", "--store", "./gru/relay", "--out", "fetched")
    assert_same_weights("fetched/model", "gru/model")


@only_7de35d2
@pytest.mark.parametrize("by", ["tick", "pack"])
def test_a_relay_that_holds_the_releases_package_is_given_todays(stored, succeed, monkeypatch, by):
    relay = relay_in("llama/relay")
    old = relay.read()["assets"]
    if by == "pack":
        succeed("relay", "pack", *RELAY, "--platform", "local")
    else:
        colab = open_platform("colab", watching=True)
        monkeypatch.setattr(colab, "launch", lambda *args: None)
        assert tick(relay, [colab]).message.startswith("Dispatched")
    state = relay.read()
    assert len(old) == 2 and all(blob in state["retired"] for blob in old.values())
    receive(relay, state["assets"]["data"], Path("home"))
    assert os.listdir("home") == ["regdial"] and Path("home/regdial/dials/shipped/lexicon.tsv").is_file()


@only_7de35d2
@pytest.mark.long
def test_a_session_that_is_packed_today_finishes_the_releases_relay_where_regdial_is_missing(stored, succeed, tmp_path):
    succeed("relay", "pack", *RELAY, "--platform", "local", "--out", "packed")
    notebook = Path("packed/session.ipynb").read_text(encoding="utf-8")
    done = execute(notebook, tmp_path / "machine", os.environ | ONE_THREAD | {"PYTHONPATH": "", "PIP_NO_INDEX": "1"})
    assert done.returncode == 0, done.stderr[-3000:]
    succeed("relay", "fetch", *RELAY, "--out", "fetched")
    # It resumes so early that rounding alone moves single weights by 0.1, though hardly the loss.
    ours, theirs = (Run.open(out=folder).result("training") for folder in ("fetched", "llama/finished"))
    assert ours["history"][-1]["validation"] == pytest.approx(theirs["history"][-1]["validation"], abs=2e-3)
    assert (ours["step"], ours["epochs"]) == (theirs["step"], theirs["epochs"])


@only_7de35d2
def test_a_sitting_that_is_packed_again_goes_on_from_the_releases_output(stored, succeed, monkeypatch, capsys):
    def train_here(relay, platform, *_):
        if platform == "local":  # the export is left out, to save time
            work(relay, open_platform(platform))

    released = stored["llama"]["sitting"]
    shutil.move("llama/sitting", "input/notebooks/someone/sitting/store")
    Path("working").mkdir()
    monkeypatch.chdir("working")
    monkeypatch.setenv("PYTHONPATH", "")  # a sitting adds to it
    monkeypatch.setattr(remote, "run_session", train_here)
    succeed("relay", "pack", *released["options"])
    with zipfile.ZipFile("outputs/upload/run.regdial") as seed:
        seed.extractall("../home")
    sittings.sit("../home", 600, time.monotonic())
    assert f"Resuming from step {released['status']['step']}" in capsys.readouterr().err
    now = summary(relay_in("store").read(), time.time())
    assert (now["state"], now["sessions"]) == ("finished", released["status"]["sessions"] + 1)
    assert Run.open(out="outputs/smoke").done("06")


@only_7de35d2
def test_an_adapter_still_rewrites_under_the_prompt_that_it_learned(stored, succeed, command):
    done = succeed("rewrite", "see u at 8", "--to", "formal", "--model", "rewriter/model", "--json")
    assert "8" in json.loads(done.stdout)["text"]
    prompts = load_tuned("rewriter/model").prompts
    read = prompts.tokenizer.decode(prompts.rewrite("see u", PRESETS["online"]))
    assert read == "<|endoftext|> see u<|endoftext|> street smile SMS casual"
    assert "only to rewrite" in command("chat", "--model", "rewriter/model").stderr


@only_7de35d2
def test_an_adapters_training_resumes_at_its_own_size(stored, succeed):
    assert "Resuming from step 30" in succeed("train", "rewriter/stopped").stderr
    ours, theirs = (
        load_file(f"{folder}/adapter.safetensors") for folder in ("rewriter/stopped/model", "rewriter/model")
    )
    assert ours.keys() == theirs.keys() and not Path("rewriter/stopped/superseded").exists()
    for name in theirs:  # the last two steps read other batches
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=0.02, err_msg=name)


@only_7de35d2
def test_a_tuning_with_control_tokens_resumes_and_ends_on_the_releases_weights(stored, succeed):
    shutil.copytree("llama/stopped/annotator", "tuning/stopped/annotator")
    request = read_json(Path("tuning/stopped/run.json"))
    request["base"]["path"] = os.path.abspath("tuning/base")  # where it lies now
    write_json(Path("tuning/stopped/run.json"), request)
    assert "Resuming from step 30" in succeed("train", "tuning/stopped").stderr
    assert_same_weights("tuning/stopped/model", "tuning/model")
