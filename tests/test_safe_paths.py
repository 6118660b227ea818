"""No command loses anything of the user's, and one that is refused changes nothing.

To cover a new command, add a row to WRITERS, with PATH where it writes.
"""

import errno
import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from relay_parts import released

from regdial.cli import main
from regdial.errors import NewerFormat, UserError, notice, printable
from regdial.files import atomic_write, read_json, write_text
from regdial.relay.state import Relay
from regdial.relay.stores import FolderStore
from regdial.runs.folder import Run

MINE = b"the user's own\n"
# Names that regdial also uses, so that a command which writes into the folder would meet them.
CONTENTS = "notes.txt results/corpus.json figures/corpus.png notebooks/01_corpus.ipynb session.ipynb RUN_STATE.json"
# The command, and what is typed into it. ../ready holds a tiny `finished` run, a `relay` and a `gru`.
WRITERS = [
    ("run --profile smoke --out PATH", ""),
    ("relay start --store ./new --profile smoke --out PATH", ""),
    ("relay start --store PATH --profile smoke", ""),
    ("relay tick --store ../ready/relay --out PATH", ""),
    ("relay fetch --store ../ready/relay --ending 1 --out PATH", ""),
    ("relay pack --store ../ready/relay --platform local --out PATH", ""),
    ("relay pack --profile smoke --out PATH", ""),
    ("cringe ../ready/lines.txt --like ../ready/lines.txt --propose PATH", ""),
    ("report ../ready/lines.txt --out PATH", ""),
    ("report ../ready/lines.txt --save PATH", ""),
    ("dial fit mine --words ../ready/lines.txt --out PATH", ""),
    ("chat --model ../ready/gru/model --state PATH", "hello\n"),
    ("chat --model ../ready/gru/model", "/save PATH\n"),
    ("gguf PATH --model ../ready/finished", ""),
    ("gguf PATH --model ../ready/finished --quantise q8_0 --to casual", ""),
    ("figures PATH", ""),
    ("onnx PATH --model ../ready/gru/model", ""),
]
# What the user has, and the PATH that they give. The suffix gets past a check of the name alone.
PLACES = {
    "folder": ([f"mine.gguf/{name}" for name in CONTENTS.split()], "mine.gguf"),
    "file": (["mine.gguf"], "mine.gguf"),
    "below a file": (["mine"], "mine/new.gguf"),
    "here": (CONTENTS.split(), "."),
}


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ready") / "llama"
    released("finished", folder.parent)
    relay = Relay(FolderStore(released("relay", folder.parent)))
    files = {"model": relay.read()["files"]["annotator"]}
    relay.update(lambda state: state["endings"].append({"request": state["request"], "files": files}))
    with tarfile.open(Path(__file__).with_name("released") / "stored/b66a563/gru.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    write_text(folder / "lines.txt", "".join(f"ngl the raid was bussin, round {n}\n" for n in range(40)))
    return folder


@pytest.fixture(autouse=True)
def home(ready, tmp_path, monkeypatch):
    (tmp_path / "ready").symlink_to(ready)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")


def plant(names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MINE)


def tree():
    return {path: path.is_file() and path.read_bytes() for top in (".", "../ready") for path in Path(top).rglob("*")}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("command, typed", WRITERS)
def test_a_path_of_the_users_is_refused_in_one_line_and_nothing_changes(command, typed, place, monkeypatch, capsys):
    names, path = PLACES[place]
    plant(names)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.replace("PATH", path).encode()), "utf-8"))
    before = tree()
    code = main(command.replace("PATH", path).split())
    assert tree() == before
    said = capsys.readouterr().err.splitlines()
    assert code == 2 or "PATH" in typed  # a chat goes on after a slip
    assert Path(path).parts[:1] == () or Path(path).parts[0] in said[-1]
    assert "delete" not in said[-1] and "--help" not in said[-1]


@pytest.mark.parametrize("name", ["new.casual.Modelfile", "new.casual.Modelfile/notes.txt"])
def test_a_modelfile_replaces_only_one_that_we_wrote(name, capsys):
    plant([name])
    before, options = tree(), "--model ../ready/finished --to casual".split()
    assert main(["gguf", "new.gguf", *options]) == 2 and tree() == before and "Modelfile" in capsys.readouterr().err
    assert main(["gguf", "other.gguf", *options]) == main(["gguf", "other.gguf", *options]) == 0


@pytest.mark.parametrize("more", ["--platform kaggle-gpu", "--prepare kaggle", "--branch", "--set steps=1000000000000"])
def test_a_refused_start_keeps_the_users_run_and_makes_no_store(more):
    Run.open("quick")
    before = tree()
    assert main(f"relay start --store ./new --data ../ready/lines.txt {more}".split()) == 2
    assert tree() == before


def test_a_start_with_other_data_than_the_stores_keeps_the_users_run():
    Run.open("quick")
    before = tree()
    assert main("relay start --store ../ready/relay --data ../ready/lines.txt".split()) == 2
    assert tree() == before


@pytest.mark.parametrize(
    "command, file, as_released",
    [
        (
            "relay tick --out out/page.html",
            "out/page.html",
            '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n<title>regdial relay: waiting</title>',
        ),
        (
            "relay pack --platform local --out out",
            "out/session.ipynb",
            '{"cells": [{"cell_type": "code", "source": "import base64, io, sys, tempfile, time, zipfile\\n\\n'
            'began = time.monotonic()\\nhome = tempfile.mkdtemp(prefix=\\"regdial-code-\\")',
        ),
    ],
    ids=["page", "pack"],
)
def test_what_the_release_or_we_wrote_is_replaced_and_its_neighbours_stay(command, file, as_released):
    shutil.copytree("../ready/relay", "store")
    plant(["out/notes.txt"])
    write_text(Path(file), as_released)
    for _ in range(2):
        assert main([*command.split(), "--store", "store"]) == 0
    assert Path(file).stat().st_size > 1000 and Path("out/notes.txt").read_bytes() == MINE


def test_the_commands_that_we_suggest_quote_their_paths(capsys):
    shutil.copytree("../ready/relay", "my store")
    assert main(["relay", "start", "--store", "my store"]) == 0
    assert main(["relay", "fetch", "--store", "my store", "--ending", "1", "--out", "it's mine"]) == 0
    following, trying, exporting = capsys.readouterr().out.splitlines()
    assert "my store" in shlex.split(following.split("Next: ")[1])
    assert "it's mine" in shlex.split(trying.split("Try: ")[1]) and "it's mine" in shlex.split(exporting)


@pytest.mark.parametrize(
    "path, make", [("folder", Path.touch), ("file", Path.mkdir), ("pipe", Path.touch), (".", Path.mkdir)]
)
def test_a_file_replaces_only_a_file_and_a_folder_only_a_folder(path, make):
    plant(["folder/notes.txt", "file"])
    os.mkfifo("pipe")
    before = tree()
    with pytest.raises(UserError, match="give a new name"), atomic_write(Path(path)) as scratch:
        make(scratch)
    assert tree() == before


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), RuntimeError("a library's own")])
def test_a_full_disk_keeps_the_old_file_and_gets_one_line(error, monkeypatch, capsys):
    def full(descriptor):
        raise error

    command = "relay tick --store ../ready/relay --out page.html".split()
    assert main(command) == 0
    before = tree()
    monkeypatch.setattr("os.fsync", full)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    assert main(command) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no room" in line and "page.html" in line and tree() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "line, code, says",
    [
        ("relay status --store ../ready/relay >&- <&-", 0, []),
        ("relay status --store nowhere 2>&-", 2, []),
        ("relay status --store ../ready/relay >/dev/full", 2, ["no room"]),
        ("--version >/dev/full", 2, ["no room"]),
        ("relay status --store ../ready/relay | true", 0, []),
        ("measure - <&-", 2, ["holds no text"]),
    ],
)
def test_a_closed_or_full_stream_gives_no_traceback(line, code, says):
    shell = ["bash", "-o", "pipefail", "-c", f"{shlex.quote(sys.executable)} -m regdial {line}"]
    done = subprocess.run(shell, capture_output=True, encoding="utf-8", env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert all(part in said for part, said in zip(says, done.stderr.splitlines(), strict=True))


def test_a_terminal_is_given_nothing_to_obey(capsys):
    assert printable("a\x1b[2J\x9b\r\u202eb\u2066\t👨‍👩‍👧 שלום\n") == "a[2Jb\t👨‍👩‍👧 שלום\n"
    notice("\x1b]0;title\x07")
    assert main(["relay", "status", "--store", "\x1b[31mred"]) == 2
    assert "\x1b" not in (said := capsys.readouterr().err) and "[31mred" in said


def test_a_file_of_a_later_release_has_an_error_of_its_own():
    write_text(Path("later.json"), '{"format": 99}')
    with pytest.raises(NewerFormat, match="upgrade"):
        read_json(Path("later.json"))
