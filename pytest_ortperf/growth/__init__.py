"""How cost grows with size: scaling gates and the audit."""
