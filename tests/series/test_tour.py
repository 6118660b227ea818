"""The tour, which runs with nothing of ours."""

import ast
import json
import os
import sys
from pathlib import Path

import nbformat
import pytest
from fake_services import execute
from relay_parts import ONE_THREAD

from regdial.places import notebook_path

ON_EVERY_IMAGE = {"IPython", "ipywidgets", "matplotlib", "nltk", "numpy", "torch"}
OFFLINE = """import nltk
nltk.data.path[:], nltk.download = [], lambda name, quiet: False
STEPS, WIDTH, LAYERS = 40, 32, 1"""


@pytest.fixture
def tour():
    return nbformat.read(notebook_path("00_tour"), as_version=4)


def read(tour, **parameters):
    """What the tour's cell for reading text leaves behind."""
    source = "\n".join(cell.source for cell in tour.cells if cell.id == "reading" or "def measure(" in cell.source)
    names = {name: __import__(name) for name in ("html", "json", "nltk", "random", "re", "socket")}
    exec(source, names := names | {"Path": Path, "DATA": ""} | parameters)
    return sorted(names["texts"])


def test_it_imports_only_what_kaggles_image_has_and_is_no_stage(tour, command, tmp_path):
    nodes = [node for cell in tour.cells if cell.cell_type == "code" for node in ast.walk(ast.parse(cell.source))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == ON_EVERY_IMAGE
    assert command("run", "--only", "00", cwd=tmp_path).returncode == 2 and not list(tmp_path.iterdir())


def test_it_reads_nltks_files_or_the_users_and_takes_out_names_and_links(tour, tmp_path, monkeypatch):
    for name in ("twitter_samples", "abc"):
        (tmp_path / "corpora" / name).mkdir(parents=True)
    posts = [{"text": f"@someone day {n} &amp; counting :) https://example.org #tag"} for n in range(100, 300)]
    (tmp_path / "corpora/twitter_samples/positive_tweets.json").write_bytes("\n".join(map(json.dumps, posts)).encode())
    (tmp_path / "corpora/abc/rural.txt").write_bytes(
        b"A headline with no stop\nThe caf\xe9 has closed. Prices rose again."
    )
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    monkeypatch.setattr("socket.setdefaulttimeout", lambda seconds: None)
    assert read(tour)[:3] == ["Prices rose again.", "The café has closed.", "day 100 & counting 🙂"]
    assert sum(text.endswith("counting") for text in read(tour)) == 100  # or casual text would mean an emoji
    (tmp_path / "few.txt").write_bytes(b"see you at the station\n")
    with pytest.raises(AssertionError, match="Only 1 different lines"):
        read(tour, DATA=tmp_path / "few.txt")


def test_it_runs_alone_with_no_corpus_says_so_and_learns_to_read_the_levels(tour, tmp_path):
    checks = """assert own[-1] < other[-1] and own[-1] < own[0]
assert "<script" not in table(["<script>lol</script> <script>"]) and max(encode("<|slang_2|> 🦖")) < END
play("so", **dict.fromkeys(TOP, 1))"""
    tour.cells.insert(2, nbformat.v4.new_code_cell(OFFLINE))
    tour.cells.append(nbformat.v4.new_code_cell(checks))
    done = execute(nbformat.writes(tour), tmp_path, os.environ | ONE_THREAD | {"PYTHONPATH": ""})
    assert done.returncode == 0, done.stderr[-3000:]
    assert "could not be fetched, so Python's manual stands in" in done.stderr
    assert (tmp_path / "working/out.ipynb").read_text(encoding="utf-8").count('"image/png"') == 4
