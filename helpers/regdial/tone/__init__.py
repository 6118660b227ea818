"""An audience's voice, and whether a draft sounds like it."""
