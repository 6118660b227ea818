from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread

from regdial.display.diagrams import cells, flow

LONG = "a text that costs $5 or $\\nonsense and is far wider than the rest"


@pytest.mark.parametrize(
    "draw",
    [
        lambda: flow("Boxes", ["a", LONG, "c\nd"], ["", "e"], arrows=[("a", "c", "skip"), ("e", LONG)], marked=[LONG]),
        lambda: cells("Cells", {LONG: [1, 2], "b": [LONG]}, ["x", LONG], [[True, False], [True]]),
    ],
)
def test_a_diagram_has_its_own_opaque_card_and_nothing_runs_off_it(draw):
    pixels = imread(BytesIO(draw().data))
    assert (pixels[..., 3] == 1).all()
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    assert len(np.unique(border, axis=0)) == 1
    assert pixels[..., :3].min() < 0.2 < 0.9 < border.min()
