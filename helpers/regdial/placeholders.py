"""What stands in a text where a personal detail was. Each is one token, for the annotator and for the model."""

PLACEHOLDERS = ("<|user|>", "<|url|>", "<|email|>", "<|phone|>", "<|ip|>", "<|account|>")
