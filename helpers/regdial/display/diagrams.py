"""The notebooks' diagrams, in one style: boxes with arrows, and tables of marked cells.

Each is drawn on its own pale card, so it reads the same in a light theme and a dark one. What is marked is bold as well
as coloured.
"""

from collections.abc import Collection, Sequence
from io import BytesIO
from itertools import pairwise
from typing import Any

from IPython.display import Image
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from regdial.display.style import RESULT

_CARD, _INK, _LINE = "#f7f7f4", "#1c1c1c", "#5f6368"
_LOOKS: dict[bool, dict[str, Any]] = {
    False: {"fc": "white", "ec": _LINE, "lw": 0.9},
    True: {"fc": "#d6e9f8", "ec": RESULT, "lw": 1.8},
}
_TITLE, _MARGIN, _LETTER = 0.45, 0.15, 0.082  # inches


def _card(title: str, width: float, height: float) -> tuple[Figure, Any]:
    """Axes that count inches from the top left corner below the title."""
    width = max(width, 0.1 * len(title))
    figure = Figure((width + 2 * _MARGIN, height + _TITLE + _MARGIN), dpi=110, facecolor=_CARD)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_TITLE))
    axes.set_axis_off()
    axes.text(0, -_TITLE / 2, title, color=_INK, size=11, weight="bold", va="center", parse_math=False)
    return figure, axes


def _write(axes: Any, x: float, y: float, text: str, marked: bool = False, **more: Any) -> Any:
    look = {"color": _INK, "size": 9, "ha": "center", "va": "center", "weight": "bold" if marked else "normal"}
    return axes.text(x, y, text, parse_math=False, **look | more)


def picture(figure: Figure, title: str) -> Image:
    """The figure as a notebook shows it. Its title goes in the metadata, as Kaggle's IPython has no `alt`."""
    figure.savefig(png := BytesIO(), format="png", metadata={"Software": None})
    return Image(png.getvalue(), metadata={"alt": title})


def _widest(texts: Collection[str]) -> float:
    return _LETTER * max((len(line) for text in texts for line in text.split("\n")), default=0)


def flow(title: str, *rows: Sequence[str], arrows: Sequence[Sequence[str]] = (), marked: Collection[str] = ()) -> Image:
    """Rows of boxes, each with an arrow to its right-hand neighbour. An empty text leaves a gap.

    A box is named by its first line. Each of `arrows` is (from, to) or (from, to, label); one within a row arches over
    the boxes between.
    """
    columns = [[row[at] for row in rows if at < len(row)] for at in range(max(map(len, rows)))]
    widths = [_widest(column) + 0.55 for column in columns]
    pitch = 0.16 * max(text.count("\n") for row in rows for text in row) + 0.85
    figure, axes = _card(title, sum(widths), pitch * len(rows))
    boxes, joins = {}, []
    for down, row in enumerate(rows):
        drawn = []
        for across, text in enumerate(row):
            name, x = text.split("\n")[0], sum(widths[:across]) + widths[across] / 2
            frame = {"boxstyle": "round,pad=0.5", **_LOOKS[name in marked]}
            boxes[name] = _write(axes, x, (down + 0.6) * pitch, text, name in marked, bbox=frame) if text else None
            drawn.append(boxes[name])
        joins += [(start, end, "", False) for start, end in pairwise(drawn) if start and end]
    joins += [(boxes[start], boxes[end], "".join(label), True) for start, end, *label in arrows]
    figure.draw_without_rendering()  # an arrow stops at its boxes' frames, which have no size until now
    for start, end, label, extra in joins:
        (x, y), (to_x, to_y) = start.get_position(), end.get_position()
        rise = 0.55 * pitch if extra and y == to_y else 0
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch(), "mutation_scale": 11}
        arch = f"arc3,rad={2 * rise / (x - to_x) if rise else 0}"
        axes.add_patch(
            FancyArrowPatch((x, y), (to_x, to_y), arrowstyle="-|>", connectionstyle=arch, color=_LINE, **ends)
        )
        if label:
            backing = {"fc": _CARD, "ec": "none", "pad": 1.5}
            _write(axes, (x + to_x) / 2, (y + to_y) / 2 - rise, label, size=8, style="italic", bbox=backing)
    return picture(figure, title)


def cells(
    title: str, rows: dict[str, Sequence[Any]], heads: Sequence[str] = (), marked: Sequence[Sequence[Any]] = ()
) -> Image:
    """A table with a named row for each of `rows`. `marked` has the same shape, and is true where a cell stands out."""
    table = [[str(value) for value in row] for row in rows.values()]
    widths = [
        max(0.3, _widest([row[at] for row in (*table, heads) if at < len(row)]) + 0.14)
        for at in range(max(map(len, table)))
    ]
    left, top, tall = _widest(rows) + 0.1, 0.3 * bool(len(heads)), 0.3
    figure, axes = _card(title, left + sum(widths), top + tall * len(table))
    for across, head in enumerate(heads):
        _write(axes, left + sum(widths[:across]) + widths[across] / 2, top / 2, head, color=_LINE)
    for down, (name, row) in enumerate(zip(rows, table, strict=True)):
        y = top + down * tall
        _write(axes, left - 0.1, y + tall / 2, name, ha="right", color=_LINE)
        for across, text in enumerate(row):
            x, on = left + sum(widths[:across]), bool(len(marked) and marked[down][across])
            axes.add_patch(Rectangle((x, y), widths[across], tall, zorder=1 + on, **_LOOKS[on]))
            _write(axes, x + widths[across] / 2, y + tall / 2, text, on)
    return picture(figure, title)
