"""Fit formality weights to the ratings of Pavlick and Tetreault (2016), and score them on sentences left out."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsqr

from regdial.corpus.filters import drop_reasons
from regdial.dials import formality
from regdial.dials.annotator import Annotator
from regdial.dials.correlation import bootstrap_spearman, to_estimate
from regdial.dials.lexicon import Term
from regdial.dials.tally import Tallier, Tally
from regdial.dials.usage import CHAT, pinned_text, pinned_texts
from regdial.dials.words import classify_token, token_keys

GENRES = ("answers", "blog", "email", "news")
_EDITED = ("sotu/sotu.tar.gz", "scitldr/train.jsonl.gz", "wikitext-2/test.txt.gz")
_COMMON_WORDS = 8000  # get a weight from their use alone, rated or not
_SIGNAL_RIDGE = 0.1  # both penalties were chosen by five-fold cross-validation inside the training split
_WORD_RIDGE = 4.0
_SET_BY_RULE = {"emoji": -0.5}  # the ratings hold no emoji; this is a little more than an emoticon's fitted weight
_EDGE_QUANTILES = (0.2, 0.45, 0.72)  # of the training sentences' scores
_JOINS = (
    (r"``|''", '"'),
    (r" (n't|N'T|'(?i:s|m|d|re|ve|ll))\b", r"\1"),
    (r"(?i)\b(gon|wan) (na)\b|\b(got) (ta)\b|\b(can) (not)\b|\b(lem|gim) (me)\b", lambda m: m[0].replace(" ", "")),
    (r"(?<=[:;]) (?:- )?(?=[)(DP](?: |$))", ""),
    (r"(?<=http) : ?(?=//)|(?<=\w) @ (?=\w+\.\w)", lambda m: m[0].strip()),
    (r" (?=[.,;:!?%)](?: |$)|\.\.)|(?<=[($#]) ", ""),
)


def detokenise(sentence: str) -> str:
    """Undo the tokenisation of "did n't", which no user types and no fit should learn."""
    for pattern, joined in _JOINS:
        sentence = re.sub(pattern, joined, sentence)
    return sentence


def load_ratings() -> pl.DataFrame:
    """Read `genre`, `text`, `rating` from 0 to 1, and `held_out`: a fifth, by wording so that repeats stay together."""
    rows = []
    for genre in GENRES:
        for line in pinned_text(f"pavlick-formality/{genre}.gz").strip().split("\n"):
            rating, _, _, text = line.split("\t", 3)
            letters = re.sub("[^a-z]", "", text.lower())
            held_out = zlib.crc32(letters.encode()) % 5 == 0
            if genre in ("answers", "email"):
                text = detokenise(text)
            rows.append((genre, text, (float(rating) + 3) / 6, held_out))
    return pl.DataFrame(rows, ["genre", "text", "rating", "held_out"], orient="row")


def _word_shares(corpora: Iterable[Sequence[str]]) -> pl.DataFrame:
    """Find each word's `share` of all words, averaged over some corpora."""
    frames = []
    for files in corpora:
        texts = pinned_texts(files).str.to_lowercase()
        texts = texts.str.replace_all(r"[@#&<\[]\w+|http\S+", "").str.replace_all("’", "'")
        words = texts.str.extract_all("[a-z]+(?:'[a-z]+)?").explode().drop_nulls()
        frames.append(words.value_counts(normalize=True, name="share"))
    return pl.concat(frames).group_by("text").agg(pl.col("share").sum() / len(frames))


def word_leanings() -> dict[str, float]:
    """For common words, take the log of their frequency in edited prose over that in chat. No rating is involved."""
    edited = _word_shares([name] for name in _EDITED)
    chat = _word_shares([CHAT["2019"], CHAT["2023"][2:5]])
    both = edited.join(chat, "text", how="full", coalesce=True, suffix="_chat").fill_null(0)
    total_share = (pl.col("share") + pl.col("share_chat")).round(12)
    common = both.sort(-total_share, "text").head(_COMMON_WORDS)
    return {word: math.log((in_prose + 5e-6) / (in_chat + 5e-6)) for word, in_prose, in_chat in common.iter_rows()}


def _solve_ridge(dense: np.ndarray, by_word: sparse.coo_array, target: np.ndarray) -> np.ndarray:
    """Find ridge weights for the dense columns and then the words'. The first column is not shrunk."""
    penalty = np.r_[0, np.full(dense.shape[1] - 1, _SIGNAL_RIDGE), np.full(by_word.shape[1], _WORD_RIDGE)]
    features = sparse.hstack([dense, by_word])
    system = sparse.vstack([features, sparse.diags(np.sqrt(penalty))]).tocsr()
    padded_target = np.r_[target, np.zeros(len(penalty))]
    return lsqr(system, padded_target, atol=1e-14, btol=1e-14, iter_lim=10_000)[0]


def _choose_words(texts: pl.Series, leanings: Mapping[str, float]) -> list[str]:
    """Choose the words that get a weight: those with a leaning or in three of `texts`, and fit to ship."""
    uses = Counter(key for text in texts for key in set(token_keys(text)) if key[:1].isalpha())
    candidates = {word for word, count in uses.items() if count >= 3} | set(leanings)
    # A stretched word takes the plain one's weight.
    words = pl.Series([word for word in sorted(candidates) if not classify_token(word).runs])
    reasons = drop_reasons(words, words.str.split(" "), safety=True, profanity=True)
    return words.filter(reasons.is_null()).to_list()


def _word_matrix(tally: Tally, text_count: int, word_count: int) -> sparse.coo_array:
    """Make a row for each text and a column for each word, holding what its occurrences are worth there."""
    listed = (tally.word > 0) & (tally.word <= word_count)
    rows = tally.document[listed]
    columns = tally.word[listed] - 1
    worths = formality.occurrence_worth(tally.counts)[rows]
    return sparse.coo_array((worths, (rows, columns)), shape=(text_count, word_count))


def fit(rated: pl.DataFrame, terms: Sequence[Term], leanings: Mapping[str, float]) -> formality.Weights:
    """Fit weights for signals and words. A word starts from its leaning, and the `rated` sentences correct it."""
    words = _choose_words(rated["text"], leanings)
    (tally,) = Tallier(terms, words).of_texts(rated["text"], batch_bytes=2**40)
    by_word = _word_matrix(tally, len(rated), len(words))
    leaning = np.array([leanings.get(word, 0.0) for word in words])
    signals = {name: values for name, values in formality.signals(tally.counts).items() if name not in _SET_BY_RULE}
    genres = rated["genre"].to_dummies().to_numpy()  # takes up what raters expect of a genre, and is then dropped
    dense = np.c_[*signals.values(), by_word @ leaning, genres - genres.mean(0)]

    solution = _solve_ridge(dense, by_word, rated["rating"].to_numpy())
    signal_weights = solution[: len(signals)].round(4).tolist()
    leaning_weight = solution[len(signals)]
    corrections = solution[dense.shape[1] :]
    word_weights = np.rint((leaning_weight * leaning + corrections) * formality.WORD_UNIT).astype(int).tolist()
    weights = formality.Weights(
        dict(zip(signals, signal_weights, strict=True)) | _SET_BY_RULE,
        {word: weight for word, weight in zip(words, word_weights, strict=True) if weight},
        formality.CLASSIC.edges,
    )

    scores = Annotator(terms, weights).annotate(rated["text"])["formal_raw"].to_numpy()
    edges = np.quantile(scores, _EDGE_QUANTILES).round(2)
    return weights._replace(edges=tuple(edges.tolist()))


def agreement(annotator: Annotator, rated: pl.DataFrame) -> dict[str, Any]:
    """Find Spearman's correlation with the ratings, by genre and on average, with 95% bootstrap intervals."""
    scored = rated.with_columns(score=annotator.annotate(rated["text"])["formal_raw"])
    rng = np.random.default_rng(0)
    draws = {}
    for (genre,), group in sorted(scored.partition_by("genre", as_dict=True).items()):
        (draws[genre],) = bootstrap_spearman(group, ["score"], "rating", 500, rng)
    draws["mean"] = np.mean(list(draws.values()), axis=0)
    return {genre: np.round(to_estimate(values), 3).tolist() for genre, values in draws.items()}
