"""`regdial serve`: the dials behind OpenAI's chat API."""
