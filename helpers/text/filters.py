"""Recognise bots, spam and unsafe content by their wording. Word lists see no context: they miss, and they overreach."""

from functools import cache

import polars as pl

from helpers.text.markers import word_lists

_EDGE = r"(?-u:\b)"
_LOOK_ALIKES = {"a": "[a@4*]", "e": "[e3*]", "i": "[i1!*]", "o": "[o0*]", "u": "[u*]", "s": "[s$]"}
_BOT = (
    r"i(?: am|'m) (?:just )?a bot(?:[,.!*^)]|$| and )|action was performed automatically|beep,? boop.{0,40}bot"
    r"|this is an auto(?:mated|matic|-generated) (?:message|reply|response|e-?mail)|do not reply to this (?:message|e-?mail)"
    r"|your (?:post|comment|submission) (?:has been|was) (?:automatically )?removed|automatically checked by"
    r"|^(?:join|part|\[deleted\]|\[removed\]|<media omitted>|(?:this message was|you) deleted(?: this message)?\.?)$"
    r"|^(?:===|\*\*\*|-!-|-->|<--) .*(?:has (?:joined|left|quit)|is now known as)|has (?:joined|left|quit) #"
    r"|^![a-z]+(?: \S+)?$|^i (?:liked|added) a (?:<\|user\|> )?video|^(?:i )?just posted a (?:photo|video)"
    r"|[0-9]+ (?:new )?(?:un)?followers?,? (?:and )?(?:[0-9]+|no) unfollowers?"
)
_SPAM = (
    r"follow (?:4|for) follow|#(?:f4f|follow4follow|teamfollowback|like4like|sub4sub)|sub ?4 ?sub"
    r"|(?:buy|cheap|get free|gain) (?:[0-9,k]+ )?(?:real )?(?:followers|viewers|subscribers)"
    r"|(?:rt|retweet|follow) (?:and|&|\+) (?:rt|retweet|follow|like).{0,40}(?:to win|to enter|giveaway)"
    r"|(?:you(?:'ve| have)?|u have) (?:won|been selected).{0,80}(?:claim|<\|(?:url|phone)\|>)"
    r"|claim your (?:free|prize|reward|bonus)|(?:txt|text|reply) stop to|(?:cheap|buy|generic) (?:viagra|cialis)"
    r"|(?:earn|make) \$[0-9,k]+\+? ?(?:a |per |/|every )?(?:day|week|hour|daily|weekly).{0,30}(?:home|online|<\|url\|>)"
)
_PITCH = (
    r"click (?:here|the link|this link|below|now)|(?:buy|order|shop|act|join|sign up|subscribe) now|link in (?:my )?bio"
    r"|(?:promo|discount|coupon|use) code|limited time|[0-9]+% (?:off|free|guaranteed)|free (?:money|gift|bitcoin|crypto|iphone|shipping)"
    r"|giveaway|airdrop|check out my|dm (?:me|us) (?:for|now|to)|work from home|casino bonus|<\|(?:url|phone)\|>"
)


def _spellings(term: str) -> str:
    stem = term.rstrip("*")
    letters = (_LOOK_ALIKES.get(sign, sign) if place and len(stem) > 3 else sign for place, sign in enumerate(stem))
    stretched = "".join("[ -]" if letter == " " else letter + "+" * (len(stem) > 3) for letter in letters)
    return stretched + ("[a-z]*" if term != stem else "(?:es)?" if stem.endswith("s") else "s?")


@cache
def _pattern(*headings: str) -> str:
    terms = (term for heading in headings for term in word_lists("safety")[heading])
    return rf"{_EDGE}(?:{'|'.join(map(_spellings, terms))}){_EDGE}"


def _offence(lower: pl.Expr, safety: bool, profanity: bool) -> pl.Expr:
    text = lower.str.replace_all(_pattern("innocent"), " ")
    hints = text.str.extract_all(_pattern("suggestive")).list.n_unique()
    dense = hints * 50 > text.str.count_matches(" ", literal=True)  # a long article may name three in passing
    return (
        pl.when(safety & text.str.contains(_pattern("slur"))).then(pl.lit("slur"))
        .when(safety & (text.str.contains(_pattern("sexual")) | (hints >= 3) & dense)).then(pl.lit("sexual"))
        .when(text.str.contains(_pattern("profanity")) if not profanity else False).then(pl.lit("profanity"))
    )  # fmt: skip


def unsafe(text: str, profanity: bool = True) -> bool:
    """Whether `text` holds a slur or sexual content; with `profanity=False`, swearing counts too."""
    return pl.select(_offence(pl.lit(text).str.to_lowercase(), True, profanity)).item() is not None


def objections(texts: pl.Series, words: pl.Series, safety: bool, profanity: bool) -> pl.Series:
    """Why each scrubbed text should go (`empty`, `bot`, `spam`, `repetitive`, `slur`, `sexual`, `profanity`), or null."""
    text, count = pl.col("text"), pl.col("words").list.len()
    tags = text.str.count_matches(r"[#$][a-z]") + text.str.count_matches(r"<\|(?:user|url)\|>")
    pitches = text.str.extract_all(_PITCH).list.n_unique()
    reason = (
        pl.when(text.str.contains(r"^(?:\s|<\|(?:user|url|email|phone|ip|account)\|>)*$")).then(pl.lit("empty"))
        .when(text.str.contains(_BOT) & (count < 150)).then(pl.lit("bot"))
        .when((text.str.contains(_SPAM) | (pitches >= 3)) & (count < 150)).then(pl.lit("spam"))
        .when((tags >= 8) & (tags * 3 > count * 2)).then(pl.lit("spam"))
        .when((count >= 12) & (pl.col("words").list.n_unique() ** 2 < count)).then(pl.lit("repetitive"))
        .otherwise(_offence(text, safety, profanity))
    )  # fmt: skip
    return pl.LazyFrame({"text": texts.str.to_lowercase(), "words": words}).select(reason).collect().to_series()
