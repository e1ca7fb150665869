"""A renderer of streets with exact truth, for training, tests and the demo. It needs no outside data."""
