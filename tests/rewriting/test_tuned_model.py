"""The shipped model, as users meet it. The first run downloads its base. Its wording may differ among processors."""

import json
import re
from pathlib import Path

import pytest

from regdial import measure, rewrite
from regdial.dials import reach
from regdial.dials.dial import Dial
from regdial.dials.register import PRESETS, Register
from regdial.dials.rulers import WordList
from regdial.rewriting.fluent import Fluent, FluentChat
from regdial.rewriting.jobs import Job
from regdial.rewriting.loading import load_rewriter

pytestmark = pytest.mark.long
CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "inputs/rewrites.jsonl").read_bytes().splitlines()]
SMITH = "You are a smith. Your name is Brom. Your swords cost 45 gold."


@pytest.fixture(scope="module")
def rewrites():
    return load_rewriter().rewrite_all([Job(case["text"], PRESETS[case["to"]]) for case in CASES])


@pytest.mark.parametrize("number", range(len(CASES)), ids=[case["kind"] for case in CASES])
def test_a_known_trap_is_avoided(rewrites, number):
    case, text = CASES[number], rewrites[number]
    assert all(part in text for part in case["must_keep"]), text
    assert not any(re.search(pattern, text) for pattern in case["must_not"]), text


@pytest.mark.parametrize("preset", ["formal", "online"])
def test_it_moves_the_register_and_keeps_the_facts(preset):
    text = "Hi {name}, Priya can't fix the bike before Friday. You can claim $12.50 at https://example.org/r?id=7"
    result = rewrite(text, preset)
    assert all(fact.lower() in result.lower() for fact in ("Priya", "{name}", "Fri", "$12.50", "example.org/r?id=7"))
    before, after = (reach.distance(PRESETS[preset], measure(one).levels) for one in (text, result))
    assert result.kept.ok and result.kept.meaning and after < before


def test_the_model_knows_grave_news_that_has_no_keyword():
    proposer = load_rewriter().proposer
    assert proposer.is_grave("The doctors say that Mum has only a few weeks left.")
    assert not proposer.is_grave("The doctors say that Mum can play tennis again.")


def test_a_persona_keeps_its_facts_over_turns():
    chat = FluentChat(Fluent.load(), 0, SMITH)
    assert "Brom" in chat.reply("Who are you?", Register(formal=1), temperature=0)
    assert "45" in chat.reply("How much is a sword?", Register(formal=1), temperature=0)


def test_a_reply_takes_the_persons_register_and_keeps_its_answer(command):
    done = command("chat", "--match", "--temperature", 0, stdin="whats the capital of japan 😭😭\n")
    assert "tokyo" in done.stdout.lower() and measure(done.stdout).levels.emoji >= 2, done


def test_a_dial_of_the_users_own_moves_a_reply():
    pirate = Dial("pirate", 2, WordList(["ahoy", "matey"], [2.0]))
    chat = FluentChat(Fluent.load().with_dials([pirate]), 0)
    reply = chat.reply("Is the shop open today?", Register.of({"pirate": 1}), temperature=0)
    assert measure(reply, dials=[pirate]).levels.get("pirate") == 1
