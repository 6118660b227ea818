"""Writing with a model: its engines, sampling and steering."""
