"""A recipe: the stages of a training run, read from YAML."""

from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from flowwalk_ros.engines.models import SIZE_STEP
from flowwalk_ros.errors import InputError

from .data.store import IMAGES

RECIPES = Path(__file__).parent / "recipes"
_GROWING = 0.9  # the share of a stage over which new renders join it, so that the last are still seen often
_Side = Annotated[int, Field(gt=0, multiple_of=SIZE_STEP)]
_Share = Annotated[float, Field(ge=0, le=1)]
TaskName = Literal["matches", "clips", "objects", "motion"]
LOSSES = {
    "matches": (
        "stereo",
        "spread",
        "flow",
        "descriptor",
        "stereo_descriptor",
        "photometric",
        "depth_smoothness",
        "too_near",
    ),
    "clips": ("cycle", "flow_smoothness", "feature", "census", "coarse_census", "boundary"),
    "objects": ("mask", "object_flow"),
    "motion": ("box_photometric", "frame_photometric", "geometric", "motion_smoothness"),
}


class Stage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^\w+$")
    steps: PositiveInt
    tasks: list[TaskName] = Field(min_length=1)  # one a step, in turn
    losses: dict[str, NonNegativeFloat]
    learning_rate: float = Field(2e-3, gt=0)
    final_rate: _Share = 0  # the share of it that is left at the end
    batch: PositiveInt = 4  # for each process
    crop: tuple[_Side, _Side] = (384, 192)  # for `matches` and `clips`
    real_share: _Share = 0
    veiled_share: _Share = 0  # of the crops for `matches`, seen through fog or flare
    harsh_share: _Share = 0  # of those crops, in the dark, in rain or with column noise
    varied_renders: NonNegativeInt = 0  # take this many of the most varied scenes instead of the recipe's renders
    opening_renders: NonNegativeInt = 0  # begin with this many of them, and take in the others as they are rendered
    rendered_clips: bool = False  # walk round the four views of a render instead of through video
    crowded: bool = False  # take the recipe's crowded renders instead of the others
    outline_weight: NonNegativeFloat = 0  # added to the weight of disparities on the near side of an edge
    self_labels: bool = False  # mend real disparity labels with the weights that the stage starts from
    drop_hollows: bool = False  # leave out real labels that lie behind their surroundings, as glass makes them
    shrink: float = Field(1, ge=1, le=4)  # by which clips are reduced at first. It falls to 1 through the stage
    longest_cycle: int = Field(4, ge=2, le=8)
    negatives: Literal["near", "interleaved", "spci"] = "spci"
    save_every: PositiveInt = 250  # steps between the points that a killed run resumes from
    unmasked: _Share = 0  # of the stage, before occlusions are masked. From random weights, all would seem occluded
    regressor: bool = True  # without it, `clips` trains the non-parametric walk

    @property
    def needs_video(self) -> bool:
        return self.needs_clips or ("matches" in self.tasks and self.real_share > 0)

    @property
    def needs_clips(self) -> bool:
        return "clips" in self.tasks and not self.rendered_clips

    @property
    def head_only(self) -> bool:
        return set(self.tasks) <= {"objects", "motion"}

    @property
    def needs_renders(self) -> bool:
        mixed = set(self.tasks) != {"clips"} and self.real_share < 1
        return "objects" in self.tasks or self.rendered_clips or mixed

    def renders_at(self, step: int) -> int:
        """How many of the varied renders that step draws from."""
        opening = min(self.opening_renders or self.varied_renders, self.varied_renders)
        return opening + int((self.varied_renders - opening) * min(step / (_GROWING * self.steps), 1))

    @model_validator(mode="after")
    def _is_consistent(self) -> "Stage":
        weighted = {name for name, weight in self.losses.items() if weight}
        for task in self.tasks:
            if not weighted & set(LOSSES[task]):
                raise ValueError(f"the task {task} needs one of the losses {', '.join(LOSSES[task])}")
        if unused := self.losses.keys() - {name for task in self.tasks for name in LOSSES[task]}:
            raise ValueError(f"none of its tasks has the loss {min(unused)}")
        if "boundary" in weighted and min(self.crop) < 2 * SIZE_STEP:
            raise ValueError(f"the boundary loss needs a crop of at least {2 * SIZE_STEP} pixels each way")
        if self.rendered_clips and self.longest_cycle > len(IMAGES):
            raise ValueError(f"a render has {len(IMAGES)} views, so its longest_cycle cannot be more")
        return self


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    start: str | None = None  # a checkpoint; none means random weights
    seed: NonNegativeInt = 0
    renders: NonNegativeInt = 0
    renders_with_photographs: NonNegativeInt = 0
    crowded_renders: NonNegativeInt = 0  # with thin things, parked rows and glare; and photographs, if there are any
    held_back: _Share = 0  # of the real frames, for the label-free score
    stages: list[Stage] = Field(min_length=1)


def read_recipe(name: str) -> Recipe:
    """A shipped recipe by name, or a YAML file."""
    shipped = {path.stem: path for path in RECIPES.glob("*.yaml")}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"there is no recipe {name}: give a YAML file, or one of {', '.join(sorted(shipped))}")
    try:
        return Recipe.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
