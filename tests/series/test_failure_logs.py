"""Kaggle keeps only the log of a failed session, so the whole traceback must be in it, and no token."""

import errno
import time
import zipfile
from pathlib import Path

import pytest
from fake_services import TOKEN
from relay_parts import prepared

from regdial.errors import UserError
from regdial.redaction import redact
from regdial.relay import actions, remote, sittings
from regdial.relay.state import Relay
from regdial.relay.stores import STATE_FILE, FolderStore
from regdial.runs.folder import Run
from regdial.series import alone

pytestmark = pytest.mark.kaggle_image
_FAULT = """
import os
import sys


def innermost_step():
    try:
        {}["the first cause"]
    except KeyError as error:
        raise RuntimeError("refused " + os.environ["HF_TOKEN"]) from error


def fail_in_a_notebook(event, args):
    if event == "open" and "ipykernel" in sys.modules and str(args[0]).endswith("run.json"):
        innermost_step()


sys.addaudithook(fail_in_a_notebook)
"""


@pytest.fixture
def faulty_notebooks(tmp_path, monkeypatch):
    """Every kernel that is started from here on fails as its notebook opens the run."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(_FAULT, encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")


def check_log(log, error):
    assert "innermost_step" in log and "KeyError: 'the first cause'" in log and "RuntimeError: refused ***" in log
    assert TOKEN not in log + str(error) and "[0m" not in log
    assert not [file for file in Path().rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]


def test_a_notebook_alone_logs_the_traceback_of_an_earlier_one(faulty_notebooks, capsys):
    with pytest.raises(UserError, match="01_corpus stopped: RuntimeError") as caught:
        alone.catch_up(Run.open("smoke"), "02")
    check_log(capsys.readouterr().err, caught.value)


@pytest.mark.parametrize("way", ["relay", pytest.param("sitting", marks=pytest.mark.long)])
def test_a_session_logs_the_traceback_of_its_notebook(faulty_notebooks, tmp_path, capsys, way):
    sittings.pack(Run.draft("smoke"), tmp_path / "upload", "kaggle-gpu")
    with zipfile.ZipFile(tmp_path / "upload/run.regdial") as seed:
        seed.extractall(tmp_path / "home")
    with pytest.raises(UserError, match="the session failed") as caught:
        if way == "relay":
            remote.run_session(Relay(FolderStore(tmp_path / "home/store")), "kaggle-cpu", "", 0, 0)
        else:
            sittings.sit(str(tmp_path / "home"), 600, time.monotonic())
    check_log(capsys.readouterr().out, caught.value)


@pytest.mark.parametrize("error", [RuntimeError(f"sent {TOKEN}"), OSError(errno.EIO, f"sent {TOKEN}")])
def test_a_crash_in_training_is_logged_whole_and_stored_without_the_token(
    tmp_path, monkeypatch, command, capsys, error
):
    def crashing_step(*args):
        raise error

    actions.start(Relay(FolderStore(tmp_path / "store")), prepared(tmp_path))
    monkeypatch.setattr("regdial.relay.training.train", crashing_step)
    with pytest.raises(SystemExit, match="1"):
        command("relay", "work", "--store", tmp_path / "store")
    log = capsys.readouterr().err
    stored = (tmp_path / "store" / STATE_FILE).read_text(encoding="utf-8")
    assert "in crashing_step" in log and "sent ***" in log and "sent ***" in stored


@pytest.mark.parametrize(
    "text, shown",
    [
        (f"token={TOKEN}&x=1", "token=***&x=1"),
        ("{'Authorization': 'Bearer eyJhbGciOi.J9-x'}", "{'Authorization': 'Bearer ***'}"),
        ("key 0123456789abcdef was refused", "key *** was refused"),
        ("in hf_hub_download, hf_raise_for_status: false", "in hf_hub_download, hf_raise_for_status: false"),
    ],
)
def test_only_secrets_are_hidden(monkeypatch, text, shown):
    monkeypatch.setenv("KAGGLE_KEY", "0123456789abcdef")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "false")
    assert redact(text) == shown
