"""Five small things to play with, each beside the step that it explains. None needs a model."""

import io
import math
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import MIN_TOKENS, Register
from regdial.display.controls import DialSliders, Status, button, view
from regdial.display.evidence import LITERAL, evidence_html
from regdial.display.style import ACCENT, BASELINE, RESULT, dial_colour, panels, whiskers
from regdial.evaluation.metrics import format_interval
from regdial.settings import PROFILES, Settings
from regdial.tokens.tokenizer import Tokenizer
from regdial.training.progress import FINAL_RATE, learning_rate

_SESSION_HOURS = 12.0
_RESTART_HOURS = 0.5  # the wait for a tick and a machine
_RUN_HOURS = 30.0
_CHIP_STYLE = (
    "display:inline-block;margin:2px;padding:0 6px;text-align:center;white-space:pre;color:inherit;background:#9a9a9a33"
)


def _captioned_html(figure: Figure, caption: str) -> str:
    """Put a picture and its caption in one piece of HTML, so that the two change together."""
    png = io.BytesIO()
    figure.savefig(png, format="png")
    source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    return f'<img src="{source}" alt="{escape(figure.get_suptitle())}" style="width:min(100%,52em)"><p>{caption}</p>'


def _live_view(name: str, controls: list[widgets.Widget], draw: Callable[[], str]) -> tuple[widgets.VBox, Callable]:
    """Put controls above the HTML that `draw` writes. Returns the view, and a function that draws it again."""
    status = Status()
    result = widgets.HTML()

    def redraw(_: Any = None) -> None:
        with status.busy("Drawing"):
            result.value = draw()

    for control in controls:
        control.observe(redraw, "value")
    redraw()
    return view(name, *controls, status, result), redraw


def prefix_builder(
    tokenizer: Tokenizer, text: str = "this soup is bussin", dials: Sequence[Dial] = SHIPPED_DIALS
) -> widgets.VBox:
    """Show the tokens and ids that the model is given for a register and a text. `dials` put words to the levels."""
    box = widgets.Text(text, description="text")
    sliders = DialSliders(Register(3, 1, 2, 0, 0), lambda: redraw(), "free", tokenizer.levels, dials)

    def draw() -> str:
        chips = ""
        for token_id in tokenizer.prefix(sliders.register) + tokenizer.encode(box.value):
            token = tokenizer.readable([token_id]) or "(byte)"
            chips += f'<code style="{_CHIP_STYLE}">{escape(token)}\n<b>{token_id}</b></code>'
        return f"<div {LITERAL}>{chips}</div>"

    widget, redraw = _live_view("prefix-builder", [box, sliders.box], draw)
    return widget


def annotator_view(annotator: Annotator, text: str = "ngl this soup is bussin") -> widgets.VBox:
    """Show a text's marked evidence, and its levels with and without the floor under its length."""
    box = widgets.Textarea(text, description="text", layout={"width": "40em"})
    floor = widgets.Checkbox(True, description=f"count at least {MIN_TOKENS} tokens")

    def draw() -> str:
        measured = annotator.measure(box.value)
        divisor = max(measured.tokens, MIN_TOKENS if floor.value else 1)
        scale = max(measured.tokens, MIN_TOKENS) / divisor
        rates = {dial.name: round(measured.raw[dial.name] * scale, 9) for dial in annotator.dials if dial.rate_edges}
        levels = dict(measured.levels.items())
        levels |= {dial: bisect_right(annotator.edges[dial], rate) for dial, rate in rates.items()}
        listed = ", ".join(f"{dial} {rate:.1f}" for dial, rate in rates.items())
        remark = f"<small>Tokens: {measured.tokens}, counted as {divisor}. Hits in 100 tokens: {listed}.</small>"
        return evidence_html(box.value, replace(measured, levels=Register.of(levels))) + remark

    widget, _ = _live_view("annotator-view", [box, floor], draw)
    return widget


def schedule_view(settings: Settings) -> widgets.VBox:
    """Draw our schedule against a cosine, when the free hours end before the planned run does."""
    quota = widgets.IntSlider(60, 10, 100, 5, description="quota, %", continuous_update=False)

    def draw() -> str:
        shortened = replace(settings, steps=max(2, round(settings.steps * quota.value / 100)))
        last_step = shortened.steps
        steps = np.unique(np.linspace(0, last_step - 1, 400).astype(int))
        decay_start = last_step - max(1, round(last_step * settings.decay_share))
        ours = [learning_rate(step, shortened, decay_start) / settings.peak_rate for step in steps]
        warm_up = [learning_rate(step, settings) / settings.peak_rate for step in steps]
        half_wave = (1 + np.cos(np.pi * (steps + 1) / settings.steps)) / 2
        cosine = (FINAL_RATE + (1 - FINAL_RATE) * half_wave) * warm_up

        figure, axes = panels("A decay can start when the end comes into sight; a cosine is cut off", size=(8, 2.6))
        axes.plot(steps, cosine, color=BASELINE, ls="--", label="cosine over the planned run")
        axes.plot(steps, ours, color=RESULT, label="Warmup-Stable-Decay")
        axes.axvline(last_step, color=ACCENT, ls=":", label="end of the quota")
        axes.set(xlim=(0, 1.02 * settings.steps), ylim=0, xlabel="step", ylabel="share of the peak rate")
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        caption = f"At step {last_step:,} we end at {ours[-1]:.0%} of the peak, and the cosine at {cosine[-1]:.0%}."
        return _captioned_html(figure, caption)

    widget, _ = _live_view("schedule-view", [quota], draw)
    return widget


class PlannedSession(NamedTuple):
    """One session of an imagined relay, in hours."""

    start: float  # by the clock
    end: float
    stored_before: float  # of training
    stored_after: float

    @property
    def trained(self) -> float:
        """The hours of training done at its end, whether stored or not."""
        return self.stored_before + self.end - self.start

    @property
    def was_killed(self) -> bool:
        return self.end - self.start < min(_SESSION_HOURS, _RUN_HOURS - self.stored_before) - 1e-9


def _checkpointed_hours(hours_at_work: float, settings: Settings) -> float:
    """How much of a session's work is in its checkpoints. Whole seconds keep a checkpoint's own moment exact."""
    checkpoints = round(3600 * hours_at_work) // settings.checkpoint_seconds
    return checkpoints * settings.checkpoint_seconds / 3600


def relay_sessions(kills: list[float], settings: Settings) -> list[PlannedSession]:
    """Work out a relay's sessions, if whichever is at work dies at each hour of `kills`. Nothing is run."""
    lease_hours = settings.lease_seconds / 3600
    now = 0.0
    stored = 0.0
    sessions = []
    while stored < _RUN_HOURS - 1e-9:
        end = now + min(_SESSION_HOURS, _RUN_HOURS - stored)
        if kills_during := [hour for hour in kills if now < hour < end]:
            end = min(kills_during)
            gained = _checkpointed_hours(end - now, settings)
            free_again = end + lease_hours
        else:
            gained = end - now
            free_again = end
        sessions.append(PlannedSession(now, end, stored, stored + gained))
        stored += gained
        now = free_again + _RESTART_HOURS
    return sessions


def _plot_sessions(axes: Any, sessions: list[PlannedSession], **style: Any) -> None:
    points = []
    for session in sessions:
        points += [(session.start, session.stored_before), (session.end, session.trained), (np.nan, np.nan)]
    axes.plot(*np.transpose(points), lw=2, **style)  # the line breaks at each NaN


def relay_picture(kills: list[float], settings: Settings) -> tuple[str, Figure]:
    """Draw the timeline with a numbered cross for each killed session, and write a caption that counts those."""
    sessions = relay_sessions(kills, settings)
    unharmed = relay_sessions([], settings)
    killed = [session for session in sessions if session.was_killed]

    figure, axes = panels("A kill costs the work since the last checkpoint, and a wait", size=(8, 2.8))
    _plot_sessions(axes, unharmed, color=BASELINE, ls="--", label="no kills")
    _plot_sessions(axes, sessions, color=RESULT, ls="-", label="this run")
    kill_hours = [session.end for session in killed]
    trained_hours = [session.trained for session in killed]
    axes.plot(kill_hours, trained_hours, "X", color=ACCENT, markersize=9, label="killed")
    for number, point in enumerate(zip(kill_hours, trained_hours, strict=True), 1):
        axes.annotate(str(number), point, (0, -16), textcoords="offset points", ha="center", weight="bold")
    axes.set(xlabel="hours on the clock", ylabel="hours of training", ylim=(-5, None), yticks=range(0, 31, 10))
    axes.legend(frameon=False, fontsize=9, loc="upper left")

    return f"{len(killed)} of {len(sessions)} sessions killed: {_describe_costs(sessions, unharmed)}.", figure


def _describe_costs(sessions: list[PlannedSession], unharmed: list[PlannedSession]) -> str:
    """The delay is the lost work and the added waits. A kill may replace a restart that was due anyway."""
    if not any(session.was_killed for session in sessions):
        return f"the run ends at hour {sessions[-1].end:g}"
    lost = round(60 * sum(session.trained - session.stored_after for session in sessions))
    delay = round(60 * (sessions[-1].end - unharmed[-1].end))
    return (
        f"{lost} minutes are trained twice and {delay - lost} more are spent waiting, so it ends {delay} minutes later"
    )


def _describe_hour(hour: float, sessions: list[PlannedSession], settings: Settings) -> str:
    """Say what a kill at this hour would find."""
    for session in sessions:
        if session.start < hour < session.end:
            at_work = hour - session.start
            unsaved = round(60 * (at_work - _checkpointed_hours(at_work, settings)))
            return f"At hour {hour:g} a session is at work, and {unsaved} minutes of that work are in no checkpoint."
        if hour == session.end and session.was_killed:
            return f"At hour {hour:g} a session is killed."
    if hour >= sessions[-1].end:
        return f"At hour {hour:g} the run is finished."
    return f"At hour {hour:g} no session is at work, so there is none to kill."


def relay_view(settings: Settings = PROFILES["125m"]) -> widgets.VBox:
    """Show 30 hours of training as a relay. Choose an hour and kill whichever session is at work."""
    kills: list[float] = []

    def last_hour() -> int:
        return math.ceil(relay_sessions(kills, settings)[-1].end)

    hour = widgets.FloatSlider(7.25, min=0.25, max=last_hour(), step=0.25, description="hour", continuous_update=False)

    def draw() -> str:
        caption, figure = relay_picture(kills, settings)
        figure.axes[0].axvline(hour.value, color=ACCENT, ls=":", zorder=0)
        moment = _describe_hour(hour.value, relay_sessions(kills, settings), settings)
        return _captioned_html(figure, f"{caption}<br>{moment}")

    def kill_at(hours: list[float]) -> None:
        # A kill that missed is dropped, or it could strike later, when the sessions have moved.
        kills[:] = [session.end for session in relay_sessions(hours, settings) if session.was_killed]
        hour.max = last_hour()
        redraw()

    kill = button("Kill the session", lambda _: kill_at([*kills, hour.value]))
    reset = button("Reset", lambda _: kill_at([]))
    widget, redraw = _live_view("relay-view", [hour, widgets.HBox([kill, reset])], draw)
    return widget


def pairing_view(generation: dict[str, Any]) -> widgets.VBox:
    """Score the same outputs against their own requests, or against other documents'."""
    pairing = widgets.ToggleButtons(options=[("true pairing", "rce"), ("shuffled pairing", "shuffled")])
    dials = [name for name in generation["rce"] if name != "all"]

    def draw() -> str:
        error_of = generation[pairing.value]
        errors = [error_of[dial] for dial in dials]
        figure, axes = panels(f"Error by dial under the {pairing.label}", size=(8, 2.6))
        colours = [dial_colour(dial) for dial in dials]
        axes.bar(dials, [error["mean"] for error in errors], yerr=whiskers(errors), color=colours)
        top = max(generation[kind][dial]["high"] for kind in ("rce", "shuffled") for dial in dials)
        axes.set(ylim=(0, 1.05 * top + 0.01), ylabel="levels off (95% interval)")
        return _captioned_html(figure, f"RCE under the {pairing.label}: {format_interval(error_of['all'])}")

    widget, _ = _live_view("pairing-view", [pairing], draw)
    return widget
