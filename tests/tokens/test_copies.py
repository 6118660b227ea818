import numpy as np
import polars as pl
import pytest

from regdial import Register, measure
from regdial.dials.annotator import Annotator
from regdial.dials.lexicon import with_changes
from regdial.dials.register import DIALS
from regdial.tokens.augmentation import Augmenter
from regdial.tokens.copies import copies
from regdial.tokens.tokenizer import Tokenizer

PLAIN = "I really love this song because it is so very good. You should hear it before tomorrow."


@pytest.mark.parametrize(
    "aim", [Register(abbrev=3), Register(elong=2), Register(slang=1), Register(slang=3, emoji=3)], ids=str
)
def test_a_rewrite_reaches_the_levels_it_aims_at(aim):
    levels = measure(Augmenter(Annotator.shipped(), ["🔥"]).towards(PLAIN, aim)).levels
    assert all(getattr(levels, dial) == level for dial, level in aim.items())


def test_emoji_go_whole_and_placeholders_stay_whole():
    rewriter = Augmenter(Annotator.shipped(), ["🔥"])
    assert rewriter.with_emoji("we won 👩🏽‍🚀🇫🇷! see <|url|> 💀", 0) == "we won! see <|url|>"
    assert all(
        "<|user|>" in text and "<|phone|>" in text
        for text in (
            rewriter.towards("<|user|> you are so late, ring <|phone|>", Register(4, 3, 3, 2)) for _ in range(50)
        )
    )


def test_a_term_that_the_user_removed_is_never_written(tmp_path):
    (tmp_path / "terms.txt").write_text("-deadass\n", encoding="utf-8")
    shipped = Annotator.shipped()
    own = Annotator(with_changes(shipped.terms, tmp_path / "terms.txt"), shipped.weights)
    written = [
        " ".join(Augmenter(one, []).towards(PLAIN * 3, Register(slang=4)) for _ in "ab") for one in (shipped, own)
    ]
    assert ["deadass" in text.lower() for text in written] == [True, False]


def test_copies_fill_new_settings_and_carry_their_measured_levels(smoke):
    real, annotator = pl.read_parquet(smoke / "annotated/*.parquet"), Annotator.shipped()
    made = copies(real, 1.0, annotator, seed=0)
    assert made.equals(copies(real, 1.0, annotator, seed=0)) and copies(real, 0, annotator, seed=0).is_empty()
    assert made.select(DIALS).equals(annotator.annotate(made["text"]).select(DIALS))
    assert made.select(DIALS).n_unique() > 2 * real.select(DIALS).n_unique()


@pytest.mark.parametrize(
    "lone",
    [
        "A congress is a formal assembly of representatives of different nations, organizations and political parties.",
        "we took the bus to the congress and then " + "we sat there for ages and nobody came to get us " * 5,
    ],
    ids=["very formal", "long"],
)
def test_the_only_document_of_its_kind_is_not_copied_over_and_over(lone):
    annotator = Annotator.shipped()
    texts = [f"i think we can meet at gate {number} if the bus is late again" for number in range(2000)]
    real = pl.DataFrame({"text": [lone, *texts], "stage": "ramp"})
    made = copies(real.hstack(annotator.annotate(real["text"])), 1.0, annotator, seed=0)
    assert len(made) > 1800 and 1 <= made["text"].str.contains("congress").sum() <= 16


def test_validation_holds_no_copy_and_training_no_copy_of_a_held_out_document(smoke):
    tokenizer, held_out = Tokenizer.load(smoke / "tokenizer.json"), pl.read_parquet(smoke / "held_out.parquet")["text"]

    def read(pattern):
        return [tokenizer.decode(np.fromfile(file, "<u2").tolist()) for file in smoke.glob(f"shards/{pattern}.bin")]

    assert sum(text.count("<|/reg|>") for text in read("validation_*")) == len(held_out)
    trained = "".join(read("*_0000"))
    assert not [text for text in held_out if len(text) > 45 and text[:40] in trained]
