"""Build the lexicon: our own word lists, the dictionary dumps behind the long tail, and each term's dates and status.

Only headwords and dates are taken from the dumps. Their definitions are other people's, and often unfit to ship.
"""

import csv
import io
import json
import re
import tarfile
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from wordfreq import zipf_frequency

from regdial.corpus.filters import is_unsafe
from regdial.dials.lexicon import ORDINARY_ZIPF, WORDLISTS, Term, inflections, regular_forms
from regdial.dials.tally import Tallier
from regdial.dials.usage import CHAT, pinned_text, pinned_texts
from regdial.reading.downloads import pinned_file
from regdial.reading.streams import open_binary

_OUR_LISTS = ("drifted", "abbreviations", "revived", "recent", "established")
_LEWD = r"sex|naked|nude|pants|suck|kill|jerk|dick|horn|hot|dirty|bend|kiss|women|she said|die|ass\b|long time$"
_OLD_BY = "2017"  # a term seen by then has had time to go out of fashion
_DEAD_BELOW, _AGING_BELOW = 1.2, 5.0  # uses per million words of the latest corpus


def _forms(entry: str, kind: str) -> list[str]:
    """Every spelling that an entry such as `freak* me|you out` stands for."""
    words = entry.replace("_", ",").split()
    choices = [[word[:-1], *regular_forms(word[:-1])] if word.endswith("*") else word.split("|") for word in words]
    forms = [" ".join(choice) for choice in product(*choices)]
    return forms + [more for form in forms if kind == "slang" for more in inflections(form)]


def word_list(source: str) -> list[Term]:
    """The terms of one of the files in `wordlists`."""
    terms, kind = [], ""
    for line in (WORDLISTS / f"{source}.txt").read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            kind = heading[1]
        elif line and not line.startswith("#"):
            gloss, entries = line.split(": ")
            for term, *forms in (dict.fromkeys(_forms(entry, kind)) for entry in entries.split(", ")):
                terms.append(Term(term, kind, source, gloss, "|".join(forms)))
    return terms


def _table(local: str) -> csv.DictReader:
    return csv.DictReader(io.StringIO(pinned_text(local), newline=""))


def _headwords() -> dict[str, str]:
    """Each headword of the two Urban Dictionary dumps, with the year of its first definition."""
    with (
        open_binary(pinned_file("urban-archive/dictionary.tar.gz")) as file,
        tarfile.open(fileobj=file, mode="r|") as tar,
    ):
        pages = [json.load(tar.extractfile(member) or io.BytesIO(b"{}")) for member in tar]
    dated = [(entry["written_on"][:4], word) for page in pages for word in page for entry in page[word]]
    dated += [(row["date"][-4:], row["word"]) for row in _table("urban-dictionary-votes/urban_dictionary.csv.gz")]
    return {word.lower(): year for year, word in sorted(dated, reverse=True) if year.isdigit()}


def _initialisms() -> list[Term]:
    """The Gen-Z list's headwords that spell the initials of their meaning. Short ones double as technical acronyms."""
    terms = []
    for row in _table("genz-slang-mlbtrio/all_slangs.csv.gz"):
        word, meaning = row["Slang"].lower(), row["Description"].lower()
        initials = "".join(re.findall(r"(?<![\w'’])\w", meaning.replace("you", "ŷ"))).replace("ŷ", "[uy]")
        spelt = re.fullmatch("[a-z]{4,}", word) and re.fullmatch(initials, word)
        if spelt and zipf_frequency(word, "en") < 1.5 and not re.search(_LEWD, meaning) and not is_unsafe(meaning):
            terms.append(Term(word, "abbrev", "dumps", "an initialism from texting"))
    return terms


def _status(term: Term, per_million: float, seen: bool) -> str:
    if term.first_seen and term.first_seen <= _OLD_BY and term.source in ("recent", "dumps"):
        return "dead" if per_million < _DEAD_BELOW else "aging" if per_million < _AGING_BELOW else "current"
    return "current" if seen else "unknown"  # older slang is rare in tweets without being out of fashion


def _dated(terms: Sequence[Term], defined: dict[str, str]) -> list[Term]:
    """`terms` with first-seen years and statuses. Counts cannot tell senses apart, so ambiguous terms get neither."""
    tallier, uses, words = Tallier(terms), {}, 0
    for year, corpus in CHAT.items():
        tallies = tallier.of_texts(pinned_texts(corpus))
        found, sizes = zip(*((tally.matches[2], tally.counts["words"].sum()) for tally in tallies), strict=True)
        uses[year], words = np.bincount(np.concatenate(found), minlength=len(terms)), sum(sizes)
    dated = []
    for index, term in enumerate(terms):
        if term.kind in ("slang", "abbrev", "emote") and term.source != "revived":
            years = [year for year in uses if uses[year][index]] + [defined.get(term.term, "")]
            term = term._replace(first_seen=min(filter(None, years), default=""))
            latest = uses[max(uses)][index]
            term = term._replace(status=_status(term, 1e6 * latest / words, latest >= 2))
        dated.append(term)
    return dated


def build_lexicon() -> tuple[list[Term], dict[str, Any]]:
    """The lexicon, and how many headwords passed each filter. Raises Unavailable without the dumps or corpora."""
    defined = _headwords()
    words = [word for word in defined if re.fullmatch("[a-z]{4,}", word)]
    rare = {word for word in words if zipf_frequency(word, "en") < ORDINARY_ZIPF}
    admitted = [term for term in word_list("dumps") if term.term in rare]
    ours = [term for source in _OUR_LISTS for term in word_list(source)]
    terms = {term.spellings()[0]: term for term in reversed([*ours, *admitted, *_initialisms()])}  # the first stays
    funnel = {"headwords": defined, "single words": words, "not ordinary": rare, "admitted": admitted}
    return _dated(sorted(terms.values()), defined), {step: len(passed) for step, passed in funnel.items()}
