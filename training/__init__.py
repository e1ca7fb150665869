"""Makes flowwalk's models from rendered streets and unlabelled stereo video."""
