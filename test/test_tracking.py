"""The tracker's parts, each by itself."""

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st

from flowwalk_ros.kernels import start_warp
from flowwalk_ros.perception.objects.records import Box3
from flowwalk_ros.perception.rig.clock import Ring
from flowwalk_ros.perception.tracking import life_cycle
from flowwalk_ros.perception.tracking.estimates import time_to_collision
from flowwalk_ros.perception.tracking.records import NEVER, Track

AHEAD = wp.mat33(0, -1, 0, 0, 0, -1, 1, 0, 0)


@wp.kernel(enable_backward=False)
def _collide(centre: wp.vec3, orientation: wp.mat33, velocity: wp.vec3, seconds: wp.array[float]):
    seconds[0] = time_to_collision(Box3(centre, wp.vec3(4.0, 2.0, 1.5), orientation), velocity)


@pytest.mark.parametrize(
    ("centre", "velocity", "seconds"),
    [
        ((0, 0, 23), (0, 0, -10), 2),
        ((5, 0, 23), (0, 0, -10), np.inf),
        ((0, 0, 23), (0, 0, 1), np.inf),
        ((12, 0, 23), (-5, 0, -10), 2),
    ],
)
def test_time_to_collision(centre, velocity, seconds):
    start_warp()
    answer = wp.zeros(1, dtype=float, device="cpu")
    wp.launch(_collide, 1, [wp.vec3(*centre), AHEAD, wp.vec3(*velocity), answer], device="cpu")
    assert answer.numpy()[0] == pytest.approx(seconds)


def tracks(count, **columns):
    table = np.zeros(count, Track.numpy_dtype())
    for name, values in columns.items():
        table[name] = values
    return table


def test_a_large_mover_that_passes_a_small_detected_thing_is_a_new_one():
    small = tracks(1, id=1, detected=1, box=(100, 100, 120, 130))
    movers = np.array([(60, 80, 260, 180), (300, 0, 340, 40), (310, 0, 340, 30), (98, 100, 122, 132)], np.float32)
    assert life_cycle.movers_tracks(movers, small).tolist() == [-1, -1, -2, 0]


@given(st.integers(1, 64), st.integers(1, 4))
def test_settled_tracks_take_turns_at_the_object_network(count, mask_frames):
    table, rows = tracks(count, id=1, has_filter=1, in_view=1, uninspected=NEVER), np.arange(count)
    for _ in range(10):
        table["uninspected"][life_cycle.due(table, rows, mask_frames, 6)] = 0
        assert 0 <= table["uninspected"].min() <= table["uninspected"].max() < mask_frames
        table["uninspected"] += 1


@given(st.lists(st.integers(1, 400), min_size=2, max_size=60), st.integers(2, 8))
def test_a_ring_keeps_the_previous_frame_and_gives_no_slot_twice(gaps_ms, size):
    ring, held = Ring(size, span=0.5, spacing=0.05), {}
    for number, stamp in enumerate((np.cumsum(gaps_ms) * 10**6).tolist()):
        slots, ages = ring.advance(stamp)
        held[slots[0]] = stamp
        assert len(set(slots)) == len(slots)
        assert max(slots) < size
        assert ages == [(stamp - held[slot]) / 1e9 for slot in slots] == sorted(ages)
        assert not number or ages[1] == gaps_ms[number] / 1000
