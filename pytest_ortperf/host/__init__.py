"""This machine: its class and load, processes, their memory, and temporary files."""
