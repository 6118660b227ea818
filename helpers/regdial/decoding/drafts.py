"""Write several replies in one batch. Each has its own sampling, seed and ending, and leaves the batch when it ends."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regdial.decoding.decoder import Decoder
from regdial.decoding.guard import draw_guarded
from regdial.decoding.sampling import Sampling, draw
from regdial.tokens.tokenizer import Tokenizer

BATCH_ROWS, _BATCH_TOKENS = 32, 20_000  # the default model's cache takes 80 kB for each token that is written
_END = re.compile(
    r"""(?<!^\d)(?<!^\d\d)(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!Mrs)(?<!\.[a-z])[.!?]["')*]*(?=\s)  # of a sentence
    | (?<=[^:\s])(?=\n\n) | (?<=```)(?=\n)  # of a paragraph, or of a code block""",
    re.M | re.X,
)


@dataclass(eq=False)
class Draft:
    """A reply as it grows. `text` is only ever added to, so it can be sent as it comes."""

    prompt: list[int]
    sampling: Sampling
    random: np.random.Generator
    room: int
    enough: int  # tokens, after which it ends with its sentence
    stops: Sequence[str] = ()
    not_first: Sequence[int] = ()  # ids that it may not begin with
    lead_in: str = ""  # the end of the text that it continues, for the guard
    ids: list[int] = field(default_factory=list)
    text: str = ""
    finish: str = ""  # stop or length, in OpenAI's words; anyone may set it to end the work
    _long_enough: int = 0  # characters

    def add(self, id_: int, tokenizer: Tokenizer) -> None:
        self.ids.append(id_)
        text = tokenizer.readable(self.ids)
        ends = [at for at in map(text.find, self.stops) if at >= 0] + [len(text)] * (id_ in tokenizer.ends)
        if len(self.ids) <= self.enough:
            self._long_enough = len(text)
        else:
            places = (place.end() for place in _END.finditer(text, self._long_enough - 1))
            ends += [at for at in places if text.count("```", 0, at) % 2 == 0]
        if ends or len(self.ids) >= self.room:
            self.text, self.finish = text[: min(ends, default=None)].rstrip(), "stop" if ends else "length"
        else:  # what may turn out to be the start of a stop is held back
            held = max(map(len, self.stops), default=1) - 1
            self.text = text[: max(len(text) - held, 0)].rstrip()


def next_batch(waiting: Sequence[Draft], context: int) -> list[Draft]:
    """The first drafts, as many as fit in memory and in the model's context side by side."""
    batch = list(waiting[:BATCH_ROWS])
    while len(batch) > 1:
        tokens = max(len(draft.prompt) for draft in batch) + max(draft.room for draft in batch)
        if tokens <= min(context, _BATCH_TOKENS // len(batch)):
            break
        batch.pop()
    return batch


class Batch:
    """Drafts that are written together. More may join between two steps, if the decoder's rows can be added to."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer) -> None:
        self._decoder, self._tokenizer, self.drafts = decoder, tokenizer, list[Draft]()
        self._rows: Any = None
        self._bias = np.zeros(decoder.vocab_size, np.float32)
        self._bias[[*tokenizer.never_written, *range(tokenizer.size, decoder.vocab_size)]] = -np.inf

    def join(self, drafts: Sequence[Draft]) -> None:
        """Drafts with the same prompt read it once."""
        prompts, before = list(dict.fromkeys(tuple(draft.prompt) for draft in drafts)), len(self.drafts)
        room, self.drafts = max(draft.room for draft in drafts), [*self.drafts, *drafts]
        if before:
            self._rows.add(prompts, room)
        else:
            self._rows = self._decoder.start(prompts, room)
        if len(prompts) < len(drafts):
            self._rows.keep(np.array([*range(before), *(before + prompts.index(tuple(d.prompt)) for d in drafts)]))

    def draw(self) -> None:
        going = [row for row, draft in enumerate(self.drafts) if not draft.finish]
        drafts = [self.drafts[row] for row in going]
        logits = self._rows.logits()[going] + self._bias
        for draft, own in zip(drafts, logits, strict=True):
            if not draft.ids:
                own[list(draft.not_first)] = -np.inf

        def draw_rows(rows: np.ndarray, their_logits: np.ndarray) -> np.ndarray:
            pairs = zip(rows, their_logits, strict=True)
            return np.concatenate([draw(own[None], drafts[row].sampling, drafts[row].random) for row, own in pairs])

        def text_with(row: int, id_: int) -> str:
            return drafts[row].lead_in + self._tokenizer.readable([*drafts[row].ids, id_])

        for draft, id_ in zip(drafts, draw_guarded(logits, draw_rows, text_with).tolist(), strict=True):
            if not draft.finish:  # its client may have left meanwhile
                draft.add(id_, self._tokenizer)

    def feed(self) -> None:
        """Those that have ended leave, and the model reads what the others drew."""
        going = [row for row, draft in enumerate(self.drafts) if not draft.finish]
        if going and len(going) < len(self.drafts):
            self._rows.keep(np.array(going))
        self.drafts = [self.drafts[row] for row in going]
        if going:
            self._rows.feed(np.array([draft.ids[-1] for draft in self.drafts]))
        else:
            self._rows = None


def write_together(decoder: Decoder, tokenizer: Tokenizer, drafts: Sequence[Draft]) -> Iterator[bool]:
    """Add a token to every draft, and yield, until all have ended."""
    (batch := Batch(decoder, tokenizer)).join(drafts)
    while batch.drafts:
        batch.draw()
        yield True
        batch.feed()
