"""Tell English from Hinglish from the rest, by the words first and by py3langid where they leave doubt."""

from functools import cache

import numpy as np
import polars as pl

from helpers.text.markers import word_lists

POOLS = ("en", "hinglish")
_OTHERS = ["ca", "cs", "da", "de", "es", "fi", "fil", "fr", "hu", "id", "is", "it", "lt", "lv", "nb", "nl", "pl", "pt", "ro", "sh", "sk", "sl", "sv", "tr", "vi"]
_LANGUAGES = np.array([*POOLS, *_OTHERS])
_FLOOR = 550  # centibels below certainty: a word rarer than this is unknown


@cache
def _table() -> tuple[pl.DataFrame, np.ndarray]:
    """Each known word's row, and per row how much likelier each language makes it than English does, in decibels."""
    import wordfreq

    frames = []
    for column, language in enumerate(_LANGUAGES):
        bands = wordfreq.read_cBpack(wordfreq.available_languages("small")["en" if column == 1 else language])[:_FLOOR]
        strength = np.repeat(_FLOOR - np.arange(len(bands)), [len(band) for band in bands])
        words = [word for band in bands for word in band]
        frames.append(pl.DataFrame({"word": words, "strength": strength - 20 * (column == 1), "column": column}))
    for heading, column, strength in (("hinglish", 1, 230), ("hinglish grammar", 1, 330), ("english", 0, 200)):
        frames.append(pl.DataFrame({"word": word_lists("routing")[heading], "strength": strength, "column": column}))
    known = pl.concat(frames, how="vertical_relaxed").with_columns(row=pl.col("word").rank("dense"))
    scores = np.zeros((len(known["word"].unique()) + 1, len(_LANGUAGES)), np.int8)  # row 0 is any unknown word
    np.maximum.at(
        scores,
        (known["row"].to_numpy(), known["column"].to_numpy()),
        (known["strength"] // 10).to_numpy().astype(np.int8),
    )
    return known.select("word", "row").unique(), scores - scores[:, :1]


def words_of(texts: pl.Series) -> pl.Series:
    """Each text's words in lower case, without placeholders."""
    return (
        texts.str.replace_all(r"<\|[a-z]+\|>", " ")
        .str.to_lowercase()
        .str.extract_all(r"[\p{L}\p{N}\p{M}]+(?:'[a-z]+)?")
    )


def route(texts: pl.Series, words: pl.Series) -> pl.Series:
    """The language of each text: `en`, `hinglish`, or the code of the likeliest other one."""
    import py3langid

    rows, scores = _table()
    flat = pl.DataFrame({"word": words}).with_row_index("text").explode("word").drop_nulls()
    flat = flat.join(rows, on="word", maintain_order="left")
    totals = np.zeros((len(texts), len(_LANGUAGES)), np.int32)
    present, starts = np.unique(flat["text"].to_numpy(), return_index=True)
    if len(present):
        totals[present] = np.add.reduceat(scores[flat["row"].to_numpy()], starts, dtype=np.int32)
    best, lead = _LANGUAGES[totals.argmax(1)].astype(object), totals.max(1)
    best[lead < np.where(best == "hinglish", 15, 30)] = "en"
    foreign = texts.str.count_matches(r"[\p{L}--\p{Latin}]") > texts.str.count_matches(r"[A-Za-z]") / 2 + 3
    for row in foreign.arg_true():
        best[row] = py3langid.classify(texts[row])[0]
    return pl.Series("language", best.tolist(), pl.String)
