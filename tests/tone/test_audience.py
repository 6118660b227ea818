"""An audience's file, and writing in its voice."""

import json
import random

import pandas as pd
import polars as pl
import pytest

import regdial
from regdial import Audience, Register
from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.rewriting.meaning import Verdict
from regdial.rewriting.prompts import describe_habits
from regdial.rewriting.rewriter import Rewriter

THINGS = "map raid boss patch server stream game round team plan".split()
GAMERS = ["i dont think u saw the {}", "pls check the {} tmr", "thats a great {} PogChamp", "can u do the {} bruh"]
WALKERS = ["I don't think you saw the {}.", "Please check the {} tomorrow.", "That's a lovely {}, and we enjoyed it."]
DRAFT = "Please tell Maria that you don't need https://example.org/Form tomorrow."


def lines(frames):
    return [frame.format(thing) for frame in frames for thing in THINGS] * 8


@pytest.fixture(scope="module")
def gamers():
    return Audience(lines(GAMERS))


@pytest.fixture(scope="module")
def walkers():
    return Audience(lines(WALKERS))


@pytest.fixture
def saved(gamers, tmp_path):
    gamers.save(tmp_path / "gamers.json")
    return tmp_path / "gamers.json"


def test_each_audience_gets_its_own_habits_and_the_facts_stay(gamers, walkers):
    for_gamers = regdial.rewrite(DRAFT, gamers, quick=True)
    assert for_gamers.startswith("pls tell Maria that u dont need https://example.org/Form tmr")
    assert regdial.rewrite("pls check if u dont need it tmrw 🎉", walkers, quick=True) == (
        "Please check if you don't need it tomorrow."
    )


def test_an_audience_that_writes_in_capitals_gets_them_except_in_links():
    shouters = Audience([line.upper() for line in lines(WALKERS)])
    assert (
        regdial.rewrite("See https://example.org/a today.", shouters, quick=True) == "SEE https://example.org/a TODAY."
    )


def test_a_habit_is_applied_at_the_audiences_own_rate():
    draw = random.Random(0)
    mixed = Audience(f"We saw the {draw.choice(THINGS)} today{'.' if number % 4 else ''}" for number in range(400))
    rewrites = regdial.rewrite([f"The hall opens at gate {number}." for number in range(100)], mixed, quick=True)
    assert 60 <= sum(rewrite.endswith(".") for rewrite in rewrites) <= 88  # three standard errors around 75


def test_an_emote_suits_the_mood_and_grave_news_gets_none():
    fans = Audience(lines(["what a {} this is PogChamp", "we lost the {} again FeelsBadMan"]))
    good, bad, grave = regdial.rewrite(
        ["Congratulations on the win.", "Sorry, the match is cancelled.", "Our friend died last night."],
        fans,
        quick=True,
    )
    assert good.endswith(" PogChamp") and bad.endswith(" FeelsBadMan") and grave == "our friend died last night"


def test_a_reminder_is_no_bad_news():
    fans = Audience(lines(["we lost the {} again FeelsBadMan"]) * 3)
    assert regdial.rewrite("Do not forget to enter.", fans, quick=True).endswith("enter")
    assert regdial.rewrite("The bus is late again.", fans, quick=True).endswith("FeelsBadMan")


class Scripted:
    """Gives the next of its lists of candidates, and passes them all for meaning."""

    def __init__(self, *rounds):
        self.rounds, self.asks = iter(rounds), []

    def propose(self, asks):
        self.asks += asks
        return [next(self.rounds) for _ in asks]

    def judge(self, pairs):
        return [Verdict(1.0, "") for _ in pairs]

    def is_grave(self, text):
        return False

    is_name = is_grave


def test_the_model_is_told_the_habits_and_a_candidate_that_sounds_off_is_replaced(gamers):
    model = Scripted(["yeet ur old maps tmr"], ["u can yeet old maps tmr", "u can bin old maps tmr"])
    (rewrite,) = Rewriter(Annotator.shipped(), model, model).rewrite_all(
        [gamers.job("You may discard old maps tomorrow.")]
    )
    assert rewrite.startswith("u can bin old maps tmr") and not rewrite.kept.reason
    told = describe_habits(model.asks[0].habits)
    assert "lower case, stops never, no apostrophes" in told and "you=u, tomorrow=tmr" in told


def test_a_reply_gets_the_habits_but_its_code_stays(gamers):
    reply = "You don't need it.\n\n```\nPlease = you.Tomorrow()\n```\n"
    assert gamers.retype(reply, "is it needed?").splitlines()[0].startswith("u dont need it")
    assert "Please = you.Tomorrow()" in gamers.retype(reply, "is it needed?")


def test_a_dial_that_is_set_wins_over_the_audience():
    fans = Audience(lines(["what a {} this is 🎉"]))
    assert "🎉" in fans.retype("Congratulations to all.", "")
    assert "🎉" not in fans.retype("Congratulations to all.", "", fixed=Register(emoji=0))


def test_a_column_comes_back_as_a_column_with_its_gaps():
    texts = ["see u there", None, "thx", "see u there"]
    wanted = [text and regdial.rewrite(text, "neutral", quick=True).text for text in texts]
    assert regdial.rewrite(texts, "neutral", quick=True) == wanted != texts
    assert regdial.rewrite(pl.Series("post", texts), "neutral", quick=True).to_list() == wanted
    column = regdial.rewrite(pd.Series(texts, index=list("wxyz"), name="post"), "neutral", quick=True)
    assert (column.name, column["y"], column.isna().tolist()) == ("post", wanted[2], [False, True, False, False])
    with pytest.raises(UserError, match="column"):
        regdial.rewrite(pd.DataFrame({"post": texts}), "neutral", quick=True)


def test_a_saved_audience_checks_and_writes_as_its_source_did(gamers, saved, capsys):
    loaded = Audience(saved)
    for draft in (DRAFT, "this raid is on fleek", "READ THE RULES!!!"):
        assert loaded.check(draft) == gamers.check(draft)
    assert not main(["rewrite", DRAFT, "--like", str(saved), "--quick"])
    assert capsys.readouterr().out.strip() == regdial.rewrite(DRAFT, gamers, quick=True)
    stored = saved.read_text("utf-8")
    assert [thing for thing in ("raid", "patch", "server", "saw the") if thing in stored] == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 99}, "upgrade"), ({"habits": {}}, "damaged"), ({"spread": {"tokens": [1]}}, "damaged")],
)
def test_a_file_that_cannot_be_used_is_named(saved, change, cause):
    saved.write_text(json.dumps(json.loads(saved.read_bytes()) | change), encoding="utf-8")
    with pytest.raises(UserError, match=cause):
        Audience(saved)


def test_saving_never_replaces_another_file(gamers, tmp_path):
    (tmp_path / "export.json").write_text("[]")
    with pytest.raises(UserError, match="new name"):
        gamers.save(tmp_path / "export.json")
    assert (tmp_path / "export.json").read_text() == "[]"


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([], "no messages"),
        (GAMERS, "too few"),
        (["Nous avons beaucoup aimé la promenade hier soir", "Qui vient demain avec les enfants?"] * 9, "English"),
        (["明日の会議は何時からですか", "ありがとうございます"] * 9, "English"),
    ],
)
def test_an_audience_that_is_too_small_or_not_english_gets_a_clear_error(texts, cause):
    with pytest.raises(UserError, match=cause):
        Audience(texts).check("hello")


@pytest.mark.parametrize("words", [("say", "we", "--max-tokens", "6"), ("chat",)])
def test_say_and_chat_write_with_a_saved_audiences_habits(words, toy_adapter, command, tmp_path):
    Audience(lines(["what a {} this is 👀", "is the {} up? 🤔", "a fine {} 🎉", "a sad {} 😭", "a slow {} 😅"])).save(
        tmp_path / "fans.json"
    )
    done = command(*words, "--like", tmp_path / "fans.json", "--model", toy_adapter, "--seed", "0", stdin="hello\n" * 4)
    assert done.returncode == 0 and done.stdout.rstrip()[-1] in "👀🤔🎉😭😅", done.stderr


@pytest.mark.long
def test_notebook_17_does_the_whole_job(command, tmp_path):
    done = command("run", "--profile", "smoke", "--only", "17", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert Audience(tmp_path / "audience/audience.json").check("the map is on fleek").flagged
    assert "3 of 6 drafts sound off" in (tmp_path / "audience/report.html").read_text("utf-8")
