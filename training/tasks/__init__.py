"""A task draws examples of one kind, and computes the losses that they allow."""
