"""Small slips of a model, mended before its candidate is judged. That is cheaper than writing another."""

import re

import emoji

from regdial.dials.words import emoji_pattern
from regdial.rewriting.hiding import STAND_IN

_MOOD_EMOJI = "😭🙏😩🎉😤👀😬🤔😱🙌📝⏰💸💰🔥📅✨🙄😅💪🤝🤷💔😳😂🤣😔🤦😊😍😢😞👏👋🥺💡💀😡🤯👍🤩🥳😮😎🥲😴😠🫠"
_LEADING = re.compile(rf"^(?:{STAND_IN.pattern}[ ,:]*)+")
_TRAILING = re.compile(rf"(?: {STAND_IN.pattern})+$")


def restore_stand_ins(candidate: str, source: str) -> str:
    """Put back the handles that open the source, and the tags or links that close it, if the candidate lacks them."""
    leading = _LEADING.search(source)
    if leading and not any(stand_in in candidate for stand_in in STAND_IN.findall(leading[0])):
        candidate = leading[0] + candidate
    trailing = _TRAILING.search(source)
    if trailing and not any(stand_in in candidate for stand_in in STAND_IN.findall(trailing[0])):
        candidate += trailing[0]
    return candidate


def drop_stray_emoji(candidate: str, source: str) -> str:
    """A model writes an emoji a byte at a time, and often ends on an unrelated one.

    An emoji stays if it only shows a mood, or if the source has it or names it.
    """
    source_words = set(re.findall(r"[a-z]{3,}", source.lower())) - {"and", "with", "the"}

    def keep_if_fitting(found: re.Match[str]) -> str:
        name_words = emoji.demojize(found[0]).strip(":").split("_")
        fits = found[0] in source or found[0][0] in _MOOD_EMOJI or source_words.intersection(name_words)
        return found[0] if fits else ""

    return " ".join(emoji_pattern().sub(keep_if_fitting, candidate).split())
