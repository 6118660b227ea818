"""Tell English from Hinglish from the rest. Word frequencies decide the clear cases, and py3langid joins in on doubt.

py3langid reads spelling, which says little in a few words. So it never drops short chat on its own: a word or an
accent must point away from English too. The price is that a foreign word or two may pass as English.
"""

import re
from functools import cache

import numpy as np
import polars as pl
import wordfreq

from regdial.corpus.packaged_data import word_lists

POOLS = ("en", "hinglish")

_COMMON = ("de", "es", "fil", "fr", "id", "it", "nl", "pt", "tr")
_RARE = ("ca", "cs", "da", "fi", "hu", "is", "lt", "lv", "nb", "pl", "ro", "sh", "sk", "sl", "sv", "vi")
_LANGUAGES = (*POOLS, *_COMMON, *_RARE)
_RARITY = 12  # decibels that a rare language starts behind
_FLOOR = 58  # a word's strength in a language is how far its frequency lies above -58 decibels
_ENGLISH = 0  # the first two columns of every table here
_HINGLISH = 1
# Lists in `data/routing.txt`, each with the language that its words speak for, and their strength.
_MARKERS = (("hinglish", _HINGLISH, 28), ("hinglish grammar", _HINGLISH, 33), ("english", _ENGLISH, 26))
_SHARED_LEAD = 17  # the most that a word can say for Hinglish if English has it too (din, mast, NA): it takes two
# Leads over English. The words' is in decibels; py3langid's score is added to it in the last two.
_HINGLISH_LEAD = 18
_CLEAR_LEAD = 80  # the words alone decide
_FOREIGN_LEAD = 18  # when a word or an accent points away from English
_SPELLING_LEAD = 26  # when none does
_EVERYDAY_FREQUENCY = 2e-5
_EVERYDAY_SHARE = 0.65  # a text with more everyday English words than this leaves no doubt
_SHORT = 4  # distinct words; below this a text is short chat
_OTHER_SCRIPT = r"(?:[\p{L}--\p{Latin}--\p{Common}]\p{M}*){2,}"  # a word, not a lone π
_FACE = r"\([^()A-Za-z]{1,12}\)"  # such as (ノಠ益ಠ)
_NOT_PROSE = re.compile(r"<\|[a-z]+\|>|[#$]\w+|\b(?=[a-zA-Z0-9]{0,30}[a-z0-9][A-Z])\w+|\bRT\b|\d|[^\w'\u0300-\u1fff]")


def _weighted_lists() -> list[tuple[pl.Series, int, np.ndarray | int]]:
    """Gather every word list: its words, its language's column, and the words' strengths."""
    files = wordfreq.available_languages("small")
    lists: list[tuple[pl.Series, int, np.ndarray | int]] = []
    for column, language in enumerate(_LANGUAGES):
        if language not in files:
            continue
        bands = wordfreq.read_cBpack(files[language])[: 10 * _FLOOR]  # the words of each centibel, commonest first
        band_strengths = _FLOOR - np.arange(len(bands)) // 10
        strengths = np.repeat(band_strengths, [len(band) for band in bands])
        words = pl.Series([word for band in bands for word in band], dtype=pl.String)
        lists.append((words, column, strengths))
    for name, column, strength in _MARKERS:
        lists.append((pl.Series(word_lists("routing")[name]), column, strength))
    return lists


@cache
def _strength_table() -> tuple[pl.DataFrame, np.ndarray]:
    """Each known word's row, and each row's strength in every language. Row 0 stands for an unknown word."""
    lists = _weighted_lists()
    known = pl.concat(words for words, _, _ in lists).to_frame("word").with_row_index("row", 1)
    known = known.with_columns(pl.col("row").first().over("word").rank("dense"))  # one row for each distinct word
    rows = known["row"].to_numpy()
    table = np.zeros((known["row"].n_unique() + 1, len(_LANGUAGES)), np.int8)
    start = 0
    for words, column, strength in lists:
        own = rows[start : start + len(words)]
        table[own, column] = np.maximum(table[own, column], strength)
        start += len(words)

    tiny = known.filter(pl.col("word").str.len_chars() < 3)["row"].to_numpy()
    shared = np.union1d(tiny, np.flatnonzero(table[:, _ENGLISH]))
    table[shared, _HINGLISH] = np.minimum(table[shared, _HINGLISH], table[shared, _ENGLISH] + _SHARED_LEAD)
    table[:, _HINGLISH] = np.maximum(table[:, _HINGLISH], table[:, _ENGLISH])  # Hinglish borrows any English word
    return known.unique("row"), table


def words_of(texts: pl.Series) -> pl.Series:
    """Each text's words in lower case, without placeholders."""
    lower = texts.str.replace_all(r"<\|[a-z]+\|>", " ").str.to_lowercase()
    return lower.str.extract_all(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'(?:[stdm]|re|ve|ll))?")


def _voting_words(words: pl.Series) -> pl.DataFrame:
    """List each text's distinct words that may tell its language, a row each, with the number of the text."""
    flat = words.to_frame("word").with_row_index("text").explode("word")
    flat = flat.filter(pl.col("word") >= "a")  # numbers belong to no language
    flat = flat.with_columns(pl.col("word").str.replace("ß", "ss", literal=True)).unique(maintain_order=True)
    size = pl.col("word").str.len_bytes()
    in_long_text = (size > 1).sum().over("text") >= _SHORT
    return flat.filter((size > 2) | in_long_text)  # "NA" and "W O W" say nothing alone


def _count_votes(words: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per text: each language's lead over English, and how many distinct words it has that English has and lacks."""
    known, table = _strength_table()
    flat = _voting_words(words)
    known = known.filter(pl.col("word").is_in(flat["word"].unique().implode()))  # a small table joins faster
    rows = flat.join(known, "word", "left", maintain_order="left")["row"].fill_null(0)
    strengths = table[rows.to_numpy()]  # (words, languages)
    texts, starts, sizes = np.unique(flat["text"].to_numpy(), return_index=True, return_counts=True)
    totals = np.zeros((len(words), len(_LANGUAGES)), np.int32)
    english = np.zeros(len(words), np.int32)
    strange = np.zeros(len(words), np.int32)
    if len(texts):
        totals[texts] = np.add.reduceat(strengths, starts, dtype=np.int32)
        english[texts] = np.add.reduceat(strengths[:, _ENGLISH] > 0, starts, dtype=np.int32)
        strange[texts] = sizes - english[texts]
    totals[:, -len(_RARE) :] -= _RARITY
    return totals - totals[:, [_ENGLISH]], english, strange


def _second_opinion(text: str) -> tuple[str, float]:
    """py3langid's choice for the prose in `text`, and its lead over English."""
    import py3langid

    prose = _NOT_PROSE.sub(" ", text[:1000])
    unstretched = re.sub(r"(.)\1{2,}", r"\1", prose)
    distinct_words = dict.fromkeys(unstretched.lower().split())
    ranking = py3langid.rank(" ".join(distinct_words))
    language, score = next(entry for entry in ranking if entry[0] != "zxx")  # its label for "no language"
    return language, score - dict(ranking)["en"]


def is_english(text: str) -> bool:
    """`route` for one text. A plain case is told at once, as routing has a large fixed cost."""
    text = text.encode(errors="replace").decode()
    words = re.findall(r"[^\W\d_]+", text.lower())
    everyday = [word for word in words if wordfreq.word_frequency(word, "en") >= _EVERYDAY_FREQUENCY]
    if len(everyday) > _EVERYDAY_SHARE * len(words):
        return True
    texts = pl.Series([text])
    return route(texts, words_of(texts)).item() == "en"


def route(texts: pl.Series, words: pl.Series) -> pl.Series:
    """The language of each text: `en`, `hinglish`, or the code of the likeliest other one."""
    leads, english, strange = _count_votes(words)
    hinglish_lead = leads[:, _HINGLISH]
    other_leads = leads[:, len(POOLS) :]
    rivals = np.array(_COMMON + _RARE, object)[other_leads.argmax(1)]
    rival_lead = other_leads.max(1)
    long = english + strange >= _SHORT

    # The words decide the clear cases.
    languages = np.where(long & (rival_lead >= _CLEAR_LEAD), rivals, "en")
    languages[(hinglish_lead >= _HINGLISH_LEAD) & (hinglish_lead >= rival_lead)] = "hinglish"

    # A text that is mostly in another script is judged by that part alone.
    script = texts.str.replace_all(_FACE, " ").str.extract_all(_OTHER_SCRIPT).list.join(" ")
    for row in np.flatnonzero(script.str.len_chars().to_numpy() > 3 * english):
        languages[row], _ = _second_opinion(script[int(row)])

    # On what is left in doubt, the words' lead and py3langid's are added up.
    accented = texts.str.contains(r"[\p{Latin}--[A-Za-z]]").to_numpy()
    leaning = (rival_lead > 0) & (long | (strange > 0))  # "dank" and "die" lean German, but they are English words
    close = (long | accented) & (strange > 0) & (rival_lead > -_FOREIGN_LEAD)
    mostly_strange = long & (strange > 2 * english)
    for row in np.flatnonzero((leaning | close | mostly_strange) & (languages == "en")):
        language, lead = _second_opinion(texts[int(row)])
        if english[row] and not long[row] and not accented[row]:
            lead = min(lead, rival_lead[row])  # on short chat with an English word, it may only second the words
        needed = _FOREIGN_LEAD if leaning[row] or accented[row] else _SPELLING_LEAD
        if rival_lead[row] + lead >= needed:
            words_are_surer = language == "en" or rival_lead[row] > lead
            languages[row] = rivals[row] if words_are_surer else language
    return pl.Series("language", languages.tolist(), pl.String)
