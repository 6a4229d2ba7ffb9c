"""A model file, with the inputs derived for it."""
