import pytest

from regdial.display.style import panels


@pytest.mark.parametrize("words", ["repeats itself, ", r"a $\foo{ costs $5, "])
def test_a_long_title_stays_inside_its_figure(words):
    figure, _ = panels("What gives the cheat away: " + 9 * words, 2, (10, 2.6))
    figure.draw_without_rendering()
    (title,) = figure.texts
    assert 0 < title.get_window_extent().x1 <= figure.bbox.x1
