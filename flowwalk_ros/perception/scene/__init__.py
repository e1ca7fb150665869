"""What the whole image shows: depth, flow, the ground and the camera's own motion."""
