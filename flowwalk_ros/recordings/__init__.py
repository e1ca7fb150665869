"""Bags, KITTI folders and the rendered street, each as one stream of frames."""
