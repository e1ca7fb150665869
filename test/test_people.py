"""Whatever a detector calls a person: walkers, runners and riders."""

from dataclasses import replace

import numpy as np
import pytest
from support.street import SCENE, SCENERY, drive, velocity_errors

from flowwalk_ros.street.props import Props
from flowwalk_ros.street.scene import Arc, Body


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("speed", "rides"), [(1.4, False), (3.5, False), (6, True)], ids=["walks", "runs", "rides"])
def test_a_person_has_its_velocity_within_half_a_second_in_any_direction(speed, rides, seed):
    rng = np.random.default_rng([seed, int(speed)])
    props = Props(rng, len(SCENE.atlas))
    arc = Arc(rng.uniform(-2, 2), rng.uniform(15, 17), rng.uniform(-np.pi, np.pi), speed)
    scene = replace(SCENE, bodies=[*SCENERY, Body(props.cyclist() if rides else props.person(0.35), arc, "person")])
    *_, (seen, result) = drive(scene, np.arange(6) / 10)
    assert max(velocity_errors(result.objects, seen)) < 0.5
