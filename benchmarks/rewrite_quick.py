"""The accuracy of `regdial rewrite --quick`. Needs REGDIAL_MIRROR, for RoCS-MT.

Word errors are the word-level edit distance to people's standard spellings, before and after asking for abbrev=0 and
elong=0, on the sentences that have either.
"""

import gzip
import os
import re
import sys
from pathlib import Path

from nltk import edit_distance

from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.rewriting.rewriter import Rewriter

SPLITS = {
    "case and punctuation counted, each mark a word": lambda text: re.findall(r"\w+(?:'\w+)*|\S", text),
    "lower-cased words alone": lambda text: re.findall(r"\w+(?:'\w+)*", text.lower()),
}
annotator = Annotator.shipped()
quick = Rewriter(annotator).rewrite


def read_sentences(path: Path) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as rows:
        return [row.rstrip("\n").split("\t")[1].replace("’", "'") for row in rows]


def report_word_errors(folder: Path) -> None:
    raw = read_sentences(folder / "raw.tsv.gz")
    standard = read_sentences(folder / "norm.tsv.gz")
    levels = annotator.annotate(raw).select("abbrev", "elong").rows()
    pairs = [(text, gold) for text, gold, found in zip(raw, standard, levels, strict=True) if any(found)]
    ours = [(quick(text, Register(abbrev=0, elong=0)), gold) for text, gold in pairs]
    print(f"{len(pairs)} of {len(raw)} RoCS-MT sentences have an abbreviation or a stretch")
    for name, split in SPLITS.items():
        before = sum(edit_distance(split(text), split(gold)) for text, gold in pairs)
        after = sum(edit_distance(split(text), split(gold)) for text, gold in ours)
        print(f"  {name}: {before} word errors become {after}, a cut of {1 - after / before:.1%}")


if __name__ == "__main__":
    mirror = os.environ.get("REGDIAL_MIRROR")
    if not mirror:
        sys.exit("Set REGDIAL_MIRROR to a folder that holds rocs-mt/raw.tsv.gz and rocs-mt/norm.tsv.gz.")
    report_word_errors(Path(mirror).expanduser() / "rocs-mt")
