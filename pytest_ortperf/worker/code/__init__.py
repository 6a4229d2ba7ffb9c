"""A user's own code in a worker."""
