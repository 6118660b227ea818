"""The main series, through the real command, papermill and kernels, at the smoke profile."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest

from helpers import Register, load
from helpers.errors import UserError
from helpers.files import sha256
from helpers.run.folder import STAGES, Run
from helpers.run.series import execute
from helpers.training import checkpoints

ROOT = Path(__file__).parents[1]


@pytest.fixture
def copy(smoke, tmp_path):
    return Path(shutil.copytree(smoke, tmp_path / "a {run} é"))


def ran(done):
    assert done.returncode == 0, done.stderr
    return [line[:2] for line in done.stdout.splitlines() if line.endswith(": running")]


def test_every_notebook_draws_a_picture_and_says_what_it_wrote(smoke):
    for stage in STAGES.values():
        text = (smoke / f"notebooks/{stage.notebook}.ipynb").read_text(encoding="utf-8")
        notebook = nbformat.reads(text, as_version=4)
        assert notebook.cells[0].source.splitlines()[0].endswith("?")
        assert '"image/png"' in text and " kB" in notebook.cells[-1].outputs[0].text
        assert "widgets" not in notebook.metadata and str(smoke) not in text and str(ROOT) not in text


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_stored_notebooks_have_no_outputs_and_one_parameters_cell(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1


def test_a_second_call_runs_nothing_and_a_lost_output_only_its_stage(copy, regdial):
    assert ran(regdial("run", "--profile", "smoke", "--out", copy)) == []
    (copy / "shards/ramp_0000.bin").unlink()
    assert ran(regdial("run", "--profile", "smoke", "--out", copy)) == ["04"]


def test_a_changed_setting_outdates_its_stage_and_all_that_follows(copy):
    def outdated(**overrides):
        run = Run.open(out=copy, overrides=overrides)
        return [stage for stage in STAGES if not run.done(stage)]

    assert outdated(checkpoint_seconds=9, workers=1) == []
    assert outdated(requests=30) == ["07", "08"]
    assert outdated(steps=100) == ["05", "06", "07", "08", "09"]
    with pytest.raises(UserError, match="out of date; run notebook 06_training_session first"):
        Run.open(out=copy).begin("09")


def test_a_changed_data_file_outdates_the_corpus(tmp_path):
    keys = []
    for text in ("one", "two"):
        (tmp_path / "chat.txt").write_text(text, encoding="utf-8")
        keys.append(Run.open("smoke", tmp_path / "run", [tmp_path / "chat.txt"]).key("01"))
    assert keys[0] != keys[1]


def test_a_file_edited_since_the_request_is_noticed_when_its_stage_begins(tmp_path):
    (tmp_path / "chat.txt").write_text("one", encoding="utf-8")
    before = Run.open("smoke", tmp_path / "run", [tmp_path / "chat.txt"]).key("01")
    (tmp_path / "chat.txt").write_text("two", encoding="utf-8")
    Run.open(out=tmp_path / "run").begin("01")
    assert Run.open(out=tmp_path / "run").key("01") != before


def test_a_second_run_in_a_busy_folder_is_refused_and_changes_nothing(tmp_path, regdial):
    run = Run.open("smoke", tmp_path)
    with run.lock("series"):
        assert "another run is using" in regdial("run", "--out", tmp_path, "--set", "steps=7").stderr
    assert Run.open(out=tmp_path) == run


def test_a_notebook_without_its_input_says_which_to_run_first(tmp_path):
    with pytest.raises(UserError, match="annotated is missing; run notebook 01_corpus first"):
        execute("04_tokenization", tmp_path, {"PROFILE": "smoke", "OUT": "."})


def test_three_kills_one_while_saving_end_on_the_same_weights(smoke, copy):
    for name in ("model", "checkpoints"):
        shutil.rmtree(copy / name)
    command = [sys.executable, "-m", "helpers", "run", "--out", copy, "--only", "06", "--set", "checkpoint_seconds=0"]
    home, steps = copy / "checkpoints", sorted(random.sample(range(5, 200), 3))
    for step, while_saving in zip(steps, (False, True, False), strict=True):
        process = psutil.Popen(command, stderr=subprocess.DEVNULL)
        while not (newest := checkpoints.listed(home)) or checkpoints.step_of(newest[0]) < step:
            assert process.poll() is None
            time.sleep(0.01)
        family = [process, *process.children(recursive=True)]
        while while_saving:  # freeze the kernel until it is caught with a checkpoint half written
            family[1].suspend()
            time.sleep(0.01)
            if any(home.glob(".step_*.partial/weights.safetensors")):
                break
            family[1].resume()
            time.sleep(random.random() / 100)
        for member in family:
            member.kill()
        process.wait()
        assert not (copy / "model").exists()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Resuming from step" in done.stderr, done.stderr
    assert sha256(copy / "model/model.safetensors") == sha256(smoke / "model/model.safetensors"), steps


def test_notebook_06_starts_torchrun_for_two_devices(copy, regdial):
    assert ran(regdial("run", "--out", copy, "--only", "06", "--set", "ranks=2", "steps=12")) == ["06"]
    assert Run.open(out=copy).result("training")["plan"]["hardware"].startswith("2 x")
    assert len(list(copy.glob("superseded/*/model/model.safetensors"))) == 1


def test_a_mistake_under_torchrun_is_still_one_line(copy, regdial):
    done = regdial("run", "--out", copy, "--only", "06", "--set", "ranks=2", "batch=1")
    assert done.stderr.splitlines()[-1] == "regdial: batch=1 cannot be shared among 2 devices; raise it."
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_the_cards_snippet_runs_as_printed_and_gives_our_logits(smoke, monkeypatch, capsys):
    snippet = (smoke / "export/README.md").read_text(encoding="utf-8").split("```python\n")[1].split("```")[0]
    monkeypatch.chdir(smoke)
    exec(snippet, names := {})
    assert capsys.readouterr().out.startswith("the new phone")
    writer, ids = load(smoke), names["inputs"]["input_ids"]
    prefix = writer.tokenizer.prefix(Register(slang=0, emoji=2, formal=0))
    assert ids[0].tolist() == prefix + writer.tokenizer.encode("the new phone")
    assert (names["model"](ids).logits - writer.model.cpu().logits(ids)).abs().max() < 1e-4


def test_say_writes_a_json_line_for_each_request_in_order(smoke, regdial):
    requests = '\ufeff{"slang": 2}\r\n\r\n{"formal": 3, "emoji": null}\r\n'
    options = ("--requests", "-", "--emoji", 3, "-n", 2, "--seed", 1, "--json", "--model", smoke)
    done = regdial("say", "so", *options, stdin=requests)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["request"] for line in lines] == [{"slang": 2, "emoji": 3}] * 2 + [{"formal": 3}] * 2
    writer = load(smoke / "export")
    assert [line["text"] for line in lines] == writer.write_all(
        [("so", Register(**x["request"])) for x in lines], seed=1
    )
    assert all(Register(**line["levels"]) == writer.annotator.measure(line["text"]).levels for line in lines)


def test_an_installed_wheel_writes_with_no_training(smoke, tmp_path):
    site = smoke.parents[2] / "site"
    script = (
        "import helpers.writing.writer as w, helpers; print(w.find_model()); print(helpers.load().write('so', seed=0))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.stdout.startswith(str(site / "helpers/reference/model")) and done.stdout.splitlines()[1], done.stderr


def test_say_prints_an_emoji_to_a_cp1252_stream(smoke, regdial):
    assert regdial("say", "💀", "--model", smoke, env={"PYTHONIOENCODING": "cp1252"}).stdout.startswith("💀")


def test_figures_are_redrawn_from_the_results_alone_and_runs_are_compared(smoke, tmp_path, regdial):
    shutil.copytree(smoke / "results", tmp_path / "results")
    shutil.copytree(smoke / "annotator", tmp_path / "annotator")
    assert regdial("figures", tmp_path, smoke).returncode == 0
    (tmp_path / "figures/comparison.png").unlink()
    drawn, redrawn = ({path.name: sha256(path) for path in (f / "figures").iterdir()} for f in (smoke, tmp_path))
    assert redrawn == drawn


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --data absent.csv", "absent.csv does not exist"),
        ("run --data empty.txt", "empty.txt"),
        ("run --data small.txt", "too small"),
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
def test_a_mistake_gets_one_line_and_exit_code_2(tmp_path, regdial, arguments, words):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "small.txt").write_text("see you at the station\nthe soup was good\n", encoding="utf-8")
    (tmp_path / "mine/model").mkdir(parents=True)
    done = regdial(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr and len(done.stderr.splitlines()) == 1, done.stderr


def test_importing_and_measuring_never_load_torch():
    script = "import sys, helpers, helpers.cli; helpers.measure('ok lol'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], env=os.environ).returncode == 0
