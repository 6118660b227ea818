"""Rebuild the lexicon and the weights where their data can be had, and fall back on the shipped ones where not.

`python -m regdial.dials.refresh` rewrites the shipped ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from regdial.dials import fitting, formality, lexicon_build, usage
from regdial.dials.annotator import Annotator
from regdial.dials.discovery import discover
from regdial.dials.lexicon import SHIPPED, Term, read_lexicon
from regdial.errors import UserError, notice
from regdial.files import read_json, write_json
from regdial.reading.downloads import Unavailable

Findings = dict[str, Any]


def _build_lexicon() -> tuple[list[Term], Findings]:
    terms, funnel = lexicon_build.build_lexicon()
    tweets = usage.dated_tweets()
    earlier = tweets.filter(pl.col("date").str.starts_with("2019"))["text"]
    later = tweets.filter(pl.col("date").str.starts_with("2020"))["text"]
    rising = [proposal._asdict() for proposal in discover(later, terms, baseline=earlier)[:15]]
    return terms, {"funnel": funnel, "tweets": {"2019": len(earlier), "2020": len(later)}, "rising": rising}


def _fit_weights(terms: Sequence[Term]) -> tuple[formality.Weights, Findings]:
    rated = fitting.load_ratings()
    training = rated.filter(~pl.col("held_out"))
    held_out = rated.filter("held_out")
    weights = fitting.fit(training, terms, fitting.word_leanings())
    agreement = {
        "fitted": fitting.agreement(Annotator(terms, weights), held_out),
        "classic": fitting.agreement(Annotator(terms, formality.CLASSIC), held_out),
    }
    return weights, {"sentences": {"training": len(training), "held out": len(held_out)}, "agreement": agreement}


def _build_or_load(name: str, offline: bool, build: Callable, shipped: Callable) -> tuple[Any, Findings]:
    """Only data that cannot be had leads to the shipped ones. Damaged data is an error."""
    if offline:
        print(f"Using the shipped {name} and its findings, because this profile reads no outside data.")
    else:
        try:
            return build()
        except Unavailable as why:
            notice(f"Using the shipped {name} and its findings, which is all that a run needs. To rebuild them: {why}")
    return shipped(), read_json(SHIPPED / "findings.json")[name]


def build_or_load_lexicon(offline: bool = False) -> tuple[list[Term], Findings]:
    """Return the terms, with the dumps' funnel and the words that rose in the dated tweets."""
    return _build_or_load("lexicon", offline, _build_lexicon, lambda: read_lexicon(SHIPPED))


def fit_or_load_weights(terms: Sequence[Term], offline: bool = False) -> tuple[formality.Weights, Findings]:
    """Return the fitted formality weights, with how they and the classic ones agree with held-out ratings."""
    return _build_or_load("fit", offline, lambda: _fit_weights(terms), lambda: Annotator.shipped().weights)


def main() -> None:
    """Rewrite the shipped lexicon, weights and findings."""
    try:
        terms, lexicon_findings = _build_lexicon()
        weights, fit_findings = _fit_weights(terms)
    except UserError as error:
        raise SystemExit(str(error)) from None
    Annotator(terms, weights).save(SHIPPED)
    write_json(SHIPPED / "findings.json", {"lexicon": lexicon_findings, "fit": fit_findings})
    print(f"Wrote {len(terms):,} terms and {len(weights.words):,} word weights to {SHIPPED}.")


if __name__ == "__main__":
    main()
