"""Steering, on the shipped model."""

import json
from dataclasses import replace

import pytest

from regdial import Register, load
from regdial.cli import main
from regdial.corpus import filters
from regdial.decoding.sampling import Sampling
from regdial.decoding.steering import Steering
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS
from regdial.evaluation.cheat import stuff_keywords
from regdial.files import files_under
from regdial.model_lookup import find_model
from regdial.placeholders import PLACEHOLDERS

SAY = ["say", "--model", "reference"]


@pytest.fixture(scope="module")
def writer():
    return load()


def error(writer, requests, **options):
    texts = writer.write_all([("", register) for register in requests], seed=0, **options)
    return sum(
        reach.distance(one, writer.annotator.measure(text).levels) for one, text in zip(requests, texts, strict=True)
    )


def test_the_shipped_model_is_small_and_has_its_card():
    assert sum(file.stat().st_size for file in files_under(find_model())) <= 15_000_000
    card = (find_model("reference") / "README.md").read_text(encoding="utf-8")
    assert "license: mit" in card and "Licence:" in card and "non-commercial" not in card


def test_steering_lands_nearer_than_plain_sampling_and_than_the_search_alone(writer):
    requests = [Register(3, 2, 2, 0, 0), Register(2, 0, 1, 1, 0), Register(0, 3, 2, 2, 0), Register(4, 0, 0, 0, 1)] * 2
    steered = error(writer, requests)
    assert steered < error(writer, requests, steering=None) and steered < error(
        writer, requests, steering=Steering(prefix=False)
    )


def test_it_writes_for_longer_when_the_request_needs_it_and_says_when_it_may_not(writer, capsys):
    measured = writer.annotator.measure(writer.write("", Register(emoji=1), seed=0))
    assert measured.levels.emoji == 1 and measured.tokens > 50 and not capsys.readouterr().err
    writer.write("", Register(emoji=1), max_tokens=20)
    assert "emoji 1 needs 51 tokens or more, and there is room for 20" in capsys.readouterr().err


def test_a_setting_is_called_impossible_only_if_no_text_has_it():
    fitted, classic = Annotator.shipped(), Annotator.shipped(classic=True)
    impossible = {register for register in reach.ALL_REGISTERS if reach.obstacle(fitted, register)}
    assert len(impossible) == 240 and not any(reach.obstacle(classic, register) for register in reach.ALL_REGISTERS)
    formal = "The delivery was delayed; therefore, the department postponed the inspection. "
    texts = [formal * sentences + "💀" * emoji for sentences in range(1, 9) for emoji in range(8)]
    assert not impossible & {fitted.measure(text).levels for text in texts}
    assert fitted.measure(stuff_keywords(fitted, Register(4, 1, 3, 2, 0))).levels == Register(4, 1, 3, 2, 0)
    assert reach.nearest_possible(fitted, Register(emoji=3, formal=2)) == Register(emoji=3, formal=1)


def test_the_text_is_what_the_model_drew_with_nothing_edited(writer, monkeypatch):
    kind = type(writer.decoder.start([[0]], 1))
    drawn, feed, keep, rows = [], kind.feed, kind.keep, [[], []]

    def feeding(self, ids):
        rows[:] = [[*row, new] for row, new in zip(rows, ids.tolist(), strict=True)]
        drawn.extend(map(writer.tokenizer.readable, rows))
        feed(self, ids)

    def keeping(self, kept):
        rows[:] = [rows[row] for row in kept]
        keep(self, kept)

    monkeypatch.setattr(kind, "feed", feeding)
    monkeypatch.setattr(kind, "keep", keeping)
    text = writer.write("the new phone", PRESETS["casual"], seed=0)
    assert text and text in drawn


def test_placeholders_and_the_safety_list_stay_out_where_the_bare_model_writes_them():
    writer = load("reference-0.1.0")  # which swears readily
    requests = [("what the", Register(formal=0)), ("", Register(emoji=2)), ("this is so fuck", Register())] * 4

    def faults(steering):
        texts = writer.write_all(requests, Sampling(16, guarded=False), 0, steering)
        return [
            any(mark in text for text in texts for mark in PLACEHOLDERS),
            any(filters.is_unsafe(text, profanity=False) for text in texts),
        ]

    assert faults(Steering()) == [False, False]
    assert faults(None) == [True, True]


@pytest.mark.parametrize("options", [{"max_tokens": 1}, {"max_tokens": 10**6}], ids=str)
def test_steering_takes_any_sampling_and_repeats_under_a_seed(writer, options):
    first, second = (writer.write("so", PRESETS["casual"], seed=2, **options) for _ in "ab")
    assert first == second != ""


def test_steering_at_temperature_0_needs_no_seed_and_still_searches(writer):
    requests, greedy = [("so", Register(2, 0, 1, 1, 0))], Sampling(16, temperature=0)
    first, again, alone = (writer.write_all(requests, greedy, None, Steering(rows, enough=1)) for rows in (6, 6, 1))
    assert first == again != alone  # six rows that all took the best token would write what one does


def test_a_formal_request_gets_none_of_the_informal_words_that_it_left_free(writer):
    texts = [writer.write("the new phone", Register(formal=3), seed=seed) for seed in (0, 10, 13)]
    assert [writer.annotator.measure(text).levels for text in texts] == [Register(0, 0, 0, 0, 3)] * 3


def test_steering_never_runs_on_from_the_prompts_last_word(writer):
    texts = writer.write_all([("the new pho", PRESETS["formal"])] * 4, Sampling(4), seed=0)
    assert not any(text[0].isalpha() for text in texts)


def test_a_steered_stream_ends_on_the_written_text(writer):
    seen = list(writer.stream("so", PRESETS["online"], seed=1))
    assert len(seen) > 2 and seen[-1] == writer.write("so", PRESETS["online"], seed=1)


def test_say_takes_its_register_from_a_sample_and_flags_win(tmp_path, capsys, writer):
    sample = [
        "ngl that was bussin 💀",
        "lol this soup is bussin 😭",
        "tbh he has rizz 💀",
        "Kindly see the enclosed report.",
    ]
    (tmp_path / "chat.csv").write_text("id;text\r\n" + "".join(f"{i};{t}\r\n" for i, t in enumerate(sample)), "utf-16")
    assert main([*SAY, "--like", str(tmp_path / "chat.csv"), "--elong", "1", "--seed", "0", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    asked = Register(**said["request"])
    assert asked == replace(writer.annotator.measure(sample[0]).levels, elong=1)
    assert said["text"] == writer.write("", asked, seed=0)


def test_say_tells_once_that_a_request_is_impossible_and_still_writes(capsys):
    assert main([*SAY, *"--emoji 3 --formal 2 -n 2 --json".split()]) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 2 and err.count("exclude each other") == 1


def test_say_counts_the_rows_of_its_sample_that_it_cannot_read(tmp_path, capsys):
    (tmp_path / "chat.jsonl").write_text('{"text": "lol ok"}\n{"text": \n{"text": "ngl same"}\n')
    assert main([*SAY, "--like", str(tmp_path / "chat.jsonl"), "--plain"]) == 0
    assert "Left out: broken JSON 1" in capsys.readouterr().err


def test_say_names_a_dial_that_the_model_lacks_and_prints_no_escape(tmp_path, capsys):
    (tmp_path / "asked").write_text('{"slang": 1}\n{"polite": 1}\n', encoding="utf-8")
    assert main([*SAY, "--requests", str(tmp_path / "asked")]) == 2
    assert "line 2: this model has no dial polite" in capsys.readouterr().err
    assert main([*SAY, "so\x1b[2J", "--plain"]) == 0 and capsys.readouterr().out.startswith("so[2J")
