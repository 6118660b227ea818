"""Examples for reply tuning: a turn, what was said before it, and the register that the annotator finds in it.

Real replies are nearly all plain, so most examples are rewritten copies, as for documents, and measured again.

The loss counts only the replies. Replies to instructions are used four times each, because they teach answering.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from regdial.corpus import conversations, duplicates
from regdial.corpus.repair import repair
from regdial.corpus.routing import words_of
from regdial.corpus.scrubbing import scrub
from regdial.corpus.turns import merge_turns, wanted_turns
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.reading.records import Turn
from regdial.runs.folder import Run
from regdial.settings import Settings
from regdial.tokens.augmentation import FEWEST_LONG_TOKENS, MOST_LONG_TOKENS, Augmenter, excerpt
from regdial.tokens.tokenizer import Message, Tokenizer

_ASSISTANTS = ("assistant", "gpt", "model")
_MOST_EXCHANGES = 200_000  # exchanges of one source; rewriting is plain Python
_REPEATS = 4  # of a reply to an instruction, each in another register
_HISTORY_SHARE = 0.2  # of the examples also hold the exchange before, so that the dials may change between turns
_KEPT_SHARE = 0.15  # of the examples stay as they were written
_SHORT_TOKENS = 24  # the others are cut to this
_ZERO_CHANCE = 0.5  # that a copy leaves a dial at 0
_SCHEMA = pl.Schema({"earlier": pl.List(pl.String), "asked": pl.String(), "text": pl.String(), "start": pl.String()})
_EMOJI = "😂😭🔥😊😍👍🙂🤔😅💀🙏✨🎉👀😎"


def _clean_texts(chats: list[list[Turn]]) -> list[list[Turn]]:
    """Repair and scrub the texts of all turns in one column."""
    texts = [turn.text.encode(errors="replace").decode() for turns in chats for turn in turns]
    cleaned = iter(scrub(repair(pl.Series(texts, dtype=pl.String))))
    return [[turn._replace(text=next(cleaned)) for turn in turns] for turns in chats]


def _cut_long_chats(chats: list[list[Turn]]) -> list[list[Turn]]:
    """Cut chats into pieces that overlap by a turn, so that one long log can lie on both sides of the split."""
    turn_count = sum(map(len, chats))
    pairs = min(20, max(turn_count // 40, 2))
    size = 2 * pairs  # even, so that the same speaker opens each piece
    return [turns[start : start + size + 1] for turns in chats for start in range(0, len(turns), size)]


def _exchange_rows(turns: list[Turn]) -> Iterator[tuple[list[str], str, str, str]]:
    """Yield a row of `_SCHEMA` for each reply. Where there is an assistant, only it replies."""
    texts = [turn.text for turn in turns]
    start = " ".join(texts[:4])
    has_assistant = any(turn.speaker.lower() in _ASSISTANTS for turn in turns)
    for index in range(1, len(turns)):
        if not has_assistant or turns[index].speaker.lower() in _ASSISTANTS:
            earlier = texts[index - 3 : index - 1] if index >= 3 else []
            yield earlier, texts[index - 1], texts[index], start


def _draw_held_out(starts: pl.Series, share: float) -> np.ndarray:
    """Hold out exchanges by the start of their conversation. Neither side is ever empty."""
    fractions = duplicates.hash_fractions(starts, words_of(starts))
    fractions = np.select([fractions == fractions.min(), fractions == fractions.max()], [0, 1], fractions)
    return fractions < share


def read(run: Run) -> pl.DataFrame:
    """Read a run's chats as `source`, `earlier` (none or two turns), `asked`, `text` and `held_out`."""
    counts: Counter[str] = Counter()
    by_source, people = conversations.read(conversations.chats_of(run), run, counts)
    frames = []
    for source, found in by_source.items():
        chats = [merge_turns(turns, counts) for turns in wanted_turns(found, run.settings, counts, people=people)]
        pieces = _cut_long_chats(_clean_texts(chats))
        rows = [row for turns in pieces for row in _exchange_rows(turns)]
        frame = pl.DataFrame(rows[:_MOST_EXCHANGES], _SCHEMA, orient="row")
        frames.append(frame.with_columns(source=pl.lit(source)))
    exchanges = pl.concat(frames).filter(pl.col("asked") != "", pl.col("text") != "")
    exchanges = exchanges.unique(["asked", "text"], keep="first", maintain_order=True)
    if len(exchanges) < 20:
        cure = "give at least 20, each after another speaker's turn"
        raise UserError(f"the chats hold {len(exchanges)} replies; {cure}.")
    held_out = _draw_held_out(exchanges["start"], max(run.settings.held_out, 0.05))
    return exchanges.drop("start").with_columns(held_out=held_out)


def _type_hastily(text: str) -> str:
    """Drop capitals, stops and commas, which is the one way to lower formality without moving another dial."""
    return re.sub(r"(?<=[a-z])[.,](?=\s|$)", "", text.lower()).rstrip(".")


def _augment_reply(text: str, augmenter: Augmenter, rng: np.random.RandomState) -> str:
    """Cut a reply short, and move it towards a register that is drawn at random."""
    aim = {}
    for dial, edges in augmenter.rates.items():
        aim[dial] = 0 if rng.random_sample() < _ZERO_CHANCE else rng.randint(1, len(edges) + 1)
    if aim.get("emoji") == 1 and len(text.split()) < FEWEST_LONG_TOKENS - 6:
        aim["emoji"] = rng.choice([0, 2])
    most_tokens = MOST_LONG_TOKENS if aim.get("emoji") == 1 else _SHORT_TOKENS
    text = excerpt(text, most_tokens, 0)
    hasty_chance = 0.4 if any(aim.values()) else 0.3
    if rng.random_sample() < hasty_chance:
        text = _type_hastily(text)
    return augmenter.towards(text, Register.of(aim))


def _balance_sources(exchanges: pl.DataFrame, context: int, rng: np.random.RandomState) -> pl.DataFrame:
    """Give instruction sets half the rows if they can fill them. They are small, and teach a model to answer."""
    # A question of this many characters is about a quarter of a window, with no loss on it.
    exchanges = exchanges.filter(pl.col("asked").str.len_chars() <= context)
    is_instruction = pl.col("earlier").list.len().max().over("source") == 0
    instructions = exchanges.filter(is_instruction)
    talk = exchanges.filter(~is_instruction)
    if instructions.is_empty():
        return pl.concat([talk] * 2) if len(talk) < _MOST_EXCHANGES // 10 else talk
    talk_rows = rng.permutation(len(talk))[: _REPEATS * len(instructions)]
    return pl.concat([instructions] * _REPEATS + [talk[talk_rows]])


def document_share(exchanges: pl.DataFrame, documents: int, run: Run) -> float:
    """Work out how much of the corpus to read, for replies to get their share. Your text, or a new model, gets all."""
    settings = run.settings
    if run.data or not run.base:
        return 1.0
    training = exchanges.filter(~pl.col("held_out"))
    replies = len(_balance_sources(training, settings.context, np.random.RandomState(0)))
    wanted_documents = replies * (1 / settings.chat_share - 1) / (1 + settings.rewrite_share)
    return min(1.0, wanted_documents / documents)


def examples(
    exchanges: pl.DataFrame, tokenizer: Tokenizer, annotator: Annotator, settings: Settings, copies: bool = True
) -> pl.DataFrame:
    """Make annotated replies that fit a window, with the ids that come `before` each."""
    rng = np.random.RandomState(settings.seed)
    augmenter = Augmenter(annotator, list(_EMOJI), settings.seed)

    def prepare_reply(text: str) -> str:
        if copies and rng.random_sample() >= _KEPT_SHARE:
            return _augment_reply(text, augmenter, rng)
        return excerpt(text, settings.context // 3, 0)

    def encode_before(earlier: list[str], asked: str) -> list[int]:
        history = []
        if earlier and rng.random_sample() < _HISTORY_SHARE:
            reply = prepare_reply(earlier[1])
            history = [Message(earlier[0]), Message(reply, annotator.measure(reply).levels)]
        return tokenizer.opening([*history, Message(asked)], Register())[:-2]  # less the empty register

    if copies:
        exchanges = _balance_sources(exchanges, settings.context, rng)
    befores = [encode_before(earlier, asked) for earlier, asked in exchanges.select("earlier", "asked").rows()]
    texts = pl.Series("text", map(prepare_reply, exchanges["text"]), dtype=pl.String)
    replies = exchanges.with_columns(texts, before=pl.Series(befores, dtype=pl.List(pl.Int64)), stage=pl.lit("anneal"))
    replies = replies.with_columns(annotator.annotate(texts))

    text_lengths = pl.Series(map(len, tokenizer.encode_all(texts.to_list())), dtype=pl.Int64)
    register_length = len(annotator.dials) + 2
    fits = pl.col("before").list.len() + text_lengths + register_length <= settings.context
    return replies.filter(fits, pl.col("tokens") > 0)


def add_replies(
    exchanges: pl.DataFrame,
    training: pl.DataFrame,
    held_out: pl.DataFrame,
    tokenizer: Tokenizer,
    annotator: Annotator,
    settings: Settings,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add to two frames of documents the replies of each one's side of the split. No held-out reply is rewritten."""
    training_replies = examples(exchanges.filter(~pl.col("held_out")), tokenizer, annotator, settings)
    held_out_exchanges = exchanges.filter("held_out").head(len(held_out))
    held_out_replies = examples(held_out_exchanges, tokenizer, annotator, settings, copies=False)
    return (
        pl.concat([training, training_replies], how="diagonal_relaxed"),
        pl.concat([held_out, held_out_replies], how="diagonal_relaxed"),
    )
