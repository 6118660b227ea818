"""Count the habits that make a voice. Only words from regdial's own lists are kept, so none can be private."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from regdial.dials.annotator import Annotator
from regdial.dials.words import emoji_pattern

_SENTENCE_WORDS = 4  # the habits of shorter messages, such as "ok", say little about how a sentence is typed
_FEWEST_SENTENCES = 10
_LEAST_SHARE = 0.002  # of the messages, for a greeting, a filler or an emoji to be a habit
_FEWEST_USES = 2
_LEAST_SPELLING_SHARE = 0.05
_MOST_PICTURES = 40
_NOT_TYPED = r"https?://\S+|[@$#]\w+|^\S+: |\[[A-Z]+\]|<\|\w+\|>"  # links, tags, an addressee and placeholders
_WITH_APOSTROPHE = r"\b(?:(?:do|does|did|is|ca|would|could|was)n't|i'm|i've|you're|they're|that's|what's|there's)\b"
_OWN_EMOTE = r"(?:^| )[a-z]{3,}[0-9]?[A-Z][A-Za-z0-9]*(?: |$)"  # a channel's own, such as ravenHype
_LEAST_EMOTE_SHARE = 0.05  # of the messages with a public emote; below it, such a word is more likely code
_FULL_FORM = r"\b(?:(?:do|does|did|is|would|could|was) not|cannot|i am|you are|they are)\b"


class Typing(BaseModel):
    """How the messages in one case are typed. Each number is a share of those that had the choice."""

    share: float
    stops: float
    apostrophes: float
    small_i: float
    commas: float  # before "but" and "so"


class Habits(BaseModel):
    """Each number but `words` is a share of the messages, or for a spelling, of the uses of its word."""

    words: int  # in the median message
    cases: dict[str, Typing] = Field(min_length=1)  # lower, sentence and upper
    contractions: float
    greetings: dict[str, float]
    fillers: dict[str, float]
    spellings: dict[str, dict[str, float]]
    with_picture: float
    pictures: dict[str, float]  # emoji, emoticons and public emotes

    @property
    def usual_case(self) -> str:
        return max(self.cases, key=lambda case: self.cases[case].share)


@cache
def listed_habits() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("habits.toml").read_text(encoding="utf-8"))


def _count(texts: pl.Series, pattern: str) -> int:
    return int(texts.str.contains(pattern).sum())


def _share(count: int, rivals: int, default: float) -> float:
    """The share of `count` beside its `rivals`. One imagined case at the `default` keeps two uses from being a rule."""
    return round((count + default) / (count + rivals + 1), 3)


def _case_of(texts: pl.Series) -> pl.Series:
    text = pl.col("text")
    case = (
        pl.when(text.str.contains("[A-Z]{2}") & ~text.str.contains("[a-z]"))
        .then(pl.lit("upper"))
        .when(text.str.contains("^[^A-Za-z]*[a-z]"))
        .then(pl.lit("lower"))
        .otherwise(pl.lit("sentence"))
    )
    return texts.to_frame("text").select(case).to_series()


def _count_typing(texts: pl.Series, total: int) -> Typing:
    lower = texts.str.to_lowercase()
    without_apostrophe = _WITH_APOSTROPHE.replace("'", "")
    return Typing(
        share=round(len(texts) / total, 3),
        stops=_share(_count(texts, r"[^.]\.$"), _count(texts, r"\w$"), 0.5),
        apostrophes=_share(_count(lower, _WITH_APOSTROPHE), _count(lower, without_apostrophe), 1),
        small_i=_share(_count(texts, r"\bi[ ']"), _count(texts, r"\bI[ ']"), 0),
        commas=_share(_count(lower, r", (?:but|so) "), _count(lower, r"\w (?:but|so (?:i|we|you|it|they)) "), 0.5),
    )


def _frequent(counts: Counter[str], total: int, allows: Callable[[str], bool]) -> dict[str, float]:
    least = max(_FEWEST_USES, _LEAST_SHARE * total)
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return {word: round(count / total, 4) for word, count in ranked if count >= least and allows(word)}


def _count_messages_with(texts: pl.Series, words: list[str], opening: str = r"\b") -> Counter[str]:
    longest_first = sorted(words, key=len, reverse=True)
    found = texts.str.extract_all(rf"{opening}(?:{'|'.join(longest_first)})\b")
    return Counter(found.list.unique().explode().drop_nulls())


def _count_spellings(lower: pl.Series, allows: Callable[[str], bool]) -> dict[str, dict[str, float]]:
    listed = listed_habits()["spellings"]
    counts = _count_messages_with(lower, [*listed, *(form for forms in listed.values() for form in forms)])
    spellings = {}
    for word, forms in listed.items():
        total = counts[word] + sum(counts[form] for form in forms)
        least = max(_FEWEST_USES, _LEAST_SPELLING_SHARE * total)
        shares = {form: round(counts[form] / total, 3) for form in forms if counts[form] >= least and allows(form)}
        if shares:
            spellings[word] = shares
    return spellings


def _find_pictures(texts: pl.Series, annotator: Annotator) -> list[set[str]]:
    """List each text's emoji, emoticons and public emotes. An emote takes the capitals that it most often has here."""
    emotes = {term.term.lower() for term in annotator.terms if term.kind == "emote" and term.term != "Kappa"}
    emoticons = "|".join(map(re.escape, listed_habits()["emoticons"]))
    words = "|".join(map(re.escape, sorted(emotes)))
    pattern = rf"{emoji_pattern().pattern}|(?:^| )(?:{emoticons})(?: |$)|(?-u:\b(?:Kappa|(?i:{words}))\b)"
    found = [{picture.strip() for picture in some} for some in texts.str.extract_all(pattern).to_list()]
    usual: dict[str, str] = {}
    for picture, _ in Counter(picture for some in found for picture in sorted(some)).most_common():
        usual.setdefault(picture.lower(), picture)
    return [{usual[picture.lower()] for picture in some} for some in found]


def _share_with_picture(texts: pl.Series, pictures: list[set[str]]) -> float:
    """Where emotes are usual, a channel's own count too. They are never kept, so a public one stands in for them."""
    has_picture = pl.Series([bool(some) for some in pictures])
    with_emote = sum(any(len(picture) > 2 and picture.isalnum() for picture in some) for some in pictures)
    if with_emote >= _LEAST_EMOTE_SHARE * len(texts):
        has_picture |= texts.str.contains(_OWN_EMOTE)
    return round(int(has_picture.sum()) / len(texts), 3)


def count_habits(texts: pl.Series, annotator: Annotator, allows: Callable[[str], bool]) -> Habits:
    """Count an audience's habits. A word that `allows` refuses, such as a member's name, is left out."""
    typed = texts.str.replace_all("’", "'").str.replace_all(_NOT_TYPED, " ").str.strip_chars()
    lower = typed.str.to_lowercase()
    lengths = typed.str.count_matches(r"\S+")
    sentences = typed.filter(lengths >= _SENTENCE_WORDS)
    if len(sentences) < _FEWEST_SENTENCES:
        sentences = typed
    cases = _case_of(sentences)

    listed = listed_habits()
    pictures = _find_pictures(typed, annotator)
    picture_shares = _frequent(Counter(picture for some in pictures for picture in some), len(texts), allows)
    contracted = _count(lower, _WITH_APOSTROPHE.replace("'", "'?"))
    return Habits(
        words=int(lengths.sort()[len(lengths) // 2]),
        cases={case: _count_typing(sentences.filter(cases == case), len(sentences)) for case in cases.unique().sort()},
        contractions=_share(contracted, _count(lower, _FULL_FORM), 0.5),
        greetings=_frequent(_count_messages_with(lower, listed["greetings"], "^"), len(texts), allows),
        fillers=_frequent(_count_messages_with(lower, listed["fillers"]), len(texts), allows),
        spellings=_count_spellings(lower, allows),
        with_picture=_share_with_picture(typed, pictures),
        pictures=dict(list(picture_shares.items())[:_MOST_PICTURES]),
    )
