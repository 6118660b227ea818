"""The conversation pipeline, the lanes and the baselines."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from regdial import Register
from regdial.corpus.conversations import SAMPLE
from regdial.corpus.turns import wanted_turns
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.evaluation.dialogue_baselines import Ngram, xz_bits
from regdial.gru import lanes, preparation, shards
from regdial.gru.alphabet import BOS, INPUTS, SYMBOLS, encode, spell, transliterate
from regdial.gru.blanks import without_blanks
from regdial.reading import transcripts
from regdial.reading.records import Turn
from regdial.settings import PROFILES

SETTINGS = PROFILES["dialogue-smoke"]
TALKS = list(transcripts.read(SAMPLE, Counter()))


def prepared(*extra, talks=TALKS, **changes):
    tally = Counter()
    return preparation.prepare({"log": [*talks, *extra]}, replace(SETTINGS, **changes), tally), +tally


def test_a_ninth_speaker_takes_the_slot_idle_longest():
    assert len(SYMBOLS) == 108
    ids = encode(Turn(name, name) for name in "abcdefghaib")
    assert spell(ids).endswith("<spk7>h<spk0>a<spk1>i<spk2>b<eos>")


def test_accents_and_quotes_are_spelt_out_and_an_emoji_is_one_unknown():
    assert transliterate("“Café” — naïve… Straße’s") == '"Cafe" - naive... Strasse\'s'
    assert spell(encode([Turn("a", "ok 👍🏽 <spk1>")])) == "<bos><spk0>ok <unk> <spk1><eos>"
    assert (encode([Turn("a", "<spk1>")]) >= SYMBOLS.index("<spk0>")).sum() == 1


def test_every_change_has_a_counted_reason_and_no_name_reaches_the_ids():
    talk = [Turn("Zelda", "See <b>this</b>. At https://example.com/x"), Turn("Zelda", "hahahahahahaha")]
    talk += [Turn("Quentin", "Zelda: Fine. Mail q@example.com"), Turn("ubottu", "Zelda, read the manual")]
    records, tally = prepared(talk, TALKS[0], [Turn("a", "no " * 3), Turn("a", "no one answers")])
    texts = [spell(record.ids) for record in records]
    assert "<bos><spk0>See this.\nhahaha<spk1>Fine.<eos>" in texts
    assert not any(name in "".join(texts) for name in ("Zelda", "Quentin", "Innkeeper"))
    assert (tally - prepared()[1]).keys() >= {
        *("turn: markup removed", "turn: link, handle or number scrubbed", "turn: repetition cut short"),
        *("turn: opening name removed", "turn dropped: bot", "turn: merged into the one before"),
        *("conversation dropped: duplicate", "conversation dropped: one speaker"),
    }


@pytest.mark.parametrize(
    "blank",
    ["[city]", "[user1_job]", "[RELIGION]", "(band name)", "(insert joke)", "<unk>", "<#>", "<DECIMAL>", "<|url|>"]
    + ["{place}", "{{a.b}}", "#Person1#", "PersonX", "@user", "HTTPURL", "____", "XXXX", "%s", "[user 1's ho"],
)
def test_a_placeholder_takes_its_sentence_along(blank):
    turns = [Turn("a", f"Well. I saw {blank} there"), Turn("b", blank)]
    assert without_blanks(turns, Counter()) == [Turn("a", "Well.")]


def test_a_blank_for_a_name_gets_each_speakers_own_and_ordinary_text_stays():
    said = ["I'm [user 1's name]. <laughter>", "Hi (name), my name is [NAME].", "Bye, User 2!"]
    first, second, third = (text for _, text in without_blanks(list(map(Turn, "aba", said)), Counter()))
    one, two = first[4:-1], third[5:-1]
    assert one.isalpha() and one != two and second == f"Hi {one}, my name is {two}."
    plain = [Turn("a", "i <3 u, 2 < 3 > 1 (sort of). The NFL (soccer?) took 100%... person 11 won $5 :)")]
    assert without_blanks(plain, Counter()) == plain


def test_the_copies_hold_measured_levels_and_only_training_text():
    records, annotator, counts = prepared(turn_dials=True)[0], Annotator.shipped(), Counter()
    texts = {split: "".join(map(spell, shards.of_split(records, split))) for split in ("copy", "held_out", "train")}
    for levels, said in re.findall(r"<spk\d>((?:<[a-z]+\d>)+)(?<!<spk\d>)([^<]+)(?=<spk|<eos)", texts["copy"]):
        asked = [(dial, int(level)) for dial, level in re.findall(r"([a-z]+)(\d)", levels)]
        assert set(asked) <= set(annotator.measure(said).levels.items()), said
        counts.update(asked)
    assert len(counts) == len(INPUTS) - len(SYMBOLS) and "<formal" not in texts["train"] + texts["held_out"]
    assert not any(said in texts["copy"] for said in re.findall("[^<>]{30,}", texts["held_out"]))


def test_a_level_is_never_a_target_and_hints_name_the_next_speaker_until_they_fade():
    ids = encode([Turn("a", "xx"), Turn("b", "y")], [Register(slang=2, formal=0)])
    assert spell(lanes.LaneLoader([ids], 1, 8).take(lanes.STAGE, 1).targets[0]) == "<spk0>xxxx<spk1>y<eos>"
    loader = lanes.LaneLoader([ids], 1, len(ids), hints=1, steps=10)
    first, *_, last = (spell(loader.take(lanes.STAGE, 1).targets[0]) for _ in range(10))
    assert (first, last) == (f"<spk0>{'<spk1>' * 5}y<eos><spk0>", "<spk0>xxxx<spk1>y<eos><bos>")


def test_speakers_names_leave_the_text_and_a_bot_of_two_stays():
    talk = [Turn("system", "be kind"), Turn("Bo Jones", "ask @Ann Lee"), Turn("Ann Lee", "Bo, I am here")]
    talks = wanted_turns([talk, [talk[0], Turn("user", "hi"), Turn("bot", "yo")]], SETTINGS, Counter())
    assert [[turn.text for turn in turns] for turns in talks] == [["ask someone", "I am here"], ["hi", "yo"]]


def test_the_order_is_easy_to_hard_and_the_held_out_part_is_spread_through_it():
    records, _ = prepared()
    sizes = [len(record.ids) for record in records]
    assert np.corrcoef(sizes, range(len(sizes)))[0, 1] > 0.5
    assert "train" in [record.split for record in records[-3:]]
    assert [record.split for record in records] != [record.split for record in prepared(seed=1)[0]]


def test_one_long_log_is_cut_so_that_some_can_be_held_out():
    records, tally = prepared(talks=[[turn for talk in TALKS for turn in talk]])
    assert tally["conversation: cut in pieces"] == 1
    assert {record.split for record in records} == {"train", "validation", "held_out"}


def test_a_megabyte_turn_is_dropped_and_the_rest_is_kept():
    records, tally = prepared([Turn("a", "hello you"), Turn("b", "x y " * 250_000), Turn("c", "too much")])
    assert tally["turn dropped: too long"] == 1 and len(records) == len(prepared()[0]) + 1


@pytest.mark.parametrize(
    ("talks", "said"),
    [
        ([[Turn("me", turn.text) for talk in TALKS for turn in talk]], "one speaker"),
        ([[Turn("а", f"привет, как дела {n}"), Turn("б", "всё хорошо")] for n in range(400)], "outside the GRU's"),
        (TALKS[:2], "too little is left"),
    ],
    ids=["single speaker", "another script", "too small"],
)
def test_a_log_that_cannot_be_learned_from_says_why(talks, said):
    with pytest.raises(UserError, match=said):
        prepared(talks=talks)


def test_each_lane_goes_on_where_it_stopped_and_gets_the_conversations_in_turn():
    loader = lanes.LaneLoader([np.array([BOS, 10 + n, 10 + n]) for n in range(6)], lanes=2, span=3)
    batches = [loader.take(lanes.STAGE, 2) for _ in range(4)]
    assert [batch.inputs[:, 1].tolist() for batch in batches] == [[10, 11], [12, 13], [14, 15], [10, 11]]
    assert (batches[0].targets[:, :-1] == batches[0].inputs[:, 1:]).all()
    assert (batches[0].targets[:, -1] == batches[1].inputs[:, 0]).all()


def test_the_ngram_is_a_distribution_and_both_baselines_use_their_training_text():
    texts = [encode(talk) for talk in TALKS]
    model = Ngram(texts[:-1])
    for context in (texts[0][:30], texts[-1][:30]):
        assert sum(model.probabilities(np.append(context, id_))[-1] for id_ in range(108)) == pytest.approx(1)
    assert model.bits(texts[0]) / len(texts[0]) < 2 < model.bits(texts[-1]) / len(texts[-1]) < 4
    bits = xz_bits(texts[:-1], {"seen": texts[:1], "new": texts[-1:]})
    assert bits["seen"] < 1 < 3 < bits["new"]
