"""A community's voice, learned from its messages: the one object behind `--like`."""

import heapq
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from regdial.corpus import routing
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import DIALS, Register
from regdial.errors import UserError, notice, printable
from regdial.files import write_text
from regdial.reading.messages import Message, Reading
from regdial.reading.names import ordinary_words
from regdial.reading.readers import read_messages
from regdial.rewriting.columns import texts_in
from regdial.rewriting.jobs import MAX_CHARS, Job
from regdial.rewriting.mood import mood_of
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.voices import apply_habits
from regdial.tone import description, page
from regdial.tone.cringe import Checker, Review
from regdial.tone.discretion import Discretion
from regdial.tone.imitation import Imitated, Imitation
from regdial.tone.overview import FEWEST_IN_ROW, largest_channels
from regdial.tone.portrait import draw_portrait, is_portrait_file, read_portrait, write_portrait
from regdial.tone.suggesting import mend
from regdial.tone.vocabulary import Vocabulary, term_finder

FEWEST_MESSAGES = 10
ENOUGH_MESSAGES = 200
MOST_MESSAGES = 30_000
LONGEST_MESSAGE = 1_000_000  # characters
_LANGUAGE_SAMPLE = 1000
_PLAINLY_ENGLISH = 0.6  # the share of everyday English words that leaves no doubt
_EVERYDAY = 2e-5  # a frequency
_FREE = Register()
_T = TypeVar("_T")


def sample(items: Iterable[_T], size: int) -> list[_T]:
    """Take at most `size` of `items`, spread over all of them, shuffled, and the same on every run."""
    shuffled = heapq.nsmallest(size, enumerate(items), key=lambda item: zlib.crc32(str(item[0]).encode()))
    return [item for _, item in shuffled]


def _typed_messages(path: str | Path, reading: Reading) -> Iterator[Message]:
    return (message for message in read_messages(path, reading) if message.text.strip())


def _to_frame(messages: Sequence[Message]) -> pl.DataFrame:
    columns = {}
    for field in ("text", "speaker", "date", "channel"):
        cells = [getattr(message, field) for message in messages]
        columns[field] = pl.Series([cell and cell.encode(errors="replace").decode() for cell in cells], dtype=pl.String)
    return pl.DataFrame(columns)


def _is_english(texts: pl.Series) -> bool:
    """Go by the longer half of a sample, since a word or two says little about a language."""
    texts = texts.head(_LANGUAGE_SAMPLE).str.head(500)
    longer = texts.filter(texts.str.len_bytes() >= texts.str.len_bytes().median())
    words = routing.words_of(longer)
    frequencies = np.array([ordinary_words().get(word, 0) for word in words.explode().drop_nulls()])
    if (frequencies >= _EVERYDAY).sum() >= _PLAINLY_ENGLISH * len(frequencies):
        return True
    return 2 * routing.route(longer, words).is_in(routing.POOLS).sum() >= len(longer)


class Audience:
    """How one community writes. `source` is an export's path, a saved audience's path, or a list or column of texts."""

    def __init__(
        self,
        source: Any,
        *,
        column: str = "",
        format: str = "",
        speaker: str = "",
        dials: Iterable[Dial | str | Path] = (),
        annotator: Annotator | None = None,
    ) -> None:
        self.annotator = (annotator or Annotator.shipped()).with_dials(dials)
        self.texts: pl.Series | None = None  # a sample of the messages, which a saved audience lacks
        self._channel_names: list[str] = []
        self._discretion = Discretion()
        if not isinstance(source, str | Path):
            texts = [text for text in texts_in(source, "Audience") if text and text.strip()]
            self._learn([Message(text, "") for text in sample(texts, MOST_MESSAGES)], len(texts), names=())
        elif not is_portrait_file(Path(source).expanduser()):
            reading = Reading(column, LONGEST_MESSAGE, format, speaker)
            messages = sample(_typed_messages(source, reading), MOST_MESSAGES)
            self._learn(messages, reading.found if len(messages) == MOST_MESSAGES else len(messages), reading.names)
        elif column or format or speaker:
            raise UserError(f"{source} is a saved audience, with no columns or speakers; choose those from its export.")
        else:
            self._portrait = read_portrait(Path(source).expanduser(), self.annotator)

        self.size = self._portrait.overview.messages
        self.register = self.annotator.restrict(Register.of(self._portrait.overview.typical))
        self._vocabulary = Vocabulary(self._portrait.terms, self.size, self.annotator)
        if FEWEST_MESSAGES <= self.size < ENOUGH_MESSAGES:
            notice(f"With {self.size} messages this is a rough guide; {ENOUGH_MESSAGES} or more make it a good one.")

    def _learn(self, messages: Sequence[Message], all_messages: int, names: Iterable[str]) -> None:
        if not messages:
            raise UserError(f"the audience has no messages; give at least {FEWEST_MESSAGES}, and better some hundreds.")
        frame = _to_frame(messages)
        self.texts = frame["text"]
        if not _is_english(self.texts):
            raise UserError("most of this audience's messages are not in English; regdial can learn only English ones.")
        self._discretion = Discretion(names, self.texts)
        self._channel_names = largest_channels(frame)
        self._portrait = draw_portrait(frame, all_messages, self.annotator, self._may_keep)

    def _may_keep(self, term: str) -> bool:
        return not self._discretion.is_name(term)

    def require_enough(self) -> None:
        """Refuse an audience of so few messages that it has a register, but no habits or limits."""
        if self.size < FEWEST_MESSAGES:
            cure = f"give at least {FEWEST_MESSAGES}, and better some hundreds"
            raise UserError(f"the audience has too few messages ({self.size}); {cure}.")

    def save(self, path: str | Path) -> None:
        """Write a small file that holds no message and no name, and that can stand wherever the export can."""
        self.require_enough()
        write_portrait(Path(path).expanduser(), self._portrait)

    @cached_property
    def _checker(self) -> Checker:
        self.require_enough()
        table = {name: np.array(column) for name, column in self._portrait.spread.items()}
        return Checker(table, self._vocabulary, self.annotator)

    def review(self, draft: str) -> Review:
        """`check`, without looking for a suggestion."""
        if not isinstance(draft, str):
            raise UserError(f"a {type(draft).__name__} cannot be checked; give one draft, as a string.")
        return self._checker.review(draft)

    def check(self, draft: str, rewriter: Rewriter | None = None) -> Review:
        """Say whether a draft fits, and what is off. A suggestion, from safe edits or else `rewriter`, always fits."""
        review = self.review(draft)
        if not review.flagged or len(draft) > MAX_CHARS:
            return review
        text, latest = mend(draft, review, self.review)
        if latest.flagged and rewriter:
            (rewrite,) = rewriter.rewrite_all([self.job(text)])
            if rewrite.kept.ok:
                text = rewrite.text
                latest = self.review(text)
        return review if latest.flagged else replace(review, suggestion=text)

    def register_with(self, fixed: Register) -> Register:
        """The typical levels, for the dials that `fixed` leaves free."""
        return Register.of([*self.register.items(), *fixed.items()])

    def voice(self, text: str, seed: int = 0, fixed: Register = _FREE) -> Imitation | None:
        """Draw the habits for one message. There are none if the audience is tiny, or `fixed` sets all five dials."""
        if self.size < FEWEST_MESSAGES or all(fixed.get(dial) is not None for dial in DIALS):
            return None
        imitated = Imitated(self._portrait.habits, self._vocabulary, self.register, self.annotator, self.review)
        return Imitation(imitated, text, seed, fixed)

    def job(self, text: str, seed: int = 0, fixed: Register = _FREE) -> Job:
        """Ask a `Rewriter` for `text` in this voice."""
        return Job(text, self.register_with(fixed), seed, voice=self.voice(text, seed, fixed))

    def retype(self, text: str, after: str, seed: int = 0, fixed: Register = _FREE, is_reply: bool = True) -> str:
        """Apply this voice's habits to what a model wrote, in reply to `after` or as its continuation."""
        voice = self.voice(text, seed, fixed)
        if not voice:
            return text
        is_grave = "grave" in (mood_of(text), mood_of(after))
        return apply_habits(text, voice, is_grave, is_continuation=bool(after.strip()) and not is_reply)

    @cached_property
    def _traits(self) -> list[description.Trait]:
        return [description.describe_trait(dial, self._portrait.overview) for dial in self.annotator.dials]

    def _describe(self) -> list[str]:
        return description.describe_typing(self._portrait.habits) + description.describe_dials(self._traits)

    def __repr__(self) -> str:
        lines = [f"An audience of {self._portrait.overview.all_messages:,} messages.", *self._describe()]
        for heading, terms in description.list_terms(self._vocabulary, self._portrait.habits).items():
            lines.append(f"{heading}: {', '.join(term for term, _ in terms)}")
        return "\n  ".join(lines)

    def _make_cards(self, drafts: Sequence[str], names: Iterable[str], rewriter: Rewriter | None) -> list[page.Card]:
        if not drafts:
            return []
        reviews = [self.check(draft, rewriter) for draft in drafts]
        suggestions = [review.suggestion or "" for review in reviews]
        masked = self._discretion.with_names(names).mask([*drafts, *suggestions], term_finder(self.annotator).words)
        return list(map(page.make_card, drafts, masked, reviews, masked[len(drafts) :]))

    def report(
        self,
        path: str | Path,
        drafts: Any = (),
        *,
        channel_names: bool = False,
        names: Iterable[str] = (),
        rewriter: Rewriter | None = None,
    ) -> list[Review]:
        """Write a page on this voice and on the first 500 drafts, and return their reviews. `names` are masked too."""
        self.require_enough()
        path = Path(path).expanduser()
        page.check_place(path)
        if channel_names and self.texts is None:
            raise UserError("a saved audience holds no channel's name; make the report from its export.")
        texts = [drafts] if isinstance(drafts, str) else [text for text in texts_in(drafts, "report") if text]
        cards = self._make_cards(texts[: page.MOST_CARDS], names, rewriter)

        overview = self._portrait.overview
        channels = overview.channels
        if channel_names:
            labels = map(printable, self._channel_names)
            channels = [row.model_copy(update={"label": label}) for row, label in zip(channels, labels, strict=True)]
        html = page.render_page(
            overview=overview,
            summary=self._describe(),
            traits=self._traits,
            terms=description.list_terms(self._vocabulary, self._portrait.habits),
            period_remarks=description.compare_periods(overview.periods, self._traits),
            channels=[*channels, overview.other_channels] if overview.other_channels else channels,
            channel_remarks=description.compare_channels(channels, self._traits),
            has_channel_names=channel_names,
            cards=cards,
            all_drafts=len(texts),
            enough=ENOUGH_MESSAGES,
            fewest=FEWEST_IN_ROW,
        )
        write_text(path, html)
        return [card.review for card in cards]
