"""The main series, through the real command, papermill and kernels, at the smoke profile."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest

from regdial import Register, load
from regdial.cli import main
from regdial.errors import UserError
from regdial.files import content_digest, sha256
from regdial.runs.folder import Run
from regdial.series import kernel
from regdial.series.kernel import execute
from regdial.settings.tracks import STAGES
from regdial.training import checkpoints

ROOT = Path(__file__).parents[2]


@pytest.fixture
def copy(smoke, tmp_path):
    return Path(shutil.copytree(smoke, tmp_path / "a {run} é"))


def ran(done):
    assert done.returncode == 0, done.stderr
    return [line[:2] for line in done.stdout.splitlines() if line.endswith(": running")]


@pytest.mark.kaggle_image
def test_every_notebook_draws_a_picture_and_says_what_it_wrote(smoke):
    for stage in STAGES.values():
        text = (smoke / f"notebooks/{stage.notebook}.ipynb").read_text(encoding="utf-8")
        notebook = nbformat.reads(text, as_version=4)
        assert notebook.cells[0].source.splitlines()[0].endswith("?")
        assert '"image/png"' in text and " kB" in notebook.cells[-1].outputs[0].text
        assert "widgets" not in notebook.metadata
        assert str(smoke.parents[2]) not in text  # which holds the run and the installed package


def test_a_second_call_runs_nothing_and_a_lost_output_only_its_stage(copy, command):
    assert ran(command("run", "--profile", "smoke", "--out", copy)) == []
    (copy / "shards/ramp_0000.bin").unlink()
    assert ran(command("run", "--profile", "smoke", "--out", copy)) == ["04"]


def test_a_changed_setting_outdates_its_stage_and_all_that_follows(copy):
    def outdated(**overrides):
        run = Run.open(out=copy, overrides=overrides)
        return [stage for stage in STAGES if not run.done(stage)]

    assert outdated(checkpoint_seconds=9, workers=2) == []
    assert outdated(requests=30) == ["07", "08"]
    assert outdated(steps=100) == ["05", "06", "07", "08", "09"]
    with pytest.raises(UserError, match="out of date; run notebook 06_training_session first"):
        Run.open(out=copy).begin("09")


@pytest.mark.long
def test_two_kills_one_while_saving_end_on_the_same_weights(smoke, copy):
    for name in ("model", "checkpoints"):
        shutil.rmtree(copy / name)
    command = [sys.executable, "-m", "regdial", "run", "--out", copy, "--only", "06", "--set", "checkpoint_seconds=0"]
    home, steps = copy / "checkpoints", sorted(random.sample(range(5, 200), 2))
    for step, while_saving in zip(steps, (False, True), strict=True):
        process = psutil.Popen(command, stderr=subprocess.DEVNULL)
        while not (newest := checkpoints.list_checkpoints(home)) or checkpoints.step_of(newest[0]) < step:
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


@pytest.mark.long
def test_notebook_06_starts_torchrun_for_two_devices(copy, command):
    assert ran(command("run", "--out", copy, "--only", "06", "--set", "ranks=2", "steps=12")) == ["06"]
    assert Run.open(out=copy).result("training")["plan"]["hardware"].startswith("2 x")
    assert len(list(copy.glob("superseded/*/model/model.safetensors"))) == 1


@pytest.mark.long
def test_a_mistake_under_torchrun_is_still_one_line(copy, regdial):
    done = regdial("run", "--out", copy, "--only", "06", "--set", "ranks=2", "batch=1")
    assert done.stderr.splitlines()[-1] == "regdial: batch=1 cannot be shared among 2 devices; raise it."
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_the_cards_snippet_runs_as_printed_and_gives_our_logits(smoke, monkeypatch, capsys):
    snippet = (smoke / "export/README.md").read_text(encoding="utf-8").split("```python\n")[1].split("```")[0]
    monkeypatch.chdir(smoke)
    exec(snippet, names := {})
    printed = capsys.readouterr().out.strip()
    assert printed.startswith("the new phone") and printed != "the new phone"
    writer, ids = load(smoke), names["inputs"]["input_ids"]
    prefix = writer.tokenizer.prefix(Register(slang=0, emoji=2, formal=0))
    assert ids[0].tolist() == prefix + writer.tokenizer.encode("the new phone")
    assert (names["model"](ids).logits - writer.model.cpu().logits(ids)).abs().max() < 1e-4


def test_say_writes_a_json_line_for_each_request_in_order(smoke, command):
    requests = '\ufeff{"slang": 2}\r\n\r\n{"formal": 3, "emoji": null}\r\n'
    options = ("--requests", "-", "--emoji", 3, "-n", 2, "--seed", 1, "--json", "--model", smoke)
    done = command("say", "so", *options, stdin=requests)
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
        "import regdial.llama.finding as w, regdial; print(w.find_model()); print(regdial.load().write('so', seed=0))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.stdout.startswith(str(site / "regdial/reference/model")), done.stderr
    assert done.stdout.splitlines()[1] == load("reference").write("so", seed=0) != "so"


def test_say_prints_an_emoji_to_a_cp1252_stream(smoke, regdial):
    assert regdial("say", "💀", "--model", smoke, env={"PYTHONIOENCODING": "cp1252"}).stdout.startswith("💀")


def test_figures_are_redrawn_from_the_results_alone_and_runs_are_compared(smoke, tmp_path):
    shutil.copytree(smoke / "results", tmp_path / "results")
    shutil.copytree(smoke / "annotator", tmp_path / "annotator")
    assert main(["figures", str(tmp_path), str(smoke)]) == 0
    (tmp_path / "figures/comparison.png").unlink()
    drawn, redrawn = ({path.name: sha256(path) for path in (f / "figures").iterdir()} for f in (smoke, tmp_path))
    assert redrawn == drawn and "training.png" in drawn


def test_refused_data_leaves_a_finished_run_as_it_was(copy, tmp_path, capsys):
    (tmp_path / "small.txt").write_text("see you at the station\nthe soup was good\n", encoding="utf-8")
    before = content_digest(copy)
    assert main(["run", "--profile", "smoke", "--out", str(copy), "--data", str(tmp_path / "small.txt")]) == 2
    read, refused = capsys.readouterr().err.splitlines()
    assert "read as plain text" in read and "too small" in refused
    assert content_digest(copy) == before


def test_progress_reaches_the_terminal_and_stays_out_of_the_executed_notebook(tmp_path, monkeypatch, capsys):
    cell = """
import time, ipywidgets
from regdial.errors import notice
from regdial.status import with_progress
for _ in with_progress(range(10), "naps"):
    time.sleep(0.3)
notice("awake")
ipywidgets.IntSlider()
"""
    about = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=about), tmp_path / "in")
    monkeypatch.setattr(kernel, "notebook_path", lambda name: tmp_path / "in")
    monkeypatch.setattr("regdial.status.headless", lambda: False)
    execute("nap", tmp_path, {})
    assert re.search(r"\rnap: naps: \d+ of 10, 0:00:\d\d left\r.*\rawake\n", capsys.readouterr().err)
    executed = nbformat.read(tmp_path / "notebooks/nap.ipynb", as_version=4)
    said, view = executed.cells[-1].outputs
    assert said.text == "awake\n" and list(view.data) == ["text/plain"] and "widgets" not in executed.metadata
