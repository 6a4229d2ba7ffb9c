"""Plans, statistics and verdicts: pure functions, no I/O."""
