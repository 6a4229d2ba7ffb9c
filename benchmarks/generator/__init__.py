"""Small projects, drawn at random, on which the gate is held against the plain experiment."""
