"""The one training loop, with its schedule, watchdog and checkpoints."""
