"""Masks that `flowwalk propagate` carries past what a flow can follow."""

import cv2
import numpy as np
import pytest
from support.street import view

from flowwalk_ros.evaluation.formulas import region_similarity
from flowwalk_ros.offline.labelling import MaskFollower, Propagator
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

WIDTH, HEIGHT, SIDE = 384, 192, 56


@pytest.fixture(scope="module")
def session():
    return Session(Settings(backend="cpu", quality="fast"))


def followed(session, seed, frames, wall):
    """A patterned board slides right across a street, behind the columns of `wall`. Yields its mask and the truth."""
    rng, street = np.random.default_rng(seed), view(0).left
    board = cv2.resize(rng.integers(0, 256, (9, 9, 3), np.uint8), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    start, top, follower = rng.integers(300), rng.integers(30, 100), None
    for frame in range(frames):
        image, truth = street[:HEIGHT, start:].copy(), np.zeros((HEIGHT, street.shape[1] - start), np.uint8)
        place = np.s_[top : top + SIDE, 40 + 12 * frame : 40 + 12 * frame + SIDE]
        image[place], truth[place] = board[:, : truth[place].shape[1]], 1
        image[:, wall], truth[:, wall] = street[-HEIGHT:, ::-1][:, wall], 0
        image, truth = np.ascontiguousarray(image[:, :WIDTH]), truth[:, :WIDTH]
        if follower:
            yield follower.follow(image) > 0, truth > 0
        follower = follower or MaskFollower(Propagator(session, image, MaskFollower.STRIDE), truth)


@pytest.mark.parametrize("seed", range(3))
def test_an_object_is_found_again_behind_a_wall_that_hid_all_of_it(session, seed):
    steps = list(followed(session, seed, 23, np.s_[130:215]))
    assert sum(not truth.any() for _, truth in steps) > 1
    assert region_similarity(*steps[-1]) > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_the_background_does_not_take_the_place_of_an_object_that_has_left(session, seed):
    areas = [mask.sum() for mask, truth in followed(session, seed, 40, np.s_[:0]) if not truth.any()]
    assert len(areas) > 8
    assert areas[-1] <= 1.1 * areas[0] < 0.5 * SIDE**2
