"""Rebuild the lexicon and the weights where their data can be had, and fall back on the shipped ones where not.

`python -m regdial.dials.refresh` rewrites the shipped ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from regdial.dials import fitting, formality, lexicon_build, usage
from regdial.dials.annotator import Annotator
from regdial.dials.lexicon import SHIPPED, Term, read_lexicon
from regdial.errors import UserError, notice
from regdial.files import read_json, write_json
from regdial.reading.downloads import Unavailable

Findings = dict[str, Any]


def _built_lexicon() -> tuple[list[Term], Findings]:
    terms, funnel = lexicon_build.build_lexicon()
    tweets = usage.dated_tweets()
    earlier, later = (tweets.filter(pl.col("date").str.starts_with(year))["text"] for year in ("2019", "2020"))
    rising = [found._asdict() for found in usage.discover(later, terms, baseline=earlier)[:15]]
    return terms, {"funnel": funnel, "tweets": {"2019": len(earlier), "2020": len(later)}, "rising": rising}


def _fitted_weights(terms: Sequence[Term]) -> tuple[formality.Weights, Findings]:
    rated = fitting.load_ratings()
    training, held_out = rated.filter(~pl.col("held_out")), rated.filter("held_out")
    weights = fitting.fit(training, terms, fitting.word_leanings())
    scored = {"fitted": weights, "classic": formality.CLASSIC}
    agreement = {name: fitting.agreement(Annotator(terms, kind), held_out) for name, kind in scored.items()}
    return weights, {"sentences": {"training": len(training), "held out": len(held_out)}, "agreement": agreement}


def _built_or_shipped(name: str, offline: bool, build: Callable, shipped: Callable) -> tuple[Any, Findings]:
    """Only data that cannot be had leads to the shipped ones. Damaged data is an error."""
    if offline:
        print(f"Using the shipped {name} and its findings, because this profile reads no outside data.")
    else:
        try:
            return build()
        except Unavailable as why:
            notice(f"Using the shipped {name} and its findings, because {why}")
    return shipped(), read_json(SHIPPED / "findings.json")[name]


def lexicon(offline: bool = False) -> tuple[list[Term], Findings]:
    """The terms, with the dumps' funnel and the words that rose in the dated tweets."""
    return _built_or_shipped("lexicon", offline, _built_lexicon, lambda: read_lexicon(SHIPPED))


def weights(terms: Sequence[Term], offline: bool = False) -> tuple[formality.Weights, Findings]:
    """The fitted formality weights, with how they and the classic ones agree with held-out ratings."""
    return _built_or_shipped("fit", offline, lambda: _fitted_weights(terms), lambda: Annotator.shipped().weights)


if __name__ == "__main__":
    try:
        _terms, _about_lexicon = _built_lexicon()
        _weights, _about_fit = _fitted_weights(_terms)
    except UserError as error:
        raise SystemExit(str(error)) from None
    Annotator(_terms, _weights).save(SHIPPED)
    write_json(SHIPPED / "findings.json", {"lexicon": _about_lexicon, "fit": _about_fit})
    print(f"Wrote {len(_terms):,} terms and {len(_weights.words):,} word weights to {SHIPPED}.")
