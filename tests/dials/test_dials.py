"""Registers and annotators with other dials than the shipped five."""

import dataclasses
import json
import pickle

import numpy as np
import polars as pl
import pytest

from regdial import Register
from regdial.cli import main
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial, named_dials
from regdial.dials.rulers import WordList
from regdial.errors import UserError
from regdial.tokens.copies import copies
from regdial.tone.audience import Audience

POLITE = Dial("polite", 4, WordList(["please", "Thank you", "kindly"], [1, 6, 9]))
PLAIN = "I really love this song because it is so very good. You should hear it before tomorrow."


def annotator_with(*dials):
    dials = [named_dials([dial])[0] if isinstance(dial, str) else dial for dial in dials]
    return Annotator(Annotator.shipped().terms, Annotator.shipped().weights, dials)


@pytest.fixture(scope="module")
def own():
    return annotator_with(POLITE, "abbrev")


def test_a_register_of_the_shipped_dials_is_the_plain_dataclass():
    register = Register(np.int8(2), formal=1)
    assert dataclasses.asdict(register) == {"slang": 2, "emoji": None, "abbrev": None, "elong": None, "formal": 1}
    assert repr(register) == "Register(slang=2, emoji=None, abbrev=None, elong=None, formal=1)"
    assert {register, Register.of({"formal": 1, "slang": 2, "polite": None})} == {Register(2, None, None, None, 1)}
    with pytest.raises(TypeError):
        Register(slnag=1)


def test_a_register_carries_other_dials_through_copies():
    register = Register.of({"polite": 2, "angry": 0, "slang": 1})
    assert register == pickle.loads(pickle.dumps(register)) == Register.of(reversed(list(register.items())))
    assert register != Register(slang=1)
    assert dict(dataclasses.replace(register, slang=3).items()) == {"slang": 3, "angry": 0, "polite": 2}
    assert repr(register).endswith("formal=None, angry=0, polite=2)")


def test_a_word_list_is_a_rate_with_evidence(own):
    texts = ["THANK you, pleeease lol 💀 bussin", "thank", "you", "kindly" + " word" * 99]
    measured = own.measure(texts[0])
    assert measured.raw == pytest.approx({"polite": 200 / 30, "abbrev": 100 / 30})
    assert [at[2:4] for at in measured.evidence] == [("THANK you", "polite"), ("pleeease", "polite"), ("lol", "abbrev")]
    frame = own.annotate(texts)
    assert frame.columns == ["polite", "abbrev", "polite_raw", "abbrev_raw", "tokens"]
    assert frame["polite"].to_list() == [2, 0, 0, 1] and frame.equals(own.annotate_few(texts))
    assert own.registers(frame) == [own.measure(text).levels for text in texts]


def test_an_annotator_carries_its_dials_to_the_command(own, tmp_path, capsys):
    own.save(tmp_path / "annotator")
    assert Annotator.load(tmp_path / "annotator").dials == own.dials
    assert own.digest != annotator_with("abbrev", POLITE).digest
    (tmp_path / "t.txt").write_text("please", encoding="utf-8")
    assert not main(["measure", str(tmp_path / "t.txt"), "--model", str(tmp_path), "--classic", "--json"])
    assert json.loads(capsys.readouterr().out)["levels"] == {"polite": 1, "abbrev": 0}


def test_reach_and_cringe_follow_the_dials(own):
    assert len(set(reach.register_grid(own.dials))) == 16 and len(reach.register_grid(SHIPPED_DIALS)) == 960
    rare = annotator_with(Dial("rare", 3, WordList(["zorp"], [0.5, 2])))
    assert "rare 1 needs 51 tokens" in reach.obstacle(rare, Register.of({"rare": 1}), most_tokens=50)
    assert reach.nearest_possible(rare, Register.of({"rare": 1}), most_tokens=50) == Register.of({"rare": 0})
    verdict = Audience([PLAIN] * 10, annotator=own).review("please, kindly go 💀").verdict
    assert verdict.error == 1 and verdict.expected == {"polite": 0, "abbrev": 0}
    assert [blame.text for blame in verdict.evidence] == ["please", "kindly"]


@pytest.mark.parametrize(
    ("dials", "reached"), [([POLITE], {1, 2, 3}), (["formal", "emoji"], {2, 3}), (["formal"], set())]
)
def test_copies_fill_the_empty_levels_of_a_rate_and_leave_a_score_alone(dials, reached):
    annotator, real = annotator_with(*dials), pl.DataFrame({"text": [PLAIN] * 40, "stage": "ramp"})
    made = copies(real.hstack(annotator.annotate(real["text"])), 1.0, annotator, seed=0)
    assert set(made[annotator.names[-1]]) == reached


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "slang"}, "is taken"),
        ({"name": "text"}, "is taken"),
        ({"name": "Very polite"}, "cannot name a dial"),
        ({"name": 7}, "is no dial"),
        ({"levels": 3}, "makes 4 levels"),
        ({"format": 99}, "upgrade"),
        ({"ruler": {"kind": "magic"}}, "is no dial"),
        ({"ruler": {"kind": "words", "words": "please"}}, "a list of words"),
        ({"ruler": {"kind": "words", "words": ["a", " "]}}, "a list of words"),
        ({"ruler": {"kind": "words", "words": ["a"], "edges": [3, 2, 1]}}, "edges that rise"),
        ({"ruler": {"kind": "words", "words": ["a"], "edges": [1, 2, 300]}}, "out of reach"),
    ],
)
def test_a_bad_dial_file_is_named_with_its_fault(tmp_path, change, cause):
    POLITE.save(path := tmp_path / "polite.json")
    assert named_dials(["emoji", path]) == (SHIPPED_DIALS[1], POLITE)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change), encoding="utf-8")
    with pytest.raises(UserError, match=f"polite.json.*{cause}"):
        named_dials([path])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda own: named_dials(["slnag"]), "choose among slang"),
        (lambda own: annotator_with("emoji", "emoji"), "each name once"),
        (lambda own: own.check(Register(slang=1)), "no dial slang; choose among polite, abbrev"),
        (lambda own: own.check(Register.of({"polite": 4})), "choose 0 to 3"),
        (lambda own: own.annotate(pl.DataFrame({"text": ["hi"]})), "not a table"),
        (lambda own: own.annotate(["hi", 3]), "takes texts"),
        (lambda own: own.measure(["hi"]), "use annotate"),
    ],
)
def test_a_mistake_gets_its_cause_and_cure(own, mistake, cause):
    with pytest.raises(UserError, match=cause):
        mistake(own)


def test_saving_replaces_only_a_dial_or_an_annotator(own, tmp_path):
    (tmp_path / "notes.json").write_text('{"mine": 1}', encoding="utf-8")
    for save, ours, theirs in ((own.save, "annotator", ""), (POLITE.save, "polite.json", "notes.json")):
        save(tmp_path / ours)
        save(tmp_path / ours)
        with pytest.raises(UserError, match="would be lost|did not write it"):
            save(tmp_path / theirs)
    assert (tmp_path / "notes.json").read_bytes() == b'{"mine": 1}'


def test_one_string_is_one_text(own):
    assert own.annotate("hello").equals(own.annotate(["hello"]))
    assert own.annotate_few("hello").equals(own.annotate(["hello"]))
