"""Undo what storage and scraping did to a text, and leave its style alone: case, slang and emoji all stay.

Polars finds the few texts that need Python, so a batch costs little more than a few scans.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from html.entities import html5

import ftfy
import polars as pl

from regdial.corpus.packaged_data import PATTERNS

EDGE: str = PATTERNS["parts"]["EDGE"]  # a word border
_LONGEST_KEPT = 4  # letters in a run; the annotator counts a stretch from three

_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_ESCAPE = r"(?:\\u[0-9A-Fa-f]{4})+|\\U000[0-9A-Fa-f]{5}"
_MOJIBAKE = "[Â-ô][\x80-¿ŒœŠšŸŽžƒˆ˜–—‘-„†-•…‰‹›€™]|[\x80-\x9f]|‚Ä|√[©®†°±º]|ü[òôëí§]"
_CODE = re.compile(r"""[A-Za-z]:\\[^n]|[A-Z]:\\n[a-z]|\\\\|["'`]\\n["'`]|\\n["']\)|\\[a-z]+[{_^]""")  # paths, code, TeX
_WIDE = "[＋－．／０-９＠Ａ-Ｚａ-ｚ]"
_WIDE_OFFSET = 0xFEE0  # from an ASCII character to its full-width form
_RUN = re.compile(r"([^\W\d_])\1{2,}", re.IGNORECASE)
_MAYBE_RUN = "|".join(letter * 3 for letter in "abcdefghijklmnopqrstuvwxyzáàâãäåæçéèêëíìîïñóòôõöøúùûü")


def fix_matching(texts: pl.Series, suspect: str, fix: Callable[[str], str]) -> pl.Series:
    """`texts`, with `fix` applied to those that match the pattern `suspect`."""
    rows = texts.str.contains(suspect).arg_true()
    if rows.is_empty():
        return texts
    fixed = [fix(text) for text in texts.gather(rows)]
    return texts.clone().scatter(rows, fixed)


def any_of(patterns: Iterable[str]) -> str:
    """Join patterns into one, in which each keeps its own flags."""
    return "|".join(f"(?:{pattern})" for pattern in patterns)


def replace_each(texts: pl.Series, replacements: Sequence[Sequence[str]]) -> pl.Series:
    """Replace one pattern after another. One scan first sets aside the texts that match none, which are most."""
    rows = texts.str.contains(any_of(pattern for pattern, _ in replacements)).arg_true()
    if rows.is_empty():
        return texts
    replaced = texts.gather(rows)
    for pattern, replacement in replacements:
        replaced = replaced.str.replace_all(pattern, replacement)
    return texts.clone().scatter(rows, replaced)


def _decode_entity(match: re.Match[str]) -> str:
    """Only a whole entity counts: `html.unescape` alone would find a © in `&copyist;`."""
    entity = match[0]
    if entity.startswith("&#"):
        return html.unescape(entity)
    return html5.get(entity.removeprefix("&"), entity)


def _decode_escape(match: re.Match[str]) -> str:
    halves = match[0].encode().decode("unicode_escape")  # an escaped emoji is a pair of surrogates
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _unescape(text: str) -> str:
    for _ in range(4):  # entities come doubled
        if "&" in text:
            text = re.sub(_ENTITY, _decode_entity, text)
    if "\\" in text and not _CODE.search(text):
        text = text.replace("\\r\\n", "\n").replace("\\n", "\n").replace('\\"', '"')
    return re.sub(_ESCAPE, _decode_escape, text)


def _normalise_letters(text: str) -> str:
    """Compose accents, and turn full-width letters, digits and the signs of an address into ASCII."""
    composed = unicodedata.normalize("NFC", text)
    return re.sub(_WIDE, lambda sign: chr(ord(sign[0]) - _WIDE_OFFSET), composed)


def repair(texts: pl.Series) -> pl.Series:
    """Decode entities, escapes and mojibake; remove control characters; straighten letters, apostrophes and spacing."""
    texts = fix_matching(texts, rf'{_ENTITY}|{_ESCAPE}|\\[n"]', _unescape)
    texts = fix_matching(texts, _MOJIBAKE, ftfy.fix_encoding)
    texts = fix_matching(texts, f"[\u0300-\u036f]|{_WIDE}", _normalise_letters)
    return replace_each(texts, PATTERNS["repairs"]).str.strip_chars()


def _longest_run(text: str) -> int:
    return max((len(run[0]) for run in _RUN.finditer(text)), default=0)


def _shorten_runs(text: str) -> str:
    return _RUN.sub(lambda run: run[0][:_LONGEST_KEPT], text)


def cap_runs(texts: pl.Series) -> pl.DataFrame:
    """`text` with long letter runs cut short, and `longest_run`: the longest as typed, or 0 if none reached three."""
    rows = texts.str.contains(f"(?i){_MAYBE_RUN}").arg_true()
    stretched = texts.gather(rows).to_list()
    longest = pl.zeros(len(texts), pl.Int32, eager=True)
    if stretched:
        longest.scatter(rows, [_longest_run(text) for text in stretched])
        texts = texts.clone().scatter(rows, [_shorten_runs(text) for text in stretched])
    return pl.DataFrame({"text": texts, "longest_run": longest})
