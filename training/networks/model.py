"""The four networks together, and their file."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowwalk_ros.engines.models import SHIPPED, SHIPPED_FOLDERS
from flowwalk_ros.errors import InputError
from flowwalk_ros.files import atomic

from .encoder import Encoder, Features
from .objects import ObjectHead
from .stereo import Stereo
from .walk import Walk

FORMAT = 2  # in 1, the stereo network had no output for its spread


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.stereo, self.walk, self.objects = Encoder(), Stereo(), Walk(), ObjectHead()
        self.history: list[dict[str, Any]] = []  # every stage that made these weights, and its data

    def encode(self, *images: Tensor) -> list[Features]:
        """The features of each batch of images, computed in one pass."""
        levels = (level.chunk(len(images)) for level in self.encoder(torch.cat(images)))
        return [Features(*features) for features in zip(*levels, strict=True)]

    def save(self, path: Path) -> None:
        """Weights are stored in half precision, which is all that the engines use."""
        weights = {name: values.detach().cpu().half().contiguous() for name, values in self.state_dict().items()}
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save({"format": FORMAT, "weights": weights, "history": self.history}, file)

    @classmethod
    def load(cls, checkpoint: str | Path) -> "Model":
        """From a file, a training run's folder, or the name of a shipped checkpoint."""
        path = SHIPPED / f"{checkpoint}.pt" if checkpoint in SHIPPED_FOLDERS else Path(checkpoint)
        path = path / "checkpoint.pt" if path.is_dir() else path
        model = cls()
        content = io.BytesIO(path.read_bytes())
        try:
            stored = torch.load(content, "cpu", weights_only=True)
            if stored["format"] not in range(1, FORMAT + 1):
                raise InputError(f"{path} has format {stored['format']}, which needs a newer flowwalk")
            model.load_state_dict(stored["weights"] if stored["format"] == FORMAT else _grown(stored["weights"]))
            model.history = stored["history"]
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError):
            raise InputError(f"{path} is not a flowwalk checkpoint, or is damaged") from None
        return model


def _grown(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1's weights, with a spread of one pixel everywhere."""
    names = "stereo.correct.weight", "stereo.correct.bias"
    return weights | {name: torch.cat([weights[name], torch.zeros_like(weights[name][:1])]) for name in names}
