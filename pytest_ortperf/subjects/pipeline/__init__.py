"""A user's own code around its models."""
