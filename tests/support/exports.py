"""Write a conversation as each service exports it, with the notices and side files that come with it."""

import csv
import html
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import openpyxl
import pyarrow
import pyarrow.parquet
from backports import zstd

START = datetime(2024, 3, 14, 9, 0, tzinfo=UTC)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def timed(talk):
    return [(who, said, START + timedelta(minutes=number)) for number, (who, said) in enumerate(talk)]


def table(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def android(talk):
    lines = [f"{at:%m/%d/%y, %I:%M %p} - {who}: {said}\n" for who, said, at in timed(talk)]
    return "chat.txt", f"3/14/24, 8:00 AM - {talk[0][0]} added you\n" + "".join(lines)


def iphone(talk):
    lines = [f"[{at:%d.%m.%y, %H:%M:%S}] {who}: {said}\r\n" for who, said, at in timed(talk)]
    photo = f"\u200e[14.03.24, 23:00:00] {talk[0][0]}: \u200e<attached: 1-PHOTO.jpg>\r\n"
    return "chat.zip", zipped({"_chat.txt": "".join(lines) + photo, "1-PHOTO.jpg": b"\xff\xd8"})


def discord_record(who, said, at, kind="Default"):
    author = {"id": "7", "name": who, "discriminator": "0000", "nickname": who, "isBot": False, "roles": []}
    rest = {"attachments": [], "embeds": [], "stickers": [], "reactions": [], "mentions": []}
    return {
        "id": "9",
        "type": kind,
        "timestamp": at.isoformat(),
        "isPinned": False,
        "content": said,
        "author": author,
    } | rest


def discord_json(talk):
    messages = [discord_record(talk[0][0], "Joined the server.", START, "GuildMemberJoin")]
    messages += [discord_record(*one) for one in timed(talk)]
    return "a.json", json.dumps({"guild": {"name": "Club"}, "channel": {"name": "general"}, "messages": messages})


def discord_csv(talk):
    rows = [
        ("7", who, at.isoformat(), said, "", "") for who, said, at in timed([*talk, (talk[0][0], "Pinned a message.")])
    ]
    return "a.csv", table([("AuthorID", "Author", "Date", "Content", "Attachments", "Reactions"), *rows])


def discord_text(talk):
    rule = "=" * 62
    messages = (
        f"[{at:%d-%b-%y %I:%M %p}] {who}\n{said}\n\n{{Reactions}}\nwave (2)\n\n" for who, said, at in timed(talk)
    )
    opening = f"{rule}\nGuild: Club\nChannel: Text / general\n{rule}\n\n"
    return "a.txt", f"{opening}{''.join(messages)}{rule}\nExported {len(talk)} message(s)\n{rule}\n"


def slack(talk):
    day = [
        {"type": "message", "user": who, "text": html.escape(said, False), "ts": f"{at.timestamp():.6f}"}
        for who, said, at in timed(talk)
    ]
    day.append(day[0] | {"subtype": "channel_join", "text": "<@U01> has joined the channel"})
    files = {"general/2024-03-14.json": day[:1], "general/2024-03-15.json": day[1:]}
    files["channels.json"] = [{"name": "general", "purpose": {"value": "A place for all of us"}}]
    return "a.zip", zipped({name: json.dumps(content) for name, content in files.items()})


def telegram(talk):
    messages = [{"id": 0, "type": "service", "date": "2024-03-14T08:00:00", "actor": "Bo", "actor_id": "u", "text": ""}]
    for who, said, at in timed(talk):
        text = [said[:1], {"type": "bold", "text": said[1:]}]
        messages.append({"id": 1, "type": "message", "date": at.isoformat(), "from": who, "from_id": "u", "text": text})
    chat = {"name": "general", "type": "private_group", "id": 1, "messages": messages}
    account = {"about": "Here is the data", "personal_information": {"bio": "a b c"}, "chats": {"list": [chat]}}
    return "result.json", json.dumps(account if len(talk) % 2 else chat)


def messenger(talk):
    def mangled(text):
        return text.encode().decode("latin-1")

    said = timed([*talk, (talk[0][0], f"{talk[0][0]} sent an attachment.")])[::-1]
    messages = [
        {"sender_name": mangled(who), "timestamp_ms": int(1000 * at.timestamp()), "content": mangled(text)}
        for who, text, at in said
    ]
    files = {f"messages/inbox/general_1/message_{n}.json": part for n, part in ((1, messages[:2]), (2, messages[2:]))}
    files = {name: json.dumps({"participants": [], "messages": part}) for name, part in files.items()}
    return "a.zip", zipped(files | {"ads/interests.json": '{"topics": ["Kites and other toys"]}'})


def google_chat(talk):
    messages = [
        {"creator": {"name": who}, "created_date": f"{at:%A, %B %d, %Y at %I:%M:%S %p} UTC", "text": said}
        for who, said, at in timed(talk)
    ]
    files = {"messages.json": {"messages": messages}, "group_info.json": {"members": [{"name": "Bo"}]}}
    return "a.zip", zipped(
        {f"Takeout/Google Chat/Groups/general/{name}": json.dumps(one) for name, one in files.items()}
    )


def takeout(talk):
    rows = [
        ("c", who, at.isoformat(), "v", json.dumps([{"text": said[:1]}, {"text": said[1:]}])[1:-1])
        for who, said, at in timed(talk)
    ]
    return "comments.csv", table(
        [("Comment ID", "Channel ID", "Comment Create Timestamp", "Video ID", "Comment Text"), *rows]
    )


def youtube(talk):
    items = [{"liveChatViewerEngagementMessageRenderer": {"message": {"runs": [{"text": "Welcome to live chat"}]}}}]
    for who, said, at in timed(talk):
        facts = {"authorName": {"simpleText": who}, "timestampUsec": str(int(at.timestamp()) * 10**6)}
        items.append({"liveChatTextMessageRenderer": {"message": {"runs": [{"text": said}]}} | facts})
    actions = ({"actions": [{"addChatItemAction": {"item": item}}]} for item in items)
    return "a.live_chat.json", json_lines({"replayChatItemAction": action} for action in actions)


def twitch(talk):
    comments = [
        {
            "created_at": at.isoformat(),
            "commenter": {"display_name": who, "bio": "I like to talk"},
            "message": {"body": said},
        }
        for who, said, at in timed([*talk, ("fan", "fan subscribed with Prime. ")])
    ]
    return "a.json", json.dumps({"video": {"title": "general"}, "comments": comments, "embeddedData": {"a": ["x"]}})


def twitch_text(talk):
    return "a.txt", "".join(f"[{at:%Y-%m-%d %H:%M:%S} UTC] {who}: {said}\n" for who, said, at in timed(talk))


def x_messages(talk):
    messages = [
        {"messageCreate": {"senderId": who, "text": html.escape(said, False), "createdAt": at.isoformat()}}
        for who, said, at in timed(talk)[::-1]
    ]
    chats = json.dumps([{"dmConversation": {"conversationId": "1-2", "messages": messages}}])
    likes = 'window.YTD.like.part0 = [{"like": {"fullText": "by somebody else"}}]'
    return "a.zip", zipped(
        {"data/direct-messages.js": f"window.YTD.direct_messages.part0 = {chats}", "data/like.js": likes}
    )


def zoom(talk):
    said = timed([*talk, (talk[0][0], 'Reacted to "well..." with 👍')])
    lines = (
        f"{at:%Y-%m-%d %H:%M:%S} From {who} to Everyone:\n\t" + text.replace("\n", "\n\t") for who, text, at in said
    )
    return "meeting_saved_chat.txt", "\n".join(lines)


def vtt(talk):
    cues = (
        f"\ncue-1\n{at:%H:%M}:00.000 --> {at:%H:%M}:01.000\n<v {who}>{html.escape(said)}</v>\n"
        for who, said, at in timed(talk)
    )
    return "a.vtt", "WEBVTT\n\nNOTE made by a program\n" + "".join(cues)


def srt(talk):
    cues = (f"1\n{at:%H:%M}:00,000 --> {at:%H:%M}:01,000\n{who}: <i>{said}</i>\n" for who, said, at in timed(talk))
    return "a.srt", "\n".join(cues)


def reddit(talk):
    comments = [
        {
            "author": who,
            "body": html.escape(said, False),
            "subreddit": "general",
            "link_id": "t3_a",
            "created_utc": int(at.timestamp()),
        }
        for who, said, at in timed([*talk, ("[deleted]", "[removed]")])
    ]
    return "RC_2024-03.zst", zstd.compress(json_lines(comments).encode())


def openai(talk):
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "tool", "content": "3 degrees"}]
    messages += [
        {"role": who, "content": [{"type": "image_url"}, {"type": "text", "text": said}]} for who, said in talk
    ]
    return "a.json", json.dumps([{"messages": messages}], indent=1) if len(talk) % 2 else json_lines(
        [{"messages": messages}]
    )


def xlsx(talk):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this survey of ours"])
    sheet = book.create_sheet("Chat")
    for row in (["Our chat"], [], ["Sent at", "Sender", "Message"]):
        sheet.append(row)
    for who, said, at in timed(talk):
        sheet.append([at.replace(tzinfo=None), who, said])
    buffer = io.BytesIO()
    book.save(buffer)
    return "a.xlsx", buffer.getvalue()


def parquet(talk):
    records = [{"speaker": who, "text": said, "date": at} for who, said, at in timed(talk)]
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer)
    return "a.parquet", buffer.getvalue()


WRITERS = (
    *(android, iphone, discord_json, discord_csv, discord_text, slack, telegram, messenger, google_chat, takeout),
    *(youtube, twitch, twitch_text, x_messages, zoom, vtt, srt, reddit, openai, xlsx, parquet),
)
ONE_LINE = (twitch_text, vtt, srt)  # a message of theirs has no line break
UNDATED = (vtt, srt, openai)
