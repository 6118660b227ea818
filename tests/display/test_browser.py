"""The widgets in a real browser. The tests share one JupyterLab, and leave screenshots in its temporary folder."""

import re
from contextlib import closing

import lab
import nbformat
import pytest
from model_hub import Hub
from playwright.sync_api import expect
from widget_parts import EVALUATION, PIRATE

from regdial import rewrite
from regdial.files import read_json
from regdial.places import notebook_path

pytestmark = pytest.mark.long
expect.set_options(timeout=60_000)
VIEWS = "writing rating annotator-view prefix-builder schedule-view pairing-view relay-view chat talk".split()
TABS = {"Rewrite": "rewriting", "Measure": "measuring", "Write": "writing", "Chat": "talk", "Audience": "audience"}
AWKWARD = 'cant come tmrw, "ask" @jo_b <img src=x> & $1 or $2\nit\'s <b>late 😭'


def cells_of(notebook):
    return nbformat.read(notebook_path(notebook), as_version=4).cells


OTHER_VIEWS = f"""import time
from dataclasses import replace
from pathlib import Path
from regdial import load_dialogue
from regdial.files import read_json
from regdial.display import talk_widget, views
classic = views.Annotator.shipped()
settings = run.settings
tokenizer = writer.tokenizer
generation = read_json(Path({str(EVALUATION)!r}))["generation"]
def held(number):
    while Path("hold").exists():
        time.sleep(0.05)
    return f"text {{number}}"
display(widgets.rating(map(held, range(9)), annotator, Path("held.json")).remove_class("rating").add_class("held"))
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
    """The widgets of notebook 09 with a sixth dial, and after them every other view, as its notebook calls it."""
    PIRATE.save(home / "pirate.json")
    notebooks = sorted(notebook_path("any").parent.glob("*.ipynb"))
    lesson = cells_of("09_dials")
    cells = lesson[:4] + [cell for cell in lesson if cell.source.startswith("widgets.")]
    cells[1].source += "\nDIAL_FILES = ['pirate.json']"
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


def test_writing_from_the_dials_by_mouse_and_by_keyboard(page):
    view = page.locator(".writing")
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


@pytest.mark.kaggle_image
def test_a_move_or_a_click_while_the_next_text_is_written_neither_rates_nor_skips_it(page, home):
    view = page.locator(".held")
    save = view.get_by_role("button", name="Save, and next")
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
    expect(view.locator(".widget-readout")).to_have_text(["skip"] * 5)
    expect(save).to_be_focused()
    view.get_by_role("button", name="Compare").click()  # which the kernel answers after the other clicks
    expect(view).to_contain_text("slang: 1 rated")
    assert read_json(home / "held.json")["ratings"] == [{"text": "text 0", "levels": {"slang": 4}}]
    assert view.locator("blockquote").inner_text() == "text 1"
    expect(view.locator(".widget-readout")).to_have_text(["skip"] * 5)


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
def test_a_line_is_sent_whole_by_enter_and_not_by_tab_and_comes_back_if_it_fails(page, name):
    view = page.locator(f".{name}")
    box = view.get_by_label("you")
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
    expect(view.locator(".said")).to_have_text(["how was the soup?", "and the <i>bread?"])
    was_busy_and_is_done(view)


def test_the_chats_next_reply_follows_a_slider(page):
    view = page.locator(".chat")
    press(view, 0, "End")
    expect(view).to_contain_text("Deadass, that show")
    view.get_by_label("steer").uncheck()
    view.get_by_label("you").fill("and the tea?")
    press(view, "Send")
    expect(view).to_contain_text(re.compile(r"the tea.*slang (4 ✓|\d, asked 4)", re.S))


def test_each_dial_has_its_own_kind_of_line(page):
    look = "ones => ones.map(getComputedStyle).map(style => style.textDecorationLine + style.textDecorationStyle)"
    assert len(set(page.locator(".writing small").first.locator("b").evaluate_all(look))) == 6


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_every_view_fits_800_pixels_and_can_be_read(page, home, theme):
    lab.set_theme(page, f"JupyterLab {theme}")
    clipped = []
    texts = []
    lines = []
    for name in VIEWS:
        view = page.locator(f".{name}")
        view.screenshot(path=home / f"{name}-{theme}.png")
        text, line = lab.contrasts(view)
        clipped += lab.cut_off(view)
        texts += text
        lines += line
    print(f"lowest contrast: text {min(texts)}, marks {min(lines)}")
    assert not clipped
    assert min(texts)[0] >= 4.5 and min(lines)[0] >= 3  # WCAG AA, for text and for graphics


@pytest.fixture(scope="module")
def play(home, run_in_lab):
    """The notebook that `make lab` opens. Its download stalls and fails, and its last cell is run again without one.

    Gives the two playgrounds, and what the first showed while it was downloading.
    """
    with closing(Hub()) as hub:
        hub.cuts = 1
        hub.may_hang_up.clear()
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(home / "hub"), "HF_HUB_OFFLINE": "0"}
        cells = cells_of("play")
        cells[1].source += f"\nimport os\nos.environ.update({variables!r})"
        again = nbformat.v4.new_code_cell(f"FLUENT = False\n{cells[3].source}")
        playgrounds = run_in_lab("play", [*cells, again]).locator(".playground")
        try:
            playgrounds.first.locator(".widget-hprogress").wait_for()
            playgrounds.first.get_by_text("Loading the model").wait_for()  # it is hidden for its first moment
            downloading = playgrounds.first.inner_text()
            playgrounds.first.screenshot(path=home / "downloading.png")
        finally:
            hub.gone = True
            hub.may_hang_up.set()
        playgrounds.nth(1).locator(".rewritten").wait_for()
        yield playgrounds.first, playgrounds.nth(1), downloading


def open_tab(playground, title):
    playground.get_by_role("tab", name=title, exact=True).click()
    view = playground.locator(f".{TABS[title]}")
    view.wait_for()
    return view


def copied(view):
    """Press the view's last Copy button, and give what is then on the clipboard."""
    view.page.context.grant_permissions(["clipboard-read"])
    copy = view.locator(".copy").last
    copy.press("Enter")
    expect(copy).to_have_text("Copied ✓")
    return view.page.evaluate("navigator.clipboard.readText()")


@pytest.mark.kaggle_image
def test_a_download_shows_its_progress_and_if_it_fails_says_what_to_do_and_measuring_still_works(play, home):
    failed, _, downloading = play
    assert "Loading the model" in downloading and "This happens once" in downloading and "%" in downloading
    expect(failed.get_by_role("alert")).to_contain_text(re.compile("could not be downloaded.*set FLUENT = False"))
    expect(failed.get_by_role("button", name="Try again")).to_be_visible()
    failed.screenshot(path=home / "failed.png")
    view = open_tab(failed, "Measure")
    view.get_by_label("text").fill("See you tonight 🎉🎉🙌")
    expect(view).to_contain_text("3 many")
    assert copied(view).startswith("slang 0, emoji 3, abbrev 0")


@pytest.mark.kaggle_image
def test_a_rewrite_answers_the_keyboard_and_is_copied_to_the_letter(play):
    view = open_tab(play[1], "Rewrite")
    view.get_by_label("message").fill(AWKWARD)
    press(view, "neutral")
    expect(view.locator(".rewritten p")).to_contain_text(re.compile(r"tomorrow.*@jo_b <img src=x> & \$1 or \$2"))
    expect(view.locator(".chosen")).to_have_text("neutral")
    assert copied(view) == rewrite(AWKWARD, "neutral", quick=True)
    assert not view.locator("img, mjx-container").count()


@pytest.mark.kaggle_image
def test_the_other_tabs_write_chat_and_take_a_pasted_audience(play):
    view = open_tab(play[1], "Write")
    assert copied(view).startswith("My new phone")

    view = open_tab(play[1], "Chat")
    view.get_by_label("you").fill("how are you?")
    view.get_by_label("you").press("Enter")
    assert copied(view) in view.locator(".card").inner_text()

    view = open_tab(play[1], "Audience")
    expect(view).to_contain_text(re.compile("Your draft: ✗ Sounds off.*The rewrite: ✓ Fits", re.S))
    view.get_by_role("button", name="your own").click()
    view.get_by_label("their messages").fill("\n".join(f"cya at {hour} lol" for hour in range(24)))
    press(view, "Learn their voice")
    expect(view).to_contain_text(re.compile("An audience of 24 messages.*The rewrite", re.S))
    assert "new map" in copied(view)


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_every_tab_fits_800_pixels_and_can_be_read(play, home, theme):
    playground = play[1]
    lab.set_theme(playground.page, f"JupyterLab {theme}")
    for title in TABS:
        view = open_tab(playground, title)
        playground.screenshot(path=home / f"play-{title}-{theme}.png")
        texts, _ = lab.contrasts(view)
        assert not lab.cut_off(view) and min(texts)[0] >= 4.5


def test_the_playground_rewrites_writes_and_chats_with_the_real_model(run_in_lab, home):
    """Its first screenshot is docs/playground.png; take that on a machine with an emoji font."""
    page = run_in_lab("real", cells_of("play"))
    page.set_viewport_size({"width": 1240, "height": 1400})
    lab.set_theme(page, "JupyterLab Light")
    playground = page.locator(".playground")
    expect(playground.locator(".rewriting")).to_contain_text("Facts kept: Friday", timeout=300_000)
    playground.screenshot(path=home / "playground.png")

    assert copied(open_tab(playground, "Write")).startswith("My new phone")
    playground.screenshot(path=home / "real-write.png")

    playground.get_by_role("tab", name="Chat").click()
    view = playground.locator(".chat")
    view.get_by_role("button", name="neutral").click()
    view.get_by_label("you").fill("What is the capital of France?")
    view.get_by_label("you").press("Enter")
    assert "paris" in copied(view).lower()
    playground.screenshot(path=home / "real-chat.png")
