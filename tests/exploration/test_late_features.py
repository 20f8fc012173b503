"""Cells stay useful when observations change their nature late in training."""

import numpy as np
import pytest

from longstride.exploration import novelty


@pytest.fixture(autouse=True)
def _settle_soon(monkeypatch):
    monkeypatch.setattr(novelty, "_MOST_SAMPLES", 8)


def settled_on(observations):
    cells = novelty.Cells()
    for _ in range(20):
        cells.of(observations)
    return cells


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("change", [1e-3, 1, -1e3])
def test_a_constant_feature_counts_once_it_changes_and_earlier_cells_stay(size, change):
    early = np.random.default_rng(0).normal(size=(50, size)).astype(np.float32)
    early[:, 0] = 5
    late = early.copy()
    late[:, 0] += change
    cells = settled_on(early)
    before = cells.of(early)
    share_new = np.not_equal(cells.of(late), before).mean()
    assert cells.of(early) == before
    # A projection may hide a change, but no more often than if the feature had always varied.
    always = settled_on(np.vstack([early, late]))
    assert share_new >= np.not_equal(always.of(late), always.of(early)).mean() > 0.5


@pytest.mark.parametrize("early_spread", [0, 1e-4])
def test_a_feature_that_starts_to_vary_widely_does_not_make_every_step_new(early_spread):
    cells = settled_on(np.linspace(0, early_spread, 50)[:, None])
    late = [cells.of(np.array([[x]]))[0] for x in np.linspace(0, 1, 1000)]
    assert 3 < len(set(late[500:])) < 70


def test_images_that_were_dark_at_first_share_cells_once_they_are_bright():
    cells, rng = settled_on(np.zeros((4, 1, 8, 8), np.uint8)), np.random.default_rng(0)
    images = rng.integers(255, size=(50, 1, 8, 8), dtype=np.uint8)
    brighter = images.copy()
    brighter[:, 0, 0, 0] += 1
    assert np.equal(cells.of(images), cells.of(brighter)).mean() > 0.8
