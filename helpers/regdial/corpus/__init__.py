"""From messages to a training corpus: sources, repair, routing, scrubbing, filters and duplicates."""
