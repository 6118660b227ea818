"""Move a dial that a model has not learned, by making the tokens of the dial's own phrases likelier or less likely.

A search alone would wait for the model to say "thank you" or "matey" by chance. The price is some fluency.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import islice

import numpy as np

from regdial.dials.dial import Dial
from regdial.tokens.tokenizer import Tokenizer

_MOST_CUES = 300
_FINISH = 3.0  # a phrase that has been begun is worth so many times more


class Nudge:
    def __init__(self, tokenizer: Tokenizer, dial: Dial) -> None:
        assert dial.ruler
        self.dial = dial
        # After these ids, what each next id adds to the dial, in levels. None stands for the start of a text.
        self._after: dict[tuple[int, ...] | None, dict[int, float]] = defaultdict(dict)
        for cue, pull in islice(dial.ruler.cues.items(), _MOST_CUES):
            share = pull if dial.rate_edges else pull / len(cue.split()) ** 2  # "do" says little of "do you really"
            for form in (f" {cue}", f" {cue[0].upper()}{cue[1:]}", cue[0].upper() + cue[1:]):
                ids = tokenizer.encode(form)
                for at, id_ in enumerate(ids):
                    table = self._after[tuple(ids[:at]) if at or form[0] == " " else None]
                    table[id_] = max(table.get(id_, 0), _FINISH * pull if at else share, key=abs)
        self._longest = max(len(ids or ()) for ids in self._after)

    def add(self, scores: np.ndarray, written: np.ndarray, nats: np.ndarray, opening: bool) -> None:
        """Add to each row of `scores` its `nats` for each level that an id adds. No phrase is urged twice."""
        for row, ids in enumerate(written.tolist()):
            if not nats[row]:
                continue
            pulls = dict(self._after[None if opening and not ids else ()])
            for id_ in ids:
                pulls.pop(id_, None)
            for length in range(1, min(len(ids), self._longest) + 1):
                begun = self._after.get(tuple(ids[-length:]), {})
                pulls |= {id_: pull for id_, pull in begun.items() if pull * nats[row] > 0}
            scores[row, list(pulls)] += nats[row] * np.array(list(pulls.values()))


@lru_cache(maxsize=8)
def nudge_for(tokenizer: Tokenizer, dial: Dial) -> Nudge:
    return Nudge(tokenizer, dial)
