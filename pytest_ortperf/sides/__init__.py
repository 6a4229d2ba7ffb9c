"""The sides on which a user's code runs: checkouts of today's tree and of an old one, each with its own environment.

One routine makes both, from what is known before anything has run. Nothing here knows what is run on a side.
"""
