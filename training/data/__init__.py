"""Training examples: rendered streets with exact truth, and real video with checked matches."""
