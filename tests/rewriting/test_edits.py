"""The edits behind `rewrite --quick`: right values, traps, and what must survive."""

import random
import re
from pathlib import Path

import pytest

from regdial.dials.annotator import Annotator
from regdial.dials.register import LEVELS, PRESETS, Register
from regdial.rewriting import spelling
from regdial.rewriting.edits import edit_towards, standardise

annotator = Annotator.shipped()
STANDARD = Register(abbrev=0, elong=0)
TABLES = Path(spelling.__file__).with_name("edits.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "asked", "expected"),
    [
        ("cant make it tmrw smh", PRESETS["formal"], "Cannot make it tomorrow."),
        ("ur right, ur dog is sooo goood", STANDARD, "You're right, your dog is so good."),
        ("idk if ur coming w/ us", STANDARD, "I don't know if you're coming with us."),
        ("ur cooking is great", STANDARD, "Ur cooking is great."),
        ("r u free on friday", STANDARD, "Are you free on Friday?"),
        ("u coming tmrw", STANDARD, "You coming tomorrow"),
        ("that was fun lol i loved it", STANDARD, "That was fun, I loved it."),
        ("tbh its tooo late", STANDARD, "To be honest, it's too late."),
        ("the dog hurt its paw and were ill rn", STANDARD, "The dog hurt its paw and were ill right now."),
        ("lol", STANDARD, "Lol"),
        ("yo fam, the raid is lowkey hard no cap", Register(slang=0), "the raid is hard"),
        ("my bro said there is no cap", Register(slang=0), "my bro said there is no cap"),
        ("the party is lowkey tonight", Register(slang=0), "the party is lowkey tonight"),
        ("yeah i can sit w u , it's far tho", STANDARD, "Yeah, I can sit with you, it's far, though."),
        ("Painting takes skill.", Register(slang=3, emoji=2), "Painting takes skill. ✨"),
        ("are u fr", STANDARD, "Are you serious?"),
        ("bro thinks he won", Register(slang=0), "bro thinks he won"),
        ("It is an expensive hat.", Register(slang=2), "It is a pricey hat."),
        ("We won 🎉 See you there 👋", Register(emoji=0), "We won. See you there"),
        ("React with 👍 to join 🎉", Register(emoji=0), "React with 👍 to join"),
        ("Friday ✅ Saturday ❌", Register(emoji=0), "Friday ✅ Saturday ❌"),
        ("We won 🎉🏆🙌", Register(emoji=2), "We won 🎉"),
        ("Sorry, the birthday party is cancelled.", Register(emoji=3), "Sorry, the birthday party is cancelled. 😩😔"),
        ("Her father died today.", Register(slang=3, abbrev=1, elong=1), "Her father died today."),
        ("Please call me because you can.", Register(abbrev=1), "Pls call me because you can."),
        ("The shop opens at 9.", Register(abbrev=1), "BTW the shop opens at 9."),
        ("Will knows about it.", PRESETS["casual"], "Will knows abt it"),
        ("That film was boring.", PRESETS["casual"], "that film was boring tbh"),
        ("That is so good.", Register(elong=1), "That is sooo good."),
        ("why don't you ask? it's been a week", Register(formal=3), "Why don't you ask? It has been a week."),
    ],
)
def test_right_values(text, asked, expected):
    assert edit_towards(text, asked, annotator) == expected


@pytest.mark.parametrize(
    "trap",
    ["Dr Wen", "vitamin K", "vitamin k", "plan B", "Gen Z", "DM me", "R&D", "Henry III", "www", "AAA", "OOO",
     "a u-turn", "500 BC", "the ATM", "5 hrs", "Lil Wayne", "{u} and {b}", '"thx u sooo much"', "x + y", "n = 5",
     "U.S. law"],
)  # fmt: skip
def test_traps_survive(trap):
    for text in (f"pls ask about {trap} tmrw", f"Please ask about {trap} when you can."):
        assert trap in standardise(text)
        for request in (STANDARD, *PRESETS.values(), Register(4, 3, 3, 2, 0)):
            assert trap in edit_towards(text, request, annotator)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("yo bro ngl i cant come tmrw smh 😭", "I can't come tomorrow."),
        ("omggg the pics r sooo good!!!", "The pictures are so good."),
        ("The server is down until 4 pm.", "The server is down until 4 pm."),
        ("bc work was busy, ill b there in an hr", "Because work was busy, I'll be there in an hour."),
        ("🎉", "🎉"),
        ("", ""),
    ],
)
def test_standardise(text, expected):
    assert standardise(text) == expected


def test_every_counted_abbreviation_is_in_the_table_or_knowingly_left():
    table = TABLES.split("[abbreviations]")[1].split("[guesses]")[0]
    counted = {
        term.term.split()[0] for term in annotator.terms if term.kind == "abbrev" and "initialism" not in term.gloss
    }
    assert len(counted) > 200
    assert not counted - set(re.findall(r"[\w'/-]+", table))


def test_what_is_added_is_counted():
    for table, dial in (("shortenings", "abbrev"), ("slang to add", "slang"), ("stretches", "elong")):
        rows = TABLES.split(f"[{table}]")[1].split("\n[")[0]
        for new in re.findall(r"> (\w.*?)(?=;| if |$)", rows, re.MULTILINE):
            assert annotator.measure(new).raw[dial] > 2, new


def test_facts_survive_and_a_text_on_target_is_unchanged():
    rng = random.Random(0)
    pieces = (
        "u ur lol bro sooo the is not you please tmrw {a} {b} 42 3.5 $10 4pm Maria 🎉 , . ! ? dont I very good".split()
    )
    for _ in range(300):
        text = " ".join(rng.choices(pieces, k=rng.randint(1, 14)))
        request = Register(*(rng.choice([None, *range(count)]) for count in LEVELS.values()))
        facts = re.compile(r"\{[a-z]\}|\$?\d[\d.]*\d|\dpm|Maria")
        for result in (edit_towards(text, request, annotator), standardise(text)):
            assert facts.findall(result) == facts.findall(text), (text, request)
        assert edit_towards(text, annotator.measure(text).levels, annotator) == text
        assert edit_towards(text, Register(), annotator) == text
