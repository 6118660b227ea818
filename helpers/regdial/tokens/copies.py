"""Rewritten copies of training documents, for the registers that real text leaves empty.

A copy is aimed at a register and then measured again, so its prefix is true even where the aim was off. The swaps know
no grammar: a copy reads worse than real text, so copies are made only for levels that real text seldom has.
"""

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, Register
from regdial.dials.words import emoji_pattern
from regdial.tokens.augmentation import FEWEST_LONG_TOKENS, MOST_LONG_TOKENS, Augmenter, excerpt

MOST_SOURCES = 1_000_000  # documents that copies are made from; rewriting is plain Python, and would take hours on all
_FLIPPED_SHARE = 0.1  # of the copies only gain or lose their emoji, which parts emoji from the era of the text
_TURNED_SHARE = 0.55  # have one dial turned up and are otherwise as they were written; the rest aim at the whole grid
# How often a dial is turned to each level above 0. Slang has most levels, and a high aim often falls short.
_TURNS = {"slang": (20, 20, 18, 26), "emoji": (), "abbrev": (3, 3, 3), "elong": (3, 3)}
_WORD_LIST_TURNS = 10  # for each level of a dial that counts the user's own words
_SCORE_TURNS = 50  # for the lowest and the highest level of a fitted dial; real text lies between them
_MOST_USES = 4  # of one document, for each kind of copy; a model would recite one that was copied often
_TRIES = 2  # copies aimed for each one kept
_SHORT = 22  # tokens; with its changes a copy then stays under the floor of 30, and within a plain sample's length
_FEWEST_TOKENS = 8  # that leave room for changes on several dials
_VERY_FORMAL = 0.72  # a raw score above this is a band of its own, as such a text stays formal after a few swaps
_FRAME = r"^(?:\s*<\|\w+\|>)+\s*|(?:\s*<\|\w+\|>)+\s*$"  # the handles before a post and the links after it


def _count_hits(source: dict, augmenter: Augmenter) -> dict[str, float]:
    """Turn the rates in an annotated row back into hits."""
    return {dial: source[f"{dial}_raw"] * max(source["tokens"], MIN_TOKENS) / 100 for dial in augmenter.rates}


def _with_texts(sources: pl.DataFrame, texts: list[str]) -> pl.DataFrame:
    return sources.with_columns(text=pl.Series(texts, dtype=pl.String))


def _draw_rows(weights: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw up to `count` rows by their weights, in a random order, and none more than `_MOST_USES` times."""
    tickets = np.flatnonzero(weights).repeat(_MOST_USES)
    arrivals = rng.exponential(1 / weights[tickets])  # the first to arrive are a weighted draw without replacement
    return rng.permutation(tickets[np.argsort(arrivals)[:count]])


def _flip_emoji(documents: pl.DataFrame, count: int, augmenter: Augmenter, rng: np.random.RandomState) -> pl.DataFrame:
    """Copy documents without their emoji, or with one if they had none."""
    sources = documents[_draw_rows(np.ones(len(documents)), count, rng)]
    texts = [augmenter.with_emoji(text, 0 if emoji_pattern().search(text) else 1) for text in sources["text"]]
    return _with_texts(sources, texts)


def _weigh_turns(augmenter: Augmenter) -> dict[Register, int]:
    """Give each register that turns one dial its weight in the draw."""
    weights = {}
    for dial, edges in augmenter.rates.items():
        for level, weight in enumerate(_TURNS.get(dial, [_WORD_LIST_TURNS] * len(edges)), 1):
            weights[Register.of({dial: level})] = weight
    for dial, ruler in augmenter.scores.items():
        for level in (0, len(ruler.edges)):
            weights[Register.of({dial: level})] = _SCORE_TURNS
    return weights


def _turn_one_dial(
    documents: pl.DataFrame, count: int, augmenter: Augmenter, rng: np.random.RandomState
) -> pl.DataFrame:
    """Copy short community texts with one dial turned up: they show the model what that dial alone does."""
    turns = _weigh_turns(augmenter)
    if not turns:
        return documents.clear()
    pool = documents.filter(pl.col("tokens").is_between(5, _SHORT), pl.col("stage") != "general")
    if "slang" in augmenter.rates:
        pool = pool.filter(slang=0)
    if pool.is_empty():
        pool = documents
    sources = pool[_draw_rows(np.ones(len(pool)), count, rng)]

    registers = list(turns)
    weights = np.array(list(turns.values()))
    drawn = rng.choice(len(registers), len(sources), p=weights / weights.sum())
    texts = [
        augmenter.towards(source["text"], registers[index], _count_hits(source, augmenter))
        for source, index in zip(sources.iter_rows(named=True), drawn, strict=True)
    ]
    return _with_texts(sources, texts).filter(pl.col("text") != sources["text"])


def _draw_sources(pool: pl.DataFrame, count: int, rng: np.random.RandomState) -> pl.DataFrame:
    """Draw documents evenly over the bands of formality, while each band lasts. Swaps only lower it."""
    bands = np.zeros(len(pool), int)
    if "formal" in pool.columns:
        very_formal = pool["formal_raw"].to_numpy() > _VERY_FORMAL
        bands = pool["formal"].to_numpy() + np.where(very_formal, 1, 0)
    return pool[_draw_rows(1 / np.bincount(bands)[bands], count, rng)]


def _copy_towards(
    pool: pl.DataFrame, aims: pl.DataFrame, long: bool, augmenter: Augmenter, rng: np.random.RandomState
) -> pl.DataFrame:
    """Copy a document of `pool` towards each of the `aims`, or towards as many as it is large enough for."""
    sources = _draw_sources(pool, len(aims), rng)
    most_tokens = MOST_LONG_TOKENS if long else _SHORT
    texts = []
    for source, aim in zip(sources.iter_rows(named=True), aims.iter_rows(named=True), strict=False):
        text = source["text"]
        hits = _count_hits(source, augmenter)
        if source["tokens"] > most_tokens:
            start = 0 if long else rng.random_sample()
            text = excerpt(text, most_tokens, start)
            hits = {}
        texts.append(augmenter.towards(text, Register.of(aim), hits | {"emoji": 0}))
    return _with_texts(sources, texts)


def _aim_at_grid(documents: pl.DataFrame, count: int, augmenter: Augmenter, rng: np.random.RandomState) -> pl.DataFrame:
    """Copy documents towards registers that are drawn evenly from the whole grid. Emoji 1 takes a long one."""
    movable = augmenter.rates | {dial: ruler.edges for dial, ruler in augmenter.scores.items()}
    aims = pl.DataFrame({dial: rng.randint(len(edges) + 1, size=count) for dial, edges in movable.items()})
    roomy = documents.filter(pl.col("tokens") >= _FEWEST_TOKENS)
    if roomy.is_empty():
        roomy = documents
    long = documents.filter(pl.col("tokens") >= FEWEST_LONG_TOKENS)
    if "emoji" not in aims.columns or long.is_empty():
        return _copy_towards(roomy, aims, False, augmenter, rng)
    short_copies = _copy_towards(roomy, aims.filter(pl.col("emoji") != 1), False, augmenter, rng)
    long_copies = _copy_towards(long, aims.filter(emoji=1), True, augmenter, rng)
    return pl.concat([short_copies, long_copies])


def _emptiest_first(aimed: pl.DataFrame, documents: pl.DataFrame, dials: tuple[str, ...]) -> pl.DataFrame:
    """Sort copies by how many documents and earlier copies their register already has."""
    real_counts = documents.group_by(dials).len("real")
    already_there = pl.col("real").fill_null(0) + pl.int_range(pl.len()).over(dials)
    joined = aimed.join(real_counts, on=dials, how="left", maintain_order="left")
    return joined.sort(already_there, maintain_order=True).drop("real")


def _collect_emoji(documents: pl.DataFrame) -> list[str]:
    """Take the first emoji from each of up to 40,000 documents."""
    texts = documents["text"].gather_every(1 + len(documents) // 40_000)
    return [match[0] for match in map(emoji_pattern().search, texts) if match]


def copies(documents: pl.DataFrame, share: float, annotator: Annotator, seed: int) -> pl.DataFrame:
    """Make up to `share` as many rewritten copies as there are annotated `documents`, in the same columns."""
    count = round(share * len(documents))
    if not count or not any(dial.rate_edges or dial.ruler for dial in annotator.dials):
        return documents.clear()
    rng = np.random.RandomState(seed)
    augmenter = Augmenter(annotator, _collect_emoji(documents), seed)
    flip_count = round(_FLIPPED_SHARE * count) if "emoji" in annotator.names else 0
    turn_count = round(_TURNED_SHARE * count)
    aim_count = count - flip_count - turn_count

    polite = documents.filter(~unsafe_rows(documents["text"], profanity=False))  # copies must not multiply the swearing
    sources = polite if len(polite) else documents
    sources = sources.with_columns(pl.col("text").str.replace_all(_FRAME, ""))

    def measure(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(annotator.annotate(frame["text"])).filter(pl.col("tokens") > 0)

    flipped = measure(_flip_emoji(sources, flip_count, augmenter, rng))
    turned = measure(_turn_one_dial(sources, turn_count, augmenter, rng))
    aimed = measure(_aim_at_grid(sources, _TRIES * aim_count, augmenter, rng))
    aimed = _emptiest_first(aimed, sources, annotator.names).head(aim_count)
    return pl.concat([flipped, turned, aimed]).with_columns(stage=pl.lit("anneal"))
