"""Parts that the widgets share: sliders, buttons, boxes to type in, a result's card, and a line for progress."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets

from regdial.dials.dial import SHIPPED_DIALS, Dial, Level
from regdial.dials.register import LEVELS, PRESETS, Register
from regdial.display.evidence import LITERAL
from regdial.display.style import ACCENT, RESULT, dial_colour
from regdial.errors import UserError

_UNSET = -1  # the value of a slider's first stop

_ALERT = f'<p role="alert" {LITERAL} style="border-left:4px solid {ACCENT};padding-left:.5em">'
_STYLE = """<style>
.regdial textarea, .regdial input[type=text] {font: inherit !important; border-radius: 6px}
.regdial .widget-button, .regdial .widget-toggle-button, .regdial .copy {border-radius: 6px}
.regdial .widget-toggle-buttons .widget-toggle-button {width: auto}
.regdial.regdial.regdial :is(.primary, .chosen, button.mod-active) {background: BLUE; color: white; box-shadow: none}
.regdial.regdial.regdial.regdial .lm-TabBar-tab {flex: 1 1 auto; max-width: 10em; color: inherit}
.regdial.regdial .jp-RenderedText[data-mime-type] {background: none}  /* a notice is no error */
.regdial .preset {border-radius: 1em; margin-block: .5em; padding: 0 1em}
.regdial .card {display: flow-root; margin: .3em 0; padding: .4em .9em}
.regdial .card {border-left: 4px solid BLUE; border-radius: 6px; background: #9a9a9a1a}
.regdial .card > div > p:first-child {font-size: 1.2em}
.regdial .copy {float: right; margin: .5em 0 0 1em; padding: .2em .9em; border: 1px solid #9a9a9a; cursor: pointer}
.regdial .copy {font: inherit; color: inherit; background: none}
.regdial p.said {width: fit-content; max-width: 80%; margin-left: auto !important; padding: .3em .9em}
.regdial p.said {border-radius: 1em; background: BLUE; color: white; white-space: pre-wrap}
.regdial progress {width: 10em; margin-left: .6em; vertical-align: middle; accent-color: BLUE}
.regdial .jupyter-widgets {max-width: calc(100% - 4px)}
.regdial .widget-hbox {flex-wrap: wrap; align-items: center}
.regdial.regdial, .regdial .widget-box {overflow: visible}
.regdial .widget-html > .widget-html-content {line-height: 1.6; overflow-wrap: anywhere; min-width: 0}
.regdial .widget-html-content p {margin: .3em 0}
.regdial .widget-hslider .widget-readout {flex: 0 0 7.5em; max-width: none; text-align: left; box-shadow: none}
.regdial .widget-readout {margin-left: .6em}
.regdial .widget-slider .noUi-handle {border: 1px solid currentColor}
.regdial .widget-toggle-buttons .mod-active {font-weight: bold}
.regdial.regdial.regdial :focus-visible {outline: 2px solid currentColor !important; outline-offset: 0}
.regdial [role=status] {animation: regdial-wait .2s}  /* quick work would only flicker */
@keyframes regdial-wait {from, to {visibility: hidden}}
</style>""".replace("BLUE", RESULT)
# `navigator.clipboard` would be refused in a frame, as Kaggle's notebooks are, and on a server without HTTPS.
_COPY_SCRIPT = """
const box = document.createElement('textarea');
box.value = this.dataset.text;
this.after(box);
box.select();
this.textContent = document.execCommand('copy') ? 'Copied ✓' : 'Not copied';
box.remove();
this.focus();
setTimeout(() => this.textContent = 'Copy', 2000);
"""


def card_html(html: str, text_to_copy: str = "") -> str:
    """Set a result apart. With `text_to_copy` it has a Copy button, which works even while the kernel is busy."""
    copy = ""
    if text_to_copy:
        attributes = f'class="copy" data-text="{escape(text_to_copy)}" onclick="{escape(_COPY_SCRIPT)}"'
        copy = f"<button {attributes}>Copy</button>"
    return f'<div class="card">{copy}<div>{html}</div></div>'


def said_html(text: str) -> str:
    """Show the user's side of a conversation."""
    return f'<p class="said"><b {LITERAL}>{escape(text)}</b></p>'


def remark_html(remark: str) -> str:
    """Show a remark as a sentence, with its capital and its full stop. An empty one shows nothing."""
    if not remark:
        return ""
    sentence = remark[0].upper() + remark[1:].removesuffix(".")
    return f"<p {LITERAL}><i>{escape(sentence)}.</i></p>"


@contextmanager
def display_errors(where: widgets.HTML) -> Iterator[None]:
    """Show a callback's error, which would otherwise go to a log that nobody sees. The next try removes it."""
    if where.value.startswith(_ALERT):
        where.value = ""
    try:
        yield
    except Exception as error:
        kind = "That did not work" if isinstance(error, UserError) else f"Something broke ({type(error).__name__})"
        where.value = f"{_ALERT}<b>{kind}:</b> {escape(str(error))}</p>"


class Status(widgets.HTML):
    """A view's one line for what it is doing, or for why its last try failed."""

    def __init__(self) -> None:
        super().__init__(layout={"min_height": "1.6em"})

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """Show a moving bar meanwhile, and afterwards the error if there was one."""
        self.value = f'<i role="status">{doing}…<progress></progress></i>'
        try:
            with display_errors(self):
                yield
        finally:
            if not self.value.startswith(_ALERT):
                self.value = ""

    def show_progress(self, doing: str, done: int, total: int) -> None:
        """Within `busy`, fill the bar as far as the work has got."""
        bar = f'<progress value="{done}" max="{total}"></progress>'
        self.value = f'<i role="status">{doing}: {done} of {total} done{bar}</i>'


def view(name: str, *parts: widgets.Widget) -> widgets.VBox:
    """Put `parts` in a column that fits any width and shows where the keyboard is."""
    style = widgets.HTML(_STYLE, layout={"display": "none"})
    return widgets.VBox([*parts, style]).add_class("regdial").add_class(name)


def start_view(widget: widgets.VBox, first_work: Callable[[], None], place: widgets.Box | None) -> widgets.VBox:
    """Give a view its first result. If it has a `place` on the screen, it appears there first, to show its progress."""
    if place is not None:
        place.children = [widget]
    first_work()
    return widget


def _example_html(level: Level) -> str:
    """Quote a level's example. A long one is cut in the middle; its length is said, as that makes a rate low."""
    words = level.example.split()
    if not words:
        return ""
    length = ""
    if len(words) > 14:
        length = f" ({len(words)} words)"
        words = [*words[:5], "…", *words[-3:]]
    return f"<span {LITERAL}><i>“{escape(' '.join(words))}”</i>{length}</span>"


class DialSliders:
    """A slider for each of `levels`, whose first stop leaves it `unset`. `changed` is called once for each change.

    The guides of `dials` give each level its word, and the example beside the slider. `box` holds the sliders, and
    `presets` a button for each preset.
    """

    def __init__(
        self,
        start: Register,
        changed: Callable[[], Any],
        unset: str = "free",
        levels: Mapping[str, int] = LEVELS,
        dials: Iterable[Dial] = SHIPPED_DIALS,
    ) -> None:
        self._changed = changed
        self._moving_all = False
        self._sliders: dict[str, widgets.SelectionSlider] = {}
        self._preset_buttons = [self._make_preset(name, preset) for name, preset in PRESETS.items()]
        guides = {dial.name: dial.guide for dial in dials}
        label_em = 0.65 * max(map(len, ["formal", *levels]))
        rows = []
        for dial, count in levels.items():
            guide = guides.get(dial, [Level("", "")] * count)
            rows.append(self._make_row(dial, guide, unset, label_em))
        self._move(start)
        self.box = widgets.VBox(rows)
        reset = button(f"all {unset}", lambda _: self.set(Register())).add_class("preset")
        self.presets = widgets.HBox([*self._preset_buttons, reset])

    def _make_preset(self, name: str, preset: Register) -> widgets.Button:
        return button(name, lambda _: self.set(preset)).add_class("preset")

    def _mark_chosen_preset(self) -> None:
        for preset_button, preset in zip(self._preset_buttons, PRESETS.values(), strict=True):
            if preset == self.register:
                preset_button.add_class("chosen")
            else:
                preset_button.remove_class("chosen")

    def _make_row(self, dial: str, guide: Sequence[Level], unset: str, label_em: float) -> widgets.HBox:
        example = widgets.HTML(layout={"flex": "1 1 16em", "margin": "0 2px"})
        stops = [(f"{number} {level.word}".strip(), number) for number, level in enumerate(guide)]
        slider = widgets.SelectionSlider(
            options=[(unset, _UNSET), *stops],
            description=dial,
            continuous_update=False,
            style={"handle_color": dial_colour(dial), "description_width": f"{label_em:.1f}em"},
            layout={"width": f"{label_em + 21:.1f}em"},
        )

        def on_move(_: Any) -> None:
            example.value = "" if slider.value == _UNSET else _example_html(guide[slider.value])
            if not self._moving_all:
                self._mark_chosen_preset()
                self._changed()

        slider.observe(on_move, "value")
        self._sliders[dial] = slider
        return widgets.HBox([slider, example])

    @property
    def register(self) -> Register:
        return Register.of({dial: slider.value for dial, slider in self._sliders.items() if slider.value != _UNSET})

    def _move(self, register: Register) -> None:
        levels = dict(register.items())
        self._moving_all = True
        try:
            for dial, slider in self._sliders.items():
                slider.value = levels.get(dial, _UNSET)
        finally:
            self._moving_all = False
        self._mark_chosen_preset()

    def set(self, register: Register) -> None:
        self._move(register)
        self._changed()

    def disable(self) -> None:
        for slider in self._sliders.values():
            slider.disabled = True


def button(label: str, act: Callable[[widgets.Button], None], **options: Any) -> widgets.Button:
    widget = widgets.Button(description=label, layout={"width": "auto"}, **options)
    widget.on_click(act)
    return widget


def text_area(name: str, text: str, placeholder: str, continuous_update: bool = False) -> widgets.Textarea:
    """Make a box as wide as its view, for a text of several lines."""
    box = widgets.Textarea(text, description=name, placeholder=placeholder, rows=3, continuous_update=continuous_update)
    box.style.description_width = "initial"
    box.layout.width = "100%"
    return box


def message_line(say: Callable[[str], None], status: Status, *more: widgets.Button) -> widgets.HBox:
    """Make a box whose text goes to `say` on Enter or Send, but not on Tab. If that fails, the text comes back.

    While the kernel is busy, a browser holds back keystrokes but not Enter, which would send half a line. So a new line
    is reported only once it is whole, and that report comes just after its Enter.
    """
    box = widgets.Text(description="you", placeholder="type, then press Enter", continuous_update=False)
    box.style.description_width = "initial"
    box.layout.flex = "1 1 16em"
    awaiting_line = False  # Enter has come, and its line has not

    def send(_: Any = None) -> None:
        if text := box.value.strip():
            box.value = ""
            with status.busy("Writing"):
                try:
                    say(text)
                except Exception:
                    box.value = text
                    raise

    def on_enter(_: Any, message: dict[str, Any], buffers: Any) -> None:
        nonlocal awaiting_line
        if message.get("event") == "submit":
            awaiting_line = not box.value.strip()
            send()

    def on_text(_: Any) -> None:
        nonlocal awaiting_line
        box.continuous_update = bool(box.value.strip()) and not awaiting_line  # a line left unsent may yet be edited
        if awaiting_line:
            awaiting_line = False
            send()

    box.on_msg(on_enter)
    box.observe(on_text, "value")
    return widgets.HBox([box, button("Send", send).add_class("primary"), *more])
