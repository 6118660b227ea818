"""Find words in some texts that may belong in the lexicon, for a person to choose among."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wordfreq import zipf_frequency

from regdial.corpus.filters import is_unsafe
from regdial.dials.lexicon import ORDINARY_ZIPF, Term
from regdial.dials.words import classify_token, token_pattern

_FEWEST_DOCUMENTS = 3
_LEAST_LIFT = 3

# The documents that spell a word each way. A way is a spelling, and whether it stands alone or is repeated there.
_Uses = Counter[tuple[str, bool]]


class Proposal(NamedTuple):
    """A word that may belong in the lexicon, with a guess at its kind. `lift` is its frequency over the baseline's."""

    term: str
    kind: str
    documents: int
    lift: float


def _count_uses(texts: Iterable[str]) -> tuple[dict[str, _Uses], int]:
    """Count the uses of each word, and all the words. Hashtags and cashtags are skipped."""
    uses: dict[str, _Uses] = defaultdict(Counter)
    total = 0
    for text in texts:
        untagged = re.sub(r"[#$]\w+", "", text)
        tokens = [token for token in token_pattern().findall(untagged) if token.isalnum()]
        total += len(tokens)
        spelling_of = {classify_token(token).key: token for token in tokens}
        for key, spelling in spelling_of.items():
            stands_alone = len(set(tokens)) == 1 or tokens.count(spelling) > 2
            uses[key][spelling, stands_alone] += 1
    return uses, max(total, 1)


def _guess_kind(key: str, spelling: str, uses: _Uses) -> str | None:
    """Guess a word's kind from its usual spelling. One with capitals is an emote or else a name, which has no kind."""
    if spelling.islower():
        return "slang" if re.search("[aeiouy]", key) else "abbrev"
    alone = sum(count for (_, stands_alone), count in uses.items() if stands_alone)
    is_camel_case = re.search("(?<!^Mc)(?<=[a-z])[A-Z]", spelling)
    return "emote" if alone / uses.total() >= 0.2 or is_camel_case else None


def discover(texts: Iterable[str], known: Sequence[Term], baseline: Iterable[str] | None = None) -> list[Proposal]:
    """Propose words in three or more of `texts` that are neither English nor `known`, the most striking first.

    The baseline is other texts, or else general English. Names and jargon get through, so a person should choose.
    """
    uses_of, total = _count_uses(texts)
    baseline_uses_of, baseline_total = _count_uses(() if baseline is None else baseline)
    taken = {spelling[0].lower() for term in known for spelling in term.spellings() if len(spelling) == 1}
    proposals = []
    for key, uses in uses_of.items():
        documents = uses.total()
        if documents < _FEWEST_DOCUMENTS or key in taken:
            continue
        if len(key) < 2 or key[0].isdigit() or classify_token(key).runs:
            continue
        zipf = zipf_frequency(key, "en")
        if baseline is None:
            usual_rate = 10 ** (max(zipf, 2) - 9)
        else:
            usual_rate = (baseline_uses_of[key].total() + 0.5) / baseline_total
        lift = documents / total / usual_rate
        spelling, _ = max(uses, key=uses.__getitem__)
        kind = _guess_kind(key, spelling, uses)
        if kind and zipf < ORDINARY_ZIPF and lift >= _LEAST_LIFT and not is_unsafe(key):
            proposals.append(Proposal(spelling, kind, documents, round(lift, 1)))
    return sorted(proposals, key=lambda proposal: (-proposal.documents * math.log(proposal.lift), proposal.term))


def terms_file(proposals: Iterable[Proposal]) -> str:
    """Write `proposals` in the format of the user's file of terms."""
    lines = ["# Proposed terms. Delete the names and the jargon, and correct the kinds.\n"]
    for proposal in proposals:
        entry = f"{proposal.kind}: {proposal.term}"
        lines.append(f"{entry:<32} # in {proposal.documents} texts\n")
    return "".join(lines)
