"""Scores against truth, and the OpenCV baseline that they are compared with."""
