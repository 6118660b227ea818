"""Parts that the widgets share: marked evidence, sliders, a line to type in, and a line that says busy or failed.

Text has the theme's own colour. A dial's colour goes only into its marks, and each dial has its own kind of line.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets

from regdial.dials.annotator import Evidence, Measurement
from regdial.dials.dial import SHIPPED_DIALS, Dial, Level
from regdial.dials.register import LEVELS, Register
from regdial.display.style import ACCENT, dial_colour
from regdial.errors import UserError

LITERAL = 'class="tex2jax_ignore mathjax_ignore"'  # notebooks typeset $…$ as mathematics unless told otherwise
_NOTICEABLE = 0.01  # of a score such as formality; nearly every word has some weight
_LINES = {"slang": "underline wavy", "emoji": "underline overline", "abbrev": "underline double"}
_LINES |= {"elong": "underline dashed", "formal": "underline solid"}
_OWN_LINES = ("overline solid", "overline double", "overline wavy", "overline dashed")
_ALERT = f'<p role="alert" {LITERAL} style="border-left:4px solid {ACCENT};padding-left:.5em">'
_STYLE = """<style>
.regdial .jupyter-widgets {max-width: calc(100% - 4px)}
.regdial .widget-hbox {flex-wrap: wrap; align-items: center}
.regdial.regdial, .regdial .widget-box {overflow: visible}
.regdial .widget-html > .widget-html-content {line-height: 1.6; overflow-wrap: anywhere; min-width: 0}
.regdial .widget-html-content p {margin: .3em 0}
.regdial .widget-hslider .widget-readout {flex: 0 0 7.5em; max-width: none; text-align: left; box-shadow: none}
.regdial .widget-readout {margin-left: .6em}
.regdial .widget-slider .noUi-handle {border: 1px solid currentColor}
.regdial .widget-toggle-buttons .mod-active {font-weight: bold; text-decoration: underline}
.regdial.regdial.regdial :focus-visible {outline: 2px solid currentColor !important; outline-offset: 0}
.regdial [role=status] {animation: regdial-wait .2s}  /* quick work would only flicker */
@keyframes regdial-wait {from, to {visibility: hidden}}
</style>"""


def _mark(dial: str, measurement: Measurement, lowers: bool = False) -> str:
    """The style of a dial's evidence. Mixed with the text's colour, a line stands out in any theme."""
    own = [name for name in measurement.raw if name not in _LINES]
    line = _LINES.get(dial) or _OWN_LINES[own.index(dial) % len(_OWN_LINES)]
    line, colour = f"{line.split()[0]} dotted" if lowers else line, dial_colour(dial)
    tint = f";background:{colour}33" if dial in _LINES and dial != "formal" else ""
    ink = f"color-mix(in srgb,{colour} 65%,currentColor)"
    return f"text-decoration:{line} 1.5px;text-decoration-color:{ink};text-underline-offset:.25em{tint}"


def _verdict(dial: str, measurement: Measurement, asked: Register | None, dials: Sequence[Dial]) -> str:
    level, wanted = measurement.levels.get(dial) or 0, asked.get(dial) if asked else None
    remark = "" if wanted is None else " ✓" if wanted == level else f", asked {wanted}"
    reachable = (one.reachable_levels(measurement.tokens) for one in dials if one.name == dial)
    if wanted not in (None, level) and any(wanted not in levels for levels in reachable):
        remark += f" (out of reach in {measurement.tokens} tokens)"
    elif dial == "formal" and (wanted or 0) > level and "emoji ceiling" in measurement.signals:
        remark += " (held down by the emoji)"
    return f'<b style="white-space:nowrap;{_mark(dial, measurement)}">{dial} {level}</b>{remark}'


def _listed(shown: Sequence[Evidence], measurement: Measurement) -> str:
    """The evidence in words, for whoever has no mouse to hover with or cannot tell the marks apart."""
    rows = {
        dial: ", ".join(f"{escape(at.text)} {at.weight:+.2f}" for at in shown if at.dial == dial)
        for dial in measurement.raw
    }
    lines = "".join(f"<b>{dial}:</b> {row}<br>" for dial, row in rows.items() if row)
    summary = '<summary style="display:list-item;cursor:pointer">Which words count</summary>'
    legend = "A dotted line marks a word that lowers its dial."
    return lines and f'<details {LITERAL} style="font-size:.85em">{summary}{lines}{legend}</details>'


def evidence_html(
    text: str,
    measurement: Measurement,
    asked: Register | None = None,
    prompt: str = "",
    dials: Sequence[Dial] = SHIPPED_DIALS,
) -> str:
    """Escaped HTML: any prompt, the marked text, each level beside the one asked, and the evidence as a list."""
    shown = [at for at in measurement.evidence if abs(at.weight) >= _NOTICEABLE]
    pieces, done = [], 0
    for at in sorted(shown, key=lambda at: (at.start, at.dial == "formal", at.dial not in _LINES, -at.end)):
        if at.start >= done:
            title = ", ".join(f"{one.dial} {one.weight:+.2f}" for one in shown if at.start <= one.start < at.end)
            style = _mark(at.dial, measurement, at.weight < 0)
            pieces += [escape(text[done : at.start]), f'<span title="{title}" style="{style}">{escape(at.text)}</span>']
            done = at.end
    levels = " · ".join(_verdict(dial, measurement, asked, dials) for dial in measurement.raw)
    marked = f'<i style="opacity:.75">{escape(prompt.rstrip(" "))}</i>{"".join(pieces)}{escape(text[done:])}'
    look = "white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.9;margin:.3em 0"
    return f'<p {LITERAL} style="{look}">{marked}<br><small>{levels}</small></p>{_listed(shown, measurement)}'


@contextmanager
def display_errors(where: widgets.HTML) -> Iterator[None]:
    """A callback's error would otherwise go to a log that nobody sees. The next try removes it."""
    if where.value.startswith(_ALERT):
        where.value = ""
    try:
        yield
    except Exception as error:
        kind = "Error" if isinstance(error, UserError) else type(error).__name__
        where.value = f"{_ALERT}<b>{kind}:</b> {escape(str(error))}</p>"


class Status(widgets.HTML):
    """A view's one line for what it is doing, or for why its last try failed."""

    def __init__(self) -> None:
        super().__init__(layout={"min_height": "1.6em"})

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        self.value = working = f'<i role="status">{doing}…</i>'
        try:
            with display_errors(self):
                yield
        finally:
            self.value = self.value.replace(working, "")


def view(name: str, *parts: widgets.Widget) -> widgets.VBox:
    """`parts` in a column that fits any width and shows where the keyboard is."""
    style = widgets.HTML(_STYLE, layout={"display": "none"})
    return widgets.VBox([*parts, style]).add_class("regdial").add_class(name)


def _example(level: Level) -> str:
    """A long one is cut in the middle. Its length is said, since that is what makes a rate low."""
    words = level.example.split()
    text = " ".join(words) if len(words) <= 14 else f"{' '.join(words[:5])} … {' '.join(words[-3:])}"
    length = f" ({len(words)} words)" if len(words) > 14 else ""
    return text and f"<span {LITERAL}><i>“{escape(text)}”</i>{length}</span>"


class DialSliders:
    """A slider for each of `levels`, whose first stop leaves it `unset`. `changed` is called once for each change.

    The guides of `dials` give each level its word, and the example beside the slider.
    """

    def __init__(
        self,
        start: Register,
        changed: Callable[[], Any],
        unset: str = "free",
        levels: Mapping[str, int] = LEVELS,
        dials: Iterable[Dial] = SHIPPED_DIALS,
    ) -> None:
        self._changed, self._setting, self._sliders = changed, False, dict[str, widgets.SelectionSlider]()
        guides, label = {dial.name: dial.guide for dial in dials}, 0.65 * max(map(len, ["formal", *levels]))
        rows = [self._row(dial, guides.get(dial, [Level("", "")] * n), unset, label) for dial, n in levels.items()]
        self._move(start)
        self.box = widgets.VBox(rows)

    def _row(self, dial: str, guide: Sequence[Level], unset: str, label_em: float) -> widgets.HBox:
        example = widgets.HTML(layout={"flex": "1 1 16em", "margin": "0 2px"})
        self._sliders[dial] = slider = widgets.SelectionSlider(
            options=[(unset, -1), *((f"{level} {one.word}".strip(), level) for level, one in enumerate(guide))],
            description=dial,
            continuous_update=False,
            style={"handle_color": dial_colour(dial), "description_width": f"{label_em:.1f}em"},
            layout={"width": f"{label_em + 21:.1f}em"},
        )

        def moved(_: Any) -> None:
            example.value = _example(guide[slider.value]) if slider.value >= 0 else ""
            if not self._setting:
                self._changed()

        slider.observe(moved, "value")
        return widgets.HBox([slider, example])

    @property
    def register(self) -> Register:
        return Register.of({dial: slider.value for dial, slider in self._sliders.items() if slider.value >= 0})

    def _move(self, register: Register) -> None:
        self._setting = True
        try:
            for dial, slider in self._sliders.items():
                slider.value = dict(register.items()).get(dial, -1)
        finally:
            self._setting = False

    def set(self, register: Register) -> None:
        self._move(register)
        self._changed()


def button(label: str, act: Callable[[widgets.Button], None], **options: Any) -> widgets.Button:
    made = widgets.Button(description=label, layout={"width": "auto"}, **options)
    made.on_click(act)
    return made


def message_line(say: Callable[[str], None], status: Status, *more: widgets.Button) -> widgets.HBox:
    """A box whose text goes to `say` on Enter or Send, but not on Tab. If that fails, the text comes back.

    While the kernel is busy, a browser holds back keystrokes but not Enter, which would send half a line. So a new line
    is reported only once it is whole, and that report comes just after its Enter.
    """
    box = widgets.Text(description="you", placeholder="type, then press Enter", continuous_update=False)
    box.style.description_width, box.layout.flex, entered = "initial", "1 1 16em", False

    def send(_: Any = None) -> None:
        if text := box.value.strip():
            box.value = ""
            with status.busy("Writing"):
                try:
                    say(text)
                except Exception:
                    box.value = text
                    raise

    def pressed(_: Any, message: dict[str, Any], buffers: Any) -> None:
        nonlocal entered
        if message.get("event") == "submit":
            entered = not box.value.strip()
            send()

    def typed(_: Any) -> None:
        nonlocal entered
        box.continuous_update = bool(box.value.strip()) and not entered  # a line left unsent may yet be edited
        if entered:
            entered = False
            send()

    box.on_msg(pressed)
    box.observe(typed, "value")
    return widgets.HBox([box, button("Send", send), *more])
