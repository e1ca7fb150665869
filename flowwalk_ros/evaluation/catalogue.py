"""What each figure in `metrics.json` means, and which way is better."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str = ""
    better: int = -1  # -1 lower, 1 higher, 0 neither
    headline: bool = False


_OUTLIERS = {"d1": "Disparity", "d2": "Second disparity", "fl": "Flow", "sf": "Scene flow"}
_REGIONS = {"noc": "visible pixels", "all": "all pixels"}
_PARTS = {"": "", "_bg": ", background", "_fg": ", foreground"}

MEASURES = {
    "velocity_error": Measure("Velocity error of moving objects", "m/s", headline=True),
    "velocity_error_found": Measure("The same, on the objects found", "m/s"),
    "parked_called_moving": Measure("Parked called moving", "%", headline=True),
    "fast_called_parked": Measure("Faster than 2 m/s, called parked", "%"),
    "inside_95_ellipsoid": Measure("True velocity inside the 95 % ellipsoid", "%", 0),
    "position_error": Measure("Position error", "m"),
    "movers_found": Measure("Moving vehicles and cyclists found within 25 m", "%", 1),
    "false_unknown_per_frame": Measure("False objects of class unknown", "per frame"),
    "id_switches_per_500": Measure("Id switches", "per 500 sightings", headline=True),
    "mota": Measure("MOTA", "", 1),
    "idf1": Measure("IDF1", "", 1),
    "ego_drift": Measure("Ego-motion drift", "% of distance", headline=True),
    "ego_motion_lost": Measure("Frames with ego-motion lost", "%"),
    **{
        f"{name}_{region}{part}": Measure(
            f"{what} outliers, {where}{side}", "%", headline=f"{name}_{region}{part}" in ("d1_noc", "fl_all", "sf_all")
        )
        for name, what in _OUTLIERS.items()
        for region, where in _REGIONS.items()
        for part, side in _PARTS.items()
    },
    **{
        f"{name}_{region}_epe": Measure(f"{_OUTLIERS[name]} end-point error, {where}", "px")
        for name in ("d1", "d2", "fl")
        for region, where in _REGIONS.items()
    },
    "over_1px": Measure("Disparity off by more than 1 px", "%", headline=True),
    "known_depth": Measure("Depth published as known", "%", 1, headline=True),
    "d1_noc_known": Measure("Disparity outliers where depth is known", "%"),
    "over_1px_known": Measure("Disparity off by more than 1 px where depth is known", "%"),
    "inside_depth_uncertainty": Measure("True depth within twice its uncertainty", "%", 0),
    "depth_abs_rel": Measure("Depth: absolute relative error"),
    "depth_sq_rel": Measure("Depth: squared relative error", "m"),
    "depth_rmse": Measure("Depth: root mean square error", "m"),
    "mask_iou": Measure("Instance mask IoU", "", 1, headline=True),
    "moving_mask_iou_image": Measure("Moving-object mask IoU, per image", "", 1),
    "moving_mask_iou_instance": Measure("Moving-object mask IoU, per instance", "", 1),
    **{
        f"object_direction_{kind}": Measure(f"Object direction error, {kind}", "degrees") for kind in ("mean", "median")
    },
    **{f"object_speed_{kind}": Measure(f"Object speed error, {kind}", "m per frame") for kind in ("mean", "median")},
    "davis_j": Measure("Region similarity J", "", 1, headline=True),
    "davis_f": Measure("Boundary accuracy F", "", 1, headline=True),
    "stereo_synthesis_error": Measure("View-synthesis error, right to left", "grey levels"),
    "flow_synthesis_error": Measure("View-synthesis error, previous to current", "grey levels", headline=True),
    "cycle_failures": Measure("Pixels that miss their start by over 1 px, there and back", "%"),
    "velocity_jitter": Measure("Change of velocity between frames, within 25 m", "m/s"),
    "track_breaks": Measure("Tracks that end in mid-image", "% of sightings"),
    "ms": Measure("Time", "ms", 0),
}


def measure_of(name: str) -> Measure:
    """A name may carry a part after a slash, as in "velocity_error/car"."""
    return MEASURES.get(name.partition("/")[0], Measure(name, better=0))
