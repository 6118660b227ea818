"""The notebooks' diagrams, in one style: boxes with arrows, and tables of marked cells.

Each is drawn on its own pale card, so it reads the same in a light theme and a dark one. What is marked is bold as well
as coloured.
"""

from collections.abc import Collection, Sequence
from io import BytesIO
from typing import Any

from IPython.display import Image
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from regdial.display.style import RESULT

_CARD = "#f7f7f4"
_INK = "#1c1c1c"
_LINE = "#5f6368"
_PLAIN_BOX: dict[str, Any] = {"fc": "white", "ec": _LINE, "lw": 0.9}
_MARKED_BOX: dict[str, Any] = {"fc": "#d6e9f8", "ec": RESULT, "lw": 1.8}
_TITLE = 0.45  # this and the sizes below are in inches
_MARGIN = 0.15
_LETTER = 0.082
_CELL_HEIGHT = 0.3


def _make_card(title: str, width: float, height: float) -> tuple[Figure, Any]:
    """Make axes that count inches from the top left corner below the title."""
    width = max(width, 0.1 * len(title))
    figure = Figure((width + 2 * _MARGIN, height + _TITLE + _MARGIN), dpi=110, facecolor=_CARD)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_TITLE))
    axes.set_axis_off()
    axes.text(0, -_TITLE / 2, title, color=_INK, size=11, weight="bold", va="center", parse_math=False)
    return figure, axes


def _write(axes: Any, x: float, y: float, text: str, marked: bool = False, **more: Any) -> Any:
    style = {"color": _INK, "size": 9, "ha": "center", "va": "center", "weight": "bold" if marked else "normal"}
    return axes.text(x, y, text, parse_math=False, **(style | more))


def picture(figure: Figure, title: str) -> Image:
    """Turn a figure into what a notebook shows. Its title goes in the metadata, as Kaggle's IPython has no `alt`."""
    png = BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return Image(png.getvalue(), metadata={"alt": title})


def _text_width(texts: Collection[str]) -> float:
    return _LETTER * max((len(line) for text in texts for line in text.split("\n")), default=0)


def _column(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _draw_arrow(axes: Any, start: Any, end: Any, label: str = "", rise: float = 0) -> None:
    """Join two boxes, by an arch that is `rise` inches high or else by a straight line."""
    x, y = start.get_position()
    to_x, to_y = end.get_position()
    curvature = 2 * rise / (x - to_x) if rise else 0
    arrow = FancyArrowPatch(
        (x, y),
        (to_x, to_y),
        arrowstyle="-|>",
        connectionstyle=f"arc3,rad={curvature}",
        color=_LINE,
        patchA=start.get_bbox_patch(),
        patchB=end.get_bbox_patch(),
        mutation_scale=11,
    )
    axes.add_patch(arrow)
    if label:
        backing = {"fc": _CARD, "ec": "none", "pad": 1.5}
        _write(axes, (x + to_x) / 2, (y + to_y) / 2 - rise, label, size=8, style="italic", bbox=backing)


def flow(title: str, *rows: Sequence[str], arrows: Sequence[Sequence[str]] = (), marked: Collection[str] = ()) -> Image:
    """Draw rows of boxes, each with an arrow to its right-hand neighbour. An empty text leaves a gap.

    A box is named by its first line. Each of `arrows` is (from, to) or (from, to, label); one within a row arches over
    the boxes between.
    """
    widths = [_text_width(_column(rows, index)) + 0.55 for index in range(max(map(len, rows)))]
    row_height = 0.16 * max(text.count("\n") for row in rows for text in row) + 0.85
    figure, axes = _make_card(title, sum(widths), row_height * len(rows))

    boxes = {}
    neighbours = []
    for down, row in enumerate(rows):
        previous = None
        for across, text in enumerate(row):
            if not text:
                previous = None
                continue
            name = text.split("\n")[0]
            x = sum(widths[:across]) + widths[across] / 2
            frame = {"boxstyle": "round,pad=0.5", **(_MARKED_BOX if name in marked else _PLAIN_BOX)}
            boxes[name] = _write(axes, x, (down + 0.6) * row_height, text, name in marked, bbox=frame)
            if previous:
                neighbours.append((previous, boxes[name]))
            previous = boxes[name]

    figure.draw_without_rendering()  # an arrow stops at its boxes' frames, which have no size until now
    for left, right in neighbours:
        _draw_arrow(axes, left, right)
    for start, end, *label in arrows:
        in_one_row = boxes[start].get_position()[1] == boxes[end].get_position()[1]
        _draw_arrow(axes, boxes[start], boxes[end], "".join(label), rise=0.55 * row_height if in_one_row else 0)
    return picture(figure, title)


def cells(
    title: str, rows: dict[str, Sequence[Any]], heads: Sequence[str] = (), marked: Sequence[Sequence[Any]] = ()
) -> Image:
    """Draw a table with a named row for each of `rows`. `marked` has its shape, and is true where a cell stands out."""
    table = [[str(value) for value in row] for row in rows.values()]
    column_count = max(map(len, table))
    widths = [max(0.3, _text_width(_column([*table, heads], index)) + 0.14) for index in range(column_count)]
    left = _text_width(rows) + 0.1
    top = _CELL_HEIGHT if len(heads) else 0
    figure, axes = _make_card(title, left + sum(widths), top + _CELL_HEIGHT * len(table))

    for across, head in enumerate(heads):
        _write(axes, left + sum(widths[:across]) + widths[across] / 2, top / 2, head, color=_LINE)
    for down, (name, row) in enumerate(zip(rows, table, strict=True)):
        y = top + down * _CELL_HEIGHT
        middle = y + _CELL_HEIGHT / 2
        _write(axes, left - 0.1, middle, name, ha="right", color=_LINE)
        for across, text in enumerate(row):
            x = left + sum(widths[:across])
            is_marked = len(marked) > 0 and bool(marked[down][across])
            style = _MARKED_BOX | {"zorder": 2} if is_marked else _PLAIN_BOX
            axes.add_patch(Rectangle((x, y), widths[across], _CELL_HEIGHT, **style))
            _write(axes, x + widths[across] / 2, middle, text, is_marked)
    return picture(figure, title)
