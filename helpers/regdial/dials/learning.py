"""Make a dial of your own from scored texts or from words, and say how far it can be trusted.

A score is fitted by ridge regression on phrases. It sees wording and not meaning, so it also learns the topics that go
with high and low scores in its data.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsqr

from regdial.corpus.filters import unsafe_rows
from regdial.corpus.scrubbing import scrub
from regdial.dials.dial import Dial, Level, check_name
from regdial.dials.register import MIN_TOKENS, MOST_LEVELS
from regdial.dials.rulers import GAP, OPENING, Phrases, WordList, phrases_of
from regdial.dials.words import token_pattern
from regdial.errors import UserError

FEWEST_TEXTS, ENOUGH_TEXTS = 20, 300
MOST_TEXTS, MOST_CHARS = 50_000, 10_000_000  # beyond these, a sample is used
_MOST_PHRASES = 3000
_PENALTIES = (0.25, 1.0, 2.5, 8.0)
# How freely a phrase's weight may grow, by its number of words. These and the constants of `_ridge` were chosen by
# cross-validation on the training part of the politeness ratings.
_FREEDOM, _GAP_FREEDOM = (1.0, 0.7, 0.5), 0.5
HIDDEN_NAME = "<name>"  # where a speaker was named: no phrase holds it, and no example
_PLACEHOLDER = re.compile(r"<[a-z]+>|\[[A-Z]+\]")  # other people's, such as <url>, which no user types
_ASIDE = re.compile(r"(?:^|(?<=[.!?] ))([A-Za-z]{2,}(?: [a-z]+){0,2})[,.!] ")
_MOST_ASIDES = 10  # for each direction
_EXAMPLES, _EXAMPLE_CHARS = 3, 90

Estimate = tuple[float, float, float]  # a figure and its 95% interval


@dataclass(frozen=True)
class Fit:
    """A dial with the case for it. Without scores there is no `agreement`."""

    dial: Dial
    texts: int
    shares: list[float]  # of the texts, at each level
    examples: list[list[str]]  # of each level
    raising: list[tuple[str, float]]  # the phrases that move it most in these texts, with their weights or uses
    lowering: list[tuple[str, float]]
    warnings: list[str]
    held_out: pl.DataFrame | None = None  # `text`, `score`, and the `raw` value under a ruler that never saw them
    agreement: Estimate | None = None  # Spearman's correlation of those two
    by_length: Estimate | None = None  # what length alone reaches, in whichever direction suits it


def _spearman(first: np.ndarray, second: np.ndarray) -> float:
    """0 where either does not vary."""
    frame = pl.DataFrame({"a": first, "b": second})
    return float(np.nan_to_num(frame.select(pl.corr("a", "b", method="spearman")).item() or 0))


def _compared(held_out: pl.DataFrame) -> tuple[Estimate, Estimate, Estimate]:
    """The agreement of the ruler, that of length, and the ruler's lead, over the same bootstrap resamples."""
    count, draws = len(held_out), 1000 if len(held_out) < 2000 else 200
    lengths = np.array([len(token_pattern().findall(text)) for text in held_out["text"]])
    lengths *= -1 if _spearman(lengths, held_out["score"].to_numpy()) < 0 else 1
    rows = np.r_[:count, np.random.default_rng(0).integers(count, size=draws * count)]  # itself, then resamples
    resampled = held_out.select("score", "raw", length=lengths)[rows].with_columns(draw=np.arange(len(rows)) // count)
    both = (pl.corr(name, "score", method="spearman").fill_nan(0).fill_null(0) for name in ("raw", "length"))
    _, own, length = resampled.group_by("draw").agg(both).sort("draw").to_numpy().T

    def estimate(values: np.ndarray) -> Estimate:
        low, high = np.quantile(values[1:], (0.025, 0.975)).tolist()
        return float(values[0]), low, high

    return estimate(own), estimate(length), estimate(own - length)


def _judged(fit: Fit, held_out: pl.DataFrame) -> Fit:
    agreement, by_length, lead = _compared(held_out)
    warnings = list(fit.warnings)
    if fit.texts < ENOUGH_TEXTS:
        warnings.append(f"{fit.texts} texts are too few to trust the dial or its figure; give {ENOUGH_TEXTS} or more.")
    if lead[1] <= 0:
        cause = "is no better than length" if agreement[1] > 0 else "is no better than length, or even than chance,"
        warnings.append(f"The dial {cause} on these texts; give more, or scores that depend on the wording.")
    return replace(fit, warnings=warnings, held_out=held_out, agreement=agreement, by_length=by_length)


def _distinct(texts: Sequence[str], scores: Sequence[float]) -> pl.DataFrame:
    """Each text once with its mean score, in an order and with a `part` of five that depend on its words alone."""
    if len(texts) != len(scores):
        raise UserError(f"there are {len(texts):,} texts and {len(scores):,} scores; give one score for each text.")
    try:
        rated = pl.DataFrame({"text": list(texts), "score": np.array(scores, float)}, {"text": str, "score": float})
    except (TypeError, ValueError):
        raise UserError("a dial is fitted to texts and numbers; convert the other values, or leave them out.") from None
    rated = rated.filter(pl.col("score").is_finite(), pl.col("text").str.strip_chars() != "")
    rated = rated.group_by("text").agg(pl.col("score").sort().mean())
    wording = [zlib.crc32((re.sub(r"\W", "", text.lower()) or text).encode()) for text in rated["text"]]
    rated = rated.with_columns(wording=pl.Series(wording, dtype=pl.Int64)).sort("wording", "text")
    return rated.with_columns(part=pl.col("wording") % 5)  # so near repeats never lie on both sides of the split


def _table(texts: Sequence[str]) -> tuple[sparse.csr_array, list[str]]:
    """A row for each text and a column for each phrase that two texts have, holding its worth there."""
    places: dict[str, int] = {}
    columns, worths = [], []
    for some, worth in (phrases_of(_PLACEHOLDER.sub(" ", text)) for text in texts):
        columns.append(np.array([places.setdefault(phrase, len(places)) for phrase in some], np.int32))
        worths.append(worth)
    sizes, flat = list(map(len, columns)), np.concatenate(columns)
    table = sparse.csr_array((np.repeat(worths, sizes), flat, np.r_[0, np.cumsum(sizes)]), (len(texts), len(places)))
    uses = np.bincount(flat, minlength=len(places))
    shared = sorted(phrase for phrase, place in places.items() if uses[place] >= 2)
    return table[:, [places[phrase] for phrase in shared]].sorted_indices(), shared


def _ridge(
    table: sparse.csr_array, scores: np.ndarray, freedom: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Weights and a base. A phrase whose texts lean one way is shrunk less, and only the weightiest are kept."""
    has, centred = (table > 0).astype(float), (scores - scores.mean()) / (scores.std() or 1)
    uses = has.sum(0)
    leaning = (np.abs(has.T @ centred) / (uses + 10) + 0.05) ** 0.75 * (uses >= 2)
    scale = freedom * leaning / (np.sqrt((leaning**2 @ uses) / max(uses.sum(), 1)) or 1)
    system = sparse.hstack(
        [table * scale, np.full((len(scores), 1), 5.0)]
    ).tocsr()  # large, so the base is hardly shrunk
    weights = lsqr(system, scores - scores.mean(), damp=penalty**0.5, atol=1e-5, btol=1e-5)[0][:-1] * scale
    weights[np.argsort(-np.abs(weights) * np.sqrt(uses), kind="stable")[_MOST_PHRASES:]] = 0
    return weights, float((scores - table @ weights).mean())


def _edges(values: np.ndarray, levels: int) -> list[float]:
    """Edges halfway between the means of the levels (Lloyd's method), so that a skewed score keeps a rare top level."""
    low, high = np.quantile(values, (0.02, 0.98))
    edges = np.linspace(low, high, levels + 1)[1:-1]
    for _ in range(50):
        level = edges.searchsorted(values, side="right")
        if len(np.unique(level)) < levels:
            break
        means = np.bincount(level, values) / np.bincount(level)
        edges = (means[1:] + means[:-1]) / 2
    rounded = edges.round(3)
    return (rounded if np.diff([0, *rounded, 1]).min() > 0 else np.linspace(0, 1, levels + 1)[1:-1].round(3)).tolist()


def _fitted(rated: pl.DataFrame, levels: int) -> tuple[Phrases, np.ndarray, dict[str, float]]:
    """The ruler from all texts; each text's value without its part of five; and each phrase's sway in these texts."""
    table, phrases = _table(rated["text"].to_list())
    scores, part = rated["score"].to_numpy(), rated["part"].to_numpy()
    freedom = np.array([_GAP_FREEDOM if GAP in phrase else _FREEDOM[phrase.count(" ")] for phrase in phrases])

    def unseen(rows: np.ndarray, folds: np.ndarray, penalty: float) -> np.ndarray:
        values = np.zeros(len(rows))
        for fold in np.unique(folds):
            seen, left = rows[folds != fold], folds == fold
            weights, base = _ridge(table[seen], scores[seen], freedom, penalty)
            values[left] = table[rows[left]] @ weights + base
        return values

    training = np.flatnonzero(part > 0)  # the held-out part has no say in the penalty either
    if not phrases or len(np.unique(part[training])) < 2 or len(training) == len(part):
        raise UserError("these texts share too few words, or are near repeats; give more texts, and more varied ones.")
    penalty = min(_PENALTIES, key=lambda one: np.square(unseen(training, part[training], one) - scores[training]).sum())
    values = unseen(np.arange(len(part)), part, penalty)
    weights, base = _ridge(table, scores, freedom, penalty)
    low, high = np.quantile(values, (0.005, 0.995))  # these become 0.05 and 0.95
    stretch = 0.9 / max(high - low, 1e-9 * scores.std())
    values, weights = (values - low) * stretch + 0.05, (weights * stretch).round(4)
    kept = {phrases[at]: weights[at].item() for at in np.argsort(-np.abs(weights), kind="stable") if weights[at]}
    if not kept:
        raise UserError("no wording goes with these scores; give more texts.")
    ruler = Phrases(round(float((base - low) * stretch + 0.05), 4), _edges(values.clip(0, 1), levels), kept)
    return ruler, values, dict(zip(phrases, weights * (table > 0).sum(0) ** 0.25, strict=True))


def _asides(ruler: Phrases, texts: pl.Series) -> list[str]:
    """Up to three words that open a sentence and stand by themselves, in several texts, and that move the dial."""
    uses = Counter(found for text in texts for found in {one.lower() for one in _ASIDE.findall(text)})
    pulls = {aside: ruler.pull([OPENING, *aside.split(), ","]) for aside, count in uses.items() if count >= 2}
    ranked = pl.Series(sorted(pulls, key=lambda aside: (-abs(pulls[aside]), aside)), dtype=pl.String)
    clean = ranked.filter(~unsafe_rows(ranked, profanity=False))
    return [one for sign in (1, -1) for one in [one for one in clean if sign * pulls[one] >= 0.25][:_MOST_ASIDES]]


def _described(dial: Dial, rated: pl.DataFrame) -> tuple[Dial, list[float], list[list[str]]]:
    """The dial with an example for each level, the share of the texts at each, and a few more examples.

    An example is short, clean and without personal details, and has a score that is usual for its level.
    """
    assert dial.ruler
    ruler, edges = dial.ruler, np.array(dial.ruler.edges)
    rated = rated.with_columns(level=edges.searchsorted(ruler.raw(rated["text"]), side="right"))
    shares = (np.bincount(rated["level"], minlength=dial.levels) / max(len(rated), 1)).tolist()
    rank, text = (pl.col("score").rank("dense") - 0.5) / pl.col("score").n_unique(), pl.col("text")
    odd = (rank - (pl.col("level") + 0.5) / dial.levels).abs() + (text.str.len_chars() / _EXAMPLE_CHARS).clip(1)
    odd += text.str.contains(r"[<>\[\]{}@#|\n]|\d{3}|://") + 0.2 * text.str.count_matches(r"[a-z,] [A-Z][a-z]")
    anonymous = rated.filter(~text.str.contains(HIDDEN_NAME, literal=True))
    some = anonymous.sort(odd, maintain_order=True).group_by("level", maintain_order=True).head(40)
    some = some.filter(~unsafe_rows(some["text"]), scrub(some["text"]) == some["text"], text.str.len_chars() <= 400)
    some = some.sort(pl.lit(unsafe_rows(some["text"], profanity=False)), maintain_order=True)  # swearing comes last
    examples = [some.filter(level=level)["text"].head(_EXAMPLES).to_list() for level in range(dial.levels)]
    guide = [Level(word, "".join(texts[:1])) for (word, _), texts in zip(dial.guide, examples, strict=True)]
    return replace(dial, described=tuple(guide)), shares, examples


def _check(name: str, levels: int) -> None:
    check_name(name)
    if not 2 <= levels <= MOST_LEVELS:
        raise UserError(f"a dial cannot have {levels} levels; choose 2 to {MOST_LEVELS}.")


def fit_scores(name: str, texts: Sequence[str], scores: Sequence[float], levels: int = 4) -> Fit:
    """A dial that rises with `scores`. A fifth of the texts are held out to judge it; the dial then learns from all."""
    _check(name, levels)
    everything, warnings = _distinct(texts, scores), []
    rated = everything.head(MOST_TEXTS).filter(pl.col("text").str.len_chars().cum_sum() <= MOST_CHARS)
    if len(rated) < len(everything):
        warnings.append(f"A random {len(rated):,} of the {len(everything):,} texts were used, to bound the time.")
    if len(rated) < FEWEST_TEXTS:
        cure = f"give at least {FEWEST_TEXTS}, and better {ENOUGH_TEXTS} or more"
        raise UserError(f"{len(rated)} distinct texts with a score are too few to fit a dial; {cure}.")
    if rated["score"].n_unique() < 2:
        raise UserError("every text has the same score; give both low and high ones.")
    if (rarer := len(rated) - rated["score"].value_counts()["count"].to_numpy().max()) < 30 < len(rated) / 2:
        warnings.append(
            f"All but {rarer} texts have the same score, which is too few to learn from; add more of those."
        )
    bounds = np.quantile(rated["score"], (0.01, 0.99), method="nearest")  # one mistyped score must not set the scale
    tamed = rated.with_columns(pl.col("score").clip(*bounds)) if bounds[0] < bounds[1] else rated
    ruler, unseen, sway = _fitted(tamed, levels)
    ruler = replace(ruler, asides=_asides(ruler, rated["text"]))
    dial, shares, examples = _described(Dial(name, levels, ruler), rated)
    ranked = [(phrase, ruler.weights[phrase]) for phrase in sorted(ruler.weights, key=sway.__getitem__)]
    raising, lowering = [one for one in ranked[::-1] if one[1] > 0], [one for one in ranked if one[1] < 0]
    fit = Fit(dial, len(rated), shares, examples, raising[:12], lowering[:12], warnings)
    return _judged(fit, rated.with_columns(raw=unseen).filter(part=0).select("text", "score", "raw"))


def fit_words(
    name: str, words: Sequence[str], texts: Sequence[str] = (), scores: Sequence[float] = (), levels: int = 4
) -> Fit:
    """A dial that counts `words`: each one in a short text is a level. Texts show it at work; scores judge it."""
    _check(name, levels)
    edges = [float(100 * hits // MIN_TOKENS - 1) for hits in range(1, levels)]
    ruler = WordList(list({word.lower(): word for word in words}.values()), edges)
    rated = _distinct(texts, scores if len(scores) else [0.0] * len(texts)).head(MOST_TEXTS)
    dial, shares, examples = _described(Dial(name, levels, ruler), rated)
    names, counts = ["none", "a little", "some", "plenty", "heavy"], [f"{hits} or more" for hits in range(5, levels)]
    bare = [", ".join(islice(cycle(ruler.words), level)) for level in range(levels)]
    guide = zip((names + counts)[:levels] if levels > 2 else ("none", "some"), dial.guide, bare, strict=True)
    dial = replace(dial, described=tuple(Level(word, level.example or other) for word, level, other in guide))
    uses: Counter[str] = Counter()
    for tokens in map(token_pattern().findall, rated["text"].head(5000)):
        uses.update(" ".join(tokens[first:after]).lower() for first, after, _ in ruler.evidence(tokens))
    warnings = []
    if len(rated) and shares[0] > 0.99:
        warnings.append("Under 1% of these texts reach level 1, so a model could hardly learn it; list more words.")
    fit = Fit(dial, len(rated), shares, examples, list(uses.most_common(12)), [], warnings)
    if len(scores) and len(rated) > 1:  # nothing was fitted, so every text counts as held out
        return _judged(fit, rated.select("text", "score", raw=ruler.raw(rated["text"])))
    return fit
