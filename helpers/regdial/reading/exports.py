"""A small parser for each service's records, under the fields by which its export is known."""

import json
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from regdial.reading import markup, notices
from regdial.reading.columns import names_speaker, plain_name
from regdial.reading.dates import iso_date
from regdial.reading.dialogues import joined_parts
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
    def listed(parse: _Parser) -> _Parser:
        EXPORTS.append(Export(format, title, marks, parse, table))
        return parse

    return listed


@_reads("discord", "DiscordChatExporter's JSON", "content author.name isPinned", "content author.isBot")
@_reads("discord", "DiscordChatExporter's JSON", "content author.username mentions")
def _discord(record: dict, message: Message, reading: Reading) -> None:
    author, text = record["author"], record["content"]
    message.speaker, message.date = author.get("name") or author["username"], iso_date(record.get("timestamp"))
    reading.know(message.speaker, author.get("nickname"), author.get("global_name"))
    for person in record.get("mentions") or ():
        names = [name for name in (person.get("nickname"), person.get("name")) if name]
        reading.know(person.get("name") or "", *names)
        for name in sorted(names, key=len, reverse=True):
            if f"@{name}" in text:
                text = re.sub(rf"@{re.escape(name)}(?!\w)", markup.MENTION, text)
                reading.resolved["mention"] += 1
    message.text = markup.resolved(text, markup.DISCORD, reading.resolved)
    if author.get("isBot") or author.get("bot"):
        message.dropped = BOT
    elif plain_name(str(record.get("type") or 0)) not in _DISCORD_TYPED:
        message.dropped = NOTICE
    elif not text and record.get("forwardedMessage"):
        message.dropped = FORWARDED


@_reads("discord", "DiscordChatExporter's CSV", "content authorid author date attachments", table=True)
def _discord_table(record: dict, message: Message, reading: Reading) -> None:
    message.speaker, message.date = record["author"], iso_date(record.get("date"))
    text, message.dropped = notices.discord(record["content"])
    message.text = markup.resolved(text, markup.DISCORD, reading.resolved)


@_reads("discord", "Discord's data package", "Contents ID Timestamp Attachments")
def _discord_package(record: dict, message: Message, reading: Reading) -> None:
    """The package holds only what its owner sent, with a folder for each channel."""
    named = (cell for key, cell in record.items() if names_speaker(key))  # a column that the user added
    message.speaker = next(named, _ACCOUNT_OWNER)
    message.date = iso_date(record.get("Timestamp"))
    message.channel = PurePosixPath(message.channel).parent.name or message.channel
    message.text = markup.resolved(record["Contents"] or "", markup.DISCORD, reading.resolved)


@_reads("discord", "Discord's data package", "contents id timestamp attachments", table=True)
def _discord_package_table(record: dict, message: Message, reading: Reading) -> None:
    _discord_package({key.capitalize(): cell for key, cell in record.items()}, message, reading)


def learn_discord_account(account: dict, reading: Reading) -> None:
    """Note the names of the owner and of their friends, from the package's `user.json`."""
    reading.know(_ACCOUNT_OWNER, account.get("username"), account.get("global_name"))
    relationships = account.get("relationships")
    for relationship in relationships if type(relationships) is list else ():
        if type(relationship) is dict and type(friend := relationship.get("user")) is dict:
            reading.know(str(friend.get("username") or ""), friend.get("global_name"), relationship.get("nickname"))


def learn_discord_channels(titles: dict, reading: Reading) -> None:
    """Note whom the owner wrote to, from the package's `index.json`."""
    for title in titles.values():
        if found := _DIRECT_MESSAGE.fullmatch(str(title)):
            reading.know(found[1])


@_reads("slack", "a Slack export", "text ts type", "text ts user", "text ts subtype")
def _slack(record: dict, message: Message, reading: Reading) -> None:
    profile, kind = record.get("user_profile") or {}, record.get("subtype")
    said = record.get("comment", record) if kind == "file_comment" else record
    message.speaker, message.date = said.get("user") or record.get("username") or "", iso_date(record["ts"])
    reading.know(message.speaker, *map(profile.get, ("real_name", "display_name", "name")))
    if day := re.search(r"([^/]+)/\d{4}-\d\d-\d\d\.json$", message.thread):
        message.channel, message.thread = day[1], message.thread[: day.end(1)]
    text = said.get("text") or said.get("comment") or ""
    message.text = markup.resolved(_SLACK_UPLOAD.sub("", text) if kind else text, markup.SLACK, reading.resolved)
    if kind == "bot_message" or record.get("bot_id") or message.speaker == "USLACKBOT":
        message.dropped = BOT
    elif kind not in _SLACK_TYPED:
        message.dropped = DELETED if kind in ("tombstone", "message_deleted") else NOTICE
    elif not text and any(attached.get("is_share") for attached in record.get("attachments") or ()):
        message.dropped = FORWARDED


@_reads("slack", "Slack's list of members", "profile id name deleted", "profile id real_name")
def slack_member(record: dict, message: Message, reading: Reading) -> None:
    profile = record.get("profile") or {}
    if not record.get("is_bot"):
        reading.know(record["id"], record.get("real_name"), record.get("name"))
        reading.know(record["id"], profile.get("real_name"), profile.get("display_name"))


@_reads("telegram", "a Telegram export", "text date from_id", "text date actor_id", "text date type from")
def _telegram(record: dict, message: Message, reading: Reading) -> None:
    message.speaker = record.get("from") or record.get("actor") or str(record.get("from_id") or "")
    message.date, text = iso_date(record.get("date")), record.get("text", "")
    message.text = text if type(text) is str else joined_parts(["", *text])
    if record.get("type") == "service":
        message.dropped = NOTICE
        for member in record.get("members") or ():
            reading.know(member)
    elif "forwarded_from" in record:
        message.dropped = FORWARDED
    elif "via_bot" in record or "inline_bot_buttons" in record:
        message.dropped = BOT


@_reads("messenger", "a Messenger or Instagram export", "content sender_name timestamp_ms", "text senderName isUnsent")
def _meta(record: dict, message: Message, reading: Reading) -> None:
    message.speaker = markup.unmangled(record.get("sender_name") or record.get("senderName") or "")
    message.order = float(record.get("timestamp_ms") or record.get("timestamp") or 0)
    message.date, message.channel = iso_date(int(message.order)), message.thread
    path = PurePosixPath(message.thread)
    if re.fullmatch(r"message_\d+\.json", path.name):  # a long chat is cut into several files
        message.channel, message.thread = re.sub(r"_\w+$", "", path.parent.name) or path.name, str(path.parent)
    text = markup.visible(record.get("content") or record.get("text") or "", reading.resolved)
    message.text, message.dropped = notices.meta(text, message.speaker)
    if record.get("is_unsent") or record.get("isUnsent"):
        message.dropped = DELETED
    elif "call_duration" in record or record.get("type") in ("Call", "Subscribe", "Unsubscribe"):
        message.dropped = NOTICE


@_reads("google-chat", "a Google Chat export", "text creator.name created_date", "text creator.email topic_id")
@_reads("google-chat", "a Google Chat export", "attached_files creator.name", "message_state topic_id")
def _google_chat(record: dict, message: Message, reading: Reading) -> None:
    creator, text = record.get("creator") or {}, record.get("text") or ""
    original = (record.get("previous_message_versions") or [{}])[0]  # an edited message's date has moved here
    message.speaker = creator.get("name") or creator.get("email") or ""
    message.date = iso_date(record.get("created_date") or original.get("created_date") or record.get("updated_date"))
    message.channel = PurePosixPath(message.channel).parent.name or message.channel
    units = text.encode("utf-16-le", "surrogatepass")  # places are counted in UTF-16
    mentions = [note for note in record.get("annotations") or () if "user_mention_metadata" in note]
    for note in sorted(mentions, key=lambda note: -note.get("start_index", 0)):
        first = 2 * note.get("start_index", 0)
        if units[first : first + 2] == b"@\0":
            units = units[:first] + markup.MENTION.encode("utf-16-le") + units[first + 2 * note["length"] :]
            reading.resolved["mention"] += 1
    message.text = units.decode("utf-16-le", "surrogatepass")
    if str(creator.get("user_type")).lower() == "bot":
        message.dropped = BOT
    elif record.get("message_state") == "DELETED":
        message.dropped = DELETED
    elif text.startswith("Updated room membership"):
        message.dropped = NOTICE


def is_segments(cell: Any) -> bool:
    return type(cell) is str and cell.lstrip().startswith(('{"takeoutSegments":', '{"text":'))


def _cell_like(pattern: str, record: dict) -> str:
    """Takeout translates its header, so a column may be known only by the shape of its cells."""
    return next((cell for cell in record.values() if re.fullmatch(pattern, cell)), "")


@_reads("takeout", "Takeout's YouTube comments", "commenttext commentid channelid", table=True)
@_reads("takeout", "Takeout's YouTube comments", "livechattext channelid", "takeoutsegments", table=True)
def _takeout(record: dict, message: Message, reading: Reading) -> None:
    """The text is JSON: `takeoutSegments` in older exports, and segments with commas between them in newer ones."""
    in_english = "commentid" in record or "livechatid" in record  # then a row without its text cell is damaged
    plain = record.get("commenttext", record.get("livechattext", None if in_english else ""))
    text: Any = next(filter(is_segments, record.values()), plain)
    stamp = record.get("commentcreatetimestamp") or record.get("livechatcreatetimestamp")
    message.date = iso_date(stamp or _cell_like(r"\d{4}-\d\d-\d\dT.*", record))
    message.speaker = record.get("channelid") or _cell_like(r"UC[\w-]{22}", record)
    message.channel = message.thread = record.get("videoid") or record.get("postid") or message.channel
    if text.lstrip().startswith('{"'):
        cells = json.loads(f"[{text}]".replace("\xa0", " "), strict=False)
        segments = [part for cell in cells for part in cell.get("takeoutSegments", [cell])]
        text = "".join(
            markup.MENTION if "mention" in part else part.get("text") or markup.CUSTOM_EMOJI * ("emoji" in part)
            for part in segments
        )
    message.text = markup.resolved(text, markup.SHORTCODES, reading.resolved)


@_reads("youtube", "a YouTube live chat", "replayChatItemAction", "addChatItemAction")
def _youtube(record: dict, message: Message, reading: Reading) -> None:
    """One line of what yt-dlp saves as `live_chat.json`."""
    action = (record.get("replayChatItemAction", {}).get("actions") or [record])[0]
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
        message.text += run["text"] if "text" in run else markup.CUSTOM_EMOJI if picture.isascii() else picture


@_reads("twitch", "a Twitch chat", "message.body commenter", "message.fragments commenter")
def _twitch(record: dict, message: Message, reading: Reading) -> None:
    commenter = record["commenter"] or {}
    message.speaker = commenter.get("display_name") or commenter.get("name") or ""
    message.date = iso_date(record.get("created_at"))
    reading.know(message.speaker, commenter.get("name"))
    said = record["message"]
    text = said.get("body") or "".join(fragment["text"] for fragment in said.get("fragments") or ())
    message.text, message.dropped = notices.twitch(text)


@_reads("youtube", "chat-downloader's live chat", "message message_type author.name")
def _live_chat(record: dict, message: Message, reading: Reading) -> None:
    """What chat-downloader saves of YouTube or Twitch."""
    author = record.get("author") or {}
    message.speaker = author.get("display_name") or author.get("name") or ""
    message.date = iso_date(record.get("timestamp"))
    message.text = markup.resolved(record.get("message") or "", markup.SHORTCODES, reading.resolved)
    if not message.text or record["message_type"] not in _LIVE_CHAT_TYPED:
        message.dropped = NOTICE


@_reads("x", "posts from X", "full_text id_str", "full_text created_at")
def _tweet(record: dict, message: Message, reading: Reading) -> None:
    text = record["full_text"]
    for media in (record.get("entities") or {}).get("media") or ():
        text = text.replace(media["url"], "")  # X adds a link to each picture
    message.text = markup.resolved(text, markup.ENTITIES, reading.resolved)
    message.date = iso_date(record.get("created_at"))
    message.speaker = (record.get("user") or {}).get("screen_name", "")
    message.dropped = FORWARDED if text.startswith("RT @") else None


@_reads("x", "direct messages from X", "messageCreate")
def _direct_message(record: dict, message: Message, reading: Reading) -> None:
    if not (said := record.get("messageCreate")):
        message.dropped = NOTICE
        return
    message.text = markup.resolved(said["text"], markup.ENTITIES, reading.resolved)
    message.speaker, message.date = said["senderId"], iso_date(said.get("createdAt"))
    message.order = float(re.sub(r"\D", "", said.get("createdAt", ""))[:14] or 0)


@_reads("reddit", "Reddit's comments or posts", "body subreddit", "selftext subreddit", "body link_id")
@_reads("reddit", "Reddit's comments or posts", "body subreddit", "selftext subreddit", table=True)
def _reddit(record: dict, message: Message, reading: Reading) -> None:
    parts = [part for key in ("title", "selftext", "body") if (part := record.get(key)) and type(part) is str]
    post = record.get("link_id") or record.get("linkid")
    parts = parts[-1:] if record.get("body") and post else parts  # a comment may repeat its post's title
    kept = [part.strip() for part in parts if part.strip() not in ("[deleted]", "[removed]", "[deleted by user]")]
    message.text = markup.resolved("\n".join(kept), markup.REDDIT, reading.resolved)
    message.date = iso_date(record.get("created_utc") or record.get("createdutc") or record.get("date"))
    message.speaker = "" if record.get("author") == "[deleted]" else record.get("author") or ""
    message.channel = record.get("subreddit") or message.channel
    message.thread = str(post or f"t3_{record.get('id')}")
    message.dropped = DELETED if parts and not kept else None
