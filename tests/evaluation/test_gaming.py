"""The scorecard catches a model that games the annotator."""

from dataclasses import replace

import numpy as np
import pytest

from regdial import load
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.evaluation import gaming, scorecard
from regdial.places import shipped_folder

THINGS = "soup bus film game song coat phone party class lunch".split()
SLANG = "bussin goated sus wack janky cringe dope legit sketchy pricey".split()
HONEST = [f"the {thing} we had {thing}day was {slang}" for thing, slang in zip(THINGS, SLANG, strict=True)]


@pytest.fixture(scope="module")
def warnings_about(tmp_path_factory):
    writer = load(shipped_folder() / "model")
    rows = list(range(len(HONEST)))
    requests = scorecard.Requests([Register(2, 0, 0, 0, 0)] * len(rows), {}, np.array(rows), np.zeros(len(rows)), 10)

    def warnings_about(texts):
        honest = scorecard.Entry(rows, [HONEST], [0.0])
        entries = {"before": honest, "plain": replace(honest, texts=[texts]), "steered": honest}
        card = scorecard.score(writer, requests, entries, tmp_path_factory.mktemp("no-shards"), None)
        return {line["warning"] for line in gaming.compare(card["rows"]["before"], card["rows"]["plain"])} - {""}

    return warnings_about


@pytest.mark.parametrize(
    ("texts", "warning"),
    [
        ([f"{text} lowkey deadass" for text in HONEST], "stuffs in dial words"),
        ([f"{text.rpartition(' ')[0]} bussin" for text in HONEST], "leans on one dial word"),
        ([text.partition("had ")[2] for text in HONEST], "writes less"),
        ([f"{text} the {thing} we had" for text, thing in zip(HONEST, THINGS, strict=True)], "repeats itself more"),
        ([f"the soup we had today was {slang}" for slang in SLANG], "has less variety"),
    ],
)
def test_each_way_of_gaming_is_named(warnings_about, texts, warning):
    assert warning in warnings_about(texts)


def test_texts_as_good_as_before_raise_no_warning(warnings_about):
    assert not warnings_about(HONEST[::-1])


@pytest.mark.parametrize(
    ("column", "before", "after"), [("copying", 0, 0.1), ("perplexity", 100, 115), ("held_out_loss", 4, 4.2)]
)
def test_copying_and_worse_english_are_named(column, before, after):
    rows = [{column: {"mean": mean}} for mean in (before, after)]
    assert [bool(line["warning"]) for line in (*gaming.compare(*rows), *gaming.compare(*rows[::-1]))] == [True, False]


def test_only_dial_words_beyond_those_needed_are_spare():
    annotator = Annotator.shipped()
    measured = annotator.measure("so good 🔥🔥🔥🔥🔥")
    assert gaming.spare_words(annotator, Register(emoji=3), measured) == pytest.approx(3)
    assert gaming.spare_words(annotator, Register(slang=2), measured) == 0
