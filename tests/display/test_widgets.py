"""The browser tests share one JupyterLab, and leave screenshots of each view in its temporary folder."""

import re
from pathlib import Path

import ipywidgets
import lab
import nbformat
import pytest
import tiny
from playwright.sync_api import expect

from regdial import Register, load_dialogue
from regdial.decoding.writer import Writer
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial, Level
from regdial.dials.rulers import WordList
from regdial.display import views
from regdial.display.controls import Status, display_errors
from regdial.display.rewrite_view import rewriting
from regdial.display.talk_widget import talk
from regdial.display.widgets import agreement, dials, rating, sample_html
from regdial.files import read_json
from regdial.places import notebook_path
from regdial.rewriting.rewriter import Rewriter
from regdial.settings import PROFILES

expect.set_options(timeout=60_000)
EVALUATION = Path(__file__).parents[2] / "outputs/reference/results/evaluation.json"
GUIDE = [Level("landlubber", "Hello."), Level("<b>salty", "Ahoy <img src=x> $1 or $2")]
PIRATE = Dial("pirate", 2, WordList(["ahoy"], [2.0]), GUIDE)
VIEWS = (
    "playground rating annotator-view prefix-builder schedule-view pairing-view relay-view rewriting chat talk".split()
)


def tiny_writer():
    return Writer(tiny.model(), tiny.tokenizer(), Annotator.shipped())


def test_an_error_shows_until_the_next_try_and_an_interrupt_leaves_nothing_busy():
    prompt, *_, status, result, _, _ = dials(tiny_writer()).children
    prompt.value = "zq " * 200
    assert "shorten it" in status.value and not result.value
    prompt.value = "zq"
    assert not status.value and "zq" in result.value
    with display_errors(place := ipywidgets.HTML()):
        raise KeyError("<odd>")
    assert "KeyError" in place.value and "<odd>" not in place.value
    with display_errors(place), pytest.raises(KeyboardInterrupt), (status := Status()).busy("Writing"):
        raise KeyboardInterrupt
    assert place.value == status.value == ""


def test_a_prompt_and_its_continuation_stay_text(tmp_path):
    writer = tiny_writer()
    html = sample_html(writer, "<img src=x>", Register(emoji=1), "<script>ngl</script>")
    assert "<img" not in html and "<script" not in html and "&lt;img src=x&gt;" in html
    assert "out of reach" in html
    assert "<b" not in views.prefix_builder(writer.tokenizer, "<b").children[-2].value.replace("<b>", "")
    assert "<img" not in rating(iter(["<img src=x>"]), writer.annotator, tmp_path / "ratings.json").children[0].value


def test_ratings_add_up_across_sittings_and_a_damaged_file_is_left_alone(tmp_path):
    path, annotator = tmp_path / "ratings.json", Annotator.shipped()

    def rate(slang):
        _, sliders, buttons, status, tally, _ = rating(iter(["bussin"]), annotator, path).children
        sliders.children[0].children[0].value = slang
        buttons.children[0].click()
        return status.value or re.sub("<.*?>", "", tally.value)

    assert [rate(2)[:7], rate(4)[:7]] == ["1 rated", "2 rated"]
    assert agreement(path, annotator).rows() == [("slang", 2, 0.5, 1.0, 1.0)]
    path.write_text("{half", encoding="utf-8")
    assert "damaged" in rate(1) and path.read_text(encoding="utf-8") == "{half"


def test_a_rating_is_stored_once_though_the_next_text_fails(tmp_path):
    texts = map(lambda count: "bussin" * (1 // count), [1, 0, 1])
    _, sliders, buttons, status, *_ = rating(texts, Annotator.shipped(), path := tmp_path / "ratings.json").children
    for save, said in zip(buttons.children, ("ZeroDivisionError", ""), strict=False):
        sliders.children[0].children[0].value = 2
        save.click()
        assert said in status.value and bool(said) == bool(status.value)
    assert read_json(path)["ratings"] == [{"text": "bussin", "levels": {"slang": 2}}]


def test_a_dial_of_your_own_is_one_more_slider_in_the_rewriter():
    _, _, sliders, _, result, _ = rewriting(Rewriter(Annotator.shipped()).with_dials([PIRATE]), "Ahoy there.").children
    slider, example = sliders.children[5].children
    slider.value = 1
    assert slider.label == "1 <b>salty" and "&lt;img" in example.value and "pirate 1</b> ✓" in result.value


@pytest.mark.parametrize(("kills", "count"), [([], 0), ([12.0], 0), ([7.25, 7.25, 7.5], 1), ([3.0, 7.25, 20.0], 3)])
def test_the_relays_caption_counts_the_crosses_in_its_picture(kills, count):
    caption, figure = views.relay_picture(kills, PROFILES["125m"])
    _, run, crosses = figure.axes[0].lines
    assert len(crosses.get_xdata()) == len(figure.axes[0].texts) == count
    assert caption.startswith(f"{count} of {len(run.get_xdata()) // 3} sessions killed")


def test_a_kill_loses_only_the_work_since_the_last_checkpoint():
    killed, successor, *_, last = views.relay_sessions([2.0], PROFILES["125m"])
    assert killed == pytest.approx((0, 2, 0, 100 / 60)) and successor[0] == 3 and last[3] == pytest.approx(30)


@pytest.mark.parametrize(
    ("make", "value", "before", "after"),
    [
        (lambda: views.annotator_view(Annotator.shipped()), "hello there", "slang 2", "slang 0"),
        (lambda: views.schedule_view(PROFILES["125m"]), 100, "the cosine at 41%", "the cosine at 10%"),
        (lambda: views.pairing_view(read_json(EVALUATION)["generation"]), "shuffled", "true pair", "shuffled pair"),
        (views.relay_view, 12.25, "0 of 3 sessions killed", "no session is left to kill"),
    ],
)
def test_a_view_is_drawn_again_when_its_control_moves(make, value, before, after):
    control, *_, result, _ = make().children
    assert before in result.value and after not in result.value
    control.value = value
    assert after in result.value


def test_the_dialogue_model_answers_a_line_and_starts_again():
    past, status, line, *_ = talk(load_dialogue(), seed=0).children
    box, send, _, start_again = line.children
    box.value = "how was the <soup>?"
    send.click()
    assert "how was the &lt;soup&gt;?" in past.value and not box.value and not status.value
    start_again.click()
    assert not past.value


def cells_of(notebook):
    return nbformat.read(notebook_path(notebook), as_version=4).cells


OTHER_VIEWS = f"""import time
from dataclasses import replace
from pathlib import Path
from regdial import load_dialogue
from regdial.files import read_json
from regdial.display import rewrite_view, talk_widget, views
from regdial.rewriting.rewriter import Rewriter
classic, settings = views.Annotator.shipped(), run.settings
generation = read_json(Path({str(EVALUATION)!r}))["generation"]
def held(number):
    while Path("hold").exists():
        time.sleep(0.05)
    return f"text {{number}}"
display(widgets.rating(map(held, range(9)), annotator, Path("held.json")).remove_class("rating").add_class("held"))
display(rewrite_view.rewriting(Rewriter(annotator), "I don't know, see you tomorrow."))
display(widgets.chat(replace(writer, chats=True)), talk_widget.talk(load_dialogue(), 0))"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def run_in_lab(home):
    if not lab.BROWSER:
        pytest.skip("needs chromium on PATH")
    with lab.session(home) as run:
        yield run


@pytest.fixture(scope="module")
def page(home, run_in_lab):
    """Notebook 09 on the shipped model with a sixth dial, and after it every other view, as its notebook calls it."""
    PIRATE.save(home / "pirate.json")
    cells, notebooks = cells_of("09_dials"), sorted(notebook_path("any").parent.glob("*.ipynb"))
    cells[1].source += "\nFLUENT, DIAL_FILES = False, ['pirate.json']"
    calls = [cell.source for path in notebooks for cell in cells_of(path.stem) if cell.source.startswith("views.")]
    page = run_in_lab("views", [*cells, *map(nbformat.v4.new_code_cell, [OTHER_VIEWS, *calls])])
    page.locator(".relay-view img, [data-mime-type$='stderr']:has-text('Traceback')").wait_for(timeout=300_000)
    assert page.locator(".relay-view").count(), page.locator("[data-mime-type$='stderr']").all_inner_texts()
    page.evaluate("""new MutationObserver(() => document.querySelectorAll('.regdial:has([role=status])')
        .forEach(view => view.dataset.wasBusy = 'yes')).observe(document.body, {childList: true, subtree: true})""")
    return page


def press(view, name, key="Enter"):
    """Tab from the view's first control to a button or the slider of that number, and press `key` there."""
    control = view.locator(".noUi-handle").nth(name) if isinstance(name, int) else view.get_by_role("button", name=name)
    lab.tab_to(control, view.locator("input, textarea, .noUi-handle, button, summary").first)
    assert control.evaluate("one => getComputedStyle(one).outlineStyle") == "solid"
    view.page.keyboard.press(key)


def was_busy_and_is_done(view):
    expect(view).to_have_attribute("data-was-busy", "yes")
    expect(view.locator("[role=status], [role=alert]")).to_have_count(0)


@pytest.mark.long
def test_the_playground_by_mouse_and_by_keyboard(page):
    view = page.locator(".playground")
    assert not re.search(r"slang \d( ✓|, asked)", view.inner_text())
    lab.drag(view, 0, 1)
    expect(view).to_contain_text(re.compile(r"4 heavy.*Deadass, that show.*slang (4 ✓|\d, asked 4)", re.S))
    lab.drag(view, 4, 1)
    expect(view).to_contain_text("exclude each other")
    view.get_by_label("steer").press("Space")
    view.get_by_label("prompt").fill("zq " * 300)
    press(view, "Side by side")
    expect(view.get_by_role("alert")).to_contain_text("shorten it")
    view.get_by_label("prompt").fill("the new phone")
    press(view, "online")
    press(view, "Side by side", "Space")
    expect(view.locator("b", has_text="online")).to_be_visible()
    for _ in range(2):
        press(view, 5, "ArrowRight")
    expect(view).to_contain_text(re.compile(r"Ahoy <img src=x> \$1 or \$2.*pirate (1 ✓|0, asked 1)", re.S))
    levels = ["3 plenty", "2 some", "2 many", "0 none", "0 casual", "1 <b>salty"]
    expect(view.locator(".widget-readout")).to_have_text(levels)
    was_busy_and_is_done(view)


@pytest.mark.long
def test_the_notebooks_ratings_are_stored_and_compared(page, home):
    view = page.locator(".rating")
    press(view, 1, "End")
    expect(view).to_contain_text("See you tonight 🎉")
    press(view, "Save, and next")
    expect(view).to_contain_text("1 rated")
    was_busy_and_is_done(view)
    view.get_by_role("button", name="Compare").press("Enter")
    expect(view).to_contain_text("emoji: 1 rated")
    assert read_json(home / "outputs/playground/ratings.json")["ratings"][0]["levels"] == {"emoji": 3}


@pytest.mark.long
def test_a_click_while_the_next_text_is_written_neither_rates_nor_skips_it(page, home):
    view, save = page.locator(".held"), page.locator(".held").get_by_role("button", name="Save, and next")
    lab.drag(view, 0, 1)
    expect(view).to_contain_text("Deadass")
    (home / "hold").touch()
    try:
        save.dblclick()
        expect(view.get_by_role("status")).to_have_text("Writing the next text…")
        lab.drag(view, 1, 1)
        save.click()
    finally:
        (home / "hold").unlink()
    expect(view.locator("blockquote")).to_have_text("text 1")
    expect(save).to_be_focused()
    view.get_by_role("button", name="Compare").click()  # which the kernel answers after the other clicks
    expect(view).to_contain_text("slang: 1 rated")
    assert read_json(home / "held.json")["ratings"] == [{"text": "text 0", "levels": {"slang": 4}}]
    assert view.locator("blockquote").inner_text() == "text 1"
    expect(view.locator(".widget-readout")).to_have_text(["skip"] * 5)


@pytest.mark.long
def test_the_five_views_answer_the_keyboard(page):
    shown = annotator, prefix, schedule, pairing, relay = [page.locator(f".{name}") for name in VIEWS[2:7]]
    expect(annotator).to_contain_text("slang 2")
    annotator.get_by_role("checkbox").press("Space")
    expect(annotator).to_contain_text("slang 4")
    annotator.locator("summary").press("Enter")
    expect(annotator.locator("details")).to_contain_text("slang: bussin +1.00", use_inner_text=True)
    assert prefix.locator("code b").all_inner_texts()[:8] == "0 2 7 10 15 17 20 3".split()
    press(prefix, 0, "ArrowRight")
    expect(prefix.locator("code b").nth(2)).to_have_text("8")
    press(schedule, 0, "Home")
    expect(schedule).to_contain_text(re.compile(r"we end at 10% of the peak, and the cosine at 9\d%"))
    press(pairing, "shuffled pairing")
    shuffled = read_json(EVALUATION)["generation"]["shuffled"]["all"]["mean"]
    expect(pairing).to_contain_text(f"shuffled pairing: {shuffled:.3f}")
    press(relay, "Kill the session")
    expect(relay).to_contain_text("1 of 3 sessions killed: 35 minutes")
    for view in shown:
        was_busy_and_is_done(view)


@pytest.mark.parametrize("name", ["chat", "talk"])
@pytest.mark.long
def test_a_line_is_sent_whole_by_enter_and_not_by_tab_and_comes_back_if_it_fails(page, name):
    view, box = page.locator(f".{name}"), page.locator(f".{name}").get_by_label("you")
    box.fill("zq " * 7000)
    box.press("Enter")
    expect(view.get_by_role("alert")).to_be_visible()
    expect(box).to_have_value(("zq " * 7000).strip())
    box.fill("how was the soup?")
    press(view, "Start again")
    expect(view.get_by_role("alert")).to_have_count(0)
    expect(box).to_have_value("how was the soup?")
    box.press("Enter")
    expect(box).to_have_value("")
    box.press_sequentially("and the <i>bread?\n")  # while the reply is being written
    expect(view.locator("p > b")).to_have_text(["how was the soup?", "and the <i>bread?"])
    was_busy_and_is_done(view)


@pytest.mark.long
def test_the_chats_next_reply_follows_a_slider(page):
    press(view := page.locator(".chat"), 0, "End")
    expect(view).to_contain_text("Deadass, that show")
    view.get_by_label("steer").uncheck()
    view.get_by_label("you").fill("and the tea?")
    press(view, "Send")
    expect(view).to_contain_text(re.compile(r"the tea.*slang (4 ✓|\d, asked 4)", re.S))


@pytest.mark.long
def test_the_rewriter_answers_the_keyboard(page):
    view = page.locator(".rewriting")
    view.get_by_label("message").fill("cant come tmrw, ask @jo_b")
    press(view, "neutral")
    expect(view.locator(".rewritten p")).to_contain_text(re.compile(r"tomorrow.*@jo_b"))
    was_busy_and_is_done(view)


@pytest.mark.long
def test_each_dial_has_its_own_kind_of_line(page):
    look = "ones => ones.map(getComputedStyle).map(style => style.textDecorationLine + style.textDecorationStyle)"
    assert len(set(page.locator(".playground small").first.locator("b").evaluate_all(look))) == 6


@pytest.mark.parametrize("theme", ["Dark", "Light"])
@pytest.mark.long
def test_every_view_fits_800_pixels_and_can_be_read(page, home, theme):
    lab.set_theme(page, f"JupyterLab {theme}")
    clipped, texts, lines = [], [], []
    for name in VIEWS:
        (view := page.locator(f".{name}")).screenshot(path=home / f"{name}-{theme}.png")
        text, line = lab.contrasts(view)
        clipped, texts, lines = clipped + lab.cut_off(view), texts + text, lines + line
    print(f"lowest contrast: text {min(texts)}, marks {min(lines)}")
    assert not clipped
    assert min(texts)[0] >= 4.5 and min(lines)[0] >= 3  # WCAG AA, for text and for graphics


@pytest.mark.long
def test_the_widget_that_make_lab_opens_rewrites_with_the_real_model(run_in_lab, home):
    """Its screenshot is docs/playground.png; take that on a machine with an emoji font."""
    cells = cells_of("15_rewriting")
    page = run_in_lab("rewriting", cells[: 1 + ["rewriting(rewriter" in cell.source for cell in cells].index(True)])
    view, patient = page.locator(".rewriting"), {"timeout": 300_000}
    expect(view).to_contain_text("Facts kept: 2 · 4 · Friday", **patient)
    page.set_viewport_size({"width": 1240, "height": 1400})
    lab.set_theme(page, "JupyterLab Light")
    view.screenshot(path=home / "playground.png")
    lab.drag(view, 1, 1)
    expect(view.locator(".rewritten")).to_contain_text("emoji 3 ✓", **patient)
