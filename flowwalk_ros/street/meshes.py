"""Triangle meshes in the form that the ray caster takes."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import warp as wp

from ..arrays import Array
from ..kernels import start_warp
from .raycast import NO_SKIN
from .textures import mipmaps

_SKIN_SIDE = 512  # a near car is about this many pixels long
_BRIGHTEST = 1.3  # times the paint's brightness, or a dark car's windows would glare
_PADDING = 1e-3  # of a mesh's size, so that no triangle lies in a face of its box


class Mesh(NamedTuple):
    """`raycast_kernels.Solid` describes the fields."""

    id: int
    first_face: int
    skin: int
    skin_texels: float


NO_MESH = Mesh(0, 0, NO_SKIN, 0)


class Piece(NamedTuple):
    """A mesh, and the box that it fills in its model's axes."""

    mesh: Mesh
    centre: Array
    size: Array


class MeshStore:
    """Owns the meshes of any number of scenes."""

    def __init__(self) -> None:
        self.faces: Array = np.zeros((0, 2, 3, 3), np.float32)
        self.skins: Array = np.zeros((0, _SKIN_SIDE, 2 * _SKIN_SIDE), np.float32)
        self._alive: list[Any] = []  # a kernel knows a mesh by its id alone

    def add_skin(self, picture: Array) -> int:
        """Keep a grey picture, scaled so that its light areas take a part's colour."""
        square = cv2.resize(picture.astype(np.float32), (_SKIN_SIDE, _SKIN_SIDE), interpolation=cv2.INTER_AREA)
        scaled = np.minimum(square / np.float32(np.percentile(square, 85) + 1), _BRIGHTEST)
        self.skins = np.concatenate([self.skins, [mipmaps(scaled)]])
        return len(self.skins) - 1

    def add(self, corners: Array, normals: Array, places: Array | None = None, skin: int = NO_SKIN) -> Piece:
        """Triangles as (F, 3, 3) corners and normals, with their (F, 3, 2) `places` in a skin, from 0 to 1."""
        low, high = corners.min((0, 1)), corners.max((0, 1))
        centre, size = (low + high) / 2, high - low + _PADDING * (high - low).max()
        points = (2 * (corners - centre) / size).astype(np.float32)
        faces = np.zeros((len(corners), 2, 3, 3), np.float32)
        faces[:, 0] = normals * size
        if places is not None:
            faces[:, 1, :, :2] = places * _SKIN_SIDE
        start_warp()
        mesh = wp.Mesh(
            wp.array(points.reshape(-1, 3), dtype=wp.vec3, device="cpu"),
            wp.array(np.arange(3 * len(points)), dtype=wp.int32, device="cpu"),
        )
        stored = Mesh(mesh.id, len(self.faces), skin, float(np.sqrt(_area(faces[:, 1]) / _area(points))))
        self._alive.append(mesh)
        self.faces = np.concatenate([self.faces, faces])
        return Piece(stored, centre, size)


def vertex_normals(vertices: Array, triangles: Array) -> Array:
    """For each vertex, the mean of its triangles' normals by their areas."""
    normals = np.zeros_like(vertices)
    np.add.at(normals, triangles, face_normals(vertices[triangles])[:, None])
    return np.asarray(normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12))


def face_normals(corners: Array) -> Array:
    """Each is as long as twice its triangle's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _area(corners: Array) -> float:
    return float(np.linalg.norm(face_normals(corners), axis=1).sum() / 2)
