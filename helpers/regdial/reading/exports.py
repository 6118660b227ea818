"""A small parser for each service's records, under the fields by which its export is known."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from regdial.reading import markup, notices
from regdial.reading.columns import is_speaker_field, normalise_field
from regdial.reading.dates import iso_date
from regdial.reading.dialogues import join_parts
from regdial.reading.messages import BOT, DELETED, FORWARDED, NOTICE, Message, Reading

# Each parser fills in a message, which arrives with its place, and with the file as its channel and thread.
_Parser = Callable[[dict, Message, Reading], None]
_SLACK_TYPED = (None, "thread_broadcast", "reply_broadcast", "me_message", "file_share", "file_comment")
_SLACK_UPLOAD = re.compile(r"\A<@[^<>]*> (?:uploaded|shared|mentioned) a file: <[^<>]*>(?: and commented: |$)")
_DISCORD_TYPED = ("default", "reply", "threadstartermessage", "0", "19")
_ACCOUNT_OWNER = "user"  # the speaker of every message in Discord's data package
_DIRECT_MESSAGE = re.compile(r"Direct Message with (?!Unknown Participant)(.+?)(?:#\d+)?")
_YOUTUBE_TYPED = ("liveChatTextMessageRenderer", "liveChatPaidMessageRenderer", "liveChatMembershipItemRenderer")
_LIVE_CHAT_TYPED = ("text_message", "paid_message", "resubscription", "highlighted_message")


class Export(NamedTuple):
    """`marks` are sets of fields, any one of which tells this export; the first field of each holds the text."""

    format: str
    title: str
    marks: tuple[str, ...]
    parse: _Parser
    table: bool  # its header may be respelt, so its fields go by their plain names


EXPORTS: list[Export] = []  # tried in the order of the parsers below


def _reads(format: str, title: str, *marks: str, table: bool = False) -> Callable[[_Parser], _Parser]:
    """Add the decorated parser to `EXPORTS`."""

    def listed(parse: _Parser) -> _Parser:
        EXPORTS.append(Export(format, title, marks, parse, table))
        return parse

    return listed


def _replace_discord_mentions(text: str, people: Iterable[dict], reading: Reading) -> str:
    """DiscordChatExporter spells a mention as the person's name, which may hold spaces."""
    for person in people:
        names = [name for name in (person.get("nickname"), person.get("name")) if name]
        reading.note_names(person.get("name") or "", *names)
        for name in sorted(names, key=len, reverse=True):
            if f"@{name}" in text:
                text = re.sub(rf"@{re.escape(name)}(?!\w)", markup.MENTION, text)
                reading.resolved["mention"] += 1
    return text


@_reads("discord", "DiscordChatExporter's JSON", "content author.name isPinned", "content author.isBot")
@_reads("discord", "DiscordChatExporter's JSON", "content author.username mentions")
def _parse_discord(record: dict, message: Message, reading: Reading) -> None:
    author = record["author"]
    text = record["content"]
    message.speaker = author.get("name") or author["username"]
    message.date = iso_date(record.get("timestamp"))
    reading.note_names(message.speaker, author.get("nickname"), author.get("global_name"))
    text = _replace_discord_mentions(text, record.get("mentions") or (), reading)
    message.text = markup.resolve(text, markup.DISCORD, reading.resolved)
    if author.get("isBot") or author.get("bot"):
        message.dropped = BOT
    elif normalise_field(str(record.get("type") or 0)) not in _DISCORD_TYPED:
        message.dropped = NOTICE
    elif not text and record.get("forwardedMessage"):
        message.dropped = FORWARDED


@_reads("discord", "DiscordChatExporter's CSV", "content authorid author date attachments", table=True)
def _parse_discord_table(record: dict, message: Message, reading: Reading) -> None:
    message.speaker = record["author"]
    message.date = iso_date(record.get("date"))
    text, message.dropped = notices.discord(record["content"])
    message.text = markup.resolve(text, markup.DISCORD, reading.resolved)


@_reads("discord", "Discord's data package", "Contents ID Timestamp Attachments")
def _parse_discord_package(record: dict, message: Message, reading: Reading) -> None:
    """The package holds only what its owner sent, with a folder for each channel."""
    named = (cell for key, cell in record.items() if is_speaker_field(key))  # a column that the user added
    message.speaker = next(named, _ACCOUNT_OWNER)
    message.date = iso_date(record.get("Timestamp"))
    message.channel = PurePosixPath(message.channel).parent.name or message.channel
    message.text = markup.resolve(record["Contents"] or "", markup.DISCORD, reading.resolved)


@_reads("discord", "Discord's data package", "contents id timestamp attachments", table=True)
def _parse_discord_package_table(record: dict, message: Message, reading: Reading) -> None:
    _parse_discord_package({key.capitalize(): cell for key, cell in record.items()}, message, reading)


def learn_discord_account(account: dict, reading: Reading) -> None:
    """Note the names of the owner and of their friends, from the package's `user.json`."""
    reading.note_names(_ACCOUNT_OWNER, account.get("username"), account.get("global_name"))
    relationships = account.get("relationships")
    if type(relationships) is not list:
        return
    for relationship in relationships:
        friend = relationship.get("user") if type(relationship) is dict else None
        if type(friend) is dict:
            reading.note_names(
                str(friend.get("username") or ""), friend.get("global_name"), relationship.get("nickname")
            )


def learn_discord_channels(titles: dict, reading: Reading) -> None:
    """Note whom the owner wrote to, from the package's `index.json`."""
    for title in titles.values():
        if found := _DIRECT_MESSAGE.fullmatch(str(title)):
            reading.note_names(found[1])


@_reads("slack", "a Slack export", "text ts type", "text ts user", "text ts subtype")
def _parse_slack(record: dict, message: Message, reading: Reading) -> None:
    profile = record.get("user_profile") or {}
    kind = record.get("subtype")
    said = record.get("comment", record) if kind == "file_comment" else record
    message.speaker = said.get("user") or record.get("username") or ""
    message.date = iso_date(record["ts"])
    reading.note_names(message.speaker, *map(profile.get, ("real_name", "display_name", "name")))
    if day := re.search(r"([^/]+)/\d{4}-\d\d-\d\d\.json$", message.thread):
        message.channel = day[1]
        message.thread = message.thread[: day.end(1)]
    text = said.get("text") or said.get("comment") or ""
    if kind:
        text = _SLACK_UPLOAD.sub("", text)
    message.text = markup.resolve(text, markup.SLACK, reading.resolved)
    if kind == "bot_message" or record.get("bot_id") or message.speaker == "USLACKBOT":
        message.dropped = BOT
    elif kind not in _SLACK_TYPED:
        message.dropped = DELETED if kind in ("tombstone", "message_deleted") else NOTICE
    elif not text and any(attached.get("is_share") for attached in record.get("attachments") or ()):
        message.dropped = FORWARDED


@_reads("slack", "Slack's list of members", "profile id name deleted", "profile id real_name")
def parse_slack_member(record: dict, message: Message, reading: Reading) -> None:
    profile = record.get("profile") or {}
    if not record.get("is_bot"):
        reading.note_names(record["id"], record.get("real_name"), record.get("name"))
        reading.note_names(record["id"], profile.get("real_name"), profile.get("display_name"))


@_reads("telegram", "a Telegram export", "text date from_id", "text date actor_id", "text date type from")
def _parse_telegram(record: dict, message: Message, reading: Reading) -> None:
    message.speaker = record.get("from") or record.get("actor") or str(record.get("from_id") or "")
    message.date = iso_date(record.get("date"))
    text = record.get("text", "")
    message.text = text if type(text) is str else join_parts(["", *text])
    if record.get("type") == "service":
        message.dropped = NOTICE
        for member in record.get("members") or ():
            reading.note_names(member)
    elif "forwarded_from" in record:
        message.dropped = FORWARDED
    elif "via_bot" in record or "inline_bot_buttons" in record:
        message.dropped = BOT


@_reads("messenger", "a Messenger or Instagram export", "content sender_name timestamp_ms", "text senderName isUnsent")
def _parse_meta(record: dict, message: Message, reading: Reading) -> None:
    message.speaker = markup.fix_mojibake(record.get("sender_name") or record.get("senderName") or "")
    message.order = float(record.get("timestamp_ms") or record.get("timestamp") or 0)
    message.date = iso_date(int(message.order))
    message.channel = message.thread
    path = PurePosixPath(message.thread)
    if re.fullmatch(r"message_\d+\.json", path.name):  # a long chat is cut into several files
        message.channel = re.sub(r"_\w+$", "", path.parent.name) or path.name
        message.thread = str(path.parent)
    text = markup.trim_invisible(record.get("content") or record.get("text") or "", reading.resolved)
    message.text, message.dropped = notices.meta(text, message.speaker)
    if record.get("is_unsent") or record.get("isUnsent"):
        message.dropped = DELETED
    elif "call_duration" in record or record.get("type") in ("Call", "Subscribe", "Unsubscribe"):
        message.dropped = NOTICE


def _replace_google_mentions(text: str, annotations: Iterable[dict], reading: Reading) -> str:
    """Google Chat gives the place and length of each mention, counted in UTF-16 units."""
    units = text.encode("utf-16-le", "surrogatepass")
    mentions = [note for note in annotations if "user_mention_metadata" in note]
    for note in sorted(mentions, key=lambda note: -note.get("start_index", 0)):
        start = 2 * note.get("start_index", 0)
        if units[start : start + 2] == b"@\0":
            end = start + 2 * note["length"]
            units = units[:start] + markup.MENTION.encode("utf-16-le") + units[end:]
            reading.resolved["mention"] += 1
    return units.decode("utf-16-le", "surrogatepass")


@_reads("google-chat", "a Google Chat export", "text creator.name created_date", "text creator.email topic_id")
@_reads("google-chat", "a Google Chat export", "attached_files creator.name", "message_state topic_id")
def _parse_google_chat(record: dict, message: Message, reading: Reading) -> None:
    creator = record.get("creator") or {}
    text = record.get("text") or ""
    original = (record.get("previous_message_versions") or [{}])[0]  # an edited message's date has moved here
    message.speaker = creator.get("name") or creator.get("email") or ""
    message.date = iso_date(record.get("created_date") or original.get("created_date") or record.get("updated_date"))
    message.channel = PurePosixPath(message.channel).parent.name or message.channel
    message.text = _replace_google_mentions(text, record.get("annotations") or (), reading)
    if str(creator.get("user_type")).lower() == "bot":
        message.dropped = BOT
    elif record.get("message_state") == "DELETED":
        message.dropped = DELETED
    elif text.startswith("Updated room membership"):
        message.dropped = NOTICE


def _segment_text(segment: dict) -> str:
    if "mention" in segment:
        return markup.MENTION
    if text := segment.get("text"):
        return text
    return markup.CUSTOM_EMOJI if "emoji" in segment else ""


def is_segments(cell: Any) -> bool:
    """Tell whether a cell holds a comment in Takeout's JSON."""
    return type(cell) is str and cell.lstrip().startswith(('{"takeoutSegments":', '{"text":'))


def _cell_like(pattern: str, record: dict) -> str:
    """Takeout translates its header, so a column may be known only by the shape of its cells."""
    return next((cell for cell in record.values() if re.fullmatch(pattern, cell)), "")


@_reads("takeout", "Takeout's YouTube comments", "commenttext commentid channelid", table=True)
@_reads("takeout", "Takeout's YouTube comments", "livechattext channelid", "takeoutsegments", table=True)
def _parse_takeout(record: dict, message: Message, reading: Reading) -> None:
    """The text is JSON: `takeoutSegments` in older exports, and segments with commas between them in newer ones."""
    in_english = "commentid" in record or "livechatid" in record  # then a row without its text cell is damaged
    missing = None if in_english else ""
    named_cell = record.get("commenttext", record.get("livechattext", missing))
    text: Any = next(filter(is_segments, record.values()), named_cell)
    stamp = record.get("commentcreatetimestamp") or record.get("livechatcreatetimestamp")
    message.date = iso_date(stamp or _cell_like(r"\d{4}-\d\d-\d\dT.*", record))
    message.speaker = record.get("channelid") or _cell_like(r"UC[\w-]{22}", record)
    message.channel = record.get("videoid") or record.get("postid") or message.channel
    message.thread = message.channel
    if text.lstrip().startswith('{"'):
        cells = json.loads(f"[{text}]".replace("\xa0", " "), strict=False)
        segments = [part for cell in cells for part in cell.get("takeoutSegments", [cell])]
        text = "".join(map(_segment_text, segments))
    message.text = markup.resolve(text, markup.SHORTCODES, reading.resolved)


@_reads("youtube", "a YouTube live chat", "replayChatItemAction", "addChatItemAction")
def _parse_youtube(record: dict, message: Message, reading: Reading) -> None:
    """One line of what yt-dlp saves as `live_chat.json`."""
    replayed = record.get("replayChatItemAction", {}).get("actions")
    action = replayed[0] if replayed else record
    held_back = action.get("replaceChatItemAction", {}).get("replacementItem", {})  # it follows a placeholder
    item = action.get("addChatItemAction", {}).get("item", held_back)
    said: dict = next((item[kind] for kind in _YOUTUBE_TYPED if kind in item), {})
    if "message" not in said:
        message.dropped = NOTICE
        return
    message.speaker = said.get("authorName", {}).get("simpleText", "").removeprefix("@")
    message.date = iso_date(said.get("timestampUsec"))
    for run in said["message"].get("runs") or [{"text": said["message"]["simpleText"]}]:
        picture = run.get("emoji", {}).get("emojiId", "")  # the emoji itself, or the id of a channel's own
        if "text" in run:
            message.text += run["text"]
        elif picture.isascii():
            message.text += markup.CUSTOM_EMOJI
        else:
            message.text += picture


@_reads("twitch", "a Twitch chat", "message.body commenter", "message.fragments commenter")
def _parse_twitch(record: dict, message: Message, reading: Reading) -> None:
    commenter = record["commenter"] or {}
    message.speaker = commenter.get("display_name") or commenter.get("name") or ""
    message.date = iso_date(record.get("created_at"))
    reading.note_names(message.speaker, commenter.get("name"))
    said = record["message"]
    text = said.get("body") or "".join(fragment["text"] for fragment in said.get("fragments") or ())
    message.text, message.dropped = notices.twitch(text)


@_reads("youtube", "chat-downloader's live chat", "message message_type author.name")
def _parse_live_chat(record: dict, message: Message, reading: Reading) -> None:
    """What chat-downloader saves of YouTube or Twitch."""
    author = record.get("author") or {}
    message.speaker = author.get("display_name") or author.get("name") or ""
    message.date = iso_date(record.get("timestamp"))
    message.text = markup.resolve(record.get("message") or "", markup.SHORTCODES, reading.resolved)
    if not message.text or record["message_type"] not in _LIVE_CHAT_TYPED:
        message.dropped = NOTICE


@_reads("x", "posts from X", "full_text id_str", "full_text created_at")
def _parse_tweet(record: dict, message: Message, reading: Reading) -> None:
    text = record["full_text"]
    for media in (record.get("entities") or {}).get("media") or ():
        text = text.replace(media["url"], "")  # X adds a link to each picture
    message.text = markup.resolve(text, markup.ENTITIES, reading.resolved)
    message.date = iso_date(record.get("created_at"))
    message.speaker = (record.get("user") or {}).get("screen_name", "")
    message.dropped = FORWARDED if text.startswith("RT @") else None


@_reads("x", "direct messages from X", "messageCreate")
def _parse_direct_message(record: dict, message: Message, reading: Reading) -> None:
    said = record.get("messageCreate")
    if not said:
        message.dropped = NOTICE
        return
    message.text = markup.resolve(said["text"], markup.ENTITIES, reading.resolved)
    message.speaker = said["senderId"]
    message.date = iso_date(said.get("createdAt"))
    digits = re.sub(r"\D", "", said.get("createdAt", ""))
    message.order = float(digits[: len("YYYYMMDDhhmmss")] or 0)


@_reads("reddit", "Reddit's comments or posts", "body subreddit", "selftext subreddit", "body link_id")
@_reads("reddit", "Reddit's comments or posts", "body subreddit", "selftext subreddit", table=True)
def _parse_reddit(record: dict, message: Message, reading: Reading) -> None:
    cells = map(record.get, ("title", "selftext", "body"))
    parts = [cell for cell in cells if cell and type(cell) is str]
    post = record.get("link_id") or record.get("linkid")
    if record.get("body") and post:  # a comment may repeat its post's title
        parts = parts[-1:]
    kept = [part.strip() for part in parts if part.strip() not in ("[deleted]", "[removed]", "[deleted by user]")]
    message.text = markup.resolve("\n".join(kept), markup.REDDIT, reading.resolved)
    message.date = iso_date(record.get("created_utc") or record.get("createdutc") or record.get("date"))
    author = record.get("author") or ""
    message.speaker = "" if author == "[deleted]" else author
    message.channel = record.get("subreddit") or message.channel
    message.thread = str(post or f"t3_{record.get('id')}")
    message.dropped = DELETED if parts and not kept else None
