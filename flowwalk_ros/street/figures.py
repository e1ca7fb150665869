"""Poses MakeHuman's body as walkers and riders. Its axes have y up and z forward."""

import json
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..perception.camera import rigid, transform
from .meshes import MeshStore, Piece, vertex_normals
from .wavefront import read_wavefront

Figure = dict[str, Piece]  # "torso", and each of `_LIMBS`; one unit tall when upright, with its feet at y = 0
# Each limb is a rigid piece, so that it can swing and still have exact flow. These are their first bones.
_LIMBS = {
    "neck02": "head",
    "upperarm02.L": "left arm",
    "upperarm02.R": "right arm",
    "upperleg02.L": "left leg",
    "upperleg02.R": "right leg",
}
# The bones that a pose aims, each with the bone at its far end.
_AIMED = {"spine05": "neck01"} | {
    f"{bone}.{side}": f"{end}.{side}"
    for side in "LR"
    for bone, end in (
        ("upperleg01", "lowerleg01"),
        ("lowerleg01", "foot"),
        ("upperarm01", "lowerarm01"),
        ("lowerarm01", "wrist"),
    )
}
_CLOTHES = 0.004, 0.02  # their least and greatest thickness, as a share of the height


class Human:
    """From a folder with MakeHuman's `base.obj`, `default.mhskel` and `default_weights.mhw`, at any depth."""

    def __init__(self, folder: Path):
        body, skeleton, weights = (
            _find(folder, name) for name in ("base.obj", "default.mhskel", "default_weights.mhw")
        )
        mesh = read_wavefront(body)
        try:
            rig, shares = json.loads(skeleton.read_bytes()), json.loads(weights.read_bytes())["weights"]
            self._triangles = np.concatenate(
                [faces[..., 0] for name, faces in mesh.triangles.items() if name[0] == "body"]
            )
            self._vertices = mesh.vertices / np.ptp(mesh.vertices[self._triangles, 1])
            self._parents = {name: bone["parent"] for name, bone in rig["bones"].items()}
            self._joints = {
                name: self._vertices[rig["joints"][bone["head"]]].mean(0) for name, bone in rig["bones"].items()
            }
            self._weights = np.zeros((len(self._vertices), len(self._parents)))
            for column, name in enumerate(self._parents):
                for vertex, share in shares.get(name, ()):
                    self._weights[vertex, column] = share
            self._spans = {bone: self._joints[end] - self._joints[bone] for bone, end in _AIMED.items()}
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{folder} does not hold MakeHuman's body and default rig: {error!r}") from None
        self._weights /= self._weights.sum(1, keepdims=True) + 1e-9
        self._limbs = np.array([self._limb(bone) for bone in self._parents])[self._weights.argmax(1)]

    def figure(self, store: MeshStore, rng: np.random.Generator, riding: bool) -> Figure:
        """The body in clothes of some thickness, at some moment of a stride."""
        folds = 1 + 0.4 * np.sin(self._vertices @ rng.normal(0, 25, (3, 4))).mean(1)
        thickness = rng.uniform(*_CLOTHES) * folds * np.where(self._limbs == "head", 0.3, 1)
        dressed = self._vertices + thickness[:, None] * vertex_normals(self._vertices, self._triangles)
        aims = _pose(rng, riding)
        blend = np.tensordot(self._weights, np.array([self._moved(bone, aims) for bone in self._parents]), 1)
        posed = (np.einsum("vij,vj->vi", blend[:, :3, :3], dressed) + blend[:, :3, 3]) * (1, -1, 1)
        posed[:, 1] -= posed[self._triangles, 1].max()
        normals, limbs = vertex_normals(posed, self._triangles), self._limbs[self._triangles[:, 0]]
        pieces = {str(limb): self._triangles[limbs == limb] for limb in np.unique(limbs)}
        return {limb: store.add(posed[faces], normals[faces]) for limb, faces in pieces.items()}

    def _limb(self, bone: str | None) -> str:
        return "torso" if bone is None else _LIMBS.get(bone) or self._limb(self._parents[bone])

    def _moved(self, bone: str | None, aims: dict[str, Array]) -> Array:
        """posed_from_rest. An aimed bone turns about its joint by the least angle, and the others follow."""
        if bone is None:
            return np.eye(4)
        inherited = self._moved(self._parents[bone], aims)
        if bone not in aims:
            return inherited
        axis = np.cross(self._spans[bone], aims[bone])
        sine = np.linalg.norm(axis) + 1e-12
        turn = rigid(axis / sine * np.arctan2(sine, self._spans[bone] @ aims[bone]), (0, 0, 0))
        turn[:3, 3] = transform(inherited, self._joints[bone]) - transform(turn, self._joints[bone])
        return turn


def _pose(rng: np.random.Generator, riding: bool) -> dict[str, Array]:
    """The direction of each aimed bone. Angles are in radians, forward from straight down."""

    def hanging(angle: float, outward: float) -> Array:
        return np.array([outward, -np.cos(angle), np.sin(angle)])

    stride, lean = rng.uniform(-0.45, 0.45), rng.uniform(0.2, 0.7) if riding else rng.uniform(-0.03, 0.12)
    aims = {"spine05": hanging(np.pi - lean, rng.normal(0, 0.03))}
    for side, sign in (("L", 1), ("R", -1)):
        hip = sign * stride + (0.85 if riding else 0.05)
        knee = 1.4 * hip if riding else rng.uniform(0, 0.6)
        shoulder = rng.uniform(0.5, 0.9) if riding else rng.normal(-0.8 * sign * stride, 0.1)
        elbow = rng.uniform(0.1, 0.5 if riding or rng.uniform() < 0.75 else 2)  # some carry a bag or a phone
        aims[f"upperleg01.{side}"] = hanging(hip, sign * rng.uniform(-0.02, 0.1))
        aims[f"lowerleg01.{side}"] = hanging(hip - knee, 0)
        aims[f"upperarm01.{side}"] = hanging(shoulder, sign * rng.uniform(0.1, 0.3))
        aims[f"lowerarm01.{side}"] = hanging(shoulder + elbow, sign * rng.uniform(-0.1, 0.15))
    return aims


def _find(folder: Path, name: str) -> Path:
    found = sorted(folder.rglob(name))
    if not found:
        raise InputError(f"{folder} lacks MakeHuman's {name}")
    return found[0]
