"""The 8-bit decoder beside transformers and llama.cpp: tokens a second, on one pretrained model."""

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
from regdial.dials.annotator import Annotator
from regdial.evaluation.timing import time_in_turns
from regdial.llama.foreign import ForeignTokenizer
from regdial.llama.llama_cpp import write_gguf
from regdial.rewriting.sets import TIDY_SETS, read_sets

PROMPT_TOKENS = 8
NEW_TOKENS = 32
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
        file = Path(scratch, "model.gguf")
        write_gguf(folder, file, quantise=True)
        model = stack.enter_context(closing(c.Llama(str(file), n_ctx=32, verbose=False)))
        options = c.llama_context_default_params()
        options.n_ctx = 256 * most_rows
        options.n_seq_max = most_rows
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        context = c.llama_init_from_model(model.model, options)
        stack.callback(c.llama_free, context)
        batch = c.llama_batch_init(most_rows * PROMPT_TOKENS, 0, 1)
        stack.callback(c.llama_batch_free, batch)

        def read(ids: np.ndarray, position: int) -> np.ndarray:
            batch.n_tokens = ids.size
            for at, (row, step) in enumerate(np.ndindex(ids.shape)):
                batch.token[at] = ids[row, step]
                batch.pos[at] = position + step
                batch.n_seq_id[at] = 1
                batch.seq_id[at][0] = row
                batch.logits[at] = step == ids.shape[1] - 1
            if c.llama_decode(context, batch):
                raise RuntimeError("llama.cpp could not decode a batch")
            return np.ctypeslib.as_array(c.llama_get_logits(context), (len(ids), model.n_vocab()))

        def write(prompts: np.ndarray) -> np.ndarray:
            c.llama_memory_clear(c.llama_get_memory(context), False)
            positions = count(PROMPT_TOKENS)
            return _greedy(read(prompts, 0), lambda ids: read(ids[:, None], next(positions)))

        yield write


def _prompts(folder: Path) -> np.ndarray:
    """Model-written messages, cut into rows of ids."""
    sets = read_sets([TIDY_SETS / "everyday.jsonl"], Annotator.shipped())
    ids = ForeignTokenizer(folder).encode("\n".join(one.versions[1] for one in sets))
    rows = len(ids) // PROMPT_TOKENS
    return np.reshape(ids[: rows * PROMPT_TOKENS], (rows, PROMPT_TOKENS))


def _time_engines(
    engines: dict[str, Write], prompts: np.ndarray, size: int, rounds: int
) -> list[dict[str, float | str]]:
    first_ids: dict[str, list[int]] = {name: [] for name in engines}

    def take_turn(name: str, number: int) -> None:
        batch = prompts.take(range(number * size, (number + 1) * size), 0, mode="wrap")
        first_ids[name] += engines[name](batch)[:, 0].tolist()

    rows: list[dict[str, float | str]] = []
    for name, seconds in time_in_turns({name: partial(take_turn, name) for name in engines}, rounds).items():
        agree = float(np.equal(first_ids[name], first_ids["transformers"]).mean())
        rows.append({"engine": name, "batch": size, "tokens_a_second": size * NEW_TOKENS / seconds, "agree": agree})
    return rows


def generate_speeds(
    folder: Path, rounds: int = 3, llama_cpp: bool = False, batches: tuple[int, ...] = (1, 8)
) -> list[dict[str, float | str]]:
    """For each batch size and engine: `tokens_a_second`, and the share of its first ids that `agree` with fp32's.

    All use as many threads as torch, and each round has new prompts. `llama_cpp` needs `pip install llama-cpp-python`.
    """
    prompts = _prompts(folder)
    decoder = open_decoder(folder, threads=torch.get_num_threads())
    engines: dict[str, Write] = {"ours": partial(_ours, decoder), "transformers": _transformers(folder)}
    with ExitStack() as stack:
        if llama_cpp:
            engines["llama.cpp"] = stack.enter_context(_llama_cpp(folder, max(batches)))
        return [row for size in batches for row in _time_engines(engines, prompts, size, rounds)]
