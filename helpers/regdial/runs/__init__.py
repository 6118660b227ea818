"""A run's folder: its request, its stages, and work that outlives a kill."""
