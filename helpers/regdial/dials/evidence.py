"""Find the spans of a text that move its dials: first as tokens, in a tally of many texts, and then as characters."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from regdial.dials.lexicon import Term
from regdial.dials.register import AMBIGUOUS_WEIGHT
from regdial.dials.tally import Tally
from regdial.dials.words import to_half_width, token_pattern

TENTHS_ALONE = {"slang": round(10 * AMBIGUOUS_WEIGHT), "abbrev": 0}  # with no unambiguous term of the kind beside it
_DIAL_OF_KIND = {"slang": "slang", "slang?": "slang", "abbrev": "abbrev", "abbrev?": "abbrev", "emote": "emoji"}


class Evidence(NamedTuple):
    """A span of the text and what it adds to a dial: hits for a rate, a part of a score such as `formal`."""

    start: int
    end: int
    text: str
    dial: str
    weight: float


class Hit(NamedTuple):
    """Evidence by the numbers of its tokens. `term` is its row in the lexicon, if it has one."""

    first: int
    after: int
    dial: str
    weight: float
    term: Term | None = None


def _term_hits(tally: Tally, terms: Sequence[Term], dials: Container[str]) -> Iterator[Hit]:
    sure_counts = {dial: np.atleast_1d(tally.counts[dial]) for dial in TENTHS_ALONE}
    for first, after, index in zip(*(column.tolist() for column in tally.matches), strict=True):
        term = terms[index]
        dial = _DIAL_OF_KIND.get(term.kind, "")
        if dial not in dials:
            continue
        is_unconfirmed = term.kind.endswith("?") and not sure_counts[dial][tally.document[first]]
        tenths = TENTHS_ALONE[dial] if is_unconfirmed else 10
        if tenths:
            yield Hit(first, after, dial, tenths / 10, term)


def _token_hits(token_weights: Mapping[str, np.ndarray], dials: Container[str]) -> Iterator[Hit]:
    for dial, weights in token_weights.items():
        if dial in dials:
            places = weights.nonzero()[0]
            for at, weight in zip(places.tolist(), weights[places].tolist(), strict=True):
                yield Hit(at, at + 1, dial, weight)


def find_hits(
    tally: Tally, terms: Sequence[Term], token_weights: Mapping[str, np.ndarray], dials: Container[str]
) -> defaultdict[int, list[Hit]]:
    """List the hits of `dials` in each document, whose tokens are numbered from 0.

    `token_weights` has what each token adds by itself to the dials that single tokens move.
    """
    hits = [*_term_hits(tally, terms, dials), *_token_hits(token_weights, dials)]
    documents = tally.document.take([hit.first for hit in hits])
    offsets = tally.document.searchsorted(documents)
    by_document = defaultdict(list)
    for hit, document, offset in zip(hits, documents.tolist(), offsets.tolist(), strict=True):
        by_document[document].append(Hit(hit.first - offset, hit.after - offset, hit.dial, hit.weight, hit.term))
    return by_document


def locate_hits(text: str, hits: Sequence[Hit]) -> tuple[tuple[Evidence, ...], dict[Evidence, Term]]:
    """Return the span of each hit, in the text's order, and the lexicon's row for each span that is a term."""
    if not hits:
        return (), {}
    tokens_needed = max(hit.after for hit in hits)
    places = list(islice(token_pattern().finditer(to_half_width(text)), tokens_needed))
    spans = []
    terms = {}
    for hit in hits:
        start = places[hit.first].start()
        end = places[hit.after - 1].end()
        span = Evidence(start, end, text[start:end], hit.dial, float(hit.weight))
        spans.append(span)
        if hit.term:
            terms[span] = hit.term
    return tuple(sorted(spans)), terms
