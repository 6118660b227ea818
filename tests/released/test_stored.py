"""What release 0.1.0 stored opens whole. `record.py` says how the release wrote it."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from record import regdial
from safetensors.numpy import load_file

from regdial.runs.folder import Run
from regdial.settings import settings_for

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
RELAY = ("--store", "./llama/relay")


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    for path in STORED.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def values(settings, names):
    return {name: getattr(settings, name) for name in names}


def assert_same_weights(folder, released):
    """To within what another processor's rounding can do."""
    ours, theirs = (load_file(f"{one}/model.safetensors") for one in (folder, released))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-3, err_msg=name)


def status():
    return json.loads(regdial("relay", "status", *RELAY, "--json"))


@pytest.mark.parametrize("folder", EXPECTED["runs"])
def test_a_run_keeps_its_settings_and_its_finished_stages(folder):
    expected, run = EXPECTED["runs"][folder], Run.open(out=folder)
    assert values(run.settings, expected["settings"]) == expected["settings"]
    assert [stage for stage in run.stages if run.done(stage)] == expected["done"]
    assert run.command == expected["command"]


def test_every_profile_keeps_its_values_and_its_stage_keys():
    """A folder holds only its profile's name, so a change to either would set a user's training aside."""
    for name, expected in EXPECTED["profiles"].items():
        settings = EXPECTED["profiles"]["quick"]["settings"] | expected["settings"]
        assert values(settings_for(name, {}), settings) == settings, name
        run = Run(Path("absent"), {"profile": name, "data": [], "column": "", "overrides": {}, "terms": None})
        assert {stage: run.stamps.key(stage)[:12] for stage in expected["keys"]} == expected["keys"], name


def test_every_setting_can_be_set_by_its_name():
    for expected in EXPECTED["runs"].values():
        typed = {name: str(value) for name, value in expected["settings"].items()}
        assert values(settings_for("quick", typed), typed) == expected["settings"]


def test_the_command_that_made_a_finished_run_finds_nothing_to_do():
    expected = EXPECTED["runs"]["llama/finished"]
    printed = regdial("run", *expected["options"], "--out", "llama/finished")
    assert printed.count("up to date") == len(expected["done"])


def test_a_finished_runs_results_are_drawn():
    regdial("figures", "llama/finished")
    assert {"corpus", "training", "sweep"} <= {path.stem for path in Path("llama/finished/figures").glob("*.png")}


@pytest.mark.parametrize(("folder", "model"), [("llama/stopped", "llama/finished/model"), ("gru/stopped", "gru/model")])
def test_training_resumes_and_ends_on_the_releases_weights(folder, model, capsys):
    regdial("train", folder)
    assert f"Resuming from step {EXPECTED['runs'][folder]['step']}" in capsys.readouterr().err
    assert not Path(folder, "superseded").exists()
    assert_same_weights(f"{folder}/model", model)


@pytest.mark.parametrize("model", ["llama/finished", "llama/finished/export"])
def test_a_model_writes_what_it_wrote(model):
    for words, printed in EXPECTED["llama"]["sayings"]:
        released, now = json.loads(printed), json.loads(regdial("say", *words, "--json", "--model", model))
        assert {key: now[key] for key in released} == released


def test_a_relay_shows_its_status():
    released, now = EXPECTED["llama"]["status"], status()
    assert {key: now[key] for key in released} == released


def test_a_relay_goes_on_to_the_releases_weights(capsys):
    released = EXPECTED["llama"]["status"]
    regdial("relay", "work", *RELAY)
    assert f"Resuming from step {released['step']}" in capsys.readouterr().err
    now = status()
    assert (now["state"], now["step"]) == ("finished", released["total_steps"])
    assert now["sessions"] == released["sessions"] + 1
    regdial("relay", "fetch", *RELAY, "--out", "fetched")
    assert_same_weights("fetched/model", "llama/finished/model")


@pytest.mark.parametrize("file", EXPECTED["talks"])
def test_a_talk_goes_on_with_its_history(file):
    talk = EXPECTED["talks"][file]
    assert regdial("chat", "--model", talk["model"], "--state", file, typed=talk["typed"]) == talk["replies"]
