"""Five small things to play with, each beside the step that it explains. None needs a model."""

import io
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from ..dials.annotator import Annotator
from ..dials.register import MIN_TOKENS, Register
from ..run.settings import PROFILES, Settings
from ..tokens.tokenizer import Tokenizer
from ..training.progress import FINAL_RATE, learning_rate
from .controls import DialSliders, button, errors_shown, evidence_html
from .metrics import shown
from .style import ACCENT, BASELINE, RESULT, dial_colour, panels, whiskers

_SESSION_HOURS, _RESTART_HOURS, _RUN_HOURS = 12.0, 0.5, 30.0  # a restart is the wait for a tick and a machine


def _view(name: str, controls: list[widgets.Widget], draw: Callable[[], tuple[str, Figure | None]]) -> Any:
    """The controls above a picture and a caption, and a function that draws those again."""
    picture, caption = widgets.Image(layout={"max_width": "52em"}), widgets.HTML()

    def redraw(_: Any = None) -> None:
        with errors_shown(caption):
            html, figure = draw()
            picture.layout.display = None if figure else "none"
            if figure:
                figure.savefig(png := io.BytesIO(), format="png")
                picture.value = png.getvalue()
            caption.value = html

    for control in controls:
        control.observe(redraw, "value")
    redraw()
    return widgets.VBox([*controls, picture, caption]).add_class(name), redraw


def prefix_builder(tokenizer: Tokenizer, text: str = "this soup is bussin") -> widgets.VBox:
    """The tokens and ids that the model is given for a register and a text."""
    box = widgets.Text(text, description="text")
    sliders = DialSliders(Register(3, 1, 2, 0, 0), lambda: redraw(), levels=tokenizer.levels)

    def draw() -> tuple[str, None]:
        ids = tokenizer.prefix(sliders.register) + tokenizer.encode(box.value)
        style = "display:inline-block;margin:2px;padding:0 6px;text-align:center;white-space:pre;background:#9a9a9a33"
        chips = (f'<code style="{style}">{escape(tokenizer.readable([i]) or "(byte)")}\n<b>{i}</b></code>' for i in ids)
        return "".join(chips), None

    view, redraw = _view("prefix-builder", [box, sliders.box], draw)
    return view


def annotator_view(annotator: Annotator, text: str = "ngl this soup is bussin") -> widgets.VBox:
    """A text's evidence in colour, and its levels with and without the floor under its length."""
    box = widgets.Textarea(text, description="text", layout={"width": "40em"})
    floor = widgets.Checkbox(True, description=f"count at least {MIN_TOKENS} tokens")

    def draw() -> tuple[str, None]:
        found = annotator.measure(box.value)
        counted = max(found.tokens, MIN_TOKENS if floor.value else 1)
        scale = max(found.tokens, MIN_TOKENS) / counted
        rates = {dial.name: round(found.raw[dial.name] * scale, 9) for dial in annotator.dials if dial.rate_edges}
        moved = [(dial, bisect_right(annotator.edges[dial], rate)) for dial, rate in rates.items()]
        levels = Register.of([*found.levels.items(), *moved])
        listed = ", ".join(f"{dial} {rate:.1f}" for dial, rate in rates.items())
        remark = f"<small>{found.tokens} tokens, counted as {counted}. For each 100: {listed}.</small>"
        return evidence_html(box.value, replace(found, levels=levels)) + remark, None

    return _view("annotator-view", [box, floor], draw)[0]


def schedule_view(settings: Settings) -> widgets.VBox:
    """Our schedule against a cosine, when the free hours end before the planned run does."""
    quota = widgets.IntSlider(60, 10, 100, 5, description="quota, %", continuous_update=False)

    def draw() -> tuple[str, Figure]:
        cut = replace(settings, steps=max(2, round(settings.steps * quota.value / 100)))
        steps, peak = np.unique(np.linspace(0, cut.steps - 1, 400).astype(int)), settings.learning_rate
        decay = cut.steps - max(1, round(cut.steps * cut.decay_share))
        ours = [learning_rate(step, cut, decay) / peak for step in steps]
        wave = FINAL_RATE + (1 - FINAL_RATE) * (1 + np.cos(np.pi * (steps + 1) / settings.steps)) / 2
        cosine = wave * [learning_rate(step, settings) / peak for step in steps]
        figure, axes = panels("A decay can start when the end comes into sight; a cosine is cut off", size=(8, 2.6))
        axes.plot(steps, cosine, color=BASELINE, label="cosine over the planned run")
        axes.plot(steps, ours, color=RESULT, label="Warmup-Stable-Decay")
        axes.axvline(cut.steps, color=ACCENT, ls="--", label="end of the quota")
        axes.set(xlim=(0, 1.02 * settings.steps), ylim=0, xlabel="step", ylabel="share of the peak rate")
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        ends = f"we end at {ours[-1]:.0%} of the peak, and the cosine at {cosine[-1]:.0%}"
        return f"At step {cut.steps:,} {ends}.", figure

    return _view("schedule-view", [quota], draw)[0]


def relay_sessions(kills: list[float], settings: Settings) -> list[tuple[float, float, float, float]]:
    """Each session's start and end by the clock, and the hours of training stored at each. Arithmetic, not a run."""
    interval, now, stored, sessions = settings.checkpoint_seconds / 3600, 0.0, 0.0, []
    while stored < _RUN_HOURS - 1e-9:
        end = now + min(_SESSION_HOURS, _RUN_HOURS - stored)
        kill = min((hour for hour in kills if now < hour < end), default=None)
        gained = end - now if kill is None else (kill - now) // interval * interval
        sessions.append((now, kill or end, stored, stored := stored + gained))
        now = (end if kill is None else kill + settings.lease_seconds / 3600) + _RESTART_HOURS
    return sessions


def relay_view(settings: Settings = PROFILES["125m"]) -> widgets.VBox:
    """A week's quota as a relay. Choose an hour and kill whichever session is at work."""
    hour = widgets.FloatSlider(7.25, min=0.25, max=_RUN_HOURS, step=0.25, description="hour", continuous_update=False)
    kills: list[float] = []

    def draw() -> tuple[str, Figure]:
        sessions, unharmed = relay_sessions(kills, settings), relay_sessions([], settings)
        figure, axes = panels("A kill costs the work since the last checkpoint, and a wait", size=(8, 2.8))
        for lines, colour in ((unharmed, BASELINE), (sessions, RESULT)):
            for start, end, before, _ in lines:
                axes.plot((start, end), (before, before + end - start), color=colour, lw=2.5)
        died = [(end, before + end - start) for start, end, before, _ in sessions if end in kills]
        axes.plot(*zip(*died, strict=True), "X", color=ACCENT, markersize=9)
        axes.axvline(hour.value, color=ACCENT, ls=":")
        axes.set(xlabel="hours on the clock (grey: no kills)", ylabel="hours of training")
        lost = sum(end - start - (after - before) for start, end, before, after in sessions)
        late = sessions[-1][1] - unharmed[-1][1]
        costs = f"{abs(60 * lost):.0f} minutes are trained twice, and the end is {late:.1f} h later"
        return f"Killed: {len(died)}. {costs}.", figure

    def kill_at(hours: list[float]) -> None:
        kills[:] = hours
        redraw()

    kill = button("Kill the session", lambda _: kill_at([*kills, hour.value]), button_style="danger")
    view, redraw = _view("relay-view", [hour, widgets.HBox([kill, button("Reset", lambda _: kill_at([]))])], draw)
    return view


def pairing_view(generation: dict[str, Any]) -> widgets.VBox:
    """The same outputs, scored against their own requests or against other documents'."""
    pairing = widgets.ToggleButtons(options=[("true pairing", "rce"), ("shuffled pairing", "shuffled")])
    dials = [name for name in generation["rce"] if name != "all"]

    def draw() -> tuple[str, Figure]:
        errors = [generation[pairing.value][dial] for dial in dials]
        figure, axes = panels(f"Error by dial under the {pairing.label}", size=(8, 2.6))
        axes.bar(dials, [one["mean"] for one in errors], yerr=whiskers(errors), color=list(map(dial_colour, dials)))
        top = max(generation[kind][dial]["high"] for kind in ("rce", "shuffled") for dial in dials)
        axes.set(ylim=(0, 1.05 * top + 0.01), ylabel="levels off (95% interval)")
        return f"RCE under the {pairing.label}: {shown(generation[pairing.value]['all'])}", figure

    return _view("pairing-view", [pairing], draw)[0]
