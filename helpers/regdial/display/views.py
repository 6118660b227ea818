"""Five small things to play with, each beside the step that it explains. None needs a model."""

import io
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import MIN_TOKENS, Register
from regdial.display.controls import LITERAL, DialSliders, Status, button, evidence_html, view
from regdial.display.style import ACCENT, BASELINE, RESULT, dial_colour, panels, whiskers
from regdial.evaluation.metrics import format_interval
from regdial.settings import PROFILES, Settings
from regdial.tokens.tokenizer import Tokenizer
from regdial.training.progress import FINAL_RATE, learning_rate

_SESSION_HOURS, _RESTART_HOURS, _RUN_HOURS = 12.0, 0.5, 30.0  # a restart is the wait for a tick and a machine


def _view(name: str, controls: list[widgets.Widget], draw: Callable[[], tuple[str, Figure | None]]) -> Any:
    """The controls above a picture and a caption, and a function that draws those again."""
    status, result = Status(), widgets.HTML()

    def redraw(_: Any = None) -> None:
        with status.busy("Drawing"):
            html, figure = draw()
            if figure:  # in one widget with its caption, so that the two change together
                figure.savefig(png := io.BytesIO(), format="png")
                source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
                picture = f'<img src="{source}" alt="{escape(figure.get_suptitle())}" style="width:min(100%,52em)">'
                html = f"{picture}<p>{html}</p>"
            result.value = html

    for control in controls:
        control.observe(redraw, "value")
    redraw()
    return view(name, *controls, status, result), redraw


def prefix_builder(
    tokenizer: Tokenizer, text: str = "this soup is bussin", dials: Sequence[Dial] = SHIPPED_DIALS
) -> widgets.VBox:
    """The tokens and ids that the model is given for a register and a text. `dials` put words to the levels."""
    box = widgets.Text(text, description="text")
    sliders = DialSliders(Register(3, 1, 2, 0, 0), lambda: redraw(), "free", tokenizer.levels, dials)

    def draw() -> tuple[str, None]:
        ids = tokenizer.prefix(sliders.register) + tokenizer.encode(box.value)
        style = "display:inline-block;margin:2px;padding:0 6px;text-align:center;white-space:pre;"
        style += "color:inherit;background:#9a9a9a33"
        chips = (f'<code style="{style}">{escape(tokenizer.readable([i]) or "(byte)")}\n<b>{i}</b></code>' for i in ids)
        return f"<div {LITERAL}>{''.join(chips)}</div>", None

    made, redraw = _view("prefix-builder", [box, sliders.box], draw)
    return made


def annotator_view(annotator: Annotator, text: str = "ngl this soup is bussin") -> widgets.VBox:
    """A text's marked evidence, and its levels with and without the floor under its length."""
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
        steps, peak = np.unique(np.linspace(0, cut.steps - 1, 400).astype(int)), settings.peak_rate
        decay = cut.steps - max(1, round(cut.steps * cut.decay_share))
        ours = [learning_rate(step, cut, decay) / peak for step in steps]
        wave = FINAL_RATE + (1 - FINAL_RATE) * (1 + np.cos(np.pi * (steps + 1) / settings.steps)) / 2
        cosine = wave * [learning_rate(step, settings) / peak for step in steps]
        figure, axes = panels("A decay can start when the end comes into sight; a cosine is cut off", size=(8, 2.6))
        axes.plot(steps, cosine, color=BASELINE, ls="--", label="cosine over the planned run")
        axes.plot(steps, ours, color=RESULT, label="Warmup-Stable-Decay")
        axes.axvline(cut.steps, color=ACCENT, ls=":", label="end of the quota")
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


def _deaths(kills: list[float], settings: Settings) -> dict[float, tuple[float, float]]:
    """By the hour of each kill that meets a session at work: the hours of training done, and those stored."""
    return {
        end: (before + end - start, after)
        for start, end, before, after in relay_sessions(kills, settings)
        if end - start < min(_SESSION_HOURS, _RUN_HOURS - before) - 1e-9
    }


def relay_picture(kills: list[float], settings: Settings) -> tuple[str, Figure]:
    """The timeline, with a numbered cross for each session that was killed, and a caption that counts those."""
    sessions, unharmed, deaths = relay_sessions(kills, settings), relay_sessions([], settings), _deaths(kills, settings)
    figure, axes = panels("A kill costs the work since the last checkpoint, and a wait", size=(8, 2.8))
    for label, lines, colour, dashes in (("no kills", unharmed, BASELINE, "--"), ("this run", sessions, RESULT, "-")):
        points = [at for a, b, before, _ in lines for at in ((a, before), (b, before + b - a), (np.nan, np.nan))]
        axes.plot(*np.transpose(points), color=colour, ls=dashes, lw=2, label=label)
    axes.plot(list(deaths), [done for done, _ in deaths.values()], "X", color=ACCENT, markersize=9, label="killed")
    for number, (hour, (done, _)) in enumerate(deaths.items(), 1):
        axes.annotate(str(number), (hour, done), (0, -16), textcoords="offset points", ha="center", weight="bold")
    axes.set(xlabel="hours on the clock", ylabel="hours of training", ylim=(-5, None))
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    lost, late = sum(done - stored for done, stored in deaths.values()), sessions[-1][1] - unharmed[-1][1]
    costs = f"{abs(60 * lost):.0f} minutes are trained twice, and the end is {late:.1f} h later"
    return f"{len(deaths)} of {len(sessions)} sessions killed: {costs}.", figure


def relay_view(settings: Settings = PROFILES["125m"]) -> widgets.VBox:
    """A week's quota as a relay. Choose an hour and kill whichever session is at work."""
    hour = widgets.FloatSlider(7.25, min=0.25, max=_RUN_HOURS, step=0.25, description="hour", continuous_update=False)
    kills: list[float] = []

    def draw() -> tuple[str, Figure]:
        caption, figure = relay_picture(kills, settings)
        figure.axes[0].axvline(hour.value, color=ACCENT, ls=":", zorder=0)
        idle = not any(start < hour.value < end for start, end, *_ in relay_sessions(kills, settings))
        return caption + f" At hour {hour.value:g} no session is left to kill." * idle, figure

    def kill_at(hours: list[float]) -> None:
        kills[:] = _deaths(hours, settings)  # one that missed must not strike later, when the sessions have moved
        redraw()

    kill = button("Kill the session", lambda _: kill_at([*kills, hour.value]))
    made, redraw = _view("relay-view", [hour, widgets.HBox([kill, button("Reset", lambda _: kill_at([]))])], draw)
    return made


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
        return f"RCE under the {pairing.label}: {format_interval(generation[pairing.value]['all'])}", figure

    return _view("pairing-view", [pairing], draw)[0]
