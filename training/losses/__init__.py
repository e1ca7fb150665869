"""The losses: one file for each source of supervision."""
