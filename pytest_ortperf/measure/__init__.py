"""Solo runs, pairs and memory, over any worker."""
