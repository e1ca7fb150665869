"""Sampling, sparse points and the direct alignment, which the scene and the objects share."""
