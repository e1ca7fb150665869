"""The settings that only the nodes have."""

from dataclasses import dataclass

from ..perception.settings import Declared, setting


@dataclass(frozen=True)
class NodeOptions(Declared):
    input_reliability: str = setting(
        "auto", "auto follows the publishers of each input.", ("auto", "reliable", "best_effort")
    )
    detection_wait: float = setting(
        0.0, "Seconds for which a frame may wait for its boxes. Late ones are used anyway.", (0.0, 5.0), True
    )
    target_frame: str = setting(
        "", "The TF frame in which objects are given; empty means the left camera's.", live=True
    )
    base_frame: str = setting("", "The TF frame whose motion `visual_odometry` gives; empty means the camera's, z up.")
    odometry_frame: str = setting("visual_odom", "The fixed frame of `visual_odometry`.")
    publish_odometry_tf: bool = setting(False, "Also send that motion to TF. It needs `base_frame`.")
    preview_rate: float = setting(5.0, "The most JPEG previews a second.", (0.1, 120.0), True)


@dataclass(frozen=True)
class DetectorOptions(Declared):
    detector_model: str = setting(
        "", "For `detector_node`: an ONNX file; empty means the one from `flowwalk get-detector`."
    )
