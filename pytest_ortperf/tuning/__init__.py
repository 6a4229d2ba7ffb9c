"""Finding what makes a model, or the sessions of a user's code, cheaper to run."""
