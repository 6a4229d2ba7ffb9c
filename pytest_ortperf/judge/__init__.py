"""From samples to verdicts and explanations: pure functions, no I/O."""
