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

_Pulls = dict[int, float]  # what each id would add to the dial, in levels


class Nudge:
    """The phrases of one dial, as the ids of one tokenizer."""

    def __init__(self, tokenizer: Tokenizer, dial: Dial) -> None:
        assert dial.ruler
        self.dial = dial
        self._opening: _Pulls = {}  # of the first id of a phrase, at the start of a text
        self._starting: _Pulls = {}  # the same, within a text
        self._continuing: dict[tuple[int, ...], _Pulls] = defaultdict(dict)  # by the phrase's ids so far
        for cue, pull in islice(dial.ruler.cues.items(), _MOST_CUES):
            first_pull = pull if dial.rate_edges else pull / len(cue.split()) ** 2  # "do" says little of "do you mind"
            capitalised = cue[0].upper() + cue[1:]
            for form in (f" {cue}", f" {capitalised}", capitalised):
                ids = tokenizer.encode(form)
                _keep_stronger(self._starting if form.startswith(" ") else self._opening, ids[0], first_pull)
                for length in range(1, len(ids)):
                    _keep_stronger(self._continuing[tuple(ids[:length])], ids[length], _FINISH * pull)
        self._longest = max(map(len, self._continuing), default=0)

    def add(self, scores: np.ndarray, written: np.ndarray, nats: np.ndarray, opens_text: bool) -> None:
        """Add to each row of `scores` its `nats` for each level that an id adds."""
        for row, ids in enumerate(written.tolist()):
            if nats[row]:
                pulls = self._pulls_after(ids, nats[row], opens_text)
                scores[row, list(pulls)] += nats[row] * np.array(list(pulls.values()))

    def _pulls_after(self, ids: list[int], signed_nats: float, opens_text: bool) -> _Pulls:
        """Return the ids that would start or continue a phrase after `ids`, each with the levels that it adds.

        `signed_nats` is above zero to raise the dial and below to lower it; only its sign matters here. No phrase is
        started twice, and one is only continued if it moves the dial that way.
        """
        pulls = dict(self._opening if opens_text and not ids else self._starting)
        for id_ in ids:
            pulls.pop(id_, None)
        for length in range(1, min(len(ids), self._longest) + 1):
            continuations = self._continuing.get(tuple(ids[-length:]), {})
            pulls |= {id_: pull for id_, pull in continuations.items() if pull * signed_nats > 0}
        return pulls


def _keep_stronger(pulls: _Pulls, id_: int, pull: float) -> None:
    pulls[id_] = max(pulls.get(id_, 0), pull, key=abs)


@lru_cache(maxsize=8)
def nudge_for(tokenizer: Tokenizer, dial: Dial) -> Nudge:
    return Nudge(tokenizer, dial)
