"""The rig and its input: calibration, rectification, the clock, and checks on the images."""
