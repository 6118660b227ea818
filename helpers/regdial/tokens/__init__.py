"""From measured documents to batches: the tokenizer, the mixture, the shards and their loader."""
