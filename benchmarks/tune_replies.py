"""Tune the base on its own answers, rewritten, and so make outputs/reference/tuned. Both parts resume.

python benchmarks/tune_replies.py answers   # the base answers, and the rewriter restyles; --part 0/2 takes half
python benchmarks/tune_replies.py train     # go on from the rewriter's adapter, which knows the registers
"""

import argparse
import json
import re
import shutil
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import numpy as np
from safetensors.torch import load_file

from regdial import display as report
from regdial.decoding.drafts import write_together
from regdial.decoding.engines import open_decoder
from regdial.decoding.sampling import Sampling
from regdial.dials.register import PRESETS
from regdial.files import atomic_write, read_json, write_json
from regdial.llama.chat_template import ChatTokenizer
from regdial.rewriting import facts, loading
from regdial.rewriting.edits import edited, plain
from regdial.rewriting.examples import SHIPPED_SETS, STAGE, packed
from regdial.rewriting.fluent import Fluent
from regdial.rewriting.prompts import ADAPTER, request_ids, source_ids, text_ids
from regdial.rewriting.tuned import MARK, cue
from regdial.runs.folder import Run
from regdial.tokens.loader import NO_TARGET, Batch

HOME, SHIPPED = Path("outputs/tuned"), Path("outputs/reference/tuned")
GREEDY, BATCH = Sampling(temperature=0), 20
COPY_NATS = 1.0  # added to the source's tokens while it is rewritten
KEPT = 0.8  # of each factor of the rewriter's adapter; whole, it rewrites a question and does not answer it
ASKS = ("Any advice on {}?", "tell me something about {}", "What should I know about {}?", "got any tips for {}")
TRADES = {"baker": "pies", "tailor": "cloaks", "fisher": "nets", "potter": "jugs", "florist": "roses"}


def conversations(count: int) -> list[list[dict[str, str]]]:
    """From the parallel sets: their messages, their questions and their topics; and a few shopkeepers."""
    random, files = Random(0), sorted(SHIPPED_SETS.glob("*.jsonl"))
    sets = [one for file in files for one in map(json.loads, file.open(encoding="utf-8")) if isinstance(one, dict)]
    topics = sorted({json.loads(line)["topic"] for line in (SHIPPED_SETS / "answers.jsonl").open(encoding="utf-8")})
    messages = [text for one in random.sample(sets, len(sets)) if len(text := random.choice(one["versions"])) < 90]
    questions = Path(__file__).with_name("tune_questions.txt").read_text("utf-8").splitlines()[1:]
    asked = questions + [random.choice(ASKS).format(topic) for topic in random.sample(topics, 30)]
    made = [[{"role": "user", "content": text}] for text in asked]
    for name in "Ada Tom Mira Olaf Nell Hugo Wren Ivo Bea Cal Dara Finn".split():
        trade, wares = random.choice(list(TRADES.items()))
        system = f"You are a {trade}. Your name is {name}. Your {wares} cost {random.randint(2, 90)} gold."
        text = random.choice(["What is your name?", f"how much r ur {wares}", f"What do {wares} cost?"])
        made.append([{"role": "system", "content": system}, {"role": "user", "content": text}])
    made += [[{"role": "user", "content": text}] for text in messages[: count - len(made)]]
    return random.sample(made, len(made))


def rewritten(decoder: Any, tokenizer: ChatTokenizer, texts: list[str], presets: list[list[str]]) -> list[list[str]]:
    """One greedy rewrite of each text in each of its presets; empty where it did not end."""
    jobs = [(at, preset) for at, some in enumerate(presets) for preset in some]
    own = [sorted(set(text_ids(tokenizer, text))) for text in texts]
    rows = decoder.start([source_ids(tokenizer, text) for text in texts], 56)
    forced, written = [request_ids(tokenizer, PRESETS[preset]) for _, preset in jobs], [[] for _ in jobs]
    going, found = list(range(len(jobs))), [[""] * len(some) for some in presets]
    rows.keep(np.array([at for at, _ in jobs]))
    for _ in range(rows.room - 1):
        ids = {}
        for row, (job, logits) in enumerate(zip(going, rows.logits().copy(), strict=True)):
            at, preset = jobs[job]
            logits[own[at]] += COPY_NATS * ~np.isin(own[at], written[job])
            if forced[job]:
                ids[row] = forced[job].pop(0)
            elif (id_ := int(logits.argmax())) == tokenizer.end:
                found[at][presets[at].index(preset)] = tokenizer.decode(written[job]).strip()
            else:
                written[job].append(ids.setdefault(row, id_))
        if not (going := [going[row] for row in ids]):
            break
        rows.keep(np.array(list(ids)))
        rows.feed(np.array(list(ids.values())))
    return found


def answers(args: argparse.Namespace) -> None:
    fluent, base, (part, parts) = Fluent.load(), loading.base_of(None), map(int, args.part.split("/"))
    rewriter, talks = open_decoder(base, loading.find_adapter(None) / ADAPTER), conversations(args.count)
    (HOME / "sets").mkdir(parents=True, exist_ok=True)
    for first in range(part * BATCH, len(talks), parts * BATCH):
        if (file := HOME / f"sets/{first:05}.jsonl").exists():
            continue
        drafts = [fluent.draft(turns, GREEDY, 0) for turns in talks[first : first + BATCH]]
        for draft in drafts:
            draft.enough, draft.room = 14, 40
        all(write_together(fluent.decoder, fluent.tokenizer, drafts))
        ended = [(talks[at], d.text) for at, d in enumerate(drafts, first) if d.finish == "stop" and "\n" not in d.text]
        presets = [["online", ("casual", "formal", "excited")[at % 3]] for at in range(len(ended))]
        lines, restyled = [], rewritten(rewriter, fluent.tokenizer, [text for _, text in ended], presets)
        for (turns, answer), some, texts in zip(ended, presets, restyled, strict=True):
            kept = {
                preset: edited(text, PRESETS[preset], fluent.annotator)
                for preset, text in zip(some, texts, strict=True)
                if text and "\ufffd" not in text and not facts.changed(plain(answer), plain(text), lambda word: False)
            }
            other = "excited" if "casual" in some else "casual"
            kept[other] = edited(answer, PRESETS[other], fluent.annotator)
            record = {"topic": turns[-1]["content"], "messages": turns, "versions": [answer, *kept.values()]}
            lines.append(json.dumps(record, ensure_ascii=False) + "\n")
        with atomic_write(file) as scratch:
            scratch.write_text("".join(lines), "utf-8")
        print(file, flush=True)


class Replies:
    """The loader. A conversation is read once, and each version of its reply is a branch."""

    def __init__(self, records: list[dict[str, Any]], tokenizer: ChatTokenizer, context: int) -> None:
        annotator, random, examples = loading.Annotator.shipped(), Random(0), []
        for at, record in enumerate(records):
            turns = record["messages"]
            if at % 8 == 7 and len(turns) == 1:  # an exchange before, so that it learns to answer the last message
                before = records[at - 1]
                turns = [*before["messages"], {"role": "assistant", "content": before["versions"][-1]}, *turns]
            whole = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in turns)
            pieces = re.split(r"(<\|im_\w+\|>)", f"{whole}<|im_start|>assistant")
            ids = [id_ for p in pieces for id_ in ([tokenizer.ids[p]] if p in tokenizer.ids else tokenizer.encode(p))]
            targets = [NO_TARGET] * len(ids)
            for text in random.sample(record["versions"], len(record["versions"])):
                request, reply = tokenizer.encode(cue(annotator.measure(text).levels)), tokenizer.encode(text)
                if len(ids) + len(request) + len(reply) <= context:
                    ids += request + reply
                    targets += [NO_TARGET] * (len(request) - 1) + reply + [tokenizer.end]
            examples.append((ids, targets))
        self._all = packed(examples, context, tokenizer.pad)
        self.cursor, self.windows = {STAGE: 0}, {STAGE: len(self._all)}

    def take(self, stage: str, count: int) -> Batch:
        self.cursor[stage] += count
        rows = np.arange(self.cursor[stage] - count, self.cursor[stage]) % len(self._all)
        return Batch(self._all.inputs[rows], self._all.targets[rows], self._all.starts[rows])


def train(args: argparse.Namespace) -> None:
    from regdial.rewriting import track
    from regdial.tracks import train
    from regdial.training import loop

    table = Path(report.__file__).with_name("facts.tsv").read_text("utf-8").splitlines()[1:]
    tested = {line.split("\t")[0].lower().strip("?") for line in table}
    records = [json.loads(line) for file in sorted(HOME.glob("sets/*.jsonl")) for line in file.open(encoding="utf-8")]
    assert not tested & {record["topic"].lower().strip("?") for record in records}, "a test question is among them"
    tokenizer = ChatTokenizer(loading.base_of(None))
    loader, held_out = Replies(records[6:], tokenizer, 256), Replies(records[:6], tokenizer, 256)

    class Tuning(track.RewriteTrack):
        def __init__(self, run: Run, fetch: Any) -> None:
            super().__init__(run, fetch)
            self.loader, self.validation = loader, {STAGE: held_out.take(STAGE, held_out.windows[STAGE])}

        def learner(self, plan: Any) -> Any:
            (learner := super().learner(plan)).model.fork_id = tokenizer.encode(MARK)[0]
            return learner

        def begin(self, learner: Any) -> None:
            start = load_file(loading.find_adapter(None) / ADAPTER)
            learner.model.load_state_dict({name: KEPT * weight for name, weight in start.items()}, strict=False)

    settings = {"batch": 1, "context": 256, "steps": loader.windows[STAGE], "warmup_steps": 4, "learning_rate": 5e-3}
    settings |= {"validate_steps": 70, "checkpoint_seconds": 120}
    track.prepare(run := Run.open("rewrite", HOME / "run", str(HOME / "sets"), overrides=settings))
    with patch.object(loop, "open_track", Tuning):
        train(run)
    with atomic_write(SHIPPED) as scratch:
        scratch.mkdir()
        shutil.copy(run / "model" / ADAPTER, scratch)
        write_json(scratch / "config.json", read_json(run / "model/config.json") | {"model_type": "regdial-tuned"})
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        (scratch / "sets.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["answers", "train"])
    parser.add_argument("--count", type=int, default=280, help="conversations")
    parser.add_argument("--part", default="0/1")
    options = parser.parse_args()
    {"answers": answers, "train": train}[options.step](options)
