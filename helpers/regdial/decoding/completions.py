"""The token loop of the pretrained models: rewrites, continuations and replies are all written here.

Completions grow side by side in a batch. Each has its own sampling, seed and ending, and leaves when it ends.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regdial.decoding.decoder import Decoder, Ids
from regdial.decoding.guard import draw_guarded
from regdial.decoding.sampling import Sampling, draw
from regdial.tokens.tokenizer import Tokenizer

MOST_ROWS = 32
_CACHE_BYTES = 600e6  # that a batch may plan to fill with keys and values
_USUAL_TOKENS = 48  # that a completion is expected to write, however much room it has
_SPARE_TOKENS = 8  # or, if it resembles a text, that it is expected to write beyond that text's length
_GUESSED_TOKENS = 7
_TEXT_END = re.compile(
    r"""(?<!^\d)(?<!^\d\d)(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!Mrs)(?<!\.[a-z])[.!?]["')*]*(?=\s)  # of a sentence
    | (?<=[^:\s])(?=\n\n) | (?<=```)(?=\n)  # of a paragraph, or of a code block""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(eq=False)
class Completion:
    """A text as it grows. `text` is only ever added to, so it can be sent as it comes."""

    prompt: list[int]
    sampling: Sampling
    rng: np.random.Generator
    room: int  # the most tokens that it may have
    enough: int  # tokens, after which it ends with its sentence
    stops: Sequence[str] = ()
    not_first: Ids = ()  # ids that it may not begin with
    lead_in: str = ""  # the end of the text that it continues, for the guard
    resembles: Ids = ()  # a text that it will mostly copy, from which its next tokens are guessed
    copy_nats: float = 0  # added to the score of each id of that text, until the id has been written
    unpadded: bool = False  # whether to leave out the space that it begins with
    ids: list[int] = field(default_factory=list)
    text: str = ""
    finish: str = ""  # stop or length, in OpenAI's words; anyone may set it to end the work
    _length_at_enough: int = 0  # in characters
    _copied_to: int = 0  # the place in `resembles` that it has reached

    def add(self, id_: int, tokenizer: Tokenizer) -> None:
        self.ids.append(id_)
        self._follow_resemblance()
        text = tokenizer.readable(self.ids)
        if self.unpadded:
            text = text.removeprefix(" ")
        if len(self.ids) <= self.enough:
            self._length_at_enough = len(text)
        ends = self._places_to_end(text)
        if id_ in tokenizer.ends:
            ends.append(len(text))
        if ends:
            self.text = text[: min(ends)].rstrip()
            self.finish = "stop"
        elif len(self.ids) >= self.room:
            self.text = text.rstrip()
            self.finish = "length"
        else:  # what may turn out to be the start of a stop is held back
            held_back = max(map(len, self.stops), default=1) - 1
            self.text = text[: max(len(text) - held_back, 0)].rstrip()

    def _places_to_end(self, text: str) -> list[int]:
        places = [text.find(stop) for stop in self.stops if stop in text]
        if len(self.ids) > self.enough:
            for found in _TEXT_END.finditer(text, self._length_at_enough - 1):
                inside_code = text.count("```", 0, found.end()) % 2
                if not inside_code:
                    places.append(found.end())
        return places

    def _follow_resemblance(self) -> None:
        """Move on to the nearest use of the newest id. One that is not there has probably replaced a word."""
        places = [place for place, id_ in enumerate(self.resembles) if id_ == self.ids[-1]]
        nearest = min(places, key=lambda place: abs(place - self._copied_to), default=self._copied_to)
        self._copied_to = nearest + 1

    def adjust(self, logits: np.ndarray) -> None:
        """Apply `not_first` and `copy_nats` to the scores of its next id."""
        if not self.ids:
            logits[list(self.not_first)] = -np.inf
        if self.copy_nats:
            not_yet_copied = Counter(self.resembles) - Counter(self.ids)
            logits[list(not_yet_copied)] += self.copy_nats

    @property
    def expected_length(self) -> int:
        """With its prompt. Most completions end long before their room does."""
        expected = len(self.resembles) + _SPARE_TOKENS if self.resembles else max(_USUAL_TOKENS, self.enough)
        return len(self.prompt) + min(self.room, expected)

    @property
    def guess(self) -> Ids:
        return self.resembles[self._copied_to : self._copied_to + _GUESSED_TOKENS]


def next_batch(waiting: Sequence[Completion], decoder: Decoder) -> list[Completion]:
    """The first completions, as many as fit side by side in memory and in the model's context."""
    token_bytes = 2 * decoder.shape.layers * decoder.shape.kv_heads * decoder.shape.head_dim * 4
    batch = list(waiting[:MOST_ROWS])
    while len(batch) > 1:
        longest_prompt = max(len(one.prompt) for one in batch)
        most_room = max(one.room for one in batch)
        expected_length = max(one.expected_length for one in batch)
        fits_in_memory = len(batch) * expected_length * token_bytes <= _CACHE_BYTES
        if fits_in_memory and longest_prompt + most_room <= decoder.context:
            break
        batch.pop()
    return batch


class Batch:
    """Completions that are written together. More may join between two steps."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer) -> None:
        self.completions: list[Completion] = []
        self._decoder = decoder
        self._tokenizer = tokenizer
        self._rows: Any = None
        self._bias = np.zeros(decoder.vocab_size, np.float32)
        self._bias[[*tokenizer.never_written, *range(tokenizer.size, decoder.vocab_size)]] = -np.inf

    def step(self, waiting: Sequence[Completion]) -> int:
        """Let as many of `waiting` join as fit, and add a token to each completion. Returns how many joined."""
        self._feed()
        joining = next_batch([*self.completions, *waiting[:MOST_ROWS]], self._decoder)[len(self.completions) :]
        if joining:
            self._join(joining)
        if self.completions:
            self._draw()
        return len(joining)

    def _join(self, newcomers: Sequence[Completion]) -> None:
        """Completions with the same prompt read it once."""
        before = len(self.completions)
        self.completions = [*self.completions, *newcomers]
        prompts = list(dict.fromkeys(tuple(one.prompt) for one in newcomers))
        room = max(one.room for one in newcomers)
        if before:
            self._rows.add(prompts, room)
        else:
            self._rows = self._decoder.start(prompts, room)
        if len(prompts) < len(newcomers):
            new_rows = [before + prompts.index(tuple(one.prompt)) for one in newcomers]
            self._rows.keep(np.array([*range(before), *new_rows]))

    def _unfinished_rows(self) -> list[int]:
        return [row for row, one in enumerate(self.completions) if not one.finish]

    def _draw(self) -> None:
        """Add a token to each unfinished completion."""
        rows = self._unfinished_rows()
        growing = [self.completions[row] for row in rows]
        logits = self._rows.logits()[rows] + self._bias
        for one, own_logits in zip(growing, logits, strict=True):
            one.adjust(own_logits)

        def draw_rows(some_rows: np.ndarray, their_logits: np.ndarray) -> np.ndarray:
            pairs = zip(some_rows, their_logits, strict=True)
            return np.concatenate([draw(own[None], growing[row].sampling, growing[row].rng) for row, own in pairs])

        def guarded_text(row: int, id_: int) -> str:
            one = growing[row]
            return one.lead_in + self._tokenizer.readable([*one.ids, id_]) if one.sampling.guarded else ""

        for one, id_ in zip(growing, draw_guarded(logits, draw_rows, guarded_text).tolist(), strict=True):
            if not one.finish:  # its client may have left meanwhile
                one.add(id_, self._tokenizer)

    def _feed(self) -> None:
        """Those that have ended leave, and the model reads what the others drew."""
        rows = self._unfinished_rows()
        if rows and len(rows) < len(self.completions):
            self._rows.keep(np.array(rows))
        self.completions = [self.completions[row] for row in rows]
        if not rows:
            self._rows = None
            return
        guess = self.completions[0].guess if len(rows) == 1 else ()
        self._rows.feed(np.array([one.ids[-1] for one in self.completions]), guess)


def write_steps(decoder: Decoder, tokenizer: Tokenizer, completions: Sequence[Completion]) -> Iterator[None]:
    """Write all of `completions`, and yield after each token. As one ends, the next takes its row."""
    waiting = list(completions)
    batch = Batch(decoder, tokenizer)
    while waiting or batch.completions:
        joining = batch.step(waiting)
        del waiting[:joining]
        yield


def write_all(decoder: Decoder, tokenizer: Tokenizer, completions: Sequence[Completion]) -> None:
    for _ in write_steps(decoder, tokenizer, completions):
        pass
