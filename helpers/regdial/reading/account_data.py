"""Which files of ChatGPT's and Discord's downloads hold no messages: settings, billing, analytics and uploads.

Each download is known by several files that lie together, as any one of their names may be a user's own.
"""

import re
from collections.abc import Collection, Iterator

from regdial.reading.listing import notice_once

_CHATGPT_CHATS = re.compile(r"(.*/|)conversations(?:-\d+)?\.json")
_CHATGPT_SIGNS = ("chat.html", "user.json", "message_feedback.json", "shared_conversations.json")
_CHATGPT_OTHER = re.compile(r"[^/]+\.json|file[-_].*|(?:textdocs|dalle-generations|user-\w+|[\da-f-]{36})/.*")
_DISCORD_CHAT = re.compile(r"((.*/|)c?\d+/)messages\.(?:json|csv)")
_DISCORD_ACCOUNT = re.compile(r"[^/]+/user\.json")


def _under(folder: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each name within `folder`, with its path from there."""
    return ((name, name.removeprefix(folder)) for name in names if name.startswith(folder))


def _chatgpt_extras(names: Collection[str]) -> Iterator[str]:
    """Yield the files of ChatGPT's download other than its conversations."""
    roots = {found[1] for found in map(_CHATGPT_CHATS.fullmatch, names) if found}
    for root in roots:
        if not any(root + sign in names for sign in _CHATGPT_SIGNS):
            continue
        for name, path in _under(root, names):
            if _CHATGPT_OTHER.fullmatch(path) and not _CHATGPT_CHATS.fullmatch(path):
                yield name


def _discord_extras(names: Collection[str]) -> Iterator[str]:
    """Discord translates the names of the top folders, so the one with messages is known by what is in it."""
    message_folders = set()
    for chat in filter(None, map(_DISCORD_CHAT.fullmatch, names)):
        if f"{chat[1]}channel.json" in names:
            message_folders.add(chat[2])
    for folder in message_folders:
        yield from (name for name, path in _under(folder, names) if path.endswith("/channel.json"))
        root = re.sub(r"[^/]+/$", "", folder)
        within = list(_under(root, names))
        if any(path == "README.txt" or _DISCORD_ACCOUNT.fullmatch(path) for _, path in within):
            for name, path in within:
                if "/" in path and not name.startswith(folder) and not _DISCORD_ACCOUNT.fullmatch(path):
                    yield name


def without_account_data(names: Collection[str], title: str) -> list[str]:
    """The `names` of a folder's or an archive's files, in order, without those that only describe an account."""
    extras = {*_chatgpt_extras(names), *_discord_extras(names)}
    if extras:
        notice_once(f"Skipped the files in {title} that hold account data and no messages ({len(extras):,}).")
    return [name for name in names if name not in extras]
