"""Tell English from Hinglish from the rest. Word frequencies decide the clear cases, and py3langid joins in on doubt.

py3langid reads spelling, which says little in a few words. So it never drops short chat on its own: a word or an
accent must point away from English too. The price is that a foreign word or two may pass as English.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
import polars as pl
import wordfreq

from regdial.corpus.packaged_data import word_lists
from regdial.corpus.word_arrays import number_distinct, rectangles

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
_EVERYDAY_CENTIBELS = 470  # an everyday word is met once in 50,000 words, or more often
_EVERYDAY_SHARE = 0.65  # a text with more everyday English words than this leaves no doubt
_SHORT = 4  # distinct words; below this a text is short chat
_VOTES_AT_ONCE = 32_768
_LETTERS = re.compile(r"[^\W\d_]+")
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
        words = pl.Series(list(chain.from_iterable(bands)), dtype=pl.String)
        lists.append((words, column, strengths))
    for name, column, strength in _MARKERS:
        lists.append((pl.Series(word_lists("routing")[name]), column, strength))
    return lists


@cache
def _strength_table() -> tuple[np.ndarray, np.ndarray]:
    """The known words' 64-bit hashes in order, and each one's strength in every language.

    The last row has no strength, and its hash sorts after every other, so that a search always lands in the table.
    """
    lists = _weighted_lists()
    known = pl.concat(words for words, _, _ in lists)
    hashes, rows = np.unique(known.hash().to_numpy(), return_inverse=True)
    table = np.zeros((len(hashes) + 1, len(_LANGUAGES)), np.int8)
    start = 0
    for words, column, strength in lists:
        own = rows[start : start + len(words)]
        table[own, column] = np.maximum(table[own, column], strength)
        start += len(words)

    shared = table[:, _ENGLISH] > 0
    shared[rows[known.str.len_chars().to_numpy() < 3]] = True
    table[shared, _HINGLISH] = np.minimum(table[shared, _HINGLISH], table[shared, _ENGLISH] + _SHARED_LEAD)
    table[:, _HINGLISH] = np.maximum(table[:, _HINGLISH], table[:, _ENGLISH])  # Hinglish borrows any English word
    return np.append(hashes, np.uint64(2**64 - 1)), table


def words_of(texts: pl.Series) -> pl.Series:
    """Each text's words in lower case, without placeholders."""
    lower = texts.str.replace_all(r"<\|[a-z]+\|>", " ").str.to_lowercase()
    return lower.str.extract_all(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'(?:[stdm]|re|ve|ll))?")


def _look_up_strengths(vocabulary: pl.Series) -> np.ndarray:
    """Give each word's strength in every language: (words, languages)."""
    known, table = _strength_table()
    hashes = vocabulary.hash().to_numpy()
    rows = known.searchsorted(hashes)
    return table[np.where(known[rows] == hashes, rows, -1)]


def _voting_words(words: pl.Series) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """Find each text's distinct words that may tell its language.

    Returns a vocabulary, and for each vote the number of its text, in order, and the number of its word.
    """
    lengths = words.list.len().fill_null(0)
    spellings, spelling_numbers = number_distinct(words.filter(lengths > 0).explode())
    vocabulary, word_of_spelling = number_distinct(spellings.str.replace("ß", "ss", literal=True))
    numbers = word_of_spelling[spelling_numbers]
    owners = np.arange(len(words)).repeat(lengths.to_numpy())
    pairs = np.sort(owners * len(vocabulary) + numbers)
    is_new = np.diff(pairs, prepend=-1) > 0
    owners, numbers = np.divmod(pairs[is_new], len(vocabulary))

    is_word = (vocabulary >= "a").to_numpy()[numbers]  # numbers belong to no language
    sizes = vocabulary.str.len_bytes().to_numpy()[numbers]
    is_long_text = np.bincount(owners[is_word & (sizes > 1)], minlength=len(words)) >= _SHORT
    votes = is_word & ((sizes > 2) | is_long_text[owners])  # "NA" and "W O W" say nothing alone
    return vocabulary, owners[votes], numbers[votes]


def _count_votes(words: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per text: each language's lead over English, and how many distinct words it has that English has and lacks."""
    vocabulary, owners, numbers = _voting_words(words)
    strengths = _look_up_strengths(vocabulary)
    sizes = np.bincount(owners, minlength=len(words))
    is_english = strengths[:, _ENGLISH] > 0
    english = np.bincount(owners[is_english[numbers]], minlength=len(words))
    totals = np.zeros((len(words), len(_LANGUAGES)), np.int32)
    for texts, places in rectangles(sizes, _VOTES_AT_ONCE):
        totals[texts] = strengths.take(numbers[places], axis=0).sum(axis=0, dtype=np.int32)
    totals[:, -len(_RARE) :] -= _RARITY
    return totals - totals[:, [_ENGLISH]], english, sizes - english


def _second_opinion(text: str) -> tuple[str, float]:
    """py3langid's choice for the prose in `text`, and its lead over English."""
    import py3langid

    prose = _NOT_PROSE.sub(" ", text[:1000])
    unstretched = re.sub(r"(.)\1{2,}", r"\1", prose)
    distinct_words = dict.fromkeys(unstretched.lower().split())
    ranking = py3langid.rank(" ".join(distinct_words))
    language, score = next(entry for entry in ranking if entry[0] != "zxx")  # its label for "no language"
    return language, score - dict(ranking)["en"]


@cache
def _everyday_words() -> frozenset[str]:
    bands = wordfreq.get_frequency_list("en", "small")
    return frozenset(chain.from_iterable(bands[: _EVERYDAY_CENTIBELS + 1]))


def _is_plainly_english(text: str) -> bool:
    words = _LETTERS.findall(text.lower())
    everyday = _everyday_words()
    return len([word for word in words if word in everyday]) > _EVERYDAY_SHARE * len(words)


def are_english(texts: Sequence[str]) -> list[bool]:
    """Whether `route` calls each text English. Plain cases are told at once, as routing has a large fixed cost."""
    verdicts = [_is_plainly_english(text) for text in texts]
    doubtful = [place for place, is_plain in enumerate(verdicts) if not is_plain]
    if doubtful:
        series = pl.Series([texts[place].encode(errors="replace").decode() for place in doubtful])
        for place, language in zip(doubtful, route(series, words_of(series)), strict=True):
            verdicts[place] = language == "en"
    return verdicts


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
    rows = texts.str.contains(_OTHER_SCRIPT).arg_true()
    scripts = texts.gather(rows).str.replace_all(_FACE, " ").str.extract_all(_OTHER_SCRIPT).list.join(" ")
    for row, script in zip(rows, scripts, strict=True):
        if len(script) > 3 * english[row]:
            languages[row], _ = _second_opinion(script)

    # On what is left in doubt, the words' lead and py3langid's are added up.
    accented = texts.str.contains(r"[\p{Latin}--[A-Za-z]]").to_numpy()
    leaning = (rival_lead > 0) & (long | (strange > 0))  # "dank" and "die" lean German, but they are English words
    close = (long | accented) & (strange > 0) & (rival_lead > -_FOREIGN_LEAD)
    mostly_strange = long & (strange > 2 * english)
    short_chat = (english > 0) & ~long & ~accented  # here py3langid may only second the words
    out_of_reach = short_chat & (2 * rival_lead < _FOREIGN_LEAD)
    for row in np.flatnonzero((leaning | close | mostly_strange) & ~out_of_reach & (languages == "en")):
        language, lead = _second_opinion(texts[int(row)])
        if short_chat[row]:
            lead = min(lead, rival_lead[row])
        needed = _FOREIGN_LEAD if leaning[row] or accented[row] else _SPELLING_LEAD
        if rival_lead[row] + lead >= needed:
            words_are_surer = language == "en" or rival_lead[row] > lead
            languages[row] = rivals[row] if words_are_surer else language
    return pl.Series("language", languages.tolist(), pl.String)
