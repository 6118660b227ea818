import json
import runpy
import subprocess
import sys
import unicodedata
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regdial import Register, measure
from regdial.corpus.repair import cap_runs
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import DIALS
from regdial.dials.rulers import WordList
from regdial.dials.tally import Tallier
from regdial.display.evidence import evidence_html
from regdial.errors import UserError
from regdial.placeholders import PLACEHOLDERS

FORMAL = "The delivery was delayed; therefore, the department postponed the inspection."
PIECES = [
    *"bussin no cap fanum tax market based on ngl u r . S Kappa KEKW AF sooo lmaoooo III Hello WOW I don’t".split(),
    *"information However 3.5 Dr , ! ? ... :) :D <3 ' - @lol lol.com https://a.b/c a@b.co <|url|> É İ ß 日本".split(),
    *["💀", "👨🏽‍👩‍👧", "🇫🇷", "1️⃣", "©", "\ufe0f", "\u200d", "\n", "\ud800", "\x00"],
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=4) | st.text("aAbZ019@.:/'", max_size=9) | st.just(" "))
TEXTS = st.builds(str.join, st.sampled_from(["", " ", " "]), TEXTS)


def spans(text, dial):
    return [at.text for at in measure(text).evidence if at.dial == dial]


@pytest.mark.parametrize(
    ("text", "raw", "levels"),
    [
        ("bussin", (3.333, 0, 0, 0, 0.400), (2, 0, 0, 0, 1)),
        ("this soup is bussin ngl fr 💀", (3.333, 3.333, 6.667, 0, 0.033), (2, 2, 2, 0, 0)),
        ("he left his cap on the train", (1.0, 0, 0, 0, 0.210), (1, 0, 0, 0, 0)),
        (FORMAL, (0, 0, 0, 0, 1.0), (0, 0, 0, 0, 3)),
    ],
)
def test_the_classic_annotator_matches_arithmetic_by_hand(text, raw, levels):
    measured = Annotator.shipped(classic=True).measure(text)
    assert tuple(round(value, 3) for value in measured.raw.values()) == raw
    assert measured.levels == Register(*levels)


def test_the_default_annotator_is_the_fitted_one():
    assert measure("this soup is bussin ngl").levels == Register(2, 0, 1, 0, 0)
    assert measure(FORMAL).levels == Register(0, 0, 0, 0, 3)
    assert measure("bussin").levels.formal == 0


@pytest.mark.parametrize("classic", [False, True])
@settings(max_examples=100, deadline=None)
@given(st.lists(TEXTS, max_size=6))
def test_a_batch_equals_its_texts_one_by_one(classic, texts):
    annotator = Annotator.shipped(classic)
    alone = [annotator.measure(text) for text in texts]
    expected = [(*dict(one.levels.items()).values(), *one.raw.values(), one.tokens) for one in alone]
    assert annotator.annotate(texts).rows() == expected
    assert not texts or annotator.annotate_few(texts).rows() == expected


@settings(max_examples=15, deadline=None)
@given(st.lists(TEXTS, max_size=20))
def test_many_measurements_equal_single_ones_with_their_evidence(texts):
    annotator = Annotator.shipped().with_dials(Dial("pirate", 4, WordList(["no cap", "hello"])))
    texts = [*(f"{piece} no cap, w/ u 💀 sooo" for piece in PIECES), *texts, "ｌｏｌ cafe\u0301 ngl", *PIECES, ""]
    assert annotator.measure_all(texts, evidence_of=annotator.names) == list(map(annotator.measure, texts))


def test_the_command_prints_a_long_file_in_order_as_single_texts_measure(command, monkeypatch):
    monkeypatch.setattr("regdial.reading.batches._FIRST_ROWS", 3)
    monkeypatch.setattr("regdial.reading.batches._THREAD_ROWS", 20)
    texts = [f'{number} "{piece}" \\ \x9b\u2028 no cap' for number, piece in enumerate(PIECES[:-3] * 2)]
    expected = []
    for text, one in zip(texts, map(measure, texts), strict=True):
        expected.append({"text": text, "levels": dict(one.levels.items()), "raw": one.raw, "tokens": one.tokens})
    printed = command("measure", "-", "--json", "--format", "text", stdin="\n".join(texts)).stdout
    assert list(map(json.loads, printed.splitlines())) == expected
    table = command("measure", "-", "--format", "text", stdin="\n".join(texts)).stdout
    assert command("measure", "-", "--format", "text", stdin=texts[40]).stdout in table


@pytest.fixture(scope="module")
def plain():
    found = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/plain_annotator.py"))
    return found["PlainAnnotator"](Annotator.shipped())


@settings(max_examples=200, deadline=None)
@given(TEXTS)
def test_the_array_arithmetic_equals_a_plain_loop_and_its_evidence_adds_up(plain, text):
    measured = measure(text)
    assert measured.levels == Register(*plain.levels(text))
    assert all(text[at.start : at.end] == at.text for at in measured.evidence)
    hits = {dial: sum(at.weight for at in measured.evidence if at.dial == dial) for dial in DIALS}
    for dial in DIALS[:4]:
        assert 100 * hits[dial] / max(measured.tokens, 30) == pytest.approx(measured.raw[dial])
    assert hits["formal"] == pytest.approx(measured.signals.get("words", 0))
    assert sum(measured.signals.values()) == pytest.approx(measured.raw["formal"], abs=1e-8)  # it has 9 places


def test_tokens_remembered_from_earlier_batches_count_the_same(monkeypatch):
    monkeypatch.setattr("regdial.dials.tally._SLOTS", 16)  # so that tokens compete for slots
    tallier = Tallier(Annotator.shipped().terms)
    texts = [f"{piece} no cap word{n % 7} Sooo" for n, piece in enumerate(PIECES[:-2] * 3)]
    batches = list(tallier.of_texts(pl.Series(texts), batch_bytes=200))
    (whole,) = Tallier(Annotator.shipped().terms).of_texts(pl.Series(texts))
    assert len(batches) > 10
    for name, counts in whole.counts.items():
        assert [count for batch in batches for count in batch.counts[name]] == counts.tolist()


def test_a_phrase_does_not_span_two_documents():
    assert Annotator.shipped().annotate(["it hits", "different"])["slang_raw"].to_list() == [0, 0]


@pytest.mark.parametrize("emoji", ["👨🏽‍👩🏻‍👧‍👦", "🇮🇳", "1️⃣", "#️⃣", "❤️", "❤", "👍🏿", "🏳️‍🌈", "🤷‍♀️", "🏴󠁧󠁢󠁳󠁣󠁴󠁿", "🫠"])
def test_an_emoji_sequence_is_one_token_and_counts_once(emoji):
    assert measure(emoji).tokens == 1
    assert spans(f"so {emoji}{emoji} good", "emoji") == [emoji, emoji]


@pytest.mark.parametrize(
    "text",
    [
        *["", " ", "\ud800", "♪ © ® ™ # 7 ↔", ":) :D <3", "www III AAA xviii IEEE 1000 !!!", "gonna yeah damn"],
        *["https://lol.com/omg?u=bussin", "www.yolooo.net", "bruh.lol@omg.com", "@bussin_lol u/smh", "lol.com/fr"],
        "Based on the mid-year review, the U.S. fire service raised its spending cap.",
        "In patients with AF and DM, LAD stenosis was graded (kappa 0.8, r = 0.4, n = 30, 40 U/L).",
    ],
)
def test_what_only_looks_informal_moves_no_rate(text):
    assert [measure(text).raw[dial] for dial in DIALS[:4]] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [*((name, 1) for name in PLACEHOLDERS), ("don’t", 1), ("bussin'", 1), ("a-b, c", 5), (":-)", 3), ("नमस्ते", 1)],
)
def test_a_token_is_a_word_a_symbol_or_a_placeholder(text, tokens):
    assert measure(text).tokens == tokens


@pytest.mark.parametrize(
    ("text", "dial", "expected"),
    [
        ("No Cap, it's GIVING fanum  tax", "slang", ["No Cap", "it's GIVING", "fanum  tax"]),
        ("he rizzed up two simps, bussinnnn", "slang", ["rizzed up", "simps", "bussinnnn"]),
        ("KEKW ngl", "slang", []),
        ("KEKW Kappa kappa", "emoji", ["KEKW", "Kappa"]),
        ("lmaoooo y tho", "abbrev", ["lmaoooo", "y", "tho"]),
        ("awww soo goood", "elong", ["awww", "goood"]),
    ],
)
def test_the_evidence_names_the_spans(text, dial, expected):
    assert spans(text, dial) == expected


def test_an_unambiguous_term_anchors_an_ambiguous_one():
    weights = [[at.weight for at in measure(text).terms] for text in ("mid", "mid, bruh", "mid ngl")]
    assert weights == [[0.3], [1, 1], [0.3, 1]]


def test_a_rate_at_an_edge_takes_the_higher_level():
    assert [measure("bussin" + " word" * words).levels.slang for words in (49, 50)] == [2, 1]
    assert measure("mid " * 10 + "word " * 50).levels.slang == 3  # ten times 0.3 in 60 tokens is exactly 5


def test_apostrophes_capping_and_case_measure_alike():
    text = "It's giving, I don't know, sooooooooo bussinnnnnnn lolllllll AAAAAAAA"
    assert measure(text.replace("'", "’")).raw == measure(text).raw
    assert measure(cap_runs(pl.Series([text]))["text"][0]).raw == measure(text).raw
    assert [measure(text.upper()).raw[d] for d in DIALS[:4]] == [measure(text).raw[d] for d in DIALS[:4]]


def test_formality_survives_repetition_and_a_cut_off():
    for text in (FORMAL, "I think we should leave a bit earlier tomorrow.", "hey, are you coming or what?"):
        assert measure(" ".join([text] * 8)).raw["formal"] == pytest.approx(measure(text).raw["formal"], abs=0.04)
    assert measure(f"{FORMAL} The committee subsequently reviewed the").levels.formal == 3
    assert measure("and then we went there and it was like so big " * 12).levels.formal == 0


def test_emoji_cap_formality_and_emoticons_lower_it():
    text = "The committee subsequently approved the proposed amendments to the international regulations."
    assert measure(text).levels.formal == 3
    assert measure(f"{text} 🎉").levels.formal == 1
    assert measure(f"{text} :)").signals["emoticon"] < 0


@pytest.mark.parametrize("unit", ["'", "a.", "a", "\u200d👩", "@", "no ", "a@b"])
def test_a_long_degenerate_text_is_measured(unit):
    text = unit * 30_000
    assert Annotator.shipped().annotate([text])["tokens"].item() == measure(text).tokens


def test_no_texts_and_missing_texts_keep_the_columns():
    annotator = Annotator.shipped()
    assert annotator.annotate([]).schema == annotator.annotate(["hi"]).schema
    assert annotator.annotate(pl.Series([None, "lol"])).equals(annotator.annotate(["", "lol"]))


def test_a_saved_annotator_is_the_same_ruler_and_an_edited_one_is_refused(tmp_path):
    Annotator.shipped().save(tmp_path / "a")
    assert Annotator.load(tmp_path / "a").digest == Annotator.shipped().digest != Annotator.shipped(True).digest
    path = tmp_path / "a/annotator.json"
    stored = json.loads(path.read_bytes())
    for change, message in (({"edges": [0.1, 0.2, 0.3]}, "edited"), ({"version": 99}, "other rules")):
        path.write_text(json.dumps(stored | change), encoding="utf-8")
        with pytest.raises(UserError, match=message):
            Annotator.load(tmp_path / "a")


def test_evidence_html_marks_spans_and_escapes_the_rest():
    text = "<script>alert(1)</script> bussinnnn & <b>"
    page = evidence_html(text, measure(text))
    assert "<script" not in page and "&amp; &lt;b&gt;" in page
    assert page.count(">bussinnnn</span>") == 1


def test_measuring_loads_no_torch(tmp_path):
    (tmp_path / "t.txt").write_text("hi lol\n" * 12, encoding="utf-8")
    code = (
        "import sys, regdial.cli as c; assert not c.main(['measure', 't.txt']);"
        "assert not c.main(['cringe', 't.txt', '--like', 't.txt']); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(
    "text", ["ngl the café was sooo bussin, lol :)", "The naïve résumé was declined; we regret it."]
)
def test_decomposed_accents_wide_letters_and_no_break_spaces_change_no_level(text):
    wide = "".join(chr(ord(sign) + 0xFEE0) if "!" <= sign <= "~" else sign for sign in text)
    spellings = [text, unicodedata.normalize("NFD", text), wide, text.replace(" ", "\xa0")]
    annotator = Annotator.shipped()
    assert annotator.annotate(spellings).n_unique() == annotator.annotate_few(spellings).n_unique() == 1
    assert all(annotator.measure(spelt).raw == annotator.measure(text).raw for spelt in spellings)
