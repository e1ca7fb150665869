"""What KITTI knows to be true: the camera's path from GPS, and labelled 3D tracks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import InputError
from ..perception.camera import transform
from ..perception.rig.calibration import Rig
from ..perception.rig.corners import corner_motion, mutual_corners
from ..perception.rig.images import grey
from ..street.scene import TrueObject
from .frames import Frame, Recording
from .kitti_calibration import Rows, read_lines, read_rows

_EARTH_RADIUS = 6378137.0
_HALF_SPAN = 2  # frames each side of a central difference, which then spans 0.4 s
_CLASSES = {"Car": "car", "Van": "van", "Truck": "truck", "Tram": "tram", "Cyclist": "cyclist", "Misc": "unknown"}


def with_raw_truth(recording: Recording, oxts: Path, calibration: Path, camera: int) -> Recording:
    """An unsynchronised drive has GPS at another rate than its images, and goes without."""
    files, rows = sorted(oxts.glob("[0-9]*.txt")), read_rows(calibration)
    for name in ("velo_to_cam", "imu_to_velo"):
        path = calibration.with_name(f"calib_{name}.txt")
        link = read_rows(path) if path.exists() else {}
        if len(link.get("R", ())) == 9 and len(link.get("T", ())) == 3:
            rows[f"Tr_{name}"] = tuple(np.column_stack([np.reshape(link["R"], (3, 3)), link["T"]]).ravel())
    poses = read_poses(files, rows, camera) if len(files) <= recording.count + 10 else None
    return _with_truth(recording, dict(zip((int(file.stem) for file in files), poses or [], strict=False)), None, True)


def with_tracking_truth(recording: Recording, root: Path, camera: int) -> Recording:
    """Without GPS, true velocities take the camera's motion from corners, so that we do not mark our own work."""
    calibration, oxts, labels = (root / folder / f"{recording.name}.txt" for folder in ("calib", "oxts", "label_02"))
    rows = read_rows(calibration)
    gps = read_poses([oxts], rows, camera) if oxts.exists() else None
    objects = read_labels(labels, camera_from_rectified(rows, camera)) if labels.exists() else None
    poses = dict(enumerate(gps)) if gps else _visual_poses(recording) if objects else {}
    return _with_truth(recording, poses, objects, bool(gps))


def _with_truth(
    recording: Recording, poses: dict[int, Array], objects: dict[int, list[TrueObject]] | None, gps: bool
) -> Recording:
    def read() -> Iterator[Frame]:
        for frame in recording.read():
            truth = (
                None
                if objects is None
                else [
                    replace(found, velocity=ground_velocity(objects, poses, frame.index, found.id))
                    for found in objects.get(frame.index, [])
                ]
            )
            yield replace(frame, truth=truth, true_pose=poses.get(frame.index) if gps else None)

    return replace(recording, read=read, label_jitter=0.15)


def _visual_poses(recording: Recording) -> dict[int, Array]:
    poses: dict[int, Array] = {}
    previous, pose = None, np.eye(4)
    for frame in recording.read():
        left, right = map(grey, frame.decode())
        if previous is not None:
            (corners, matches), disparity = mutual_corners(left, right, 1500), np.full(left.shape, np.nan)
            disparity[corners[:, 1].astype(int), corners[:, 0].astype(int)] = (corners - matches)[:, 0]
            motion = corner_motion(Rig(*frame.calibrations).camera, left, previous, disparity)
            if motion is None:
                break
            pose = pose @ motion
        poses[frame.index], previous = pose, left
    return poses


def _table(path: Path, columns: int, text_column: int | None = None) -> list[list[str]]:
    rows = [line.split() for line in read_lines(path) if line.strip()]
    for number, row in enumerate(rows, 1):
        try:
            numbers = [float(cell) for index, cell in enumerate(row) if index != text_column]
        except ValueError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        if len(row) < columns or not np.isfinite(numbers).all():
            raise InputError(f"{path}, row {number}: {columns} finite values are needed")
    return rows


def camera_from_rectified(rows: Rows, camera: int) -> Array:
    """Labels are in camera 0's rectified axes, and the other cameras sit beside it."""
    projection, matrix = np.reshape(rows.get(f"P_rect_0{camera}") or rows[f"P{camera}"], (3, 4)), np.eye(4)
    matrix[:3, 3] = np.linalg.solve(projection[:, :3], projection[:, 3])
    return matrix


def read_poses(files: list[Path], rows: Rows, camera: int) -> list[Array] | None:
    """`world_from_camera` for each line of OXTS `files`; None if `rows` do not place the GPS unit."""

    def matrix(*names: str) -> Array | None:
        values = next((rows[name] for name in names if len(rows.get(name, ())) in (9, 12)), None)
        result = np.eye(4)
        result[:3, : len(values or ()) // 3] = np.reshape(values or (), (3, -1))
        return result if values else None

    chain = (
        matrix("R_rect", "R0_rect", "R_rect_00"),
        matrix("Tr_velo_cam", "Tr_velo_to_cam"),
        matrix("Tr_imu_velo", "Tr_imu_to_velo"),
    )
    fixes = np.array([row[:6] for file in files for row in _table(file, 6)], float).reshape(-1, 6)
    links = [link for link in chain if link is not None]
    if len(links) < len(chain) or not len(fixes):
        return None
    camera_from_imu = np.linalg.multi_dot([camera_from_rectified(rows, camera), *links])
    latitude, longitude = np.radians(fixes[:, :2]).T
    scale = np.cos(latitude[0]) * _EARTH_RADIUS  # Mercator, as in KITTI's development kit
    places = np.column_stack([scale * longitude, scale * np.log(np.tan(np.pi / 4 + latitude / 2)), fixes[:, 2]])
    poses = np.tile(np.eye(4), (len(fixes), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_euler("xyz", fixes[:, 3:]).as_matrix(), places - places[0]
    return list(poses @ np.linalg.inv(camera_from_imu))


def read_labels(path: Path, camera_from_labels: Array) -> dict[int, list[TrueObject]]:
    """Each frame's objects. Their velocities are NaN here, since they need the camera's path."""
    frames: dict[int, list[TrueObject]] = {}
    for row in _table(path, 17, text_column=2):
        frame, number, truncated, hidden, _, x0, y0, x1, y1, height, _, _, x, y, z = map(float, row[:2] + row[3:16])
        found = frames.setdefault(int(frame), [])
        if row[2] != "DontCare":
            centre, clear = (
                transform(camera_from_labels, np.array([x, y - height / 2, z])),
                truncated == 0 and hidden <= 1,
            )
            found.append(
                TrueObject(
                    int(number), _CLASSES.get(row[2], "person"), (x0, y0, x1, y1), centre, np.full(3, np.nan), clear
                )
            )
    return frames


def ground_velocity(frames: dict[int, list[TrueObject]], poses: dict[int, Array], frame: int, number: int) -> Array:
    """The central difference of a labelled position, less the camera's motion; NaN near a track's ends."""
    ends = [
        transform(poses[end], found.position)
        for end in (frame - _HALF_SPAN, frame + _HALF_SPAN)
        for found in frames.get(end, [])
        if found.id == number and end in poses
    ]
    if len(ends) != 2 or frame not in poses:
        return np.full(3, np.nan)
    return np.asarray((ends[1] - ends[0]) @ poses[frame][:3, :3] / (0.2 * _HALF_SPAN))
