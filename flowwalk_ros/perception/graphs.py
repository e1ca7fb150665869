"""The whole method, as the two graphs that the device runs for each frame. The host decides on tracks between them."""

import warp as wp

from ..arrays import Array
from ..engines.device import Mirror, Together, Work
from ..engines.networks import Networks
from .camera import Camera
from .maps import MapMaker
from .objects.measuring import Measuring
from .objects.movers import Movers
from .objects.records import MOST_TARGETS
from .scene.buffers import SceneBuffers
from .scene.ego_motion import ego_motion_steps
from .scene.ground import ground_steps
from .scene.self_calibration import SelfCalibration
from .scene.still_points import StillPoints
from .scene.working_images import blank_check
from .tracking.association import Association
from .tracking.carrying import Carrying
from .tracking.propagation import Propagation
from .tracking.records import CAPACITY, Report
from .tracking.table import Table


class Graphs:
    """Everything that the device holds for one camera."""

    def __init__(self, networks: Networks, camera: Camera, mask: Array):
        self.buffers, device = (buffers := SceneBuffers(networks, camera, mask)), networks.device
        self.calibration, self.movers = SelfCalibration(buffers), Movers(buffers)
        self.table = Table(buffers, camera)
        self.propagation, self.carrying = Propagation(buffers, self.table.tracks.array), Carrying(buffers)
        self.association, self.measuring = Association(buffers, self.propagation), Measuring(buffers, CAPACITY)
        self.reports = Mirror(device, MOST_TARGETS, Report)
        self._still, self._carried = StillPoints(buffers), device.zeros(CAPACITY, wp.vec4)
        depth, measuring = buffers.depth, self.measuring
        sources = {"known": depth.known, "dense": depth.dense, "matched": buffers.matched, "walk": buffers.flow}
        sources |= {"spread": buffers.spread}
        sources |= {"scene": buffers.scene.array, "unexplained": self.movers.unexplained, "reports": self.reports.array}
        sources |= {"count": measuring.count, "shapes": measuring.shapes, "logits": measuring.head.logits}
        self.maps = MapMaker(device, buffers.camera, sources)
        buffers.reset()
        self.observe = device.capture(self._observing())
        self.measure = device.capture([*self._inspecting(), *self._measuring()])
        self.inspect = device.capture(self._inspecting())  # for each batch of boxes beyond the first

    def _observing(self) -> Work:
        """From two images to the scene, the predicted tracks, and their affinity to each of the detector's boxes."""
        buffers, table, association, still = self.buffers, self.table, self.association, self._still
        device, frame, scene = buffers.device, buffers.frame.array, buffers.scene.array
        tracks, labels = (table.tracks.array, table.count.array), self.propagation.labels
        follow = [
            *blank_check(device, buffers.working_image, frame, scene),
            *buffers.walking(),
            self.carrying.recording(),
            *self.propagation.steps(self.carrying.flow),
            self.carrying.of_sightings(association.sightings.array, association.count.array, labels),
            association.occupying(table.tracks.array),
        ]
        carry = [self.carrying.of_tracks(*tracks, labels, self._carried), association.describing()]
        match = [table.predicting(self._carried), association.scoring(*tracks, table.appearances)]
        if not buffers.stereo:
            return [*buffers.networks.keeping(), *buffers.encoding(0), *follow, *carry, *match]
        return [
            *buffers.networks.keeping(),
            self.calibration.applying(),
            Together(buffers.encoding(0), buffers.encoding(1)),
            Together(
                [buffers.networks.step("stereo")], follow, *map(buffers.band_pass, (0, 1)), buffers.repeats.steps()
            ),
            *buffers.trusting_depth(),
            Together(
                [*still.steps(association.occupied), *ego_motion_steps(buffers, still)],
                [*ground_steps(device, buffers.camera, buffers.depth.known, scene), *carry],
            ),
            Together(
                [*match, self.calibration.learning(still), still.vertical_offset()],
                self.movers.steps(association.detected),
            ),
        ]

    def _inspecting(self) -> Work:
        """The object network, on the next batch of the tracks in view."""
        return [self.table.targeting(self.measuring), *self.measuring.head.work()]

    def _measuring(self) -> Work:
        """From the object network's answers to masks, 3D boxes, velocities and reports."""
        measuring, reports = self.measuring, self.reports.array
        return [
            *measuring.work(),
            self.table.correcting(measuring, self.association.appearances, reports),
            self.propagation.remembering(measuring.claims, measuring.targets, reports),
        ]
