"""What a person typed in a WhatsApp message, apart from the words that WhatsApp writes in the phone's language.

An attachment is known by its shape in any language, and so is a notice on an iPhone, which puts a left-to-right mark
before its own words. The rest is known by its wording in the main western European languages.
"""

import re

from regdial.reading.messages import DELETED, MEDIA, NOTICE

_MARK = "\u200e"  # left-to-right
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e]")
_ANDROID_HEADING = re.compile(r"[^\[\]]{6,60}?\s[-–]\s")  # a dash follows the time

_EXTENSION = r"\.(?:jpe?g|png|webp|heic|gif|mp[34]|mov|m4a|opus|ogg|aac|wav|pdf|vcf|docx?|xlsx?|pptx?|csv|txt|zip|apk)"
_FILE = rf".{{1,200}}{_EXTENSION}"
_PAGES = r"(?: • [^•<>]{1,30}?)?"
_ATTACHED = r"< ?[^\W\d][^<>:]{1,30}: ?[^<>]{1,200}\.\w{2,5} ?>"  # `<attached: 0001-PHOTO.jpg>`
_FILE_ATTACHED = (
    r"file attached|datei angehängt|archivo adjunto|fichier joint|file allegato|(?:arquivo|ficheiro) anexado"
    r"|bestand bijgevoegd"
)
_OMITTED = (
    r"(?:omitted|weggelassen|ausgeschlossen|nicht enthalten|omitid[oa]|ocultad[oa]|omise?|absente?|manquant|retiré"
    r"|omess[oa]|weggelaten)\.?"
)
_MEDIUM = (
    r"(?:image[nm]?|immagine|bild|afbeelding|v[ií]deo(?: note|notiz|nachricht)?|vidéo|[aá]udio|sticker|figurinha|gif"
    r"|do[ck]umento?|contact card|kontaktkarte|tarjeta de contacto|view once (?:photo|video|voice message|message))"
)
_LIVE_LOCATION = (
    r"(?:live location|live-standort(?: wird)?|ubicación en tiempo real|(?:position|localisation) en direct"
    r"|localização (?:em tempo real|atual)|posizione (?:in tempo reale|attuale)|live[ -]?locatie)"
)
_SHARED = r"(?:shared|geteilt|compartida|partagée|(?:com)?partilhada|condivisa|gedeeld)"
_MAP = r"https?://(?:maps\.google\.com/|maps\.apple\.com/|foursquare\.com/v/)\S*"
_MEDIA = re.compile(
    "|".join(
        (
            r"<[^\W\d][^<>]{0,200}>",  # `<Media omitted>`
            rf"< ?\w+ {_OMITTED} ?>",
            rf"(?:{_FILE}{_PAGES} ?)?{_ATTACHED}",
            rf"{_FILE}{_PAGES} ?< ?[^\W\d][^<>]{{0,30}}>",  # `photo.jpg <attached>`
            rf".{{1,200}} \((?:{_FILE_ATTACHED})\)",
            r"[A-Z]{3}-\d{8}-WA\d+\.\w* \([^()]{1,40}\)",
            rf"{_FILE} \(\w{{2,12}} \w{{2,12}}\)",
            rf"(?:.{{1,200}}\.\w{{2,5}}{_PAGES} )?{_MEDIUM} {_OMITTED}",
            rf"{_FILE}{_PAGES} {_OMITTED}",
            r".{1,200} document omitted|null",
            rf"(?:\w{{1,20}}|.{{1,100}} \(.{{1,200}}\)) ?: {_MAP}",  # `location: ...`, or a place with its address
            rf"{_LIVE_LOCATION} {_SHARED}\.?",
        )
    ),
    re.IGNORECASE,
)
# The last word of every kind of `_MEDIA`. Most typed lines end otherwise, which spares them the slow pattern.
_MEDIA_ENDING = re.compile(rf"(?:.*[>)]|.*://.*|null|enthalten\.?|{_OMITTED}|{_SHARED}\.?)", re.IGNORECASE)
_MEDIA_AFTER_CAPTION = re.compile(rf"\s(?:{_ATTACHED})\s*$")
_DELETED = re.compile(
    r"(?:this message was deleted(?: by (?:an )?admin.{0,60})?|you deleted this message(?: as admin)?"
    r"|diese nachricht wurde gelöscht|du hast diese nachricht gelöscht|se eliminó este mensaje|eliminaste este mensaje"
    r"|este mensaje fue eliminado|ce message a été supprimé|vous avez supprimé ce message"
    r"|(?:es[st]a )?mensagem (?:foi )?apagada|você apagou es[st]a mensagem"
    r"|questo messaggio è stato eliminato|hai eliminato questo messaggio"
    r"|dit bericht is verwijderd|(?:je hebt|u hebt) dit bericht verwijderd)\.?",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    r"(?i:missed (?:group )?(?:voice|video) call|verpasster (?:gruppen-?)?(?:sprach|video)anruf"
    r"|(?:llamada(?: de voz)?|videollamada) perdida|appel (?:vocal|vidéo) manqué|chamada de (?:voz|vídeo) perdida"
    r"|(?:chiamata vocale|videochiamata) persa|gemiste (?:spraak|video)oproep"
    r"|waiting for this message(?:\. this may take a while)?|esperando este mensaje)\.?$"
    r"|(?:POLL|EVENT|UMFRAGE|ENCUESTA|SONDAGE|ENQUETE|SONDAGGIO|PEILING) ?:\s*\n"
    r"|EVENT: .*\nEvent Start time: "
    r"|Messages and calls are end-to-end encrypted"
)
_EDITED = re.compile(r"\u200e?<[^<>\n]{0,40}(?:edit|bearbeitet|modifi|bewerkt|измен)[^<>\n]{0,20}>\s*$")


def _strip_marks(text: str) -> str:
    """Remove the marks of direction in `text`, and the spaces around it."""
    if not text.isascii():
        text = _DIRECTION_MARKS.sub("", text)
    return text.strip()


def _is_media(line: str) -> bool:
    """Whether a trimmed line without marks of direction stands for an attachment or a place."""
    last_word = line.rpartition(" ")[2]
    return bool(_MEDIA_ENDING.fullmatch(last_word) and _MEDIA.fullmatch(line))


def _without_attachment(text: str, has_attachment: bool) -> str:
    """A caption without the words that an iPhone puts after it."""
    caption, mark, ending = text.rpartition(_MARK)
    if mark and "\n" not in ending and (has_attachment or _is_media(_strip_marks(ending))):
        return caption
    return _MEDIA_AFTER_CAPTION.sub("", text) if ">" in text else text


def typed_text(text: str, heading: str) -> tuple[str, str | None]:
    """The text that a person typed, or the reason why there is none. `heading` is the message's time and speaker."""
    if ">" in text:
        text = _EDITED.sub("", text)
    first, _, rest = text.partition("\n")
    bare = _strip_marks(first)
    if _DELETED.fullmatch(bare):
        return "", DELETED
    if _is_media(bare):
        file_name = bare.rpartition(" (")[0]  # Android repeats a document's name where a caption would be
        if not rest.strip() or (file_name and rest.startswith(file_name)) or _is_media(_strip_marks(rest)):
            return "", MEDIA
        return _strip_marks(rest), None
    unmarked = _strip_marks(text) if rest else bare
    if not unmarked:
        return "", MEDIA
    if _NOTICE.match(unmarked):
        return "", NOTICE
    if _MARK not in text and ">" not in text:
        return unmarked, None
    if _ANDROID_HEADING.match(heading):
        return unmarked, None  # there the marks come from keyboards and from pasted text
    if first.startswith(_MARK):
        return "", NOTICE
    caption = _without_attachment(text, has_attachment=heading.startswith(_MARK))
    return _strip_marks(caption), None
