"""The dialogue track: a character-level GRU with its data, recipe and back ends."""
