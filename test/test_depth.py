"""Which depth is published, and how far it can be trusted."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.street import CAMERA, SCENE, fresh_pipeline, view

from flowwalk_ros.evaluation.formulas import errors
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.street.layouts import random_street
from flowwalk_ros.street.props import Props
from flowwalk_ros.street.scene import Arc, Body, Part
from flowwalk_ros.street.textures import GRAIN


def published(seen):
    return fresh_pipeline().step(seen.left, seen.right, 0)


@pytest.mark.parametrize(("distance", "pitch"), [(2.5, 0.25), (4, 0.12), (5, 0.3), (7, 0.15), (10, 0.16)])
def test_a_fence_has_its_true_depth_or_none(distance, pitch):
    paint = Props(np.random.default_rng(0), len(SCENE.atlas)).finish(GRAIN, (0.9, 0.9, 0.9), 60, 0.02, photo=0)
    bars = [Part((x, -1, 0), (0.4 * pitch, 2, 0.01), paint) for x in np.arange(-0.6, 0.6, pitch / distance) * distance]
    seen = replace(SCENE, bodies=[*SCENE.bodies, Body(bars, Arc(0, distance))]).view(0)
    result, fence = published(seen), seen.depth < view(0).depth - 0.5
    false = errors(result.disparity, CAMERA.focal_baseline / seen.depth)[1] & np.isfinite(result.disparity)
    assert fence.mean() > 0.05
    assert false[fence].mean() < 0.05


@pytest.mark.parametrize("period", [6, 11.5, 23, 47])
@pytest.mark.parametrize("disparity", [30, 75])
def test_a_ribbed_gate_is_unknown_and_the_rest_is_not(period, disparity):
    images = [grey(image) for image in (view(0).left, view(0).right)]
    for image, shift in zip(images, (0, disparity), strict=True):
        image[96:176, 200 - shift : 650 - shift] = 130 + 50 * np.sin(2 * np.pi * np.arange(450) / period)
    known, clean = np.isfinite(fresh_pipeline().step(*images, 0).depth), np.isfinite(published(view(0)).depth)
    assert known[96:176, 200:650].mean() < 0.05
    assert known[192:].mean() > 0.9 * clean[192:].mean()


@pytest.fixture(scope="module")
def streets():
    """A scene's errors go together, so a share of 95 % shows only over many scenes."""
    return [random_street(CAMERA, np.random.default_rng(seed), SCENE.atlas).view(0) for seed in range(101, 117)]


@pytest.mark.parametrize("blur", [0, 1.5])
def test_the_uncertainty_holds_the_errors_and_ranks_them(streets, blur):
    ratios, spreads = [], []
    for seen in streets:
        images = (cv2.GaussianBlur(image, (0, 0), blur) if blur else image for image in (seen.left, seen.right))
        result = fresh_pipeline().step(*images, 0)
        known = np.isfinite(result.depth)
        assert (np.isfinite(result.depth_uncertainty) == known).all()
        ratios += [(np.abs(result.depth - seen.depth) / result.depth_uncertainty)[known]]
        spreads += [(result.depth_uncertainty / result.depth**2)[known]]
    ratios, spreads = np.concatenate(ratios), np.concatenate(spreads)
    assert 0.92 < (ratios < 2).mean() < 0.99
    vague = spreads > np.median(spreads)
    assert np.median((ratios * spreads)[vague]) > 1.5 * np.median((ratios * spreads)[~vague])
