"""From a model to text: decoding, sampling, steering, chat and rewriting."""
