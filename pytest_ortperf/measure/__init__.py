"""Starting workers and reading their time and memory."""
