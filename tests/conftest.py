import io
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hatchling.builders.wheel import WheelBuilder

from regdial.cli import main


@pytest.fixture(scope="session")
def regdial():
    """Call the real command in a process of its own."""

    def call(*args, stdin=None, cwd=None, env=None):
        return subprocess.run(
            [sys.executable, "-m", "regdial", *map(str, args)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=cwd,
            env=os.environ | (env or {}),
        )

    return call


@pytest.fixture
def command(monkeypatch, capsys):
    """Like `regdial`, but in this process, which saves seconds of imports."""

    def call(*args, stdin="", cwd=None):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8"))
            patch.chdir(cwd or ".")
            code = main([str(word) for word in args])
        return subprocess.CompletedProcess(args, code, *capsys.readouterr())

    return call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that a test needs, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("REGDIAL_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI does not allow: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """A finished smoke run, made by an installed wheel in an empty folder. Tests share it, so copy to change.

    While you work on one test, REGDIAL_TEST_SMOKE may name a run made earlier.
    """
    if made_earlier := os.environ.get("REGDIAL_TEST_SMOKE"):
        return Path(made_earlier)
    home = tmp_path_factory.getbasetemp()
    home = (home.parent if "PYTEST_XDIST_WORKER" in os.environ else home) / "installed"
    with FileLock(f"{home}.lock"):
        if not home.exists():
            _install_and_run(home)
    return home / "empty/outputs/smoke"


@pytest.fixture(scope="session")
def head_start(smoke):
    """Begin a run's folder with what the smoke run's first three notebooks wrote. Stale stages still run again."""
    later = shutil.ignore_patterns("0[4-9]*", "shards", "checkpoints", "model", "export", "training.json")
    return lambda folder: shutil.copytree(smoke, folder, ignore=later, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def toy_adapter(tmp_path_factory):
    """A finished `rewrite-smoke` run: an adapter on the small shipped model, which writes nonsense in every task."""
    from regdial.rewriting.sets import TRAINING_SETS
    from regdial.runs.folder import Run
    from regdial.tracks import prepare, train

    home = tmp_path_factory.mktemp("toy_adapter")
    files = sorted(TRAINING_SETS.iterdir())
    lines = [line for file in files for line in lzma.decompress(file.read_bytes()).splitlines()[:20]]
    (home / "sets.jsonl").write_bytes(b"\n".join(lines))
    overrides = {"steps": 4, "base": "reference-0.1.0"}  # whose weights never change
    run = Run.open("rewrite-smoke", home / "run", str(home / "sets.jsonl"), overrides=overrides)
    prepare(run)
    train(run)
    return run.folder


def _install_and_run(home):
    wheel = next(WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(home), versions=["standard"]))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", home / "site"]
    subprocess.run([*pip, wheel], check=True)
    decoy = home / "jupyter/kernels/python3/kernel.json"  # the user's own kernelspec, which must not be started
    decoy.parent.mkdir(parents=True)
    decoy.write_text('{"argv": ["absent"], "display_name": "decoy", "language": "python"}', encoding="utf-8")
    (home / "empty").mkdir()
    env = os.environ | {"PYTHONPATH": str(home / "site"), "JUPYTER_PATH": str(home / "jupyter")}
    subprocess.run([home / "site/bin/regdial", "run", "--profile", "smoke"], cwd=home / "empty", env=env, check=True)
