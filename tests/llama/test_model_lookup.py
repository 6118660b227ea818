"""Downloads by the real Hub client, from a Hub on loopback."""

from contextlib import closing
from unittest.mock import Mock

import pytest
from huggingface_hub import constants
from model_hub import COMMIT, FILES, Hub

from regdial import rewrite
from regdial.model_lookup import NotDownloaded, download


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with closing(Hub()) as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (settings | {"DOWNLOAD_CHUNK_SIZE": 256, "HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("REGDIAL_CACHE", str(tmp_path / "own"))
        yield hub


def fetched():
    return download("some/model", COMMIT, list(FILES)) / "model.safetensors"


@pytest.mark.parametrize(
    "words, offer",
    [
        (["rewrite", "see u", "--to", "formal"], "--quick"),
        (["rewrite", "--file", "-", "--to", "formal", "--json"], "--quick"),
        (["say"], "--model reference"),
        (["say", "--plain"], "--model reference"),
        (["chat"], "--model dialogue"),
        (["serve", "--port", "0"], "--model reference"),
        (["serve", "--port", "0", "--model", "reference"], "--quick"),
    ],
)
def test_a_command_whose_download_fails_says_why_and_offers_another_way(hub, command, words, offer):
    hub.gone = True
    done = command(*words, stdin="see u\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "the Hub answered 403" in done.stderr and offer in done.stderr.splitlines()[-1]


def test_a_failed_download_raises_in_python(hub):
    hub.gone = True
    with pytest.raises(ValueError, match="the Hub answered 403.*quick=True"):
        rewrite("see u", "formal")


def test_a_download_that_is_cut_off_goes_on_from_there_and_happens_once(hub, capsys):
    hub.cuts = 1
    assert fetched().read_bytes() == FILES["model.safetensors"] and hub.starts == [0, 1024]
    hub.requests.clear()
    fetched()
    assert not hub.requests and capsys.readouterr().err.count("Downloading some/model") == 1


@pytest.mark.kaggle_image
def test_a_download_that_the_user_stops_goes_on_from_there_the_next_time(hub, monkeypatch):
    hub.cuts = 1
    stopped = (KeyboardInterrupt, NotDownloaded)  # the client in Kaggle's image gives up where a later one retries
    with monkeypatch.context() as patch, pytest.raises(stopped):
        patch.setattr("huggingface_hub.file_download.time.sleep", Mock(side_effect=KeyboardInterrupt))  # before a retry
        fetched()
    assert fetched().read_bytes() == FILES["model.safetensors"] and hub.starts == [0, 1024]


@pytest.mark.parametrize("spoil", [lambda data: data[:-9], lambda data: data[:-1] + b"x"])
def test_a_damaged_file_is_named_and_fetched_again(hub, capsys, spoil):
    (file := fetched()).write_bytes(spoil(FILES["model.safetensors"]))
    hub.gone = True
    with pytest.raises(NotDownloaded):
        fetched()
    assert f"{file} is damaged" in capsys.readouterr().err
    hub.gone = False
    assert fetched().read_bytes() == FILES["model.safetensors"]
