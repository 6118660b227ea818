"""The lessons' widgets, driven as a kernel drives them."""

import re

import ipywidgets
import pytest
import tiny
from widget_parts import EVALUATION, PIRATE, control, text_of

from regdial import Register, load_dialogue
from regdial.decoding.writer import Writer
from regdial.dials.annotator import Annotator
from regdial.display import views
from regdial.display.controls import Status, display_errors
from regdial.display.rewrite_view import rewriting
from regdial.display.talk_widget import talk
from regdial.display.widgets import agreement, dials, rating, sample_html
from regdial.files import read_json
from regdial.rewriting.rewriter import Rewriter
from regdial.settings import PROFILES


def tiny_writer():
    return Writer(tiny.model(), tiny.tokenizer(), Annotator.shipped())


def test_an_error_shows_until_the_next_try_and_an_interrupt_leaves_nothing_busy():
    prompt, *_, status, result, _, _ = dials(tiny_writer()).children
    prompt.value = "zq " * 200
    assert "shorten it" in status.value and not result.value
    prompt.value = "zq"
    assert not status.value and "zq" in result.value
    place = ipywidgets.HTML()
    status = Status()
    with display_errors(place):
        raise KeyError("<odd>")
    assert "KeyError" in place.value and "<odd>" not in place.value
    with display_errors(place), pytest.raises(KeyboardInterrupt), status.busy("Writing"):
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
    path = tmp_path / "ratings.json"
    annotator = Annotator.shipped()

    def rate(slang):
        view = rating(iter(["bussin"]), annotator, path)
        *_, status, tally, _ = view.children
        control(view, "slang").value = slang
        control(view, "Save, and next").click()
        return status.value or re.sub("<.*?>", "", tally.value)

    assert [rate(2)[:7], rate(4)[:7]] == ["1 rated", "2 rated"]
    assert agreement(path, annotator).rows() == [("slang", 2, 0.5, 1.0, 1.0)]
    path.write_text("{half", encoding="utf-8")
    assert "damaged" in rate(1) and path.read_text(encoding="utf-8") == "{half"


def test_a_rating_is_stored_once_though_the_next_text_fails(tmp_path):
    texts = map(lambda count: "bussin" * (1 // count), [1, 0, 1])
    path = tmp_path / "ratings.json"
    view = rating(texts, Annotator.shipped(), path)
    *_, status, _, _ = view.children
    for said in ("ZeroDivisionError", ""):
        control(view, "slang").value = 2
        control(view, "Save, and next").click()
        assert said in status.value and bool(said) == bool(status.value)
    assert read_json(path)["ratings"] == [{"text": "bussin", "levels": {"slang": 2}}]


def test_a_slider_that_was_moved_while_the_next_text_was_written_does_not_rate_that_text(tmp_path):
    path = tmp_path / "ratings.json"
    view = rating(iter(["first", "second"]), Annotator.shipped(), path)
    on_screen = control(view, "emoji")
    control(view, "Save, and next").click()
    on_screen.value = 3  # the browser's message, which waited until the kernel was free
    assert control(view, "emoji").label == "skip"
    control(view, "slang").value = 1
    control(view, "Save, and next").click()
    assert read_json(path)["ratings"] == [{"text": "second", "levels": {"slang": 1}}]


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
        (views.relay_view, 12.25, "a session is at work", "there is none to kill"),
    ],
)
def test_a_view_is_drawn_again_when_its_control_moves(make, value, before, after):
    first_control, *_, result, _ = make().children
    assert before in result.value and after not in result.value
    first_control.value = value
    assert after in result.value


def test_the_relays_slider_spans_the_whole_run_and_its_caption_is_true_at_both_ends():
    view = views.relay_view()
    hour = control(view, "hour")
    hour.value = hour.max
    assert "the run ends at hour 31.At hour 31 the run is finished" in text_of(view)
    hour.value = hour.min
    assert "15 minutes of that work are in no checkpoint" in text_of(view)
    control(view, "Kill the session").click()
    assert "15 minutes are trained twice and 60 more are spent waiting, so it ends 75 minutes later" in text_of(view)
    assert "At hour 0.25 a session is killed" in text_of(view) and hour.max == 33


@pytest.mark.parametrize("hour", [2.5, 5.0, 7.5, 10.0, 15.0])
def test_a_kill_at_the_moment_of_a_checkpoint_loses_nothing(hour):
    lost = sum(session.trained - session.stored_after for session in views.relay_sessions([hour], PROFILES["125m"]))
    assert lost == pytest.approx(0)


@pytest.mark.parametrize(("tokens", "level"), [(1, 4), (10, 4), (11, 3), (20, 3), (21, 2), (50, 2), (51, 1)])
def test_without_the_floor_a_rate_on_an_edge_takes_the_higher_level(tokens, level):
    view = views.annotator_view(Annotator.shipped(), "bussin" + " soup" * (tokens - 1))
    control(view, "count at least 30 tokens").value = False
    assert f"slang {level} ·" in text_of(view) and f"counted as {tokens}." in text_of(view)


def test_each_slider_of_the_prefix_changes_its_own_token_and_no_other():
    view = views.prefix_builder(tiny.tokenizer())
    for dial, levels in Annotator.shipped().levels.items():
        for level in (levels - 1, 0):
            control(view, dial).value = level
            assert re.findall(rf"<\|{dial}_(\d)\|>", text_of(view)) == [str(level)]
        control(view, dial).index = 0
        assert f"<|{dial}_" not in text_of(view)
    assert re.findall(r"<\|(.*?)\|>", text_of(view)) == ["endoftext", "reg", "/reg"]


def test_the_dialogue_model_answers_a_line_and_starts_again():
    past, status, line, *_ = talk(load_dialogue(), seed=0).children
    box, send, _, start_again = line.children
    box.value = "how was the <soup>?"
    send.click()
    assert "how was the &lt;soup&gt;?" in past.value and not box.value and not status.value
    start_again.click()
    assert not past.value
