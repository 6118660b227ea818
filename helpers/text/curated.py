"""Read the word lists that we wrote: recent coinages, established slang, drifted senses, abbreviations and emotes."""

import re
from itertools import product

from helpers.text.lexicon import WORDLISTS, Term, inflections, regular_forms
from helpers.text.words import keys


def _forms(entry: str, kind: str) -> list[str]:
    """Every spelling that an entry such as `freak* me|you out` stands for."""
    choices = [
        [word[:-1], *regular_forms(word[:-1])] if word.endswith("*") else word.split("|") for word in entry.split()
    ]
    forms = [" ".join(words) for words in product(*choices)]
    return forms + [more for form in forms if kind == "slang" for more in inflections(form)]


def curated_terms() -> list[Term]:
    """The terms of the four lists, each with its list as its source."""
    terms: dict[tuple[str, ...], Term] = {}
    for source in ("drifted", "abbreviations", "recent", "established"):
        kind = ""
        for line in (WORDLISTS / f"{source}.txt").read_text(encoding="utf-8").splitlines():
            if heading := re.fullmatch(r"\[(.+)\]", line):
                kind = heading[1]
            elif line and not line.startswith("#"):
                gloss, entries = line.split(": ")
                for entry in entries.split(", "):
                    term, *forms = dict.fromkeys(_forms(entry, kind))
                    terms.setdefault(keys(term), Term(term, kind, source, gloss, ",".join(forms)))
    return list(terms.values())
