"""The browser tests leave a screenshot of each view in their temporary folder."""

import re

import lab
import nbformat
import pytest
import tiny
from playwright.sync_api import expect

from helpers import Register
from helpers.dials.annotator import Annotator
from helpers.files import read_json
from helpers.report import views
from helpers.report.widgets import agreement, dials, rating, sample_html
from helpers.run.folder import notebook_path
from helpers.run.settings import PROFILES
from helpers.writing.writer import Writer

needs_browser = pytest.mark.skipif(not lab.BROWSER, reason="needs chromium on PATH")
expect.set_options(timeout=120_000)


def tiny_writer():
    return Writer(tiny.model(), tiny.tokenizer(), Annotator.shipped())


def test_a_callbacks_error_shows_in_the_widget():
    prompt, *_, result, _ = dials(tiny_writer()).children
    prompt.value = "zq " * 200
    assert "UserError" in result.value and "shorten it" in result.value


def test_a_prompt_and_its_continuation_stay_text(tmp_path):
    writer = tiny_writer()
    html = sample_html(writer, "<img src=x>", Register(emoji=1), "<script>ngl</script>")
    assert "<img" not in html and "<script" not in html and "&lt;img src=x&gt;" in html
    assert "out of reach" in html
    assert "<b" not in views.prefix_builder(writer.tokenizer, "<b").children[-1].value.replace("<b>", "")
    assert "<img" not in rating(iter(["<img src=x>"]), writer.annotator, tmp_path / "ratings.json").children[0].value


def test_ratings_add_up_across_sittings_and_a_damaged_file_is_left_alone(tmp_path):
    path, annotator = tmp_path / "ratings.json", Annotator.shipped()

    def rate(slang):
        _, sliders, buttons, status = rating(iter(["bussin"]), annotator, path).children
        sliders.children[0].value = slang
        buttons.children[0].click()
        return status.value

    assert [rate(2)[:7], rate(4)[:7]] == ["1 rated", "2 rated"]
    assert agreement(path, annotator).rows() == [("slang", 2, 0.5, 1.0, 1.0)]
    path.write_text("{half", encoding="utf-8")
    assert "damaged" in rate(1) and path.read_text(encoding="utf-8") == "{half"


def test_a_kill_loses_only_the_work_since_the_last_checkpoint():
    killed, successor, *_, last = views.relay_sessions([2.0], PROFILES["125m"])
    assert killed == pytest.approx((0, 2, 0, 100 / 60)) and successor[0] == 3 and last[3] == pytest.approx(30)


@pytest.mark.slow
@needs_browser
def test_the_playground_works_in_jupyterlab_with_no_training(tmp_path):
    (tmp_path / "notebooks").mkdir()
    small = notebook_path("09_dials").read_text(encoding="utf-8").replace("FLUENT = True", "FLUENT = False")
    (tmp_path / "notebooks/09_dials.ipynb").write_text(small, encoding="utf-8")
    with lab.running(tmp_path, "notebooks/09_dials.ipynb") as page:
        playground, blind = page.locator(".playground"), page.locator(".rating")
        expect(blind).to_contain_text("0 rated")
        assert not re.search(r"slang \d( ✓|, asked)", playground.inner_text())
        lab.drag(playground, 0, 1)
        expect(playground).to_contain_text(re.compile(r"slang (4 ✓|\d, asked 4)"))
        lab.drag(playground, 4, 1)
        expect(playground).to_contain_text("exclude each other")
        playground.get_by_role("button", name="online").click()
        playground.get_by_role("button", name="Side by side").click()
        expect(playground.locator("b", has_text="online")).to_be_visible()
        assert playground.locator(".widget-readout").all_inner_texts() == list("32200")
        playground.screenshot(path=tmp_path / "playground.png")

        lab.drag(blind, 1, 1)
        expect(blind.locator(".widget-readout").nth(1)).to_have_text("3")
        for name in ("Save, and next", "Compare"):
            blind.get_by_role("button", name=name).click()
        expect(blind).to_contain_text("emoji: 1 rated")
        blind.screenshot(path=tmp_path / "rating.png")
    assert read_json(tmp_path / "outputs/playground/ratings.json")["ratings"][0]["levels"] == {"emoji": 3}


@pytest.mark.slow
@needs_browser
def test_the_five_views_answer_their_controls_in_jupyterlab(smoke, tmp_path):
    calls = [
        cell.source
        for path in sorted(notebook_path("any").parent.glob("*.ipynb"))
        for cell in nbformat.read(path, as_version=4).cells
        if cell.source.startswith("views.")
    ]
    names = f"""from pathlib import Path
from helpers.report import views
from helpers.run.folder import Run
run = Run.open(out=Path({str(smoke)!r}))
classic, tokenizer = views.Annotator.shipped(), views.Tokenizer.load(run / "tokenizer.json")
settings, generation = run.settings, run.result("evaluation")["generation"]"""
    cells, kernel = map(nbformat.v4.new_code_cell, [names, *calls]), {"name": "python3", "display_name": "Python 3"}
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(cells), metadata={"kernelspec": kernel}), tmp_path / "views.ipynb"
    )
    with lab.running(tmp_path, "views.ipynb") as page:
        shown = [page.locator(f".{name}") for name in ("annotator-view", "prefix-builder", "schedule-view")]
        annotator, prefix, schedule, pairing, relay = *shown, page.locator(".pairing-view"), page.locator(".relay-view")
        expect(relay).to_contain_text("Killed: 0")

        expect(annotator).to_contain_text("slang 2")
        annotator.get_by_role("checkbox").click()
        expect(annotator).to_contain_text("slang 4")
        assert prefix.locator("code b").all_inner_texts()[:8] == "0 2 7 10 15 17 20 3".split()
        lab.drag(prefix, 0, 1)
        expect(prefix.locator("code b").nth(2)).to_have_text("8")
        lab.drag(schedule, 0, 0)
        expect(schedule).to_contain_text("At step 24 we end at 10%")
        pairing.get_by_role("button", name="shuffled pairing").click()
        shuffled = read_json(smoke / "results/evaluation.json")["generation"]["shuffled"]["all"]["mean"]
        expect(pairing).to_contain_text(f"shuffled pairing: {shuffled:.3f}")
        relay.get_by_role("button", name="Kill the session").click()
        expect(relay).to_contain_text("Killed: 1. 35 minutes")
        page.screenshot(path=tmp_path / "views.png")
