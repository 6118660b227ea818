"""`regdial check`: trials of a machine before a long run is spent on it."""
