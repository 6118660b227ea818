"""Tell English from Hinglish from the rest. Word frequencies decide the clear cases, and py3langid joins in on doubt.

py3langid reads spelling, which says little in a few words. So it never drops short chat on its own: a word or an
accent must point away from English too. The price is that a foreign word or two may pass as English.
"""

import re
from functools import cache

import numpy as np
import polars as pl
from wordfreq import word_frequency

from regdial.corpus.packaged_data import word_lists

POOLS = ("en", "hinglish")

_COMMON = ("de", "es", "fil", "fr", "id", "it", "nl", "pt", "tr")
_RARE = ("ca", "cs", "da", "fi", "hu", "is", "lt", "lv", "nb", "pl", "ro", "sh", "sk", "sl", "sv", "vi")
_LANGUAGES = (*POOLS, *_COMMON, *_RARE)
_RARITY = 12  # decibels that a rare language starts behind
_FLOOR = 58  # a word's strength in a language is how far its frequency lies above -58 decibels
_MARKERS = (("hinglish", 1, 28), ("hinglish grammar", 1, 33), ("english", 0, 26))  # list, language, strength
_SHARED_LEAD = 17  # the most that a word can say for Hinglish if English has it too (din, mast, NA): it takes two
# Leads over English. The words' is in decibels; py3langid's score is added to it in the last two.
_HINGLISH, _CLEAR, _FOREIGN, _BY_SPELLING = 18, 80, 18, 26
_EVERYDAY, _PLAINLY = 2e-5, 0.65  # a frequency in English, and the share of such words that leaves no doubt
_SHORT = 4  # distinct words; below this a text is short chat
_OTHER_SCRIPT = r"(?:[\p{L}--\p{Latin}--\p{Common}]\p{M}*){2,}"  # a word, not a lone π
_FACE = r"\([^()A-Za-z]{1,12}\)"  # such as (ノಠ益ಠ)
_NOT_PROSE = re.compile(r"<\|[a-z]+\|>|[#$]\w+|\b(?=[a-zA-Z0-9]{0,30}[a-z0-9][A-Z])\w+|\bRT\b|\d|[^\w'\u0300-\u1fff]")


@cache
def _table() -> tuple[pl.DataFrame, np.ndarray]:
    """Each known word's row, and each row's strength in every language. Row 0 stands for an unknown word."""
    import wordfreq

    files = wordfreq.available_languages("small")
    lists: list[tuple[pl.Series, int, np.ndarray | int]] = []  # words, their language's column, their strengths
    for column, language in enumerate(_LANGUAGES):
        bands = wordfreq.read_cBpack(files[language])[: 10 * _FLOOR] if language in files else []  # one per centibel
        strengths = np.repeat(_FLOOR - np.arange(len(bands)) // 10, [len(band) for band in bands] or 0)
        lists.append((pl.Series([word for band in bands for word in band], dtype=pl.String), column, strengths))
    lists += [(pl.Series(word_lists("routing")[name]), column, strength) for name, column, strength in _MARKERS]
    known = pl.concat(words for words, _, _ in lists).to_frame("word").with_row_index("row", 1)
    known = known.with_columns(pl.col("row").first().over("word").rank("dense"))
    rows, table = known["row"].to_numpy(), np.zeros((known["row"].n_unique() + 1, len(_LANGUAGES)), np.int8)
    for words, column, strength in lists:
        own, rows = rows[: len(words)], rows[len(words) :]
        table[own, column] = np.maximum(table[own, column], strength)
    tiny = known.filter(pl.col("word").str.len_chars() < 3)["row"].to_numpy()
    shared = np.union1d(tiny, np.flatnonzero(table[:, 0]))
    table[shared, 1] = np.minimum(table[shared, 1], table[shared, 0] + _SHARED_LEAD)
    table[:, 1] = np.maximum(table[:, 1], table[:, 0])  # Hinglish borrows any English word
    return known.unique("row"), table


def words_of(texts: pl.Series) -> pl.Series:
    """Each text's words in lower case, without placeholders."""
    lower = texts.str.replace_all(r"<\|[a-z]+\|>", " ").str.to_lowercase()
    return lower.str.extract_all(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'(?:[stdm]|re|ve|ll))?")


def _votes(words: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Per text: each language's lead over English, and how many distinct words it has that English has and lacks."""
    known, table = _table()
    flat = words.to_frame("word").with_row_index("text").explode("word")
    flat = flat.filter(pl.col("word") >= "a")  # numbers belong to no language
    flat = flat.with_columns(pl.col("word").str.replace("ß", "ss", literal=True)).unique(maintain_order=True)
    size = pl.col("word").str.len_bytes()
    flat = flat.filter((size > 2) | ((size > 1).sum().over("text") >= _SHORT))  # "NA" and "W O W" say nothing alone
    known = known.filter(pl.col("word").is_in(flat["word"].unique().implode()))  # a small table joins faster
    strengths = table[flat.join(known, "word", "left", maintain_order="left")["row"].fill_null(0).to_numpy()]
    voters, starts, sizes = np.unique(flat["text"].to_numpy(), return_index=True, return_counts=True)
    totals, counts = np.zeros((len(words), len(_LANGUAGES)), np.int32), np.zeros((2, len(words)), np.int32)
    if len(voters):
        totals[voters] = np.add.reduceat(strengths, starts, dtype=np.int32)
        english = np.add.reduceat(strengths[:, 0] > 0, starts, dtype=np.int32)
        counts[:, voters] = english, sizes - english
    totals[:, -len(_RARE) :] -= _RARITY
    return totals - totals[:, :1], counts


def _second_opinion(text: str) -> tuple[str, float]:
    """py3langid's choice for the prose in `text`, and its lead over English."""
    import py3langid

    words = re.sub(r"(.)\1{2,}", r"\1", _NOT_PROSE.sub(" ", text[:1000])).lower().split()
    ranking = py3langid.rank(" ".join(dict.fromkeys(words)))
    language, score = next(entry for entry in ranking if entry[0] != "zxx")  # its label for "no language"
    return language, score - dict(ranking)["en"]


def is_english(text: str) -> bool:
    """`route` for one text. A plain case is told at once, as routing has a large fixed cost."""
    text = text.encode(errors="replace").decode()
    words, texts = re.findall(r"[^\W\d_]+", text.lower()), pl.Series([text])
    plainly = sum(word_frequency(word, "en") >= _EVERYDAY for word in words) > _PLAINLY * len(words)
    return plainly or route(texts, words_of(texts)).item() == "en"


def route(texts: pl.Series, words: pl.Series) -> pl.Series:
    """The language of each text: `en`, `hinglish`, or the code of the likeliest other one."""
    leads, (english, strange) = _votes(words)
    foreign, rivals = leads[:, 2:].max(1), np.array(_LANGUAGES[2:], object)[leads[:, 2:].argmax(1)]
    long = english + strange >= _SHORT
    languages = np.where(long & (foreign >= _CLEAR), rivals, "en")
    languages[(leads[:, 1] >= _HINGLISH) & (leads[:, 1] >= foreign)] = "hinglish"

    script = texts.str.replace_all(_FACE, " ").str.extract_all(_OTHER_SCRIPT).list.join(" ")
    for row in np.flatnonzero(script.str.len_chars().to_numpy() > 3 * english):
        languages[row] = _second_opinion(script[int(row)])[0]

    accented = texts.str.contains(r"[\p{Latin}--[A-Za-z]]").to_numpy()
    leaning = (foreign > 0) & (long | (strange > 0))  # "dank" and "die" lean German, but they are English words
    murky = (long | accented) & (strange > 0) & (foreign > -_FOREIGN) | long & (strange > 2 * english)
    for row in np.flatnonzero((leaning | murky) & (languages == "en")):
        language, lead = _second_opinion(texts[int(row)])
        if english[row] and not long[row] and not accented[row]:
            lead = min(lead, foreign[row])  # on short chat with an English word, it may only second the words
        if foreign[row] + lead >= (_FOREIGN if leaning[row] or accented[row] else _BY_SPELLING):
            languages[row] = rivals[row] if language == "en" or foreign[row] > lead else language
    return pl.Series("language", languages.tolist(), pl.String)
