"""Rewritten copies of training documents, for the settings that real text leaves empty.

A copy is aimed at a register and then measured again, so its prefix is true even where the aim was off. The swaps know
no grammar: a copy reads worse than real text, so copies are made only for levels that real text seldom has.
"""

import math
import re
from bisect import bisect_right
from random import Random

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.corpus.packaged_data import word_lists
from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, Register
from regdial.dials.rulers import Phrases
from regdial.dials.words import emoji_pattern, token_pattern

MOST_SOURCES = 1_000_000  # documents that copies are made from; rewriting is plain Python, and would take hours on all
_FLIPPED_SHARE = 0.1  # of the copies only gain or lose their emoji, which parts emoji from the era of the text
_TURNED_SHARE = 0.55  # have one dial turned up and are otherwise as they were written; the rest aim at the whole grid
# How often a dial is turned to each level above 0. Slang has most levels, and a high aim often falls short.
_TURNS, _OWN_DIAL_TURNS = {"slang": (20, 20, 18, 26), "emoji": (), "abbrev": (3, 3, 3), "elong": (3, 3)}, 10
_SCORE_TURNS = 50  # for the lowest and the highest level of a fitted dial; real text lies between them
_ASIDES_TRIED = 8  # of a fitted dial, on one text
_TRIES = 2  # copies aimed for each one kept
LONG_TOKENS = (51, 70)  # tokens: the least that allows emoji 1, and the most that is worth spending on it
_SHORT = 22  # tokens; with its changes a copy then stays under the floor of 30, and within a plain sample's length
_SENTENCE_END = re.compile(r"(?<=[a-z]{2}[.!?]) +")
_OPENING = re.compile(  # only before words that are never names, so that they can lose their capital
    r"(?:^|(?<=[a-z]{2}[.!?] )|(?<=\|> ))(?:i|im|it|its|the|this|that|there|these|we|you|they|he|she|my|our|your"
    r"|in|if|a|why|what|how|who|when|where|not|no|just|is|are|do|did|can|all|some|people|one|now|me)\b",
    re.I,
)
_FRAME = r"^(?:\s*<\|\w+\|>)+\s*|(?:\s*<\|\w+\|>)+\s*$"  # the handles before a post and the links after it
_CLOSING = re.compile(r"(?<=[A-Za-z]{2})(?=[.!?,]+(?:\s|$)|$| ?[\U0001f300-\U0001faff])")
_LAST_LETTER = re.compile(r"(?<=[a-z]{2})[aeoyswnm](?=[.!?,]|$| [\U0001f300-\U0001faff])")
_EMOJI_PLACE = re.compile(r"(?<=[a-z]{2}[.!?])(?=\s)|$")


class Restyler:
    """Moves a text towards a register. `emoji` is the stock that a text without any of its own draws from."""

    def __init__(self, annotator: Annotator, emoji: list[str], seed: int = 0) -> None:
        self._random, self._emoji, lists = Random(seed), emoji or ["🙂"], word_lists("rewrites")
        self.rates = {dial.name: dial.rate_edges for dial in annotator.dials if dial.rate_edges}  # what it can raise

        def counted(phrases: list[str], dial: str) -> list[str]:
            found = {phrase: annotator.measure(f"ngl {phrase}") for phrase in phrases}  # "ngl" makes r and n count
            return [
                phrase
                for phrase, one in found.items()
                if any(at.dial == dial and at.start for at in one.evidence)
                and all(term.status != "dead" for term in one.terms.values())
            ]

        self._swaps, self._asides = {}, {}
        kinds = {"abbrev swaps": "abbrev", "slang swaps": "slang", "faint slang swaps": "slang", "stretched": "elong"}
        for name, dial in kinds.items():
            pairs = (entry.split("=") for entry in lists[name])
            table = {plain: usable for plain, others in pairs if (usable := counted(others.split("|"), dial))}
            words = "|".join(map(re.escape, sorted(table, key=len, reverse=True))) or "(?!)"
            self._swaps[name] = re.compile(rf"(?<![\w'’#|/-])(?:{words})(?![\w'’/-])", re.I | re.A), table
        for kind in ("abbrev", "slang", "faint slang"):
            dial = kind.split()[-1]
            self._asides[kind] = [counted(lists[f"{kind} {side}"], dial) for side in ("openers", "closers")]
        self._listed = {dial.name: list(dial.ruler.cues) for dial in annotator.dials if dial.ruler and dial.rate_edges}
        self._asides |= {name: [words, words] for name, words in self._listed.items()}
        self.scores = {dial.name: dial.ruler for dial in annotator.dials if isinstance(dial.ruler, Phrases)}

    def _opened(self, text: str, ruler: Phrases, level: int) -> str:
        """`text` after one of a fitted dial's asides, if it lacks `level` and one of those tried brings it there."""
        rest = re.sub(
            r"^(?!I\b)[A-Z][a-z']*", lambda at: low if (low := at[0].lower()) in ruler.weights else at[0], text
        )
        asides = self._random.sample(ruler.asides, min(len(ruler.asides), _ASIDES_TRIED))
        texts = [text, *(f"{aside.capitalize() if text[:1].isupper() else aside}, {rest}" for aside in asides)]
        return next((one for one in texts if bisect_right(ruler.edges, ruler.raw([one])[0]) == level), text)

    def _apply(self, text: str, edits: list[tuple[int, int, str]], count: int) -> str:
        """`text` after the first `count` edits that each bring something new at a place of their own."""
        chosen: dict[int, tuple[int, str]] = {}
        for start, end, new in edits:
            if len(chosen) < count and all(new != other for _, other in chosen.values()):
                chosen.setdefault(start, (end, new))
        for start, (end, new) in sorted(chosen.items(), reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _shuffled(self, edits: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
        return self._random.sample(edits, len(edits))

    def _swapped(self, text: str, name: str) -> list[tuple[int, int, str]]:
        pattern, table = self._swaps[name]
        found = [(at, self._random.choice(table[at[0].lower()])) for at in pattern.finditer(text)]
        return self._shuffled([(*at.span(), new.capitalize() if at[0].istitle() else new) for at, new in found])

    def _with_terms(self, text: str, kind: str, count: int) -> str:
        """Swaps count double against asides, which go only where a clause opens or closes."""
        (openers, closers), pick = self._asides[kind], self._random.choice
        edits = [(*at.span(), f" {pick(closers)}") for at in _CLOSING.finditer(text) if closers]
        for at in _OPENING.finditer(text) if openers else ():
            opener = pick(openers).capitalize() if at[0][0].isupper() else pick(openers)
            edits.append((*at.span(), f"{opener} {at[0] if at[0] == 'I' else at[0].lower()}"))
        swaps = [] if kind in self._listed else self._swapped(text, f"{kind} swaps")
        return self._apply(text, self._shuffled(2 * swaps + edits), count)

    def _stretched(self, text: str, count: int) -> str:
        endings = [(*at.span(), at[0] * self._random.randint(3, 4)) for at in _LAST_LETTER.finditer(text)]
        return self._apply(text, self._swapped(text, "stretched") + self._shuffled(endings), count)

    def with_emoji(self, text: str, count: int) -> str:
        """`text` with exactly `count` emoji, its own if it has any, each at the end of a sentence."""
        stock = emoji_pattern().findall(text) or self._random.choices(self._emoji, k=2)
        text = re.sub(r" +(?=[ .,!?])", "", emoji_pattern().sub(" ", text)).strip()
        places = [at.end() for at in _EMOJI_PLACE.finditer(text)]
        drawn = self._random.choices(places, k=count)
        for place in sorted(set(drawn), reverse=True):
            text = f"{text[:place]} {''.join(self._random.choices(stock, k=drawn.count(place)))}{text[place:]}"
        return text

    def towards(self, text: str, register: Register, hits: dict[str, float] | None = None) -> str:
        """`text` with enough added to reach each rate that `register` sets; `hits` is what it holds already."""
        tokens, wanted = len(token_pattern().findall(text)), {}
        aims = {dial: level for dial, level in register.items() if dial in self.rates}
        for dial, level in aims.items():
            edge = (0, *self.rates[dial])[level]
            wanted[dial] = math.ceil(edge * max(tokens + 2 * level, MIN_TOKENS) / 100 - (hits or {}).get(dial, 0))
        if aims.get("slang") == 1 and tokens < LONG_TOKENS[0]:  # only an ambiguous term is faint enough for so few
            text = self._with_terms(text, "faint slang", wanted.pop("slang"))
        for dial in ("slang", "abbrev", *self._listed):
            if wanted.get(dial, 0) > 0:
                text = self._with_terms(text, dial, wanted[dial])
        if wanted.get("elong", 0) > 0:
            text = self._stretched(text, wanted["elong"])
        for dial, level in register.items():
            text = self._opened(text, self.scores[dial], level) if dial in self.scores else text
        return self.with_emoji(text, wanted["emoji"]) if "emoji" in wanted else text


def excerpt(text: str, tokens: int, start: float) -> str:
    """As many whole sentences as fit in `tokens`, and at least one, from `start` (0 to 1) of the way in."""
    sentences = _SENTENCE_END.split(text[:2000])
    sentences = sentences[int(start * len(sentences)) :]
    lengths = np.cumsum([len(token_pattern().findall(sentence)) for sentence in sentences[:8]])
    return " ".join(sentences[: max(1, (lengths <= tokens).sum())])


def _hits(source: dict, rewriter: Restyler) -> dict[str, float]:
    return {dial: source[f"{dial}_raw"] * max(source["tokens"], MIN_TOKENS) / 100 for dial in rewriter.rates}


def _turned(documents: pl.DataFrame, count: int, rewriter: Restyler, random: np.random.RandomState) -> pl.DataFrame:
    """Copies of short community texts with one dial turned up: they show the model what that dial alone does."""
    turns = [
        (Register.of({dial: level}), weight)
        for dial, edges in rewriter.rates.items()
        for level, weight in enumerate(_TURNS.get(dial, [_OWN_DIAL_TURNS] * len(edges)), 1)
    ]
    for dial, ruler in rewriter.scores.items():
        turns += [(Register.of({dial: level}), _SCORE_TURNS) for level in (0, len(ruler.edges))]
    if not turns:
        return documents.clear()
    no_slang = {"slang": 0} if "slang" in rewriter.rates else {}
    suited = documents.filter(pl.col("tokens").is_between(5, _SHORT), pl.col("stage") != "general", **no_slang)
    pool, weights = suited if len(suited) else documents, np.array([weight for _, weight in turns])
    sources = pool[random.randint(len(pool), size=count)]
    rows = zip(sources.iter_rows(named=True), random.choice(len(turns), count, p=weights / weights.sum()), strict=True)
    texts = [rewriter.towards(source["text"], turns[aim][0], _hits(source, rewriter)) for source, aim in rows]
    return sources.with_columns(text=pl.Series(texts, dtype=pl.String)).filter(pl.col("text") != sources["text"])


def _aimed(documents: pl.DataFrame, count: int, rewriter: Restyler, random: np.random.RandomState) -> pl.DataFrame:
    """Copies aimed evenly at the rates. Swaps only lower formality, so their sources lean to the most formal."""
    movable = rewriter.rates | {dial: ruler.edges for dial, ruler in rewriter.scores.items()}
    aims = {dial: random.randint(len(edges) + 1, size=count) for dial, edges in movable.items()}
    tokens, formal, rows = documents["tokens"].to_numpy(), np.zeros(len(documents), int), np.zeros(count, int)
    if "formal" in documents.columns:
        formal = (documents["formal"] + (documents["formal_raw"] > 0.8)).to_numpy()
    long = (aims.get("emoji", np.zeros(count)) == 1) & (tokens >= LONG_TOKENS[0]).any()
    for chosen, fits in ((long, tokens >= LONG_TOKENS[0]), (~long, (tokens >= 8) | (tokens < 8).all())):
        if chosen.any():
            weights = fits / np.bincount(formal, fits).clip(1)[formal]
            rows[chosen] = random.choice(len(documents), chosen.sum(), p=weights / weights.sum())
    sources, texts = documents[rows], []
    for source, aim, is_long in zip(sources.iter_rows(named=True), pl.DataFrame(aims).to_dicts(), long, strict=True):
        text, most, hits = source["text"], LONG_TOKENS[1] if is_long else _SHORT, _hits(source, rewriter)
        if source["tokens"] > most:
            text, hits = excerpt(text, most, 0 if is_long else random.random_sample()), {}
        texts.append(rewriter.towards(text, Register.of(aim), hits | {"emoji": 0}))
    return sources.with_columns(text=pl.Series(texts, dtype=pl.String))


def copies(documents: pl.DataFrame, share: float, annotator: Annotator, seed: int) -> pl.DataFrame:
    """About `share` as many rewritten copies as there are annotated `documents`, in the same columns."""
    count, random = round(share * len(documents)), np.random.RandomState(seed)
    if not count or not any(dial.rate_edges or dial.ruler for dial in annotator.dials):
        return documents.clear()
    some = documents["text"].gather_every(1 + len(documents) // 40_000)
    stock = [found[0] for text in some if (found := emoji_pattern().search(text))]
    rewriter, dials = Restyler(annotator, stock, seed), annotator.names
    flips, turns = round(_FLIPPED_SHARE * count) if "emoji" in dials else 0, round(_TURNED_SHARE * count)
    polite = documents.filter(~unsafe_rows(documents["text"], profanity=False))  # copies must not multiply the swearing
    documents = (polite if len(polite) else documents).with_columns(pl.col("text").str.replace_all(_FRAME, ""))
    rest = count - flips - turns

    def measured(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(annotator.annotate(frame["text"])).filter(pl.col("tokens") > 0)

    flipped = documents[random.randint(len(documents), size=flips)]
    texts = [rewriter.with_emoji(text, 0 if emoji_pattern().search(text) else 1) for text in flipped["text"]]
    flipped = measured(flipped.with_columns(text=pl.Series(texts, dtype=pl.String)))
    turned = measured(_turned(documents, turns, rewriter, random))
    aimed = measured(_aimed(documents, _TRIES * rest, rewriter, random))
    # Fill the emptiest settings first, as water would: a copy's depth is how many documents its setting has before it.
    real = documents.group_by(dials).len("real")
    depth = pl.col("real").fill_null(0) + pl.int_range(pl.len()).over(dials)
    aimed = aimed.join(real, on=dials, how="left", maintain_order="left").sort(depth, maintain_order=True)
    return pl.concat([flipped, turned, aimed.drop("real").head(rest)]).with_columns(stage=pl.lit("anneal"))
