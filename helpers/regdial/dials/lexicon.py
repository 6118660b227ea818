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
STATUSES = ("current", "aging", "dead", "unknown")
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
        """The token keys of the term and of each form. A capital counts only where case is the clue (Kappa, RN)."""
        if self.kind in ("emote", "abbrev?", "literal") and self.term.isalnum() and not self.term.islower():
            return [(self.term,)]
        return [token_keys(form) for form in (self.term, *self.forms.split("|")) if form]


def read_lexicon(folder: Path) -> list[Term]:
    """The terms that `write_lexicon` stored in `folder`."""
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
    write_text(folder / "lexicon.tsv", "".join("\t".join(row) + "\n" for row in (Term._fields, *sorted(terms))))


def regular_forms(word: str) -> list[str]:
    """`word` with -s, -ed, -ing and -in."""
    stem = word + word[-1] if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", word) else word.removesuffix("e")
    plural = word + "es" if re.search("(s|x|z|ch|sh)$", word) else re.sub("(?<=[^aeiou])y$", "ie", word) + "s"
    return [plural, stem + "ed", stem + "ing", stem + "in"]


def inflections(word: str) -> list[str]:
    """The forms of a slang word, less those that are ordinary words in their own right."""
    from wordfreq import zipf_frequency

    if not re.fullmatch("[a-z]{3,}", word) or re.search("(ed|[^s]s)$", word):
        return []
    if word.endswith(("ing", "in")):
        forms = [word[:-1] if word.endswith("g") else word + "g"]
    else:
        forms = regular_forms(word)[: 1 if word[-1] in "aiouy" else None]
    ceiling = min(max(zipf_frequency(word, "en"), 2.0), ORDINARY_ZIPF)
    return [form for form in forms if zipf_frequency(form, "en") < ceiling]


def with_changes(terms: Iterable[Term], path: Path | None) -> list[Term]:
    """`terms` after the user's file: `TERM` or `KIND: TERM` on a line adds it, `-TERM` removes it, `#` comments."""
    if path is None:
        return list(terms)
    if not path.is_file():
        raise UserError(f"{path} is not a file; give a text file with a term on each line.")
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    kept = {term.spellings()[0]: term for term in terms}
    for number, line in enumerate(text.splitlines(), 1):
        if not (line := " ".join(re.sub(r"(^|\s)#.*", "", line).split())):
            continue
        where = f"{path.name} line {number}"
        kind, colon, name = line.lstrip("+- ").partition(":")
        kind, name = (kind.strip().lower(), name.strip()) if colon else ("slang", kind)
        if kind not in KINDS:
            raise UserError(f"{where}: '{kind[:40]}' is not a kind; choose from {', '.join(KINDS)}.")
        key = token_keys(name)
        if not 0 < len(key) <= _LONGEST_TERM or any(not part or classify_token(part).shape == "emoji" for part in key):
            raise UserError(f"{where}: give one term of 1 to {_LONGEST_TERM} words, without emoji or links.")
        if line.startswith("-"):
            kept.pop(key, None)
            kept.pop((name,), None)
            for other, term in kept.items():  # it may also be a form of another term
                if key[0] in term.forms:
                    forms = [form for form in term.forms.split("|") if token_keys(form) != key]
                    kept[other] = term._replace(forms="|".join(forms))
        else:
            forms = inflections(name.lower()) if kind == "slang" else []
            term = Term(name, kind, "user", forms="|".join(forms), status="current")
            kept.pop((name,), None)
            kept[term.spellings()[0]] = term
    return list(kept.values())
