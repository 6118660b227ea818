"""Make a dial of your own from scored texts or from words, and say how far it can be trusted."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.corpus.scrubbing import scrub
from regdial.dials.correlation import Estimate, bootstrap_spearman, spearman, to_estimate
from regdial.dials.dial import Dial, Level, check_name
from regdial.dials.register import MIN_TOKENS, MOST_LEVELS
from regdial.dials.regression import fit_phrases
from regdial.dials.rulers import OPENING, Phrases, Ruler, WordList
from regdial.dials.words import token_pattern
from regdial.errors import UserError, printable

FEWEST_TEXTS = 20
ENOUGH_TEXTS = 300
MOST_TEXTS = 50_000  # beyond this many texts or characters, a sample is used
MOST_CHARS = 10_000_000

HIDDEN_NAME = "<name>"  # where a speaker was named: no phrase holds it, and no example
_ASIDE = re.compile(r"(?:^|(?<=[.!?] ))([A-Za-z]{2,}(?: [a-z]+){0,2})[,.!] ")
_MOST_ASIDES = 10  # for each direction
_EXAMPLES = 3  # of each level
_EXAMPLE_CHARS = 90  # a longer text makes a worse example
_REPORTED_PHRASES = 12  # for each direction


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


def _check_request(name: str, levels: int) -> None:
    check_name(name)
    if not 2 <= levels <= MOST_LEVELS:
        raise UserError(f"a dial cannot have {levels} levels; choose 2 to {MOST_LEVELS}.")


def _hash_wording(text: str) -> int:
    letters = re.sub(r"\W", "", text.lower())
    return zlib.crc32((letters or text).encode())


def _merge_repeats(texts: Sequence[str], scores: Sequence[float]) -> pl.DataFrame:
    """List each text once with its mean score, in an order and with a `part` of five that depend on its words alone."""
    if len(texts) != len(scores):
        raise UserError(f"there are {len(texts):,} texts and {len(scores):,} scores; give one score for each text.")
    try:
        rated = pl.DataFrame({"text": list(texts), "score": np.array(scores, float)}, {"text": str, "score": float})
    except (TypeError, ValueError):
        raise UserError("a dial is fitted to texts and numbers; convert the other values, or leave them out.") from None
    rated = rated.filter(pl.col("score").is_finite(), pl.col("text").str.strip_chars() != "")
    rated = rated.group_by("text").agg(pl.col("score").sort().mean())
    wording = pl.Series([_hash_wording(text) for text in rated["text"]], dtype=pl.Int64)
    rated = rated.with_columns(wording=wording).sort("wording", "text")
    return rated.with_columns(part=pl.col("wording") % 5)  # so near repeats never lie on both sides of the split


def _check_scores(rated: pl.DataFrame) -> list[str]:
    """Refuse scores that nothing can be learned from, and return warnings about those that teach little."""
    if len(rated) < FEWEST_TEXTS:
        cure = f"give at least {FEWEST_TEXTS}, and better {ENOUGH_TEXTS} or more"
        raise UserError(f"{len(rated)} distinct texts with a score are too few to fit a dial; {cure}.")
    if rated["score"].n_unique() < 2:
        raise UserError("every text has the same score; give both low and high ones.")
    commonest = rated["score"].unique_counts().to_numpy().max()
    others = len(rated) - commonest
    if others < 30 and len(rated) > 60:
        return [f"All but {others} texts have the same score, which is too few to learn from; add more of those."]
    return []


def _clip_outliers(rated: pl.DataFrame) -> pl.DataFrame:
    """Keep one mistyped score from setting the scale."""
    low, high = np.quantile(rated["score"], (0.01, 0.99), method="nearest")
    return rated.with_columns(pl.col("score").clip(low, high)) if low < high else rated


def _find_asides(ruler: Phrases, texts: pl.Series) -> list[str]:
    """Find up to three words that open a sentence and stand by themselves, in several texts, and move the dial."""
    uses: Counter[str] = Counter()
    for text in texts:
        uses.update({aside.lower() for aside in _ASIDE.findall(text)})
    repeated = [aside for aside, count in uses.items() if count >= 2]
    added = {aside: ruler.levels_added([OPENING, *aside.split(), ","]) for aside in repeated}
    ranked = pl.Series(sorted(added, key=lambda aside: (-abs(added[aside]), aside)), dtype=pl.String)
    safe = ranked.filter(~unsafe_rows(ranked, profanity=False))
    raising = [aside for aside in safe if added[aside] >= 0.25]
    lowering = [aside for aside in safe if added[aside] <= -0.25]
    return raising[:_MOST_ASIDES] + lowering[:_MOST_ASIDES]


def _example_penalty(levels: int) -> pl.Expr:
    """Score how badly each row would serve as an example of its level."""
    text = pl.col("text")
    score_rank = (pl.col("score").rank("dense") - 0.5) / pl.col("score").n_unique()
    unusual_score = (score_rank - (pl.col("level") + 0.5) / levels).abs()
    length = (text.str.len_chars() / _EXAMPLE_CHARS).clip(1)
    markup = text.str.contains(r"[<>\[\]{}@#|\n]|\d{3}|://").cast(pl.Float64)
    proper_names = 0.2 * text.str.count_matches(r"[a-z,] [A-Z][a-z]")
    return (unusual_score + length) + (markup + proper_names)


def _choose_examples(measured: pl.DataFrame, levels: int) -> list[list[str]]:
    """Choose for each level a few texts that are short, clean, without personal details, and usual in their score."""
    text = pl.col("text")
    anonymous = measured.filter(~text.str.contains(HIDDEN_NAME, literal=True))
    best_first = anonymous.sort(_example_penalty(levels), maintain_order=True)
    best = best_first.group_by("level", maintain_order=True).head(40)
    best = best.filter(~unsafe_rows(best["text"]), scrub(best["text"]) == best["text"], text.str.len_chars() <= 400)
    swears = unsafe_rows(best["text"], profanity=False)
    best = best.sort(pl.lit(swears), maintain_order=True)
    return [best.filter(level=level)["text"].head(_EXAMPLES).to_list() for level in range(levels)]


def _describe_levels(ruler: Ruler, rated: pl.DataFrame) -> tuple[list[float], list[list[str]]]:
    """Return the share of the texts at each level, and examples of each."""
    levels = len(ruler.edges) + 1
    measured = rated.with_columns(level=np.searchsorted(ruler.edges, ruler.raw(rated["text"]), side="right"))
    shares = np.bincount(measured["level"], minlength=levels) / max(len(rated), 1)
    return shares.tolist(), _choose_examples(measured, levels)


def _add_agreement(fit: Fit, held_out: pl.DataFrame) -> Fit:
    """Judge the dial against the held-out scores, beside what the texts' length alone reaches."""
    lengths = pl.Series([len(token_pattern().findall(text)) for text in held_out["text"]])
    frame = held_out.with_columns(length=lengths)
    if frame.select(spearman("length", "score")).item() < 0:
        frame = frame.with_columns(-pl.col("length"))
    draws = 1000 if len(frame) < 2000 else 200
    of_ruler, of_length = bootstrap_spearman(frame, ["raw", "length"], "score", draws, np.random.default_rng(0))
    _, least_agreement, _ = to_estimate(of_ruler)
    _, least_lead, _ = to_estimate(of_ruler - of_length)

    warnings = list(fit.warnings)
    if fit.texts < ENOUGH_TEXTS:
        warnings.append(f"{fit.texts} texts are too few to trust the dial or its figure; give {ENOUGH_TEXTS} or more.")
    if least_lead <= 0:
        rival = "length" if least_agreement > 0 else "length, or even than chance,"
        cure = "give more, or scores that depend on the wording"
        warnings.append(f"The dial is no better than {rival} on these texts; {cure}.")
    return replace(
        fit, warnings=warnings, held_out=held_out, agreement=to_estimate(of_ruler), by_length=to_estimate(of_length)
    )


def fit_scores(name: str, texts: Sequence[str], scores: Sequence[float], levels: int = 4) -> Fit:
    """Fit a dial that rises with `scores`. A fifth of the texts are held out to judge it; it then learns from all."""
    _check_request(name, levels)
    everything = _merge_repeats(texts, scores)
    rated = everything.head(MOST_TEXTS).filter(pl.col("text").str.len_chars().cum_sum() <= MOST_CHARS)
    warnings = []
    if len(rated) < len(everything):
        warnings.append(f"A random {len(rated):,} of the {len(everything):,} texts were used, to bound the time.")
    warnings += _check_scores(rated)

    ruler, unseen_values, influence = fit_phrases(_clip_outliers(rated), levels)
    ruler = replace(ruler, asides=_find_asides(ruler, rated["text"]))
    shares, examples = _describe_levels(ruler, rated)
    guide = [
        Level(level.word, some[0] if some else "")
        for level, some in zip(Dial(name, levels, ruler).guide, examples, strict=True)
    ]
    dial = Dial(name, levels, ruler, tuple(guide))

    ranked = sorted(ruler.weights.items(), key=lambda item: influence[item[0]])
    raising = [(phrase, weight) for phrase, weight in reversed(ranked) if weight > 0][:_REPORTED_PHRASES]
    lowering = [(phrase, weight) for phrase, weight in ranked if weight < 0][:_REPORTED_PHRASES]
    fit = Fit(dial, len(rated), shares, examples, raising, lowering, warnings)
    held_out = rated.with_columns(raw=unseen_values).filter(part=0)
    return _add_agreement(fit, held_out.select("text", "score", "raw"))


def _word_list_guide(ruler: WordList, examples: list[list[str]]) -> tuple[Level, ...]:
    """Name each level. One that no text reached is shown by as many of the listed words."""
    levels = len(examples)
    if levels == 2:
        names = ["none", "some"]
    else:
        names = ["none", "a little", "some", "plenty", "heavy", *(f"{hits} or more" for hits in range(5, levels))]
    guide = []
    for level, texts in enumerate(examples):
        example = printable(texts[0]) if texts else ""
        bare_words = ", ".join(islice(cycle(ruler.words), level))
        guide.append(Level(names[level], example or bare_words))
    return tuple(guide)


def _count_listed_words(ruler: WordList, texts: pl.Series) -> Counter[str]:
    uses: Counter[str] = Counter()
    for tokens in map(token_pattern().findall, texts):
        uses.update(" ".join(tokens[first:after]).lower() for first, after, _ in ruler.evidence(tokens))
    return uses


def fit_words(
    name: str, words: Sequence[str], texts: Sequence[str] = (), scores: Sequence[float] = (), levels: int = 4
) -> Fit:
    """Make a dial that counts `words`: each one in a short text is a level. Texts show it at work; scores judge it."""
    _check_request(name, levels)
    edges = [float(100 * hits // MIN_TOKENS - 1) for hits in range(1, levels)]
    distinct_words = {word.lower(): word for word in words}
    ruler = WordList(list(distinct_words.values()), edges)
    has_scores = len(scores) > 0
    rated = _merge_repeats(texts, scores if has_scores else [0.0] * len(texts)).head(MOST_TEXTS)
    shares, examples = _describe_levels(ruler, rated)
    dial = Dial(name, levels, ruler, _word_list_guide(ruler, examples))

    warnings = []
    if len(rated) and shares[0] > 0.99:
        warnings.append("Under 1% of these texts reach level 1, so a model could hardly learn it; list more words.")
    commonest = _count_listed_words(ruler, rated["text"].head(5000)).most_common(_REPORTED_PHRASES)
    fit = Fit(dial, len(rated), shares, examples, list(commonest), [], warnings)
    if has_scores and len(rated) > 1:  # nothing was fitted, so every text counts as held out
        return _add_agreement(fit, rated.select("text", "score", raw=ruler.raw(rated["text"])))
    return fit
