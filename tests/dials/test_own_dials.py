"""A dial of your own: fitting it, adding its levels to a table, and asking for it."""

import json
import re
from random import Random

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
import requests
from serving import running

import regdial as package
from regdial import Register
from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.learning import fit_scores, fit_words
from regdial.dials.rulers import Phrases, WordList
from regdial.dials.words import token_pattern
from regdial.errors import UserError
from regdial.evaluation.cheat import stuff_keywords
from regdial.files import read_json
from regdial.rewriting import tones
from regdial.rewriting.choosing import Choice
from regdial.rewriting.meaning import Verdict
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.upstream import in_words
from regdial.server.answering import Relayed, Restyler
from regdial.server.app import application
from regdial.tokens.copies import copies

FRAMES = {"Why didn't you {}?": -1.2, "Seriously, just {}.": -0.9, "So, will you {}?": -0.3, "Can you {}?": 0.1}
FRAMES |= {"Hi, would you {}?": 0.5, "Sorry, could you {}?": 0.8, "Thanks! Could you please {}?": 1.3}
THINGS = "page title map list link photo table date summary".split()
TASKS = [f"{verb} the {thing}" for verb in ("fix", "check", "move", "explain", "restore") for thing in THINGS]
TEXTS = [frame.format(task) for frame in FRAMES for task in TASKS]
SCORES = np.repeat(list(FRAMES.values()), len(TASKS)) + np.random.default_rng(0).normal(0, 0.2, len(TEXTS))
PIRATE = Dial("pirate", 4, WordList(["matey", "ahoy", "shiver me timbers"], [2, 5, 9]))


@pytest.fixture(scope="module")
def fit():
    return fit_scores("polite", TEXTS, SCORES)


@pytest.fixture
def here(tmp_path, monkeypatch, fit):
    monkeypatch.chdir(tmp_path)
    fit.dial.save("polite.json")
    pl.DataFrame({"message": TEXTS, "rating": SCORES, "kind": "request"}).write_csv("rated.csv")
    for name, lines in {"low": TEXTS[:90], "high": TEXTS[-90:], "words": ["# ours", "Please, thanks", "sorry"]}.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    return tmp_path


def test_a_fit_finds_the_wording_behind_the_scores_in_any_order_of_rows(fit):
    assert 0.85 < fit.agreement[1] < fit.agreement[0] < fit.agreement[2] < 1 and not fit.warnings
    assert "thanks" in dict(fit.raising) and any("why" in phrase for phrase, _ in fit.lowering)
    levels = [
        package.measure(frame.format("water the roses"), dials=[fit.dial]).levels.get("polite") for frame in FRAMES
    ]
    assert levels == sorted(levels) and set(levels) == {0, 1, 2, 3}
    assert fit_scores("polite", TEXTS[::-1], SCORES[::-1]).dial.stored() == fit.dial.stored()


def test_the_held_out_scores_have_no_say_in_the_values_that_are_compared_with_them(fit):
    held_out = np.isin(TEXTS, fit.held_out["text"].to_list())
    upset = fit_scores("polite", TEXTS, np.where(held_out, -SCORES, SCORES))
    assert 0.1 < held_out.mean() < 0.3 and upset.agreement[0] == pytest.approx(-fit.agreement[0], abs=0.02)


def test_a_poor_fit_says_why():
    random = Random(0)
    texts = [" ".join(random.choices(THINGS + TASKS, k=random.randint(1, 25))) for _ in range(320)]
    assert "no better than length on" in fit_scores("long", texts, [len(one.split()) for one in texts]).warnings[0]
    assert "even than chance" in fit_scores("noise", texts, [random.random() for _ in texts]).warnings[0]
    assert "63 texts are too few" in fit_scores("polite", TEXTS[::5], SCORES[::5]).warnings[0]
    assert "Under 1%" in fit_words("pirate", ["matey"], TEXTS).warnings[0]


def test_a_dial_file_keeps_no_address_or_number_of_its_texts():
    texts = [f"{text} Ask jo@example.org or @jo_b on 07700 900123." if n % 2 else text for n, text in enumerate(TEXTS)]
    stored = json.dumps(fit_scores("polite", texts, SCORES + np.arange(len(texts)) % 2).dial.stored())
    assert "ask" in stored and not re.search("jo@|jo_b|07700|900123", stored)


def test_evidence_adds_up_to_the_value_and_a_batch_agrees_with_one_text(fit):
    annotator, texts = Annotator.shipped().with_dials([fit.dial]), [*TEXTS[::40], "", "💀", "?", "So. Hi. <s> @me can"]
    for text, row in zip(texts, annotator.annotate(texts).to_dicts(), strict=True):
        found = annotator.measure(text)
        total = fit.dial.ruler.base + sum(at.weight for at in found.evidence if at.dial == "polite")
        assert np.clip(total, 0, 1) == pytest.approx(found.raw["polite"]) and found.raw["polite"] == row["polite_raw"]
        assert annotator.measure(text, evidence=False).raw == found.raw


def test_every_level_has_a_word_and_an_example_that_measures_so(fit):
    for dial in (*SHIPPED_DIALS, fit.dial, fit_words("pirate", PIRATE.ruler.words, levels=7).dial):
        found = [package.measure(example, dials=[dial]).levels.get(dial.name) for _, example in dial.guide]
        assert found == list(range(dial.levels)) and len({word for word, _ in dial.guide}) == dial.levels
    assert len(PIRATE.guide) == 4 and "guide" not in PIRATE.stored()  # or a stored annotator's digest would change


@pytest.mark.parametrize(
    "source", ["rated.csv --score rating", "- --score rating", "--low low.txt --high high.txt", "--words words.txt"]
)
def test_each_way_of_fitting_gives_a_dial_that_measure_reports(here, command, source):
    done = command("dial", "fit", "kind", *source.split(), stdin=(here / "rated.csv").read_text(encoding="utf-8"))
    assert not done.returncode and "Level 3" in done.stdout and ("95% interval" in done.stdout) != ("words" in source)
    asked = f"{TEXTS[0]}\nSorry! Thanks! Could you please fix the page?"
    low, high = map(
        json.loads, command("measure", "-", "--dial", "kind.json", "--json", stdin=asked).stdout.splitlines()
    )
    assert (low["levels"]["kind"], high["levels"]["kind"]) == (0, 3) and low["raw"]["kind"] < high["raw"]["kind"]


def test_a_row_without_a_score_shifts_no_other(here, command, fit):
    rows = [{"text": "No score here."}, {"score": 9}, {"text": "Nor here.", "score": "n/a"}]
    rows += [{"text": text, "score": score} for text, score in zip(TEXTS, SCORES.tolist(), strict=True)]
    (here / "rated.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    done = command(*"dial fit polite rated.jsonl --score score --out new.json --json".split())
    assert json.loads(done.stdout)["texts"] == len(TEXTS) and "skipped 2 of 317" in done.stderr
    assert Dial.load("new.json") == fit.dial and Dial.load("new.json").guide == fit.dial.guide


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dial fit kind rated.csv", "give FILE with --score"),
        ("dial fit kind --low low.txt", "--low FILE and --high FILE"),
        ("dial fit slang rated.csv --score rating", "is taken"),
        ("dial fit kind rated.csv --score rtaing", "choose with --score from .*'rating'"),
        ("dial fit kind rated.csv --score kind", "no column of numbers"),
        ("dial fit kind rated.csv --score rating --levels 1", "choose 2 to 10"),
        ("dial fit kind rated.csv --score rating --out rated.csv", "did not write it"),
        ("dial fit kind --low words.txt --high words.txt", "too few"),
        ("dial fit kind --low low.txt --high low.txt", "same score"),
        ("measure low.txt --dial absent.json", "absent.json: No such file"),
        ("measure low.txt --dial rated.csv", "rated.csv is no dial"),
        ("measure low.txt --dial polite.json --dial other.json", "two different dials are named polite"),
        ("say --level polite=2", "no dial polite.*--dial"),
        ("say --dial polite.json --level polite=4", "choose 0 to 3"),
        ("say --level polite", "not NAME=N"),
        ("run --dial rated.csv --out new", "is no dial"),
        ("run --profile dialogue-smoke --dial polite.json --out new", "dial"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(here, command, line, cause):
    Dial("polite", 4, PIRATE.ruler).save("other.json")
    before = {path: path.read_bytes() for path in here.iterdir()}
    done = command(*line.split())
    (said,) = (line for line in done.stderr.splitlines() if ": read as " not in line)
    assert done.returncode == 2 and re.search(cause, said)
    assert {path: path.read_bytes() for path in here.iterdir()} == before


@pytest.mark.parametrize(
    "change",
    [{"weights": []}, {"weights": {"a": "1"}}, {"base": float("nan")}, {"edges": [0.2, 0.5, 7]}, {"asides": [1]}],
)
def test_a_damaged_fitted_ruler_is_refused(here, fit, change):
    stored = fit.dial.stored()
    (here / "bad.json").write_text(json.dumps({"format": 1, **stored, "ruler": stored["ruler"] | change}), "utf-8")
    with pytest.raises(UserError, match="cannot use the dial in bad.json"):
        Dial.load("bad.json")


def test_run_puts_the_dial_after_the_five_and_keeps_the_folders_settings(here, monkeypatch):
    monkeypatch.setattr("regdial.series.runner.run_series", lambda run, only: run.save())
    assert not main("run --profile smoke --out mine --set steps=9".split())
    assert not main("run --out mine --only 03 --dial polite.json --dial polite.json".split())
    request = read_json(here / "mine/run.json")
    assert [one["path"] for one in request["dials"][4:]] == ["formal", str((here / "polite.json").resolve())]
    assert request["overrides"]["steps"] == 9


def test_cringe_blames_the_words_that_are_too_rude_for_the_room(here, command):
    done = command(*"cringe - --like high.txt --dial polite.json --json".split(), stdin=TEXTS[0])
    assert ("Why", "less polite than the setting") in [
        (at["text"], at["reason"]) for at in json.loads(done.stdout)["evidence"]
    ]


def test_annotate_gives_back_the_kind_that_it_got(fit):
    table = {"id": [7, 8, 9], "message": ["ngl so bussin 💀", None, TEXTS[-1]]}
    slang, polite = [2, None, 0], 3
    frame = package.annotate(pl.DataFrame(table), dials=[fit.dial], raw=True)
    assert frame["slang"].to_list() == slang and frame["polite"][2] == polite and "polite_raw" in frame.columns
    indexed = pd.DataFrame(table, index=["a", "a", "c"])
    result = package.annotate(indexed, column="message")
    assert result.index.equals(indexed.index) and result["slang"].fillna(-1).tolist() == [2, -1, 0]
    assert list(indexed) == list(table) and list(result) == [*table, "slang", "emoji", "abbrev", "elong", "formal"]
    backwards = datasets.Dataset.from_dict(table).select([2, 1, 0])
    assert list(package.annotate(datasets.DatasetDict(test=backwards))["test"]["slang"]) == slang[::-1]
    for listed in (table["message"], pl.DataFrame(table).to_dicts()):
        assert [row["slang"] for row in package.annotate(listed)] == slang
    assert package.annotate([]) == [] and package.annotate(indexed.head(0), "message").shape == (0, 7)
    assert package.annotate(indexed["message"])["slang"].iloc[0] == 2


@pytest.mark.parametrize(
    ("data", "column", "cause"),
    [
        (pl.DataFrame({"a": ["x"], "b": ["y"]}), None, "no clear text column.*'a', 'b'"),
        (pd.DataFrame({"text": ["x"]}), "txet", "no column 'txet'"),
        (pl.DataFrame({"text": ["x"], "emoji": ["mine"]}), None, "already has a column 'emoji'"),
        (["hi", 3], None, "type int"),
        ("hi", None, "use measure"),
    ],
)
def test_annotate_names_a_mistake(data, column, cause):
    with pytest.raises(UserError, match=cause):
        package.annotate(data, column)


def test_copies_and_the_cheat_reach_both_ends_of_a_fitted_dial():
    ruler = Phrases(0.45, (0.3, 0.5, 0.7), {"thanks": 2, "ugh": -2, "can": 0.1}, asides=("thanks", "ugh"))
    annotator = Annotator(Annotator.shipped().terms, Annotator.shipped().weights, [Dial("polite", 4, ruler)])
    real = pl.DataFrame({"text": ["Can you fix the page?"] * 20, "stage": "ramp"})
    made = copies(real.hstack(annotator.annotate(real["text"])), 1.0, annotator, seed=0)
    assert {(0, "Ugh, can you fix the page?"), (3, "Thanks, can you fix the page?")} <= set(
        made["polite", "text"].rows()
    )
    ends = [Register.of({"polite": level}) for level in (0, 3)]
    assert [annotator.measure(stuff_keywords(annotator, register)).levels for register in ends] == ends


def test_the_shipped_model_is_steered_to_words_that_it_hardly_knows():
    text = package.load(dials=[PIRATE]).write("", Register.of({"pirate": 2}), seed=0, max_tokens=20)
    assert package.measure(text, dials=[PIRATE]).levels.get("pirate") == 2, text


@pytest.mark.parametrize(
    ("text", "among"),
    [
        ("This is wrong. Fix it.", "This is wrong. Could you please fix it?"),
        ("Could you please send {a} to Sam?", "Could you please send {a} to Sam? Thanks."),
        ("Hi, can you call me? Thanks!", "Can you call me? Thanks!"),
        ("Can you call me on Friday?", "Call me on Friday."),
        ("Why the hell did you go?", "Why did you go?"),
        ("Mark is late.", "Hi, Mark is late."),
    ],
)
def test_a_change_of_tone_keeps_capitals_names_and_stand_ins(text, among):
    assert among in dict(tones.change_tone(text))


def test_no_change_of_tone_makes_an_order_of_a_question_or_touches_a_quotation():
    for text in ("Can you swim?", "Use is limited.", 'It says "can you fix the page? thanks"', "My dog died."):
        kept = [token for token in token_pattern().findall(text.lower()) if token not in ".?"]
        for changed, _ in tones.change_tone(text):
            assert " ".join(kept) in " ".join(t for t in token_pattern().findall(changed.lower()) if t not in ".?")


def test_a_dials_own_words_are_added_only_past_the_meaning_check():
    class Check:
        def judge(self, pairs):
            return [Verdict(0.9, "added something" if "hoy" in text else "") for _, text in pairs]

    source, annotator = "The shop opens at 9.", Annotator.shipped().with_dials([PIRATE])
    request = Register.of({"pirate": 1})
    checked, quick = (tones.vary_tone([Choice(source, 1)], source, request, annotator, one) for one in (Check(), None))
    assert [choice.text for choice in quick] == [source]
    assert "The shop opens at 9, matey." in [one.text for one in checked] and "hoy" not in str(checked)


def test_rewrite_moves_the_dial_both_ways_and_keeps_the_facts(here, command):
    for text, level in (
        ("Why don't you fix the page by 5 pm?", 3),
        ("Sorry, could you please fix the page by 5 pm?", 0),
    ):
        done = command("rewrite", text, *f"--quick --json --dial polite.json --level polite={level}".split())
        result, before = json.loads(done.stdout), package.measure(text, dials=["polite.json"]).levels.get("polite")
        assert abs(result["levels"]["polite"] - level) <= 1 < abs(before - level)
        assert "fix the page by 5 pm" in result["text"]


def test_an_upstream_model_is_told_what_a_dial_means(fit):
    told = in_words(Register.of({"formal": 1, "polite": 3, "pirate": 2}), [fit.dial, PIRATE])
    assert "2 of these words or phrases (matey, ahoy" in told and re.search(r'"polite" at 3.*please.*falls.*why', told)


def test_the_server_measures_and_rewrites_on_its_own_dials(fit):
    restyler = Restyler(lambda: Rewriter(Annotator.shipped()), Annotator.shipped().with_dials([fit.dial]))
    with running(application(Relayed(None, restyler))) as url:
        body = {"text": TEXTS[0], "register": {"polite": 3}}
        before, after = (
            requests.post(f"{url}/{route}", json=body).json()["levels"] for route in ("measure", "rewrite")
        )
        assert before["polite"] == 0 < after["polite"]
        assert requests.post(f"{url}/rewrite", json=body | {"register": {"polite": 4}}).status_code == 400


@pytest.mark.long
def test_notebook_16_tunes_a_model_that_carries_the_dial(command, tmp_path):
    done = command("run", "--profile", "smoke", "--only", "16", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    writer = package.load(tmp_path / "your_dial/run", dials=[tmp_path / "your_dial/polite.json"])
    assert writer.tokenizer.levels["polite"] == 4 and all(example for _, example in writer.annotator.dials[5].guide)
    with pytest.raises(UserError, match="two different dials are named polite"):
        writer.with_dials([Dial("polite", 4, PIRATE.ruler)])
