"""A run's settings, track and request, and the commands that are refused before a notebook starts."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import nbformat
import pytest

from regdial.cli import main
from regdial.errors import UserError
from regdial.runs.folder import Run
from regdial.settings import PROFILES, Settings
from regdial.settings.tracks import TRACKS

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_stored_notebooks_have_no_outputs_and_one_parameters_cell(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1


def test_each_profile_has_its_track_and_changes_only_settings_that_the_track_reads():
    tracks = {name: PROFILES[name].track.name for name in ("smoke", "chat", "dialogue")}
    assert tracks == {"smoke": "llama", "chat": "tuning", "dialogue": "gru"}
    names = {spec.name for spec in fields(Settings)}
    assert set().union(*(track.settings for track in TRACKS)) == names
    for name in ("reference", "1b", "dialogue-76m"):
        changed = {key for key in names if getattr(PROFILES[name], key) != getattr(Settings(), key)}
        assert changed <= PROFILES[name].track.settings, name


def test_each_track_checks_its_own_settings():
    assert Settings(dialogue=True, width=37, context=8).width == 37
    with pytest.raises(UserError, match="does not split"):
        Settings(width=37)
    with pytest.raises(UserError, match="neither a base nor chats"):
        Settings(dialogue=True, base="reference")


def test_help_says_which_tracks_read_a_setting(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    rows = {line.split("=")[0].strip(): line for line in capsys.readouterr().out.splitlines()}
    assert rows["carry"].endswith("[gru]") and rows["heads"].endswith("[llama]") and "[" not in rows["steps"]


def test_a_changed_data_file_outdates_the_corpus(tmp_path):
    keys = []
    for text in ("one", "two"):
        (tmp_path / "chat.txt").write_text(text, encoding="utf-8")
        keys.append(Run.open("smoke", tmp_path / "run", [tmp_path / "chat.txt"]).stamps.key("01"))
    assert keys[0] != keys[1]


def test_a_file_edited_since_the_request_is_noticed_when_its_stage_begins(tmp_path):
    (tmp_path / "chat.txt").write_text("one", encoding="utf-8")
    before = Run.open("smoke", tmp_path / "run", [tmp_path / "chat.txt"]).stamps.key("01")
    (tmp_path / "chat.txt").write_text("two", encoding="utf-8")
    Run.open(out=tmp_path / "run").begin("01")
    assert Run.open(out=tmp_path / "run").stamps.key("01") != before


def test_a_second_run_in_a_busy_folder_is_refused_and_changes_nothing(tmp_path, capsys):
    run = Run.open("smoke", tmp_path)
    with run.lock("series"):
        assert main(["run", "--out", str(tmp_path), "--set", "steps=7"]) == 2
    assert "another run is using" in capsys.readouterr().err
    assert Run.open(out=tmp_path) == run


def test_a_dial_file_counts_by_its_content(tmp_path):
    keys = []
    for text in ("one", "two"):
        (file := tmp_path / "polite.json").write_text(text, encoding="utf-8")
        keys.append(
            (run := Run.open("smoke", tmp_path / "run", overrides={"dials": f"slang, {file}"})).stamps.key("03")
        )
    assert keys[0] != keys[1] and run.dials == ["slang", str(file.resolve())]
    assert run.command.endswith("--set dials=slang,polite.json")


def test_a_run_records_no_address_and_quotes_its_folder(tmp_path):
    run = Run.open("smoke", tmp_path / "my run", overrides={"dask": "tcp://cluster.invalid:8786"})
    run.save_result("any", {})
    assert run.command == "regdial run --profile smoke" and "cluster" not in str(run.result("any"))
    assert f"--model '{tmp_path / 'my run'}' " in run.hint


@pytest.mark.parametrize("own", ["notebooks/01_corpus.ipynb", "results/corpus.json", "notes.txt"])
def test_a_folder_with_files_of_the_users_is_refused(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("mine", encoding="utf-8")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="is not a run's folder"):
        Run.open("smoke", tmp_path)
    assert contents(tmp_path) == before


def test_hidden_files_and_kaggles_own_do_not_count(tmp_path):
    for name in (".DS_Store", "__notebook__.ipynb"):
        (tmp_path / name).touch()
    assert (Run.open("smoke", tmp_path) / "run.json").exists()


@pytest.mark.parametrize("out", ["old", "new"])
@pytest.mark.parametrize(
    "options",
    [
        "--profile dialogue --only 07",
        "--profile 1b --only 12",
        pytest.param("--base dialogue", marks=pytest.mark.long),
    ],
)
def test_a_refused_run_changes_nothing(tmp_path, options, out):
    Run.open("smoke", tmp_path / "old")
    before = contents(tmp_path)
    assert main(["run", "--out", str(tmp_path / out), *options.split()]) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --data absent.csv", "absent.csv does not exist"),
        pytest.param("run --data empty.txt", "empty.txt", marks=pytest.mark.long),
        ("run --set stpes=10", "did you mean 'steps'"),
        ("run --set steps=many", "give a whole number"),
        ("run --set heads=5", "5 heads"),
        ("run --set steps", "KEY=VALUE"),
        ("run --profile huge", "choose from smoke"),
        ("run --only 44", "not a notebook"),
        ("run --out mine", "already holds 'model'"),
        ("run --data .", "holds the run's own folder"),
        ("run --data ~absent.txt", "does not exist"),
        ("say --slang 7", "slang=7 is not a level; choose 0 to 4"),
        ("say --slang lots", "invalid int"),
        ("say --requests small.txt", "small.txt line 1"),
        ("say --model mine", "holds no model"),
        ("say --like empty.txt", "empty.txt"),
        ("gguf small.txt", "ends in .gguf"),
        ("publish nonsense --model reference", "write OWNER/NAME"),
        ("figures mine", "holds no results"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(tmp_path, monkeypatch, capsys, arguments, words):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "small.txt").write_text("see you at the station\nthe soup was good\n", encoding="utf-8")
    (tmp_path / "mine/model").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert words in (said := capsys.readouterr().err) and len(said.splitlines()) == 1, said


def test_importing_and_measuring_never_load_torch():
    script = "import sys, regdial.cli; sys.exit(regdial.cli.main(['measure', '-']) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], input=b"ok lol\n").returncode == 0
