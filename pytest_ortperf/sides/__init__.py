"""The two sides on which a user's code runs: today's, and an old commit with its own checkout, environment and build.

Nothing here knows what is run on a side.
"""
