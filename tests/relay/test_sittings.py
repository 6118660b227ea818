"""`relay pack` with no store: a folder to upload, whose notebook goes on from its own attached output."""

import os
import shutil
import time
import zipfile
from pathlib import Path

import pytest
from fake_services import execute
from relay_parts import ONE_THREAD, prepared

from regdial.errors import UserError
from regdial.files import content_digest
from regdial.relay import remote, sittings
from regdial.relay.state import Relay, current_step
from regdial.relay.stores import FolderStore

EARLIER = "input/notebooks/someone/sitting/store"


@pytest.fixture(autouse=True)
def working(tmp_path, monkeypatch):
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # a sitting adds to it


@pytest.fixture
def unpacked(command, tmp_path):
    """Pack a run with these options, and give the folder that the notebook would unpack it to."""

    def pack(*options):
        done = command("relay", "pack", *options)
        assert done.returncode == 0, done.stderr
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        with zipfile.ZipFile("outputs/upload/run.regdial") as seed:
            seed.extractall(tmp_path / "home")
        return str(tmp_path / "home")

    return pack


def relay_in(folder):
    return Relay(FolderStore(Path(folder)))


@pytest.mark.kaggle_image
def test_the_uploaded_notebook_trains_for_one_sitting_and_the_next_goes_on_from_its_output(tmp_path):
    endless = prepared(tmp_path, steps=100_000)  # so that no machine finishes it within a sitting
    sittings.pack(endless, upload := tmp_path / "upload", "kaggle-gpu")
    notebook = (upload / "sitting.ipynb").read_text(encoding="utf-8").replace("SECONDS = 41400", "SECONDS = 1")
    env, steps = os.environ | ONE_THREAD | {"PYTHONPATH": "", "PIP_NO_INDEX": "1"}, []
    for machine in (tmp_path / "first", tmp_path / "second"):
        shutil.copytree(upload, machine / "input/datasets/someone/run")
        if steps:
            shutil.copytree(tmp_path / "first/working/store", machine / EARLIER)
        attached = content_digest(machine / "input")
        done = execute(notebook, machine, env)
        assert "not finished; attach this version's output" in done.stderr, done.stderr[-3000:]
        assert ("first sitting" in done.stderr) == (not steps) and content_digest(machine / "input") == attached
        steps.append(current_step(relay_in(machine / "working/store").read()))
    assert 0 < steps[0] < steps[1]


@pytest.mark.kaggle_image
@pytest.mark.parametrize("zipped", [False, True])
def test_a_run_packed_again_goes_on_and_one_with_other_settings_stops(unpacked, monkeypatch, capsys, tmp_path, zipped):
    monkeypatch.setattr(remote, "run_session", lambda *args: None)
    earlier = tmp_path / ("output/store" if zipped else EARLIER)
    shutil.copytree(Path(unpacked("--profile", "smoke"), "store"), earlier)
    relay_in(earlier).update(lambda state: state.update(stages=["01"]))
    (earlier / "relay/run").mkdir(parents=True)
    (earlier / "relay/run/part.zip").write_bytes(b"stored")
    if zipped:
        shutil.make_archive("../input/notebooks/someone/sitting/_output_", "zip", earlier.parent)
    with pytest.raises(UserError, match="packed with other options or data.*detach"):
        sittings.sit(unpacked("--profile", "smoke", "--set", "steps=9"), 60, time.monotonic())
    sittings.sit(unpacked("--profile", "smoke"), 60, time.monotonic())
    assert content_digest(Path("store")) == content_digest(earlier)
    assert "Going on from" in capsys.readouterr().err
    with pytest.raises(UserError, match="holds other files"):
        sittings.sit(unpacked("--profile", "quick"), 60, time.monotonic())


@pytest.mark.parametrize("text, says", [("{", "is damaged"), ('{"format": 99}', "later release")])
def test_an_attached_store_that_cannot_be_read_is_not_passed_over(unpacked, tmp_path, text, says):
    (tmp_path / EARLIER).mkdir(parents=True)
    (tmp_path / EARLIER / "RUN_STATE.json").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=says):
        sittings.sit(unpacked("--profile", "smoke"), 60, time.monotonic())


def test_without_a_gpu_a_large_run_is_only_prepared(unpacked, monkeypatch, capsys):
    def prepare(relay, platform, *_):
        assert platform == "kaggle-cpu"
        relay.update(lambda state: state.update(stages=["01", "02", "03", "04"]))

    monkeypatch.setattr(remote, "run_session", prepare)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    sittings.sit(unpacked("--profile", "30m"), 60, time.monotonic())
    assert "turn on a GPU" in capsys.readouterr().out


def test_a_failure_ends_in_an_error_only_if_the_sitting_has_nothing_to_save(unpacked, monkeypatch, capsys):
    def fail_after_01(relay, *_):
        relay.update(lambda state: state.update(stages=["01"]))
        raise UserError("notebook 02 failed.")

    monkeypatch.setattr(remote, "run_session", fail_after_01)
    sittings.sit(home := unpacked("--profile", "smoke"), 60, time.monotonic())
    assert "notebook 02 failed. The work until then is saved." in capsys.readouterr().err
    with pytest.raises(UserError, match="notebook 02 failed"):
        sittings.sit(home, 60, time.monotonic())


@pytest.mark.parametrize(
    "options, says",
    [
        ("--profile 125m", "more than the 20 GB"),
        ("--profile chat-smoke", "cannot reach a base"),
        ("07", "needs no packing"),
        ("--platform moon", "not a platform"),
        ("--store ./store --profile 30m", "the run is the store's"),
    ],
)
def test_what_cannot_be_packed_gets_one_line_and_no_folder(command, options, says):
    done = command("relay", "pack", *options.split())
    assert done.returncode == 2 and [says in line for line in done.stderr.splitlines()] == [True]
    assert not list(Path().iterdir())
