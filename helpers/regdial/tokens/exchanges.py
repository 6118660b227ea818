"""Examples for reply tuning: a turn, what was said before it, and the register that the annotator finds in it.

Real replies are nearly all plain, so most examples are rewritten copies, as for documents, and measured again.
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
from regdial.tokens.copies import LONG_TOKENS, Restyler, excerpt
from regdial.tokens.tokenizer import Message, Tokenizer

_ASSISTANTS = ("assistant", "gpt", "model")
_MOST = 200_000  # exchanges of one source; rewriting is plain Python
_REPEATS = 4  # of a reply to an instruction, each in another register
_HISTORY_SHARE = 0.2  # of the examples also hold the exchange before, so that the dials may change between turns
_KEPT_SHARE, _SHORT_TOKENS = 0.15, 24  # of the examples stay as they were written; the others are cut to this
_REST = 0.5  # the chance that a copy leaves a dial at 0
_EMOJI = "😂😭🔥😊😍👍🙂🤔😅💀🙏✨🎉👀😎"


def _exchanges(turns: list[Turn]) -> Iterator[list[str]]:
    """Up to four turns that end in a reply. Where there is an assistant, only it replies."""
    assisted = any(turn.speaker.lower() in _ASSISTANTS for turn in turns)
    for at in range(1, len(turns)):
        if not assisted or turns[at].speaker.lower() in _ASSISTANTS:
            yield [turn.text for turn in turns[at - (3 if at >= 3 else 1) : at + 1]]


def read(run: Run) -> pl.DataFrame:
    """`source`, `earlier` (none or two turns), `asked`, `text` and `held_out`, which goes by conversation."""
    tally, frames = Counter[str](), []
    by_source, people = conversations.read(conversations.chats_of(run), run, tally)
    for name, found in by_source.items():
        wanted = [merge_turns(turns, tally) for turns in wanted_turns(found, run.settings, tally, people=people)]
        said = pl.Series([t.text.encode(errors="replace").decode() for turns in wanted for t in turns], dtype=pl.String)
        clean = iter(scrub(repair(said)))
        wanted = [[turn._replace(text=next(clean)) for turn in turns] for turns in wanted]
        size = 2 * min(20, max(sum(map(len, wanted)) // 40, 2))  # even, so that the same speaker opens each piece
        pieces = [turns[at : at + size + 1] for turns in wanted for at in range(0, len(turns), size)]  # of a long log
        rows = [
            (one[:-2], *one[-2:], " ".join(t.text for t in turns[:4])) for turns in pieces for one in _exchanges(turns)
        ]
        schema = {"earlier": pl.List(pl.String), "asked": pl.String, "text": pl.String, "start": pl.String}
        frames.append(pl.DataFrame(rows[:_MOST], schema, orient="row").with_columns(source=pl.lit(name)))  # type: ignore[arg-type]
    every = pl.concat(frames).filter(pl.col("asked") != "", pl.col("text") != "")
    every = every.unique(["asked", "text"], keep="first", maintain_order=True)
    if len(every) < 20:
        raise UserError(f"the chats hold {len(every)} replies; give at least 20, each after another speaker's turn.")
    lots = duplicates.hash_fractions(every["start"], words_of(every["start"]))
    lots = np.where(lots == lots.min(), 0, np.where(lots == lots.max(), 1, lots))  # neither side is ever empty
    return every.drop("start").with_columns(held_out=lots < max(run.settings.held_out, 0.05))


def _offhand(text: str) -> str:
    """As people type in a hurry, which is the one way to lower formality without moving another dial."""
    return re.sub(r"(?<=[a-z])[.,](?=\s|$)", "", text.lower()).rstrip(".")


def _rewritten(text: str, rewriter: Restyler, random: np.random.RandomState) -> str:
    rates = rewriter.rates.items()
    aim = {dial: 0 if random.random_sample() < _REST else random.randint(1, len(edges) + 1) for dial, edges in rates}
    if aim.get("emoji") == 1 and len(text.split()) < LONG_TOKENS[0] - 6:
        aim["emoji"] = random.choice([0, 2])
    text = excerpt(text, LONG_TOKENS[1] if aim.get("emoji") == 1 else _SHORT_TOKENS, 0)
    if random.random_sample() < (0.4 if any(aim.values()) else 0.3):
        text = _offhand(text)
    return rewriter.towards(text, Register.of(aim))


def _chosen(found: pl.DataFrame, context: int, random: np.random.RandomState) -> pl.DataFrame:
    """Instruction sets are small, and are what teaches a model to answer, so they get half the rows if they can."""
    found = found.filter(pl.col("asked").str.len_chars() <= context)  # about a quarter of a window, with no loss on it
    single = pl.col("earlier").list.len().max().over("source") == 0
    tasks, talk = found.filter(single), found.filter(~single)
    if not len(tasks):
        return pl.concat([talk] * 2) if len(talk) < _MOST // 10 else talk
    return pl.concat([*[tasks] * _REPEATS, talk[random.permutation(len(talk))[: _REPEATS * len(tasks)]]])


def document_share(found: pl.DataFrame, documents: int, run: Run) -> float:
    """How much of the corpus to read, for replies to get their share. Your text, or a new model, gets all."""
    settings = run.settings
    if run.data or not run.base:
        return 1.0
    replies = len(_chosen(found.filter(~pl.col("held_out")), settings.context, np.random.RandomState(0)))
    return min(1.0, replies * (1 / settings.chat_share - 1) / (1 + settings.rewrite_share) / documents)


def examples(
    found: pl.DataFrame, tokenizer: Tokenizer, annotator: Annotator, settings: Settings, copies: bool = True
) -> pl.DataFrame:
    """Annotated replies that fit a window, with the ids that come `before` each."""
    random, context = np.random.RandomState(settings.seed), settings.context
    rewriter = Restyler(annotator, list(_EMOJI), settings.seed)

    def reply(text: str) -> str:
        rewrite = copies and random.random_sample() >= _KEPT_SHARE
        return _rewritten(text, rewriter, random) if rewrite else excerpt(text, context // 3, 0)

    found, befores = _chosen(found, context, random) if copies else found, []
    for earlier, asked in found.select("earlier", "asked").rows():
        history = []
        if earlier and random.random_sample() < _HISTORY_SHARE:
            history = [Message(earlier[0]), Message(said := reply(earlier[1]), annotator.measure(said).levels)]
        befores.append(tokenizer.opening([*history, Message(asked)], Register())[:-2])  # less the empty register
    texts = pl.Series("text", map(reply, found["text"]), dtype=pl.String)
    made = found.with_columns(texts, before=pl.Series(befores, dtype=pl.List(pl.Int64)), stage=pl.lit("anneal"))
    sizes = pl.Series(map(len, tokenizer.encode_all(texts.to_list())), dtype=pl.Int64) + len(annotator.dials) + 2
    made = made.with_columns(annotator.annotate(texts))
    return made.filter(pl.col("before").list.len() + sizes <= context, pl.col("tokens") > 0)


def joined(
    found: pl.DataFrame,
    training: pl.DataFrame,
    held_out: pl.DataFrame,
    tokenizer: Tokenizer,
    annotator: Annotator,
    settings: Settings,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Two frames of documents, each with the replies of its side of the split. No held-out reply is rewritten."""
    replies = examples(found.filter(~pl.col("held_out")), tokenizer, annotator, settings)
    held = examples(found.filter("held_out").head(len(held_out)), tokenizer, annotator, settings, copies=False)
    return pl.concat([training, replies], how="diagonal_relaxed"), pl.concat([held_out, held], how="diagonal_relaxed")
