"""Tell a message's mood from its keywords, so that nothing playful is added to grave news. It cannot see sarcasm."""

from functools import lru_cache
from typing import Literal

from regdial.rewriting.tables import pattern

Mood = Literal["grave", "bad", "question", "good", "neutral"]


@lru_cache(maxsize=64)
def mood_of(text: str) -> Mood:
    """Give the first mood that fits. Figures of speech, such as "my phone died", are not grave."""
    lower = text.lower().replace("’", "'")
    if pattern("$GRAVE").search(lower):
        literal = pattern("$FIGURE_OF_SPEECH").sub(" ", lower)
        if pattern("$GRAVE").search(literal):
            return "grave"
    if pattern("$BAD").search(lower):
        return "bad"
    if "?" in lower or pattern("$OPENER$QUESTION").match(lower):
        return "question"
    if pattern("$GOOD").search(lower) and not pattern("$DOUBT").search(lower):
        return "good"
    return "neutral"
