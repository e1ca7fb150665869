"""Objects over time: the table of tracks, label propagation, association and the filter."""
