"""A notebook uploaded by itself: it installs regdial, and takes or builds the stages before it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from fake_services import bare_python
from IPython import InteractiveShell
from relay_parts import released

from regdial.errors import UserError
from regdial.files import content_digest, files_under, write_json
from regdial.install import install_missing
from regdial.runs.folder import Run
from regdial.series import alone

ROOT = Path(__file__).parents[2]
NOTEBOOKS = [path for path in sorted((ROOT / "notebooks").glob("*.ipynb")) if path.stem != "00_tour"]
MOUNT = "../input/notebooks/someone/earlier/outputs"


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@pytest.fixture
def working(tmp_path, monkeypatch):
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    return tmp_path / "working"


@pytest.fixture
def set_up(working, monkeypatch):
    """Run the set-up cell where regdial is missing, and give what it asks pip for."""

    def run(source):
        asked = []
        shell = InteractiveShell.instance()
        with monkeypatch.context() as patch:
            patch.setattr(shell, "system", lambda command: asked.append(shlex.split(command)[-1]))
            patch.setattr("importlib.util.find_spec", lambda name: None)
            shell.push({"SOURCE": source})
            exec(shell.transform_cell(code_cells(NOTEBOOKS[0])[1].source), shell.user_ns)
        return asked

    return run


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_notebook_has_source_then_the_same_set_up_cell_and_never_imports_helpers(path):
    parameters, second, *others = code_cells(path)
    assert '\nSOURCE = ""' in parameters.source and second.source == code_cells(NOTEBOOKS[0])[1].source
    assert not any(re.search(r"(?m)^ *(from|import) helpers\b", cell.source) for cell in others)  # it may be the user's


@pytest.mark.parametrize("source", ["", "regdial", " RegDial ", "regdial==0.1.0", "regdial[lab]>=0.1", "regdial (>0)"])
def test_no_source_or_our_bare_name_never_reaches_pip_and_is_told_what_to_attach(set_up, source):
    with pytest.raises(AssertionError, match="Attach regdial's wheel"):
        set_up(source)


def test_source_comes_before_an_attached_wheel(set_up):
    (wheel := Path("../input/datasets/someone/code/regdial-0.1.0-py3-none-any.whl")).parent.mkdir(parents=True)
    wheel.touch()
    assert list(map(Path, set_up(""))) == [wheel]
    for source in ("git+https://example.org/regdial", "regdial @ file:///regdial", "./regdial", wheel.name):
        assert set_up(source) == [source]


def test_without_an_index_a_missing_package_is_told_how_to_attach_its_wheel(working, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(UserError, match=r"internet is off.*pip wheel --wheel-dir wheels 'not-on-this-image>=1'`"):
        install_missing(["not-on-this-image>=1", "nor-this; extra == 'dev'", "torch>=99"])


@pytest.mark.kaggle_image
@pytest.mark.long
def test_a_notebook_alone_installs_from_git_and_builds_what_it_lacks_beside_a_users_helpers(working, tmp_path):
    shutil.copy(ROOT / "notebooks/02_lexicon.ipynb", working)
    (working / "helpers.py").write_text("raise SystemExit('the wrong helpers')\n", encoding="utf-8")
    (working / "regdial").mkdir()  # a clone, which Python would take for an empty package
    python = bare_python(tmp_path / "image")
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHONPATH": ""}  # pip reads that 0 as "none"
    parameters = ["-p", "PROFILE", "smoke", "-p", "SOURCE", f"git+{ROOT.as_uri()}"]
    command = [python, "-m", "papermill", "02_lexicon.ipynb", "out.ipynb", "--log-output", *parameters]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Running 01 first: roughly a minute" in done.stderr and Run.open("smoke").done("02")
    assert next((tmp_path / "image").rglob("regdial/__init__.py")) and shutil.which("regdial", path=python.parent)


def test_the_furthest_attached_run_is_copied_once_and_nothing_is_built(smoke, working, capsys):
    shutil.copytree(smoke, f"{MOUNT}/whole")
    Run.open("smoke", f"{MOUNT}/begun")
    write_json(Path(MOUNT, "foreign/run.json"), {"profile": {"of": "another program"}})
    before = content_digest(Path(MOUNT))
    assert alone.open_run("quick").request["profile"] == "quick" and not Path("outputs/quick/stamps").exists()
    shutil.rmtree("outputs")
    for _ in range(2):
        alone.catch_up(run := alone.open_run(), "08")
    assert run.folder == Path("outputs/smoke") and run.done("07") and content_digest(Path(MOUNT)) == before
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == ["Copying"]


@pytest.mark.kaggle_image
@pytest.mark.parametrize("inside", ["outputs/smoke", "."])
def test_the_furthest_run_is_found_in_an_output_that_is_mounted_as_one_zip(working, tmp_path, inside):
    earlier = released("stopped", tmp_path / "stored")
    Run.open("smoke", f"{MOUNT}/begun")
    with zipfile.ZipFile("../input/notebooks/someone/earlier/_output_.zip", "w", strict_timestamps=False) as archive:
        for file in files_under(earlier):
            archive.write(file, inside / file.relative_to(earlier))
    run = alone.open_run()
    assert content_digest(run.folder) == content_digest(earlier)


def test_a_damaged_zipped_output_is_named_and_no_run_is_begun(working):
    Path(MOUNT).mkdir(parents=True)
    Path(MOUNT, "_output_.zip").write_bytes(b"PK cut short")
    with pytest.raises(UserError, match="_output_.zip is damaged"):
        alone.open_run("smoke")
    assert not list(working.iterdir())


def test_an_attached_run_keeps_its_settings_and_never_enters_a_folder_of_the_users(working):
    Run.open("smoke", f"{MOUNT}/smoke", overrides={"steps": 77})
    assert alone.open_run("smoke").settings.steps == 77
    (mine := Path("mine/notes.txt")).parent.mkdir()
    mine.write_bytes(b"mine")
    with pytest.raises(UserError, match="not a run's folder"):
        alone.open_run("smoke", "mine")
    assert list(mine.parent.iterdir()) == [mine]


def test_the_forecast_comes_first_and_a_training_longer_than_a_session_is_not_begun(working, monkeypatch, capsys):
    monkeypatch.setattr("regdial.series.runner.run_series", lambda run, only: sys.exit(only[0]))
    with pytest.raises(SystemExit, match="01"):
        alone.catch_up(Run.open("quick"), "08")
    assert re.search(r"Running 01, 02, 03, 04, 06, 07 first: roughly \d minutes on two", capsys.readouterr().err)
    with pytest.raises(UserError, match=r"roughly 1\d\d hours on two T4s; attach"):
        alone.catch_up(Run.open("125m"), "07")
    with pytest.raises(UserError, match="annotated is missing; run notebook 01_corpus first"):
        Run.open("smoke").begin("04")
