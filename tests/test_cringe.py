"""Scoring drafts against a setting, and the two commands."""

import json

import pytest

from helpers.cli import main
from helpers.dials.annotator import Annotator
from helpers.dials.cringe import Setting
from helpers.dials.formality import CLASSIC
from helpers.dials.register import DIALS

THINGS = "budget schedule proposal contract survey inspection agenda report invoice licence".split()
OFFICE = [f"The {a} was reviewed by the committee in connection with the {b}." for a in THINGS for b in THINGS[:4]]
CHAT = [
    line.format(a) for a in THINGS for line in ("lol that {} 💀", "ngl {} zorped 😭", "{} glorpHype", "bruh the {} 💀")
]


def judged(draft, texts):
    return Setting(texts, Annotator.shipped()).judge(draft)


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
    assert "more abbrev than the setting: lol" in cli("cringe few.txt --like office.txt")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("measure nowhere.txt", "does not exist"),
        ("measure empty.txt", "no text"),
        ("measure chat.txt --model .", "no annotator"),
        ("measure chat.txt --terms nowhere.txt", "not a file"),
        ("cringe chat.txt --like few.txt", "at least 10"),
        ("cringe - --like -", "only once"),
        ("cringe chat.txt --like chat.txt --propose office.txt", "exists"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(cli, line, cause):
    code, out, err = cli(line)
    assert (code, out, err.count("\n")) == (2, "", 1) and cause in err
