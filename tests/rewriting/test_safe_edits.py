"""An edit that may change a meaning is not made, and what a model must not reword is hidden from it."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.dials.words import token_keys
from regdial.rewriting import hiding, parts
from regdial.rewriting.jobs import Job
from regdial.rewriting.mood import mood_of
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.sets import TIDY_SETS, read_sets

quick = Rewriter(Annotator.shipped()).rewrite
LINES = (Path(__file__).parents[1] / "inputs" / "rewrites.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [case for case in map(json.loads, LINES) if not case["kind"].startswith("hasty")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_what_users_bring(case):
    result = quick(case["text"], case["to"])
    assert all(kept in result for kept in case["must_keep"]), result
    assert not any(re.search(wrong, result) for wrong in case["must_not"]), result


@pytest.mark.parametrize(
    "span",
    [
        "{n, plural, =0 {u have none} other {{who, select, me {ur # pls} other {# for {who}}}}}",
        "%u", "%lu", "%5.2f", "%-10s", "%1$@", "%(who)r", "%{u}", "%USER%",
        r"\(u \le r\)", r"\[ u + r \]", "$u < r$", "$2u + r$", "$$u r$$", r"\frac{u}{r}",
        "u = r + 2", "u^2", "y=2u-r", "f(u)", "cos(u)",
        '"u said ud come"', "“thx u sooo much”", "'i dont know u'", "‘it’s ur turn’", "«see u tmrw»",
        '"See u at {place}. Pls come!"', "/etc/u/r.conf",
    ],
)  # fmt: skip
def test_a_span_is_hidden_whole_and_the_text_around_it_is_rewritten(span):
    text = f"pls check {span} tmrw"
    assert hiding.hide(text, hiding.hidden_spans(text)) == "pls check {a} tmrw"
    assert quick(text, "formal") == f"Please check {span} tomorrow."


@pytest.mark.parametrize("label", ["my username is", "Username:", "my gamertag's", "the password is", "my discord is"])
def test_an_account_name_is_hidden(label):
    assert hiding.hidden_spans(f"{label} sooo.cool, add me") == ["sooo.cool"]


@pytest.mark.parametrize(
    "text",
    [
        "it was $5 and u owe me $10",
        "50%off and 100% sure",
        'a 5" nail and a 7" plank',
        "'cause the '90s were the kids' best years",
        "it's Sam's and they're late",
        'the "best" seat or the "worst" one',
        "my password is not working",
        "i <3 u",
    ],
)
def test_ordinary_prose_is_not_hidden(text):
    assert hiding.hidden_spans(text) == []


def test_a_quotation_gets_no_second_full_stop():
    assert hiding.reveal("He said {a}.", ['"I am off."']) == 'He said "I am off."'
    assert hiding.reveal("He said {a}.", ['"I am off"']) == 'He said "I am off".'


@pytest.mark.parametrize(
    "block",
    [
        "> u said ud come\n>> thx u\n",
        "On 3 May 2024, Sam wrote:\n&gt; r u in\n",
        "{n, plural,\n  one {u have # pls}\n  other {u have # thx}\n}\n",
        "\\begin{align}\nu is r\n\\end{align}\n",
    ],
)
def test_quoted_lines_and_blocks_are_no_prose(block):
    text = f"{block}sry i cant come tmrw"
    assert [part.text for part in parts.cut(text) if part.prose] == ["sry i cant come tmrw"]


def test_a_message_that_is_one_quoted_line_stays():
    assert quick("> u said ud come lol", "formal").kept.unchanged


def test_a_quotation_survives_a_long_text_and_a_line_break():
    quotation = '"' + "Pls come tmrw if u can. " * 8 + 'Thx."'
    assert quick(f"u wrote {quotation} and left", "formal") == f"You wrote {quotation} and left."
    wrapped = quick('The note said "pls come tmrw\nif u can" and u came.', "formal")
    assert wrapped.replace("\n", " ") == 'The note said "pls come tmrw if u can" and you came.'


@pytest.mark.parametrize(
    "text, kept",
    [
        ("inject ten u at night", "ten u at"),
        ("the dose is 12 u and no more", "12 u and"),
        ("she got 0.5 ml im today", "ml im"),
        ("it was built in 500 bc they say", "500 bc"),
        ("we moved to kelowna bc this year", "kelowna bc"),
        ("we ski in bc every winter", "in bc"),
        ("i manage node versions using nvm", "using nvm"),
        ("i am reading jk rowling", "jk rowling"),
        ("we saw lil wayne live", "lil wayne"),
        ("we went to angkor wat today", "angkor wat"),
        ("please ask dr yu about it", "dr yu"),
        ("please ask ty about it", "ask ty"),
        ("she works as an icu rn", "icu rn"),
        ("i baked a gf cake", "gf cake"),
        ("we love rock n roll", "rock n roll"),
        ("sort the first n rows", "first n rows"),
        ("draw an edge from u to v", "u to v"),
        ("what does smh mean", "smh"),
        ("i wrote 'thx' on it", "'thx'"),
        ('he typed "what?!" and left', '"what?!" and'),
        ("he left early, as is his wont", "his wont"),
        ("she is wont to sing", "wont to"),
        ("send me an im later", "an im"),
        ("she was tired and ill just then", "and ill"),
        ("it is a history of wwiii", "wwiii"),
        ("she joined the AAAS today", "AAAS"),
        ("the link uses PPPoE now", "PPPoE"),
        ("you can call me daaave", "daaave"),
        ("nvm is broken on my mac", "nvm is"),
        ("we went to ur in iraq", "to ur in"),
        ("we might looose it", "looose"),
        ("bring fruit, e.g. apples", "e.g. apples"),
        ("it takes approx. ten days", "approx. ten"),
        ("ask the mgr. about it", "mgr. about"),
        ("i tried it.. and it broke", ".. and"),
        ("sudo apt-get update now", "sudo apt-get"),
        ("zorblat: you can try that", "zorblat:"),
    ],
)
def test_a_word_with_another_sense_is_left(text, kept):
    assert kept in quick(f"{text} btw", "formal")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("i left bc u were late", "I left because you were late."),
        ("nvm, i found it", "Never mind, I found it."),
        ("im busy rn. ty for asking", "I am busy right now. Thank you for asking."),
        ("it gets muddy, esp. after rain lol", "It gets muddy, especially after rain."),
        ("that is SOOO goood", "That is SO good."),
        ("oh my goood i cant go", "Oh my god I cannot go."),
        ("nope it doesnt help", "No, it does not help."),
        ("that is my point lol you get better", "That is my point, you get better."),
        ("so many ppl r here", "So many people are here."),
    ],
)
def test_the_usual_sense_is_still_mended(text, expected):
    assert quick(text, "formal") == expected


@pytest.mark.parametrize(
    "text",
    [
        "My dad had a heart attack and is in intensive care.",
        "Grandma passed last night.",
        "my mum is dying",
        "We lost our baby on Sunday.",
        "We had to put Bella to sleep.",
        "The cat was put down today.",
        "Dad's not going to make it.",
        "My cat has been missing since Monday.",
        "Sam was hit by a car.",
        "I watched my father being stabbed.",
        "They laid us all off.",
        "I got fired today lol",
        "The biopsy came back, and it has spread.",
        "My phone died, and then I heard that my uncle died.",
        'Jo wrote "our father died this morning" to us.',
    ],
)
def test_grave_news_gets_nothing_playful(text):
    assert mood_of(text) == "grave"
    for preset in ("excited", "online"):
        levels = quick(text, preset).levels
        assert (levels.emoji, levels.elong, levels.slang) == (0, 0, 0)


@pytest.mark.parametrize(
    "text",
    [
        "I'm dying 😂",
        "I have a dead battery",
        "my phone just died",
        "she is dying to see it",
        "I died laughing",
        "you gave me a heart attack",
        "I deleted it by accident",
        "he passed the exam",
        "we put the baby to sleep",
        "put me down for two tickets",
        "that was a stroke of luck",
        "they were fired up",
    ],
)
def test_a_figure_of_speech_is_not_grave(text):
    assert mood_of(text) != "grave"


def test_nothing_that_is_added_becomes_a_tic():
    texts = [one.versions[0] for one in read_sets([TIDY_SETS], Annotator.shipped())][::4][:200]
    added = Counter(key for text in texts for key in set(token_keys(quick(text, "online"))) - set(token_keys(text)))
    assert added.total() > len(texts) / 2
    assert added.most_common(1)[0][1] <= len(texts) / 5, added.most_common(3)
    assert not {"yo", "fam", "bro", "hey"} & set(added)


def test_a_batch_is_rewritten_as_its_texts_are_one_by_one():
    texts = [case["text"] for case in CASES] + ["no sé qué pasó ayer con la reunión", "", "ur late. " * 20]
    jobs = [Job(text, request) for text in texts for request in PRESETS.values()]
    together = Rewriter(Annotator.shipped()).rewrite_all(jobs)
    assert [one.as_dict() for one in together] == [quick(job.text, job.request).as_dict() for job in jobs]


@pytest.mark.parametrize("to", ["formal", "neutral", Register(formal=2), Register(formal=3, emoji=0)], ids=str)
@pytest.mark.parametrize(
    ("text", "tidied"),
    [
        ("i think its fine", r"I think it('s| is) fine\."),
        ("can we meet on monday", r"Can we meet on Monday\?"),
        ("see you there soon", r"See you there soon\."),
        ("we are gonna be late", r"We are going to be late\."),
        ("the committee will review the application in due course", r"The committee will review .* course\."),
        ("however, the committee postponed its decision on the application", r"However, the .* application\."),
        ("it is at https://example.org/a now\n- we will go there", r"It is at https://\S+ now\.\n- We will go there\."),
    ],
)
def test_who_asks_for_a_formal_register_gets_capitals_and_stops_whatever_the_levels(text, tidied, to):
    assert re.fullmatch(tidied, quick(text, to))


def test_a_text_is_not_tidied_for_a_register_that_does_not_ask_for_it():
    assert quick("i think its fine", Register(emoji=0)).kept.reason == "it is already in that register"
    assert quick("i think its fine", Register(formal=0)) == "i think its fine"


def test_a_hashtag_made_of_emoji_stays_whole():
    assert "#😠" in quick("welcome to the shop 😭 #😠", "neutral")
