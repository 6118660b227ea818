"""The words that each service writes into a chat as if a member had. Each function gives the text that a person
typed, or the reason why there is none. Notices are known in English. WhatsApp has a module of its own."""

import re

from regdial.reading.messages import FORWARDED, MEDIA, NOTICE, REACTION

_Typed = tuple[str, str | None]

_ZOOM_REACTION = re.compile(
    r'(?s)Reacted to ["“].{0,80}["”] with \S+|Removed an? .{1,20} reaction from ["“].{0,80}["”]'
)
_ZOOM_REPLY = re.compile(r'(?s)\AReplying to ["“].{0,80}?["”]:?[ \t]*(?:\n|$)')
_DISCORD_BLOCK = re.compile(
    r"(?m)^(?:\{(Attachments|Embed|Stickers|Reactions|Components|Forwarded Message)\}"
    r"|={20,}\s+Exported [\d,. ]+ mess.*)$"
)
_DISCORD_NOTICE = re.compile(
    r"(?:Joined the server|Pinned a message|Started a thread|Started a call that lasted [\d,]+ minutes|Left the group"
    r"|Changed the channel (?:name|icon)|(?:Added|Removed) (?:a recipient|.{1,40} (?:to|from) the group))\."
    r"|Changed the channel name: .*"
)
_TWITCH_SUBSCRIBED = re.compile(
    r"\S+ (?:subscribed (?:with (?:Twitch )?Prime|at Tier \d)\.(?: They've subscribed for [^!]*!)?"
    r"|watched \d+ consecutive streams[^!]*!)\s*"
)
_TWITCH_NOTICE = re.compile(
    r"(?:\S+|An anonymous user) (?:is gifting \d+ |gifted (?:a|\d+ months of) Tier|is continuing the Gift Sub"
    r"|converted from a Prime sub|is paying forward the Gift)|\d+ raiders from \S+ have joined"
)
_META_DEED = (
    r"(?P<media>sent (?:an? |\d+ )(?:attachment|photo|video|link|sticker|GIF|voice message|(?:live )?location)s?"
    r"|shared (?:an? |your |their )(?:story|post|reel|product|link))"
    r"|(?P<deleted>(?:unsent|deleted) a message)"
    r"|(?P<reaction>reacted \S+ to (?:your|a|.{1,60}'s) message|liked a message)"
    r"|(?:added|removed) .{1,200} (?:to|from) the (?:group|chat)|(?:left|joined|created) the (?:group|chat|call)"
    r"|named the group .*|(?:changed|removed) the (?:group (?:photo|name)|(?:chat )?theme|chat colors).*"
    r"|(?:set|cleared) (?:the|your|his|her|their)(?: own)? (?:nickname|emoji|quick reaction).*"
    r"|(?:started|joined|missed) (?:an?|the|your) (?:audio |video )?(?:call|chat)(?: from .{1,60}| with .{1,60})?"
    r"|called (?:you|[A-Z]\S*(?: [A-Z]\S*)?)|(?:un)?pinned a message|waved (?:hello|at) .*|started sharing video"
    r"|(?:created a poll|voted for|changed (?:your|his|her|their) vote|removed (?:your|his|her|their) vote).*poll.*"
    r"|created a poll: .*|turned o(?:n|ff) (?:disappearing messages|member approval).*"
)
_META_NOTICE = re.compile(rf"(?:{_META_DEED})\.")
_META_ALONE = re.compile(
    r"(?P<reaction>Reacted \S+ to your message|Liked a message)|(?:The )?(?:[Vv]ideo|[Aa]udio) (?:call|chat) ended\.?"
    r"|(?:You are now connected on Messenger"
    r"|You can now (?:call|message) .*each other.*|Say hi to your new Facebook .*)\.?"
    r"|.{1,60} wasn't notified about this message because .*|This poll is no longer available\."
)


def zoom(text: str) -> _Typed:
    text = "\n".join(line.strip() for line in text.split("\n")).strip()
    return ("", REACTION) if _ZOOM_REACTION.fullmatch(text) else (_ZOOM_REPLY.sub("", text), None)


def discord(text: str) -> _Typed:
    """DiscordChatExporter's CSV and text do not mark a notice, so it is known by the exporter's wording."""
    return ("", NOTICE) if _DISCORD_NOTICE.fullmatch(text.strip()) else (text, None)


def discord_text(text: str) -> _Typed:
    if block := _DISCORD_BLOCK.search(text):
        text = text[: block.start()]
    if not text.strip():
        return "", FORWARDED if block and block[1] == "Forwarded Message" else MEDIA
    return discord(text)


def twitch(text: str) -> _Typed:
    """A subscriber's own words follow Twitch's announcement."""
    if subscribed := _TWITCH_SUBSCRIBED.match(text):
        text = text[subscribed.end() :]
    return ("", NOTICE) if _TWITCH_NOTICE.match(text) or (subscribed and not text) else (text, None)


def meta(text: str, speaker: str) -> _Typed:
    """Messenger and Instagram tell of a deed in a sentence that opens with the doer's name, or with `You`."""
    text = text.strip()
    if found := _META_ALONE.fullmatch(text):
        return "", found.lastgroup or NOTICE
    first_name = speaker.partition(" ")[0]
    for doer in (speaker, first_name, "You", "A contact"):
        if not text.startswith(f"{doer} "):
            continue
        if found := _META_NOTICE.fullmatch(text, len(doer) + 1):
            return "", found.lastgroup or NOTICE
    return text, None
