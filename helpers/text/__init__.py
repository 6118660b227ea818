"""Text in, tokens out: reading, cleaning, measuring, tokenizing and sharding. Nothing here loads torch."""
