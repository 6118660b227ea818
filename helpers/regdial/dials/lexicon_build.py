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

CURATED_LISTS = ("drifted", "abbreviations", "revived", "recent", "established")
_LEWD = r"sex|naked|nude|pants|suck|kill|jerk|dick|horn|hot|dirty|bend|kiss|women|she said|die|ass\b|long time$"
_OLD_BY = "2017"  # a term seen by then has had time to go out of fashion
_DEAD_BELOW = 1.2  # uses per million words of the latest corpus
_AGING_BELOW = 5.0
_COMMA_IN_ENTRY = "_"  # how a word list writes a comma within an entry, since real commas separate the entries
_YOU_MARKER = "ŷ"  # stands for "you" while initials are taken; any letter that English does not use would do


def _expand_entry(entry: str, kind: str) -> list[str]:
    """List every spelling that an entry such as `freak* me|you out` stands for, each once."""
    choices = []
    for word in entry.replace(_COMMA_IN_ENTRY, ",").split():
        if word.endswith("*"):
            choices.append([word[:-1], *regular_forms(word[:-1])])
        else:
            choices.append(word.split("|"))
    forms = [" ".join(choice) for choice in product(*choices)]
    if kind == "slang":
        forms += [inflected for form in forms for inflected in inflections(form)]
    return list(dict.fromkeys(forms))


def word_list(source: str) -> list[Term]:
    """Read the terms of one of the files in `wordlists`."""
    terms = []
    kind = ""
    for line in (WORDLISTS / f"{source}.txt").read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            kind = heading[1]
        elif line and not line.startswith("#"):
            gloss, entries = line.split(": ")
            for entry in entries.split(", "):
                term, *forms = _expand_entry(entry, kind)
                terms.append(Term(term, kind, source, gloss, "|".join(forms)))
    return terms


def _read_table(local: str) -> csv.DictReader:
    return csv.DictReader(io.StringIO(pinned_text(local), newline=""))


def _read_headwords() -> dict[str, str]:
    """Read each headword of the two Urban Dictionary dumps, with the year of its first definition."""
    with (
        open_binary(pinned_file("urban-archive/dictionary.tar.gz")) as file,
        tarfile.open(fileobj=file, mode="r|") as tar,
    ):
        pages = [json.load(tar.extractfile(member) or io.BytesIO(b"{}")) for member in tar]
    dated = [(entry["written_on"][:4], word) for page in pages for word in page for entry in page[word]]
    dated += [(row["date"][-4:], row["word"]) for row in _read_table("urban-dictionary-votes/urban_dictionary.csv.gz")]
    first_year: dict[str, str] = {}
    for year, word in sorted(dated):  # the earliest first
        if year.isdigit():
            first_year.setdefault(word.lower(), year)
    return first_year


def _spells_initials(word: str, meaning: str) -> bool:
    """Tell whether `word` is the initials of `meaning`, in which "you" may be written u or y."""
    marked = meaning.replace("you", _YOU_MARKER)
    initials = re.findall(r"(?<![\w'’])\w", marked)
    pattern = "".join(initials).replace(_YOU_MARKER, "[uy]")
    return re.fullmatch(pattern, word) is not None


def _read_initialisms() -> list[Term]:
    """Read the Gen-Z list's initialisms of four letters or more. Shorter ones double as technical acronyms."""
    terms = []
    for row in _read_table("genz-slang-mlbtrio/all_slangs.csv.gz"):
        word = row["Slang"].lower()
        meaning = row["Description"].lower()
        if not re.fullmatch("[a-z]{4,}", word) or not _spells_initials(word, meaning):
            continue
        if zipf_frequency(word, "en") < 1.5 and not re.search(_LEWD, meaning) and not is_unsafe(meaning):
            terms.append(Term(word, "abbrev", "dumps", "an initialism from texting"))
    return terms


def _judge_status(term: Term, latest_uses: int, latest_words: int) -> str:
    """Judge a term by its uses in the latest corpus. Older slang is rare in tweets without being out of fashion."""
    is_dated = term.first_seen != ""
    is_old = is_dated and term.first_seen <= _OLD_BY  # years of four digits compare rightly as text
    could_have_faded = is_old and term.source in ("recent", "dumps")
    if not could_have_faded:
        return "current" if latest_uses >= 2 else "unknown"
    per_million = 1e6 * latest_uses / latest_words
    if per_million < _DEAD_BELOW:
        return "dead"
    return "aging" if per_million < _AGING_BELOW else "current"


def _count_uses(tallier: Tallier, term_count: int, files: Sequence[str]) -> tuple[np.ndarray, int]:
    """Count the uses of each term in a corpus, and all of its words."""
    uses = np.zeros(term_count, int)
    words = 0
    for tally in tallier.of_texts(pinned_texts(files)):
        uses += np.bincount(tally.matches.term, minlength=term_count)
        words += tally.counts["words"].sum()
    return uses, words


def _add_dates(terms: Sequence[Term], year_defined: dict[str, str]) -> list[Term]:
    """Give terms their first-seen years and statuses. Counts cannot tell senses apart, so ambiguous ones get none."""
    tallier = Tallier(terms)
    counts = {year: _count_uses(tallier, len(terms), files) for year, files in CHAT.items()}
    latest_uses, latest_words = counts[max(counts)]
    dated = []
    for index, term in enumerate(terms):
        if term.kind in ("slang", "abbrev", "emote") and term.source != "revived":
            years = [year for year, (uses, _) in counts.items() if uses[index]]
            if term.term in year_defined:
                years.append(year_defined[term.term])
            term = term._replace(first_seen=min(years, default=""))
            term = term._replace(status=_judge_status(term, latest_uses[index], latest_words))
        dated.append(term)
    return dated


def build_lexicon() -> tuple[list[Term], dict[str, Any]]:
    """Build the lexicon, and count the headwords that pass each filter. Raises Unavailable without the data."""
    year_defined = _read_headwords()
    words = [word for word in year_defined if re.fullmatch("[a-z]{4,}", word)]
    rare = {word for word in words if zipf_frequency(word, "en") < ORDINARY_ZIPF}
    admitted = [term for term in word_list("dumps") if term.term in rare]
    ours = [term for source in CURATED_LISTS for term in word_list(source)]
    by_spelling: dict[tuple[str, ...], Term] = {}
    for term in [*ours, *admitted, *_read_initialisms()]:
        by_spelling.setdefault(term.spellings()[0], term)
    funnel = {
        "headwords": len(year_defined),
        "single words": len(words),
        "not ordinary": len(rare),
        "admitted": len(admitted),
    }
    return _add_dates(sorted(by_spelling.values()), year_defined), funnel
