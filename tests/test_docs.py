"""The README and the manual against the committed results."""

import re
import shutil
from pathlib import Path

import pytest

from helpers.dials.annotator import Annotator
from helpers.files import read_json
from helpers.llama.folder import read_shape
from helpers.report import figures
from helpers.report.metrics import shown

ROOT = Path(__file__).parents[1]
PAGES, REFERENCE = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ROOT / "outputs/reference"


def result(name):
    return read_json(REFERENCE / f"results/{name}.json")


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8")) if "://" not in link]


def test_the_readmes_headline_numbers_are_the_stored_ones():
    card, readme = result("scorecard"), PAGES[0].read_text(encoding="utf-8")
    speed = {row["name"]: row["ratio"] for row in result("speed_details")["rows"]}
    replies, gru = result("pretrained")["rce"], result("dialogue")["sources"]["topical-chat"]
    for name, label in {"held_out": "from held-out text", "grid": "960 settings"}.items():
        errors = (shown(card[name]["rows"][way]["rce"]["all"]) for way in ("plain", "steered"))
        assert f"{label} | {' | '.join(errors)} |" in readme
    rewriting = result("rewriting")
    read = {question: figure["mean"] for question, figure in rewriting["ratings"]["rewriter"].items()}
    for words in (
        f"has an error of {rewriting['write']['ways']['rewriter']['error']['mean']:.3f}",
        f"{read['same_meaning']:.0%} meant the same and {read['would_send']:.1%} would be sent",
        f"chance is {result('evaluation')['generation']['shuffled']['all']['mean']:.2f}",
        f"{card['grid']['least_rce']:.4f} of",
        f"{card['held_out']['steered_seconds']:.2f} s",
        f"{speed['time_to_loss']:.1f} times as soon",
        f"{result('first_run')['minutes']:.0f} minutes and {result('first_run')['gigabytes']:.1f} GB",
        f"{read_shape(REFERENCE / 'model').parameters / 1e6:.1f}M parameters",
        "plain error of {:.2f}, against {:.2f}".format(*(replies[way]["all"]["mean"] for way in ("plain", "in words"))),
        f"needs {gru['bits_per_char']['mean']:.2f} bits a character",
        f"{gru['ngram']['mean']:.2f} for a 6-gram",
    ):
        assert words in " ".join(readme.split())
    assert card["annotator"]["digest"] == Annotator.load(REFERENCE / "model/annotator").digest


def test_every_figure_that_a_page_shows_is_redrawn_from_the_results(tmp_path):
    shutil.copytree(REFERENCE / "results", tmp_path / "results")
    pictures = {Path(link).name for page in PAGES for link in links(page) if "figures/" in link}
    assert pictures and pictures <= {path.name for path in figures.redraw(tmp_path)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], link
