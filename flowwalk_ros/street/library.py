"""A user's folder of meshes: vehicles as OBJ files with z up and their front towards -y, and MakeHuman's body."""

import hashlib
from pathlib import Path, PurePosixPath

import numpy as np

from ..errors import InputError
from ..perception.rig.images import grey, read_image
from .figures import Figure, Human
from .meshes import MeshStore, Piece, face_normals
from .raycast import NO_SKIN
from .wavefront import read_wavefront

_PEOPLE = "makehuman"  # the subfolder with the body
_LARGE = ("truck", "bus", "ambulance")  # a file with one of these in its name is no car
_WALKERS, _RIDERS = 20, 6  # poses
_BODY_FROM_FILE = np.array([[1, 0, 0], [0, 0, -1], [0, -1, 0]])


class Library:
    """Empty without a folder. A vehicle is one unit long each way, and stands centred on y = 0."""

    def __init__(self, folder: Path | None = None):
        self._folder, self.store = folder, MeshStore()
        self.vehicles: dict[str, list[list[Piece]]] = {"car": [], "truck": []}
        self.walkers: list[Figure] = []
        self.riders: list[Figure] = []
        self._skins: dict[Path, int] = {}
        if folder is None:
            return
        for path in sorted(folder.rglob("*.obj")):
            if not path.is_relative_to(folder / _PEOPLE):
                kind = "truck" if any(word in path.stem.lower() for word in _LARGE) else "car"
                self.vehicles[kind].append(self._vehicle(path, folder))
        if (folder / _PEOPLE).is_dir():
            human, rng = Human(folder / _PEOPLE), np.random.default_rng(0)
            self.walkers = [human.figure(self.store, rng, riding=False) for _ in range(_WALKERS)]
            self.riders = [human.figure(self.store, rng, riding=True) for _ in range(_RIDERS)]
        if not len(self):
            raise InputError(f"{folder} holds no .obj files of vehicles, and no {_PEOPLE} folder")

    def __reduce__(self) -> tuple[object, ...]:
        """A mesh's id holds only in the process that made it."""
        return Library, (self._folder,)

    def __len__(self) -> int:
        return sum(map(len, self.vehicles.values())) + bool(self.walkers)

    @property
    def digest(self) -> bytes:
        """Differs between libraries that look different."""
        return hashlib.sha256(self.store.faces.tobytes() + self.store.skins.tobytes()).digest()

    def _vehicle(self, path: Path, folder: Path) -> list[Piece]:
        model = read_wavefront(path)
        vertices = model.vertices @ _BODY_FROM_FILE.T
        size = np.ptp(vertices, axis=0)
        if not (np.isfinite(size).all() and size.all()):
            raise InputError(f"{path} is flat, or has a vertex that is not a number")
        vertices = (vertices - vertices.max(0)) / size + (0.5, 0, 0.5)
        pieces = []
        for (_, material), faces in model.triangles.items():
            corners = vertices[faces[..., 0]]
            normals = face_normals(corners)[:, None]
            if (faces[..., 2] >= 0).all():
                normals = model.normals[faces[..., 2]] @ _BODY_FROM_FILE.T * size
            places, skin = None, NO_SKIN
            if material in model.pictures and (faces[..., 1] >= 0).all():
                places, skin = model.places[faces[..., 1]], self._skin(model.pictures[material], path, folder)
            pieces.append(self.store.add(corners, normals, places, skin))
        return pieces

    def _skin(self, picture: PurePosixPath, model: Path, folder: Path) -> int:
        """Files name their pictures in many ways, so take the nearest one of that name."""
        around = [parent for parent in model.parents if parent.is_relative_to(folder)]
        path = next(
            (path for parent in around for path in sorted(parent.rglob("*")) if path.name == picture.name), None
        )
        if path is None:
            raise InputError(f"{model} needs the picture {picture.name}, which is not in {folder}")
        if path not in self._skins:
            self._skins[path] = self.store.add_skin(grey(read_image(path)))
        return self._skins[path]
