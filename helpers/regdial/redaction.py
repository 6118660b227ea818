"""Keep tokens out of text that we did not write, such as a traceback, before it reaches a log or a store."""

import os
import re

_SECRET_NAME = re.compile(r"(TOKEN|KEY|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 8  # hiding a shorter value would cut holes in ordinary words
_TOKEN = re.compile(r"hf_oauth_[\w.-]+|hf_[A-Za-z0-9]{20,}|KGAT_\w+|(?<=Bearer )[\w.~+/=-]{8,}")


def redact(text: str) -> str:
    """`text` without the secrets of this process's environment, or anything shaped like a Hub or Kaggle token."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), "***")
    return _TOKEN.sub("***", text)
