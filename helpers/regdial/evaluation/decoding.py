"""The 8-bit decoder beside transformers and llama.cpp: tokens a second, and loss, on one pretrained model."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch

from regdial.decoding.decoder import Decoder
from regdial.decoding.engines import open_decoder
from regdial.evaluation.rewrites import held_out_cases
from regdial.evaluation.timing import time_in_turns
from regdial.llama.foreign import ForeignTokenizer
from regdial.llama.llama_cpp import write_gguf

PROMPT_TOKENS, NEW_TOKENS = 8, 32
Write = Callable[[np.ndarray], np.ndarray]  # greedily, from (rows, PROMPT_TOKENS) to (rows, NEW_TOKENS)


def _greedy(logits: np.ndarray, feed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    written = [logits.argmax(-1)]
    while len(written) < NEW_TOKENS:
        written.append(feed(written[-1]).argmax(-1))
    return np.transpose(written)


def _ours(decoder: Decoder, prompts: np.ndarray) -> np.ndarray:
    rows = decoder.start(prompts.tolist(), NEW_TOKENS)

    def feed(ids: np.ndarray) -> np.ndarray:
        rows.feed(ids)
        return rows.logits()

    return _greedy(rows.logits(), feed)


def _transformers(folder: Path) -> Write:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}

    def write(prompts: np.ndarray) -> np.ndarray:
        ids = torch.from_numpy(prompts)
        written = model.generate(ids, attention_mask=torch.ones_like(ids), **options)  # type: ignore[misc]
        return written[:, PROMPT_TOKENS:].numpy()

    return write


@contextmanager
def _llama_cpp(folder: Path, most_rows: int) -> Iterator[Write]:
    """In Q8_0, through its C interface, as only that decodes rows together."""
    import llama_cpp as c  # type: ignore[import-not-found]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        write_gguf(folder, file := Path(scratch, "model.gguf"), quantise=True)
        model = stack.enter_context(closing(c.Llama(str(file), n_ctx=32, verbose=False)))
        options = c.llama_context_default_params()
        options.n_ctx, options.n_seq_max = 256 * most_rows, most_rows
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        stack.callback(c.llama_free, context := c.llama_init_from_model(model.model, options))
        stack.callback(c.llama_batch_free, batch := c.llama_batch_init(most_rows * PROMPT_TOKENS, 0, 1))

        def read(ids: np.ndarray, position: int) -> np.ndarray:
            batch.n_tokens = ids.size
            for at, (row, step) in enumerate(np.ndindex(ids.shape)):
                batch.token[at], batch.pos[at], batch.n_seq_id[at] = ids[row, step], position + step, 1
                batch.seq_id[at][0], batch.logits[at] = row, step == ids.shape[1] - 1
            if c.llama_decode(context, batch):
                raise RuntimeError("llama.cpp could not decode a batch")
            return np.ctypeslib.as_array(c.llama_get_logits(context), (len(ids), model.n_vocab()))

        def write(prompts: np.ndarray) -> np.ndarray:
            c.llama_memory_clear(c.llama_get_memory(context), False)
            positions = count(PROMPT_TOKENS)
            return _greedy(read(prompts, 0), lambda ids: read(ids[:, None], next(positions)))

        yield write


def _windows(folder: Path, length: int) -> np.ndarray:
    """The rewriter's held-out messages, cut into rows of ids."""
    ids = ForeignTokenizer(folder).encode("\n".join(case.text for case in held_out_cases()))
    return np.reshape(ids[: len(ids) // length * length], (-1, length))


def generate_speeds(
    folder: Path, rounds: int = 3, llama_cpp: bool = False, batches: tuple[int, ...] = (1, 8)
) -> list[dict[str, float | str]]:
    """For each batch size and engine: `tokens_a_second`, and the share of its first ids that `agree` with fp32's.

    All use as many threads as torch, and each round has new prompts. `llama_cpp` needs `pip install llama-cpp-python`.
    """
    stock, found = _windows(folder, PROMPT_TOKENS), list[dict[str, float | str]]()
    ours = open_decoder(folder, threads=torch.get_num_threads())
    engines: dict[str, Write] = {"ours": partial(_ours, ours), "transformers": _transformers(folder)}
    with ExitStack() as stack:
        if llama_cpp:
            engines["llama.cpp"] = stack.enter_context(_llama_cpp(folder, max(batches)))
        for size in batches:
            firsts: dict[str, list[int]] = {name: [] for name in engines}

            def turn(name: str, number: int, size: int = size, firsts: dict[str, list[int]] = firsts) -> None:
                prompts = stock.take(range(number * size, (number + 1) * size), 0, mode="wrap")
                firsts[name] += engines[name](prompts)[:, 0].tolist()

            for name, seconds in time_in_turns({name: partial(turn, name) for name in engines}, rounds).items():
                agree = float(np.equal(firsts[name], firsts["transformers"]).mean())
                found.append({"engine": name, "batch": size, "tokens_a_second": size * NEW_TOKENS / seconds})
                found[-1]["agree"] = agree
    return found


def losses(folder: Path, rows: int = 16) -> dict[str, float]:
    """In nats a token, on `rows` windows of 64."""
    ids = _windows(folder, 65)[:rows]
    decoders = {"int8": open_decoder(folder), "fp32": open_decoder(folder, device="cpu")}
    return {
        name: -float(np.mean(one.score(ids[:, :1].tolist(), ids[:, 1:].tolist()))) for name, one in decoders.items()
    }
