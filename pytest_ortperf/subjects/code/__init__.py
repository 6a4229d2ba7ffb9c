"""A user's own code: a factory, a test or a part of one, or a command."""
