"""Runs the exported networks: one small interface, with a CPU runtime and TensorRT behind it."""
