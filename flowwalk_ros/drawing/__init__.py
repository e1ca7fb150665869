"""Pictures of results, for videos and previews."""
