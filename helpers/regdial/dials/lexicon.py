"""The terms that move a dial, the table they are stored in, and the user's file of changes to it."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from regdial.dials.words import classify_token, token_keys
from regdial.errors import UserError
from regdial.files import write_text

WORDLISTS = Path(__file__).parent / "wordlists"
SHIPPED = Path(__file__).parent / "shipped"
# A kind that ends in "?" is ambiguous. A literal ("based on") feeds no dial, and hides the term inside it.
KINDS = ("slang", "slang?", "abbrev", "abbrev?", "emote", "literal")
ORDINARY_ZIPF = 3.0  # once in a million words
_LONGEST_TERM = 8  # tokens


class Term(NamedTuple):
    """One row of the lexicon. `forms` holds its inflections, separated by bars."""

    term: str
    kind: str
    source: str
    gloss: str = ""
    forms: str = ""
    first_seen: str = ""
    status: str = "unknown"

    def spellings(self) -> list[tuple[str, ...]]:
        """List the token keys of the term and of each form. A capital counts only where it is the clue (Kappa, RN)."""
        if self.kind in ("emote", "abbrev?", "literal") and self.term.isalnum() and not self.term.islower():
            return [(self.term,)]
        return [token_keys(form) for form in (self.term, *self.forms.split("|")) if form]


def read_lexicon(folder: Path) -> list[Term]:
    """Read the terms that `write_lexicon` stored in `folder`."""
    path = folder / "lexicon.tsv"
    try:
        header, *rows = (line.split("\t") for line in path.read_text(encoding="utf-8").splitlines())
        terms = [Term(*row) for row in rows]
        if tuple(header) != Term._fields or any(term.kind not in KINDS for term in terms):
            raise ValueError
    except (FileNotFoundError, ValueError, TypeError):
        raise UserError(f"{path} is missing or damaged; run notebooks 02 and 03 again.") from None
    return terms


def write_lexicon(folder: Path, terms: Iterable[Term]) -> None:
    """Store `terms` as `lexicon.tsv` in `folder`."""
    rows = [Term._fields, *sorted(terms)]
    write_text(folder / "lexicon.tsv", "".join("\t".join(row) + "\n" for row in rows))


def regular_forms(word: str) -> list[str]:
    """Inflect `word` with -s, -ed, -ing and -in."""
    doubles_last_letter = re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", word)
    stem = word + word[-1] if doubles_last_letter else word.removesuffix("e")
    if re.search("(s|x|z|ch|sh)$", word):
        plural = word + "es"
    elif re.search("[^aeiou]y$", word):
        plural = word[:-1] + "ies"
    else:
        plural = word + "s"
    return [plural, stem + "ed", stem + "ing", stem + "in"]


def inflections(word: str) -> list[str]:
    """List the forms of a slang word, less those that are ordinary words in their own right."""
    from wordfreq import zipf_frequency

    if not re.fullmatch("[a-z]{3,}", word) or re.search("(ed|[^s]s)$", word):
        return []
    if word.endswith("ing"):
        forms = [word[:-1]]
    elif word.endswith("in"):
        forms = [word + "g"]
    elif word[-1] in "aiouy":
        forms = regular_forms(word)[:1]  # only the plural
    else:
        forms = regular_forms(word)
    ceiling = min(max(zipf_frequency(word, "en"), 2.0), ORDINARY_ZIPF)
    return [form for form in forms if zipf_frequency(form, "en") < ceiling]


def with_changes(terms: Iterable[Term], path: Path | None) -> list[Term]:
    """Apply the user's file to `terms`: a line `TERM` or `KIND: TERM` adds one, `-TERM` removes one, `#` comments."""
    if path is None:
        return list(terms)
    lines = _read_terms_file(path).splitlines()
    by_spelling = {term.spellings()[0]: term for term in terms}
    for number, line in enumerate(lines, 1):
        uncommented = re.sub(r"(^|\s)#.*", "", line)
        change = " ".join(uncommented.split())
        if not change:
            continue
        kind, name = _parse_change(change, f"{path.name} line {number}")
        by_spelling.pop((name,), None)  # a term whose capitals count
        if change.startswith("-"):
            _remove_spelling(by_spelling, token_keys(name))
        else:
            forms = inflections(name.lower()) if kind == "slang" else []
            term = Term(name, kind, "user", forms="|".join(forms), status="current")
            by_spelling[term.spellings()[0]] = term
    return list(by_spelling.values())


def _read_terms_file(path: Path) -> str:
    """Read the file in any of the encodings that Notepad saves."""
    if not path.is_file():
        raise UserError(f"{path} is not a file; give a text file with a term on each line.")
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _parse_change(line: str, where: str) -> tuple[str, str]:
    """Return the kind and the term that a line names."""
    kind = "slang"
    name = line.lstrip("+- ")
    if ":" in name:
        kind, name = name.split(":", 1)
        kind = kind.strip().lower()
        name = name.strip()
    if kind not in KINDS:
        raise UserError(f"{where}: '{kind[:40]}' is not a kind; choose from {', '.join(KINDS)}.")
    keys = token_keys(name)
    has_link_or_emoji = any(not key or classify_token(key).shape == "emoji" for key in keys)
    if has_link_or_emoji or not 0 < len(keys) <= _LONGEST_TERM:
        raise UserError(f"{where}: give one term of 1 to {_LONGEST_TERM} words, without emoji or links.")
    return kind, name


def _remove_spelling(by_spelling: dict[tuple[str, ...], Term], keys: tuple[str, ...]) -> None:
    """Remove the term that is spelt as `keys`, and any form of another term that is."""
    by_spelling.pop(keys, None)
    for spelling, term in by_spelling.items():
        if keys[0] in term.forms:
            forms = [form for form in term.forms.split("|") if token_keys(form) != keys]
            by_spelling[spelling] = term._replace(forms="|".join(forms))
