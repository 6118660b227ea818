import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from regdial import Register
from regdial.dials.register import LEVELS, reachable_levels
from regdial.errors import UserError
from regdial.placeholders import PLACEHOLDERS
from regdial.tokens.tokenizer import Tokenizer, round_trip_gate, special_tokens

SPECIAL_TOKENS = tuple(special_tokens(LEVELS))

TOKENIZER = tiny.tokenizer()


def test_the_34_special_tokens_have_their_documented_ids():
    assert list(TOKENIZER.ids.values()) == list(range(34))
    assert TOKENIZER.prefix(Register(3, 1, 2, 0, 0)) == [0, 2, 7, 10, 15, 17, 20, 3]
    assert TOKENIZER.prefix(Register(emoji=3)) == [0, 2, 12, 3]
    assert TOKENIZER.encode("".join(PLACEHOLDERS)) == list(range(24, 30))


def test_a_tokenizer_knows_its_dials_and_their_order_from_its_tokens():
    three = Tokenizer(Tokenizer.train([], 300, {"polite": 2, "formal": 4, "emoji": 4}).stored)
    assert list(three.levels.items()) == [("polite", 2), ("formal", 4), ("emoji", 4)]
    assert three.prefix(Register.of({"slang": 1, "emoji": 0, "formal": 3, "polite": 1})) == [0, 2, 5, 9, 10, 3]
    assert Tokenizer.extending(TOKENIZER.stored, {"polite": 2}).levels == TOKENIZER.levels | {"polite": 2}
    with pytest.raises(UserError, match="choose 0 to 1"):
        three.prefix(Register.of({"polite": 2}))


@given(st.lists(st.text() | st.sampled_from([*SPECIAL_TOKENS, "👨🏽‍👩🏻‍👧", "🇮🇳", "  ", "\r\n"])).map("".join))
def test_any_text_round_trips_and_never_yields_a_control_id(text):
    ids = TOKENIZER.encode(text)
    assert TOKENIZER.decode(ids) == text
    assert all(number >= 34 or 24 <= number <= 29 for number in ids)
    assert TOKENIZER.encode_all([text]) == [ids]


def test_a_saved_tokenizer_still_spells_out_typed_control_tokens(tmp_path):
    TOKENIZER.save(tmp_path / "tokenizer.json")
    assert min(Tokenizer.load(tmp_path / "tokenizer.json").encode("<|slang_4|><|endoftext|>")) >= 34


def test_text_cut_inside_an_emoji_waits_for_the_rest():
    ids = TOKENIZER.encode("ok🦩")
    assert [TOKENIZER.readable(ids[:cut]) for cut in range(len(ids) - 3, len(ids) + 1)] == ["ok"] * 3 + ["ok🦩"]


def test_the_gate_stops_a_tokenizer_that_loses_text():
    lossy = Tokenizer(TOKENIZER.stored.replace('"normalizer":null', '"normalizer":{"type":"Lowercase"}'))
    assert round_trip_gate(TOKENIZER, ["Zé"]) == (3, 3)
    with pytest.raises(UserError, match="1 held-out documents"):
        round_trip_gate(lossy, ["Soup", "soup"])


@pytest.mark.parametrize("level", [7, -1, 1.5, "2", True])
def test_a_level_that_does_not_exist_is_refused(level):
    with pytest.raises(UserError, match="is not a level; choose 0 to 4"):
        Register(slang=level)


def test_the_floor_puts_emoji_1_out_of_reach_until_51_tokens():
    assert reachable_levels("emoji", 50) == {0, 2, 3}
    assert reachable_levels("emoji", 51) == {0, 1, 2, 3}
    assert reachable_levels("slang", 10) == {0, 1, 2, 3, 4}  # one ambiguous term reaches level 1
