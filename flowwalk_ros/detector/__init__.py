"""A built-in detector, for users who have none of their own."""
