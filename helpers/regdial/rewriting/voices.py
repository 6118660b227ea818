"""What the rewriter needs of an audience, in order to write like it. `tone.imitation` provides it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from regdial.rewriting import hiding, parts


class Place(NamedTuple):
    """Where a part stands in its message, and whether that message is grave news."""

    is_first: bool = True
    is_last: bool = True
    is_grave: bool = False
    is_continuation: bool = False  # it goes on from the middle of a sentence


class Voice(Protocol):
    """An audience's way of writing one message. In the texts that it gets, links and the like are stand-ins."""

    def describe(self, place: Place, cautious: bool = False) -> Mapping[str, Any]:
        """The habits, as `prompts.describe_habits` reads them. `cautious` ones follow a try that lost the meaning."""

    def adapt(self, text: str, place: Place) -> str:
        """`text` with the habits that code can apply without changing its meaning."""

    def fits(self, text: str) -> bool:
        """Whether the audience's check passes `text`."""

    def price(self, text: str) -> float:
        """How badly `text` fits, where one level off on a dial costs 1."""


def apply_habits(text: str, voice: Voice, is_grave: bool, is_continuation: bool = False) -> str:
    """Adapt the prose of a finished text, such as a reply. Its code, links and layout stay."""
    cut = parts.cut(text)
    prose = [number for number, part in enumerate(cut) if part.prose]
    pieces = [part.text for part in cut]
    for number in prose:
        spans = hiding.hidden_spans(pieces[number])
        if len(spans) <= hiding.MOST_HIDDEN:
            is_first = number == prose[0]
            place = Place(is_first, number == prose[-1], is_grave, is_continuation and is_first)
            pieces[number] = hiding.reveal(voice.adapt(hiding.hide(pieces[number], spans), place), spans)
    return "".join(pieces)
