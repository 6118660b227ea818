"""A run: its settings, its folder with the stages that are done, and the runner of the notebooks."""
