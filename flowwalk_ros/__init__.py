"""Stereo images and boxes in; depth, flow, masks and each object's 3D velocity out."""

import os

__version__ = "0.2.0"

# The runtimes read these when they are imported, and report usage over the network without them.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
