"""Commands that make models and engines."""

from pathlib import Path
from typing import Any

import click

from ..errors import InputError, missing_extra
from ..files import refuse_existing
from .options import (
    PATH,
    detector_option,
    out_option,
    print_table,
    settings_from,
    settings_options,
    source_from,
    source_options,
)
from .scoring import parse_size


@click.command(epilog="Example: flowwalk train drive1.mcap drive2.mcap --out runs/my_rig")
@click.argument("recordings", type=PATH, nargs=-1)
@click.option("--out", type=PATH, required=True, help="Folder of the run. An unfinished run there is resumed.")
@click.option("--recipe", default="adapt", help="adapt, procedural, default, papers, gpu, or a YAML file.")
@click.option("--checkpoint", help="Start from this instead of the recipe's: default, procedural, or a file.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out this many stages, which the checkpoint had.")
@click.option("--pairs", type=PATH, multiple=True, help="A folder of unrelated rectified pairs in left/ and right/.")
@click.option("--textures", type=PATH, multiple=True, help="A folder of photographs for the renderer.")
@click.option("--meshes", type=PATH, help="A folder of vehicles and a human body for the renderer.")
@click.option("--detections", type=PATH, multiple=True, help="A CSV of boxes for each recording, in their order.")
@detector_option
@click.option("--teach-masks", is_flag=True, help="Download SAM 2.1, and have it label masks from the boxes.")
@click.option("--devices", type=click.IntRange(1), default=1, help="GPUs, or CPU processes, on each machine.")
@click.option(
    "--machines", type=click.IntRange(1), default=1, help="Set MASTER_ADDR, MASTER_PORT and NODE_RANK on each."
)
@settings_options
@source_options
def train(
    recordings: tuple[Path, ...],
    out: Path,
    recipe: str,
    checkpoint: str | None,
    detections: tuple[Path, ...],
    **options: Any,
) -> None:
    """Train on unlabelled stereo recordings. A folder of recordings stands for all in it."""
    with missing_extra("train"):
        from flowwalk_training import run
        from flowwalk_training.data.corpus import Sources
        from flowwalk_training.recipe import read_recipe
    from ..recordings.opening import expand

    plan, settings = read_recipe(recipe), settings_from(options)
    sources = [inner for path in recordings for inner in expand(source_from(path, options))]
    if detections and len(detections) != len(sources):
        raise InputError(f"there are {len(sources)} recordings but {len(detections)} --detections files")
    opened = [
        source.with_detections(csv).open(settings)
        for source, csv in zip(sources, detections or [None] * len(sources), strict=True)
    ]
    teacher = None
    if options["teach_masks"]:
        with missing_extra("detector"):
            from flowwalk_training.teacher import teach_masks
        teacher = teach_masks
    data = Sources(opened, options["pairs"], options["textures"], settings, options["meshes"], teacher)
    scores = run.train(
        plan.model_copy(update={"start": checkpoint or plan.start}),
        data,
        out,
        options["devices"],
        options["machines"],
        options["skip"],
    )
    if scores:
        click.echo("Label-free error on frames that training did not see; lower is better:")
        print_table(
            ("", "before", "after"),
            [(name, f"{before:.4f}", f"{scores.after[name]:.4f}") for name, before in scores.before.items()],
        )
        if not scores.better:
            click.echo(
                "The result is no better than its start. Keep the models that you have, or record more varied video."
            )
    click.echo(f"The checkpoint is {out / 'checkpoint.pt'}. Next: flowwalk export {out} --out {out / 'models'}")


@click.command(epilog="Example: flowwalk export runs/my_rig --out my_models")
@click.argument("checkpoint")
@out_option(what="Folder for the models, which --models and the nodes accept.")
def export(checkpoint: str, out: Path, overwrite: bool) -> None:
    """Turn a checkpoint (a file, a run's folder, `default` or `procedural`) into ONNX models."""
    with missing_extra("train"):
        from flowwalk_training import export as work
        from flowwalk_training.networks.model import Model
    from ..engines.models import MANIFEST

    refuse_existing(out, (MANIFEST,), overwrite)
    work.export(Model.load(checkpoint), out)
    click.echo(f"The models are in {out}")


@click.command("build-engines", epilog="Example: flowwalk build-engines --size 1280x720")
@click.option("--size", "sizes", multiple=True, default=("1242x375",), help="The camera's image size; may be repeated.")
@settings_options
def build_engines(sizes: tuple[str, ...], **options: Any) -> None:
    """Build, check and cache this GPU's TensorRT engines, so that the first start need not."""
    import numpy as np

    from ..files import cache_folder
    from ..perception.camera import Camera
    from ..perception.rig.calibration import Calibration
    from ..perception.session import Session

    parsed = [parse_size(size) for size in sizes]
    session = Session(
        settings_from(options | {"backend": options["backend"] or "tensorrt"}).updated({"rectify": False})
    )
    for width, height in parsed:
        blank = np.zeros((height, width), np.uint8)
        session.configure(
            Calibration.pair(Camera(width, height, width, width, width / 2, height / 2, 0.3)), blank, blank
        )
    click.echo(
        f"The engines are in {cache_folder() / 'engines'}"
        if session.backend.name == "tensorrt"
        else "The CPU needs no engines; its kernels are compiled."
    )


@click.command("get-detector", epilog="Example: flowwalk get-detector")
@click.option("--out", type=PATH, help="The ONNX file to write. By default, where the nodes and commands look.")
@click.option("--overwrite", is_flag=True, help="Replace it.")
def get_detector(out: Path | None, overwrite: bool) -> None:
    """Download DETR ResNet-50 (Apache-2.0) from Hugging Face, and export it as the built-in detector."""
    with missing_extra("detector"):
        from flowwalk_training.detector import export_detector
    from ..detector.model import default_model

    out = out or default_model()
    refuse_existing(out.parent, (out.name,), overwrite)
    export_detector(out)
    click.echo(f"The detector is {out}")


COMMANDS = [train, export, build_engines, get_detector]
