"""A widget to talk to the dialogue GRU, and the same conversation as a plain page."""

from collections.abc import Iterable
from html import escape
from typing import Any

import ipywidgets as widgets

from regdial.dials.register import Register
from regdial.display.controls import DialSliders, Status, button, card_html, message_line, said_html, view
from regdial.display.evidence import LITERAL, evidence_html
from regdial.gru.alphabet import DIALS
from regdial.gru.talk import Talker


def _reply_html(talker: Talker, reply: str, asked: Register) -> str:
    """Show a reply, with each level that was measured beside the one asked."""
    if not talker.shape.dials:
        return f'<p {LITERAL} style="white-space:pre-wrap">{escape(reply)}</p>'
    return evidence_html(reply, talker.annotator.measure(reply), asked)


def talk_html(talker: Talker, lines: Iterable[tuple[str, Register]], seed: int = 0) -> str:
    """The static twin of `talk`: each line is said in turn, and answered in its register."""
    conversation = talker.conversation(seed)
    page = ""
    for said, register in lines:
        conversation.hear("you", said)
        reply = conversation.reply("model", register=register)
        page += said_html(said) + _reply_html(talker, reply, register)
    return page


def talk(talker: Talker, seed: int | None = None) -> widgets.VBox:
    """Enter or Send says your line, and Go on lets the model speak again. The dials hold for its next reply."""
    conversation = talker.conversation(seed)
    past = widgets.HTML()
    status = Status()
    sliders = DialSliders(Register(), lambda: None, levels=DIALS if talker.shape.dials else {})

    def say(said: str) -> None:
        conversation.hear("you", said)
        asked = sliders.register
        reply = conversation.reply("model", register=asked)
        heard = said_html(said) if said else ""
        past.value += heard + card_html(_reply_html(talker, reply, asked), reply)

    def go_on(_: Any) -> None:
        with status.busy("Writing"):
            say("")

    def start_again(_: Any) -> None:
        nonlocal conversation
        conversation = talker.conversation(seed)
        past.value = ""
        status.value = ""

    line = message_line(say, status, button("Go on", go_on), button("Start again", start_again))
    return view("talk", past, status, line, sliders.box)
