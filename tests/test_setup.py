"""What an install brings: the light one works without the `train` extra, and says so where it cannot."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from installs import modules_outside
from packaging.requirements import Requirement

from regdial import install
from regdial.corpus.packaged_data import DATA
from regdial.extras import TRAIN_PACKAGES
from regdial.relay import packing

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WITHOUT = """
import sys

for module in sys.argv[1].split():
    sys.modules[module] = None  # so that importing it fails

from regdial.cli import main

for command in sys.argv[2:]:
    print(f"exit {main(command.split())}", file=sys.stderr)
"""


def names(requirements):
    return [Requirement(line).name for line in requirements]


def run_in_light_install(folder, *commands):
    """What each command wrote to standard error, with its exit code last."""
    absent = modules_outside(names(PROJECT["dependencies"]))
    assert {"torch", "IPython", "jupyter_client", "pandas"} <= set(absent)
    words = [sys.executable, "-c", WITHOUT, " ".join(absent), *commands]
    done = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return re.findall(r"(?s).*?exit \d+\n", done.stderr)


def test_a_light_install_measures_checks_cleans_and_rewrites(tmp_path):
    lines = [f"omg the {thing} number {number} is sooo good" for thing in ("soup", "film") for number in range(30)]
    (tmp_path / "chat.txt").write_text("\n".join(lines), encoding="utf-8")
    commands = [
        "measure chat.txt",
        "clean chat.txt",
        "cringe chat.txt --like chat.txt",
        "report chat.txt --out page.html",
        "rewrite --quick --to formal --file chat.txt",
    ]
    assert [told[-2] for told in run_in_light_install(tmp_path, *commands)] == ["0"] * len(commands)


def test_a_command_that_needs_more_says_in_one_line_what_to_install_and_writes_nothing(tmp_path):
    commands = ["run --profile smoke", "check", "say --model reference", "chat --model dialogue"]
    cure = f"run `pip install {' '.join(TRAIN_PACKAGES)}`."
    told = run_in_light_install(tmp_path, *commands)
    assert told == [f"regdial: this needs the packages of regdial's `train` extra; {cure}\nexit 2\n"] * len(commands)
    assert not list(tmp_path.iterdir())


def test_the_advice_and_a_packed_notebook_name_the_whole_train_extra():
    assert list(TRAIN_PACKAGES) == names(PROJECT["optional-dependencies"]["train"])
    assert {*TRAIN_PACKAGES, "polars"} <= set(names(packing.requirements()))


def test_a_notebook_installs_the_train_extra_and_no_other_unless_asked(monkeypatch):
    asked = []
    monkeypatch.setattr(install, "_pip_install", lambda requirements, kept: asked.append(requirements))
    requirements = ["a-plain", "b-train; extra == 'train'", "c-lab; extra == 'lab'", "d-vulkan; extra == 'vulkan'"]
    install.install_missing(requirements)
    install.install_missing(requirements, "vulkan")
    assert asked == [["a-plain", "b-train"], ["a-plain", "b-train", "d-vulkan"]]


def test_make_installs_exactly_the_corpora_that_the_source_lists_read():
    lists = "".join((DATA / name).read_text(encoding="utf-8") for name in ("sources.toml", "conversations.toml"))
    files = " ".join(re.findall(r'(?s)corpora = \[(.*?",?\s*)\]', lists))
    (listed,) = re.findall(r"NLTK_CORPORA := (.*)", (ROOT / "Makefile").read_text(encoding="utf-8"))
    assert set(listed.split()) == set(re.findall(r'"(\w+)/', files))
