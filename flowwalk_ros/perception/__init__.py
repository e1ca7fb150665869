"""The method itself, free of ROS and PyTorch. Start reading at `pipeline.py`."""
