"""The dialogue GRU's figures on held-out conversations, beside those of its baselines."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from regdial.evaluation.dialogue_baselines import Ngram, xz_bits
from regdial.evaluation.metrics import ratio
from regdial.gru.alphabet import FIRST_SPEAKER
from regdial.gru.preparation import Record
from regdial.gru.shards import of_split
from regdial.gru.talk import Talker


def held_out_by_source(records: Sequence[Record]) -> dict[str, list[np.ndarray]]:
    held_out = defaultdict(list)
    for record in records:
        if record.split == "held_out":
            held_out[record.source].append(record.ids)
    return dict(sorted(held_out.items()))


def _count_alternations(ids: np.ndarray) -> int:
    """How often the next speaker is whoever spoke before last."""
    speakers = ids[ids >= FIRST_SPEAKER]
    return int(np.count_nonzero(speakers[2:] == speakers[:-2]))


def score_by_source(talker: Talker, records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Each held-out conversation is read from a blank state. Intervals resample conversations."""
    training = of_split(records, "train")
    held_out = held_out_by_source(records)
    ngram = Ngram(training)
    xz = xz_bits(training, held_out)
    rows = {}
    for source, conversations in held_out.items():
        scores = talker.score_each(conversations)
        ngram_bits = np.array([ngram.bits(ids) for ids in conversations])
        alternations = np.array([_count_alternations(ids) for ids in conversations])
        rows[source] = {
            "conversations": len(conversations),
            "characters": int(scores.symbols.sum()),
            "loss": ratio(scores.bits * np.log(2), scores.symbols),
            "bits_per_char": ratio(scores.bits, scores.symbols),
            "top1": ratio(scores.top1, scores.symbols),
            "top5": ratio(scores.top5, scores.symbols),
            "next_speaker": ratio(scores.right_speakers, scores.speaker_changes),
            "before_last": ratio(alternations, scores.speaker_changes),
            "ngram": ratio(ngram_bits, scores.symbols),
            "below_ngram": ratio(ngram_bits - scores.bits, scores.symbols),
            "xz": xz[source],
        }
    return rows
