"""The checked-in file, its twins, and how an update merges into them."""
