"""Finding what makes a model, or a pipeline's sessions, cheaper to run."""
