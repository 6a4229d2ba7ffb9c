"""The process in which the gate runs, out of the reach of whatever a test patches."""
