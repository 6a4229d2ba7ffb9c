"""The process that drives a browser. It needs Playwright and numpy, and not the Python runtime."""
