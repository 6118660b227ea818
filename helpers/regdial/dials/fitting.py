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
from regdial.dials.lexicon import Term
from regdial.dials.tally import Tallier
from regdial.dials.usage import CHAT, pinned_text, pinned_texts
from regdial.dials.words import classify_token, token_keys

GENRES = ("answers", "blog", "email", "news")
_EDITED = ("sotu/sotu.tar.gz", "scitldr/train.jsonl.gz", "wikitext-2/test.txt.gz")
_COMMON_WORDS = 8000  # get a weight from their use alone, rated or not
_SIGNAL_RIDGE, _WORD_RIDGE = 0.1, 4.0  # chosen by five-fold cross-validation inside the training split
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


def as_typed(sentence: str) -> str:
    """Undo the tokenisation of "did n't", which no user types and no fit should learn."""
    for pattern, joined in _JOINS:
        sentence = re.sub(pattern, joined, sentence)
    return sentence


def load_ratings() -> pl.DataFrame:
    """`genre`, `text`, `rating` from 0 to 1, and `held_out`: a fifth, by wording so that repeats stay together."""
    rows = []
    for genre in GENRES:
        for line in pinned_text(f"pavlick-formality/{genre}.gz").strip().split("\n"):
            rating, _, _, text = line.split("\t", 3)
            held_out = zlib.crc32(re.sub("[^a-z]", "", text.lower()).encode()) % 5 == 0
            text = as_typed(text) if genre in ("answers", "email") else text
            rows.append((genre, text, (float(rating) + 3) / 6, held_out))
    return pl.DataFrame(rows, ["genre", "text", "rating", "held_out"], orient="row")


def word_leanings() -> dict[str, float]:
    """For common words, the log of their frequency in edited prose over that in chat. No rating is involved."""

    def shares(corpora: Iterable[Sequence[str]]) -> pl.DataFrame:
        frames = []
        for files in corpora:
            text = pinned_texts(files).str.to_lowercase().str.replace_all(r"[@#&<\[]\w+|http\S+", "")
            words = text.str.replace_all("’", "'").str.extract_all("[a-z]+(?:'[a-z]+)?").explode().drop_nulls()
            frames.append(words.value_counts(normalize=True, name="share"))
        return pl.concat(frames).group_by("text").agg(pl.col("share").sum() / len(frames))

    edited, chat = shares([name] for name in _EDITED), shares([CHAT["2019"], CHAT["2023"][2:5]])
    both = edited.join(chat, "text", how="full", coalesce=True, suffix="_chat").fill_null(0)
    common = both.sort(-(pl.col("share") + pl.col("share_chat")).round(12), "text").head(_COMMON_WORDS)
    return {word: math.log((prose + 5e-6) / (said + 5e-6)) for word, prose, said in common.iter_rows()}


def _ridge(dense: np.ndarray, by_word: sparse.coo_array, target: np.ndarray) -> np.ndarray:
    """Ridge weights for the dense columns and then the words'. The first column is not shrunk."""
    penalty = np.r_[0, np.full(dense.shape[1] - 1, _SIGNAL_RIDGE), np.full(by_word.shape[1], _WORD_RIDGE)]
    system = sparse.vstack([sparse.hstack([dense, by_word]), sparse.diags(np.sqrt(penalty))]).tocsr()
    return lsqr(system, np.r_[target, np.zeros(len(penalty))], atol=1e-14, btol=1e-14, iter_lim=10_000)[0]


def fit(rated: pl.DataFrame, terms: Sequence[Term], leanings: Mapping[str, float]) -> formality.Weights:
    """Weights for signals and words. A word starts from its leaning, and the `rated` sentences correct it."""
    uses = Counter(key for text in rated["text"] for key in set(token_keys(text)) if key[:1].isalpha())
    seen = pl.Series(sorted({word for word, count in uses.items() if count >= 3} | set(leanings)))
    seen = seen.filter(
        [not classify_token(word).runs for word in seen]
    )  # a stretched word takes the plain one's weight
    words = seen.filter(drop_reasons(seen, seen.str.split(" "), safety=True, profanity=True).is_null()).to_list()
    (tally,) = Tallier(terms, words).of_texts(rated["text"], batch_bytes=2**40)
    listed = (tally.word > 0) & (tally.word <= len(words))
    row, column = tally.document[listed], tally.word[listed] - 1
    worth = sparse.coo_array((formality.scale(tally.counts)[row], (row, column)), shape=(len(rated), len(words)))
    leaning = np.array([leanings.get(word, 0.0) for word in words])
    signals = {name: values for name, values in formality.signals(tally.counts).items() if name not in _SET_BY_RULE}
    genres = rated["genre"].to_dummies().to_numpy()  # takes up what raters expect of a genre, and is then dropped
    dense = np.c_[*signals.values(), worth @ leaning, genres - genres.mean(0)]
    fitted = _ridge(dense, worth, rated["rating"].to_numpy())
    by_word = fitted[len(signals)] * leaning + fitted[dense.shape[1] :]
    whole = np.rint(by_word * formality.WORD_UNIT).astype(int).tolist()
    weights = formality.Weights(
        dict(zip(signals, fitted.round(4).tolist(), strict=False)) | _SET_BY_RULE,
        {word: weight for word, weight in zip(words, whole, strict=True) if weight},
        formality.CLASSIC.edges,
    )
    scores = Annotator(terms, weights).annotate(rated["text"])["formal_raw"].to_numpy()
    return weights._replace(edges=tuple(np.quantile(scores, _EDGE_QUANTILES).round(2).tolist()))


def agreement(annotator: Annotator, rated: pl.DataFrame) -> dict[str, Any]:
    """Spearman's correlation with the ratings, by genre and on average, with 95% bootstrap intervals."""
    scored = rated.with_columns(score=annotator.annotate(rated["text"])["formal_raw"])
    random, draws = np.random.default_rng(0), {}
    for (genre,), group in sorted(scored.partition_by("genre", as_dict=True).items()):
        rows = np.r_[: len(group), random.integers(len(group), size=500 * len(group))]  # itself, then resamples
        resampled = group["score", "rating"][rows].with_columns(draw=np.arange(len(rows)) // len(group))
        by_draw = resampled.group_by("draw").agg(pl.corr("score", "rating", method="spearman")).sort("draw")
        draws[genre] = by_draw["score"].to_numpy()
    draws["mean"] = np.mean(list(draws.values()), axis=0)
    figures = {genre: np.r_[values[0], np.quantile(values[1:], (0.025, 0.975))] for genre, values in draws.items()}
    return {genre: three.round(3).tolist() for genre, three in figures.items()}
