"""The playground's views, driven as a kernel drives them. `test_browser.py` has the notebook itself."""

from dataclasses import replace
from unittest.mock import Mock

import ipywidgets
import pytest
from widget_parts import PIRATE, control, text_of

from regdial.dials.annotator import Annotator
from regdial.display import playground
from regdial.display.audience_view import for_audience
from regdial.display.controls import Status
from regdial.display.measure_view import measuring
from regdial.display.rewrite_view import rewriting
from regdial.model_lookup import NotDownloaded
from regdial.rewriting.rewriter import Rewriter

pytestmark = pytest.mark.kaggle_image
DRAFT = "Please be advised that the server will be down tomorrow."


@pytest.fixture(scope="module")
def by_rule():
    return Rewriter(Annotator.shipped())


class Mute:
    """A model whose candidates never end."""

    def propose(self, asks):
        return [[] for _ in asks]

    def is_grave(self, text):
        return False


class Unasked:
    def is_name(self, word):
        return False

    def judge(self, pairs):
        return []


def test_measuring_follows_the_text_with_a_dial_of_your_own_and_keeps_it_text():
    view = measuring(Annotator.shipped().with_dials([PIRATE]))
    assert "Type or paste" in text_of(view)
    control(view, "text").value = '"><img src=x> ahoy'
    assert "pirate1 <b>salty" in text_of(view) and '"><img src=x> ahoy' in text_of(view)


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (" ", "Type or paste a message above."),
        ("see you tomorrow", "Only small edits were made, by rule"),
        ("idk, see you tomorrow", "Nothing was changed; it is already in that register."),
        ("On se retrouve demain devant la gare.", "Nothing was changed; it is not in English."),
        ("word " * 5000, "That did not work: that text has 25,000 characters"),
    ],
    ids=["empty", "edited", "already", "foreign", "long"],
)
def test_a_rewrite_says_what_happened(by_rule, message, said):
    assert said in text_of(rewriting(by_rule, message))


def test_another_says_when_it_has_nothing_new(by_rule):
    view = rewriting(by_rule, "idk, see you tomorrow")
    assert "No new wording" not in text_of(view)
    control(view, "Another").click()
    assert "No new wording" in text_of(view)


def test_a_long_message_shows_its_view_first_and_then_how_many_sentences_are_done(by_rule, monkeypatch):
    place = ipywidgets.VBox()
    seen = []
    show_progress = Status.show_progress

    def watch(status, *progress):
        show_progress(status, *progress)
        seen.append(text_of(place).strip())

    monkeypatch.setattr(Status, "show_progress", watch)
    message = "\n\n".join(f"We will meet in room {number} after the lecture." for number in range(20))
    view = rewriting(replace(by_rule, proposer=Mute(), check=Unasked()), message, place=place)
    assert [line.rpartition(": ")[2] for line in seen] == ["8 of 20 done", "16 of 20 done"]
    assert "could not rewrite a sentence without changing its meaning" in text_of(view)
    assert "of 20 done" not in text_of(view)


def test_after_a_failed_download_try_again_opens_the_tab_with_a_slider_for_each_dial(by_rule, monkeypatch, tmp_path):
    PIRATE.save(tmp_path / "pirate.json")
    monkeypatch.setattr(playground, "load_rewriter", Mock(side_effect=[NotDownloaded("It is offline."), by_rule]))
    shown = playground.Playground(fluent=False, dial_files=[tmp_path / "pirate.json"])
    shown.load()
    assert "It is offline." in text_of(shown.widget) and "Changed:" not in text_of(shown.widget)
    control(shown.widget, "Try again").click()
    assert "It is offline." not in text_of(shown.widget) and "Changed:" in text_of(shown.widget)
    assert control(shown.widget, "pirate").label == "as is"


def give_audience(view, given):
    view.children[0].value = "your own"
    control(view, "their messages").value = given
    control(view, "Learn their voice").click()
    return text_of(view)


def test_a_chat_log_is_the_same_audience_pasted_or_as_a_path(by_rule, tmp_path):
    log = "\n".join(f"31/12/2024, 21:{minute} - Guest {minute % 2}: cya in {minute} lol" for minute in range(10, 40))
    (tmp_path / "a chat.txt").write_text(log, encoding="utf-8")
    view = for_audience(by_rule, DRAFT)
    for given in (log, f' "{tmp_path / "a chat.txt"}"\n'):
        shown = give_audience(view, given)
        assert "An audience of 30 messages" in shown and "A typical message has 4 words" in shown
        assert "rough guide" in shown and "Your draft: ✗ Sounds off" in shown


@pytest.mark.parametrize(("given", "said"), [("hey all", "no file called hey all"), ("hey\nhi there", "too few")])
def test_an_audience_that_cannot_be_learned_says_why_and_leaves_no_earlier_result(by_rule, given, said):
    view = for_audience(by_rule, DRAFT)
    assert "The rewrite: ✓ Fits" in text_of(view)
    assert said in give_audience(view, given)
    control(view, "Rewrite").click()
    assert "no audience yet" in text_of(view) and "The rewrite" not in text_of(view)
