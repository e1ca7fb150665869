"""Meshes, and the varied scenes that training takes."""

import cv2
import numpy as np
import pytest
from support.street import CAMERA
from test_street import mismatch

from flowwalk_ros.errors import InputError
from flowwalk_ros.perception.camera import Camera, rigid
from flowwalk_ros.street.library import Library
from flowwalk_ros.street.scene import Arc, Body, Finish, Part, Scene
from flowwalk_ros.street.textures import procedural_atlas
from flowwalk_ros.street.varied_props import VariedProps
from flowwalk_ros.street.variety import varied_scene

WHITE = Finish((1, 1, 1), 0, 50, 0)
# A ramp that rises from its front to its back. The picture's left half lies on its left, as seen from the front.
RAMP = """mtllib ramp.mtl
v -1 -1 0
v 1 -1 0
v 1 1 1
v -1 1 1
vt 0 0
vt 1 0
vt 1 1
vt 0 1
usemtl paint
f 1/1 2/2 -2/3 -1/4
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ramp.obj").write_text(RAMP)
    (tmp_path / "ramp.mtl").write_text("newmtl paint\nmap_Kd model://elsewhere/halves.png\n")
    cv2.imwrite(str(tmp_path / "halves.png"), np.tile(np.uint8([50] * 32 + [200] * 32), (64, 1)))
    return tmp_path


def alone(parts, library, arc):
    """Seen from a metre up, in even light."""
    ground, light = Body([Part((0, 0.5, 0), (900, 1, 900), WHITE)]), np.array([0, -1.0, 0, 1, 1, -9, 12])
    mount, bodies = rigid((0, 0, 0), (0, -1, 0)), [ground, Body(parts, arc, "car")]
    return Scene(CAMERA, Arc(), mount, bodies, procedural_atlas(), light, meshes=library.store).view(0)


def test_a_mesh_has_its_own_depth_and_its_own_picture(folder):
    library = Library(folder)
    ((piece,),) = library.vehicles["car"]
    seen = alone(
        [Part(tuple(2 * piece.centre), tuple(2 * piece.size), WHITE, mesh=piece.mesh)], library, Arc(0, 10, np.pi)
    )
    points = CAMERA.unproject(CAMERA.pixels(), np.minimum(seen.depth, 1e6))[seen.instances == 1]
    assert points[:, 2] == pytest.approx(9 + (1 - points[:, 1]), abs=1e-3)
    assert np.ptp(points, axis=0) == pytest.approx((2, 2, 2), abs=0.05)
    assert sorted(seen.left[112, [360, 408], 0]) == pytest.approx([255 * 50 / 200, 255], abs=2)


@pytest.mark.parametrize("seed", range(6))
def test_a_varied_scenes_images_agree_best_at_its_true_disparity_and_flow(folder, seed):
    scene = varied_scene(CAMERA, np.random.default_rng(seed), procedural_atlas(), Library(folder))
    now, later = scene.view(0), scene.view(0.05)
    stereo = np.dstack([-scene.camera.focal_baseline / now.depth, np.zeros_like(now.depth)])
    for other, flow in ((now.right, stereo), (later.left, now.flow_to(later))):
        assert all(mismatch(now.left, other, flow) < mismatch(now.left, other, flow + by) for by in ((1, 0), (-1, 0)))


def test_varied_scenes_include_rooms_nights_and_things_at_the_lens():
    small, library = Camera(96, 64, 80, 80, 48, 32, 0.5), Library()
    scenes = [varied_scene(small, np.random.default_rng(seed), procedural_atlas(), library) for seed in range(80)]
    rooms = [scene for scene in scenes if scene.camera.baseline < 0.5]
    streets = [scene for scene in scenes if scene.camera.baseline == 0.5]
    assert 5 < len(rooms) < 25
    assert all(np.isfinite(room.view(0).depth).all() for room in rooms)
    assert any(street.view(0).left.mean() < 0.5 * 128 and street.light[4] < 0.1 for street in streets)
    assert any(street.view(0).depth.min() < 1.5 for street in streets)


def test_slats_repeat_evenly():
    props = VariedProps(np.random.default_rng(0), len(procedural_atlas()), Library())
    seen = alone(props.slats(6), Library(), Arc(-3, 6, np.pi / 2))
    bars = max((row == 1 for row in seen.instances), key=lambda row: np.diff(row).sum())
    gaps = np.diff(np.flatnonzero(np.diff(bars.astype(int)) == 1))
    assert len(gaps) > 10
    assert np.ptp(gaps) <= 2


def test_real_meshes_make_people_and_cars_of_the_right_size(data):
    library = Library(data / "train/meshes")
    assert (len(library.vehicles["car"]), len(library.vehicles["truck"])) == (5, 3)
    props = VariedProps(np.random.default_rng(0), len(procedural_atlas()), library)
    for make, heights, fills in ((props.person, (1.4, 2), (0.2, 0.7)), (props.vehicle, (1.25, 1.7), (0.6, 0.9))):
        made = [parts for parts in (make() for _ in range(8)) if parts[0].mesh.id]
        assert len(made) > 2
        for parts in made:
            seen = alone(parts, library, Arc(0, 12, np.pi / 2))
            (true,) = seen.objects
            points = CAMERA.unproject(CAMERA.pixels(), np.minimum(seen.depth, 1e6))[seen.instances == 1]
            width, height = np.subtract(true.box[2:], true.box[:2])
            assert heights[0] < np.ptp(points[:, 1]) < heights[1]
            assert fills[0] < true.pixels / (width * height) < fills[1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ramp.obj", None, "holds no .obj files"),
        ("ramp.obj", "v 0 0 0\nf 1 2 3\n", "names entry 2 of 1"),
        ("ramp.obj", "v 0 0\n", "not an OBJ mesh"),
        ("ramp.obj", "v 0 0 0\n", "no faces"),
        ("ramp.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "is flat"),
        ("halves.png", None, "needs the picture halves.png"),
        ("makehuman/base.obj", RAMP, "lacks MakeHuman's default.mhskel"),
    ],
)
def test_a_bad_folder_of_meshes_names_its_fault(folder, name, content, cause):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        Library(folder)
