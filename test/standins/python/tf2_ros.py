"""Stand-in for tf2_ros, with static transforms only."""

from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation
from tf2_msgs.msg import TFMessage

from flowwalk_ros.messages.incoming import to_matrix
from flowwalk_ros.messages.poses import StaticTransforms

_LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TransformException(Exception):
    pass


class Buffer(StaticTransforms):
    def clear(self):
        """Like the real one, it keeps static transforms."""

    def lookup_transform(self, target, source, time):
        matrix = self.lookup(target, source)
        if matrix is None:
            raise TransformException(f"{target} and {source} are not connected")
        found = TransformStamped()
        shift, turn = found.transform.translation, found.transform.rotation
        shift.x, shift.y, shift.z = matrix[:3, 3]
        turn.x, turn.y, turn.z, turn.w = Rotation.from_matrix(matrix[:3, :3]).as_quat()
        return found


class TransformListener:
    def __init__(self, buffer, node):
        def receive(message):
            for entry in message.transforms:
                buffer.add(entry.header.frame_id, entry.child_frame_id, to_matrix(entry.transform))

        node.create_subscription(TFMessage, "/tf_static", receive, _LATCHED)


class TransformBroadcaster:
    topic, qos = "/tf", 100

    def __init__(self, node):
        self._publisher = node.create_publisher(TFMessage, self.topic, self.qos)

    def sendTransform(self, transforms):
        self._publisher.publish(TFMessage(transforms=transforms if isinstance(transforms, list) else [transforms]))


class StaticTransformBroadcaster(TransformBroadcaster):
    topic, qos = "/tf_static", _LATCHED
