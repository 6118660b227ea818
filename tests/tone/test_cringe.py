"""Scoring drafts against an audience, and the two commands."""

import json
import random

import pytest

from regdial import Audience
from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.dials.formality import CLASSIC
from regdial.dials.lexicon import with_changes
from regdial.dials.register import DIALS

THINGS = "budget schedule proposal contract survey inspection agenda report invoice licence".split()
OFFICE = [f"The {a} was reviewed by the committee in connection with the {b}." for a in THINGS for b in THINGS[:4]]
CHAT = [
    line.format(a) for a in THINGS for line in ("lol that {} 💀", "ngl {} zorped 😭", "{} glorpHype", "bruh the {} 💀")
]


def judged(draft, texts):
    return Audience(texts).review(draft).verdict


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"office.txt": OFFICE, "chat.txt": CHAT, "few.txt": CHAT[:3], "empty.txt": []}.items():
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")

    def call(line):
        code = main(line.split())
        out, err = capsys.readouterr()
        return code, [json.loads(row) for row in out.splitlines()] if "--json" in line else out, err

    return call


def test_the_same_draft_fits_one_setting_and_not_the_other():
    for draft, home, away in ((CHAT[0], CHAT, OFFICE), (OFFICE[0], OFFICE, CHAT)):
        assert judged(draft, home).error < 0.2 < judged(draft, away).error
        assert judged(draft, home).unusual < 0.9 and judged(draft, away).unusual == 1
        assert judged(draft, home).evidence == []


def test_a_habit_that_the_setting_shares_is_not_blamed():
    lines = [
        "nice one",
        "what a jump KEKW",
        "The stream starts at noon.",
        "omg nooo",
        "so close bruh",
        "gg ez lol 💀💀",
        "hi",
    ]
    assert judged("what a save KEKW", lines * 6).evidence == []


def test_blame_points_in_the_direction_of_the_mismatch():
    draft = "The budget is bussin ngl 💀"
    blamed = {at.text: at.dial for at in judged(draft, OFFICE).evidence}
    assert {"bussin": "slang", "ngl": "abbrev", "💀": "emoji"}.items() <= blamed.items()
    assert {at.reason for at in judged(OFFICE[0], CHAT).evidence} == {"more formal than the setting"}


def test_dead_slang_is_named_unless_the_setting_still_uses_it():
    dead, alive = (judged(f"{word} the report 💀", CHAT) for word in ("amazeballs", "bruh"))
    assert [(at.text, at.reason) for at in dead.evidence] == [("amazeballs", "dead slang")]
    assert dead.error > alive.error + 0.15
    assert judged("amazeballs the report 💀", [line.replace("bruh", "amazeballs") for line in CHAT]).evidence == []


def room(size, seed):
    """Short messages with slang and emoji, and long ones without. A few have a rare term."""
    draw, rare = random.Random(seed), [term.term for term in Annotator.shipped().terms if term.source == "dumps"]
    words = [*THINGS, *"the we it is was not that and you have for this with today".split()]
    for _ in range(size):
        short = draw.random() < 0.5
        said = draw.choices(words, k=draw.randint(2, 7) if short else draw.randint(20, 28))
        habits = {"bruh": 0.3 * short, "lol": 0.3 * short, "💀": 0.4 * short, draw.choice(rare): 0.02}
        yield " ".join(said + [habit for habit, share in habits.items() if draw.random() < share])


@pytest.fixture(scope="module")
def setting():
    return Audience(room(1500, seed=0))


def test_few_of_the_audiences_own_messages_are_flagged(setting):
    reviews = [setting.review(text) for text in room(400, seed=1)]
    assert 0.005 < sum(review.flagged for review in reviews) / 400 <= 0.07
    assert 0.45 < sum(review.verdict.unusual for review in reviews) / 400 < 0.55
    assert all(review.findings and review.verdict.unusual > 0.9 for review in reviews if review.flagged)


def test_a_draft_is_held_to_the_messages_of_its_length(setting):
    long = "we have the report and the budget for you today and it is not with the agenda that you have for this survey"
    assert not setting.review("the report bruh lol 💀").flagged
    assert "more emoji" in " ".join(map(str, setting.review(f"{long} bruh lol 💀").findings))


@pytest.mark.parametrize(
    ("draft", "says"),
    [
        ("the agenda is on fleek", "It has dated slang that this audience never uses: “on fleek”."),
        ("this survey is lit", "dated slang that this audience never uses: “lit”"),
        ("we have the survey. Fire!", "It has slang that this audience never uses: “Fire”."),
        ("YOLOOO the budget", "“YOLOOO”"),
        ("the budget has rizz", "“rizz”"),
        ("bruh the bruh report bruh bruh", "It has more slang than this audience uses: “bruh”."),
        ("Members are requested to bring a towel.", "It is much stiffer than this audience's messages"),
        ("We shall commence at noon.", "much stiffer"),
        ("GET YOUR TICKETS NOW!!!", "It is much louder than this audience's messages: “GET YOUR TICKETS NOW!!!”."),
        ("Nobody cares, so read the rules.", "It is much ruder than this audience's messages: “Nobody cares”."),
        ("Are you people blind?", "much ruder"),
        ("the survey is lit by a fire", None),
        ("it's giving me an error", None),
        ("New merch and a collab are out, so DM us ASAP for pics.", None),
        ("Feed the scoby before you autolyse the levain.", None),
        ("Bring tea, a cap, and swag. It is peak season and the soup is salty.", None),
        ("We meet at the Sigma building.", None),
        ("The NASA talk on HTML and the GPU is at 5 PM!", None),
        ("Take the trash out, and shut up shop at six.", None),
        ("", None),
    ],
)
def test_it_says_in_words_what_is_off(setting, draft, says):
    review = setting.review(draft)
    assert review.flagged == bool(says) and (says or "") in " ".join(map(str, review.findings))
    assert all(draft[span.start : span.end] == span.text for span in review.verdict.evidence)


def test_a_term_that_the_user_removed_or_called_current_is_not_dated(tmp_path):
    (tmp_path / "terms.txt").write_text("-yolo\ngroovy\n")
    shipped = Annotator.shipped()
    own = Audience(CHAT, annotator=Annotator(with_changes(shipped.terms, tmp_path / "terms.txt"), shipped.weights))
    assert not any(finding.kind == "dated" for finding in own.review("yolo, a groovy report").findings)


@pytest.mark.parametrize(
    ("draft", "rewrite"),
    [
        ("hey fam, the survey is on fleek bruh", "hey everyone, the survey is great bruh"),
        ("the budget is da bomb no cap fr fr", "the budget is great"),
        ("an amazeballs report at https://example.org/yolo, yolo", "an amazing report at https://example.org/yolo"),
        ('the code is "yolo"', None),
        ("the theme is yolo", None),
        ("the report bruh", None),
        ("Please be advised that the hall is shut.", "The hall is shut."),
        ("Please be advised of the new rota.", None),
        ("Kindly ensure that the door is shut prior to noon.", "Please make sure that the door is shut before noon."),
        ("we pwned the survey", None),
        ("yeet the report", None),
        ("we should just yeet", None),
        ("GET YOUR TICKETS NOW!!!", "Get your tickets now!"),
        ("Read the rules, you idiots.", None),
    ],
)
def test_a_suggestion_is_a_whole_sentence_that_fits_or_there_is_none(setting, draft, rewrite):
    assert setting.check(draft).suggestion == rewrite


def test_swearing_and_shouting_are_no_fault_where_the_audience_does_the_same():
    rowdy = Audience(
        [line.format(thing) for thing in THINGS for line in ("fuck the {}", "WHAT A GREAT {} MY FRIENDS!!!")]
    )
    assert not rowdy.check("this shit is late").flagged and not rowdy.check("WHAT A DAY!!!").flagged
    assert rowdy.check("you idiots lost the report").flagged


def test_a_rare_mild_oath_in_a_small_audience_lets_no_strong_one_through():
    polite = Audience([*OFFICE * 5, "The damn printer is broken.", "The damn lift is too."])
    assert polite.check("The fucking printer is broken.").flagged and not polite.check("The damn lift is slow.").flagged


def test_measure_ends_with_the_share_of_texts_at_each_level(cli):
    summary = cli("measure chat.txt")[1].splitlines()[-7:]
    assert "40 texts" in summary[0] and summary[3].split() == ["emoji", "25%", "0%", "75%", "0%"]


def test_measure_gives_a_json_line_for_each_row_in_order(cli, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"body": "bussin"}\n{broken\n{"body": "a\\u2028b 💀"}\n', encoding="utf-8")
    code, rows, err = cli("measure in.jsonl --column body --classic --json")
    assert code == 0 and "line 2" in err
    assert [row["text"] for row in rows] == ["bussin", "", "a\u2028b 💀"]
    assert rows[0]["levels"] == dict(zip(DIALS, (2, 0, 0, 0, 1), strict=True)) and rows[0]["raw"]["formal"] == 0.4
    assert rows[1]["levels"] is None and rows[1]["problem"]


def test_measure_reads_standard_input_and_disarms_terminal_codes(regdial):
    done = regdial("measure", "-", stdin="so \x1b[2J bussin 💀\n", env={"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert "slang  2    3.33  bussin" in done.stdout


def test_measure_uses_the_annotator_of_the_model(cli, tmp_path):
    Annotator([], CLASSIC).save(tmp_path / "model/annotator")
    assert {row["levels"]["abbrev"] for row in cli("measure chat.txt --model model --json")[1]} == {0}


def test_cringe_proposes_terms_that_then_count(cli, tmp_path):
    code, rows, _ = cli("cringe few.txt --like chat.txt --propose terms.txt --json")
    assert code == 0 and [row["text"] for row in rows] == CHAT[:3] and {"error", "evidence"} <= rows[0].keys()
    before, after = (cli(f"measure few.txt --json {option}")[1] for option in ("", "--terms terms.txt"))
    assert [(rows[1]["levels"]["slang"], rows[2]["levels"]["emoji"]) for rows in (before, after)] == [(0, 0), (2, 2)]
    assert "slang that this audience never uses: “lol”" in cli("cringe few.txt --like office.txt")[1]


def test_json_keeps_the_released_keys_and_a_line_for_a_bad_row(cli, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "The agenda is amazeballs."}\n{broken\n', encoding="utf-8")
    good, bad = cli("cringe in.jsonl --like office.txt --json")[1]
    assert {"text", "error", "unusual", "levels", "expected", "evidence"} < good.keys() < bad.keys()
    assert (good["flagged"], good["rewrite"], bad["flagged"]) == (True, "The agenda is amazing.", None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("measure nowhere.txt", "does not exist"),
        ("measure empty.txt", "no text"),
        ("measure chat.txt --model .", "no annotator"),
        ("measure chat.txt --terms nowhere.txt", "not a file"),
        ("cringe - --like -", "only once"),
        ("cringe chat.txt --like chat.txt --propose office.txt", "exists"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(cli, line, cause):
    code, out, err = cli(line)
    assert (code, out, err.count("\n")) == (2, "", 1) and cause in err


def test_too_small_an_audience_is_refused_after_saying_what_was_read(cli):
    code, out, err = cli("cringe chat.txt --like few.txt")
    summary, refusal = err.splitlines()
    assert (code, out) == (2, "")
    assert summary.startswith("few.txt: read as") and "at least 10" in refusal
