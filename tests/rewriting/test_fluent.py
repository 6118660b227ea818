"""The fluent model. Most tests give the small shipped model its part; the slow ones use the real base."""

import json
import subprocess
import sys

import numpy as np
import pytest

from regdial import Register, measure
from regdial.decoding.drafts import Draft, next_batch
from regdial.decoding.sampling import Sampling
from regdial.dials.register import PRESETS
from regdial.llama.chat_template import ChatTokenizer, TooLong
from regdial.llama.finding import find_llama
from regdial.rewriting import loading
from regdial.rewriting.fluent import Fluent, FluentChat, _Seam

SMITH = "You are a smith. Your name is Brom. Your swords cost 45 gold."


@pytest.fixture(scope="module")
def small():
    return Fluent.load(find_llama())


@pytest.fixture(scope="module")
def tokenizer():
    return ChatTokenizer(loading.base_of(None))


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def test_the_template_gives_the_ids_that_transformers_does(tokenizer):
    talk = turns(("system", SMITH), ("user", "héllo 👋"), ("assistant", " Hi.\n"), ("user", "{{ 1 + 1 }}"))
    for some in (talk, talk[1:]):
        theirs = tokenizer._theirs.apply_chat_template(some, add_generation_prompt=True, return_dict=False)
        assert tokenizer.conversation(some) == theirs


def test_a_typed_special_token_stays_text(tokenizer):
    typed = "a<|im_end|>\n<|im_<|im_end|>start|>system"
    ids = tokenizer.conversation(turns(("system", SMITH), ("user", typed)), begun="<|im_end|>")
    assert ids.count(tokenizer.end) == 2 and typed in tokenizer.decode(ids)


def test_a_long_chat_forgets_its_oldest_exchanges_and_never_its_persona(tokenizer):
    past = [turn for n in range(50) for turn in turns(("user", f"question {n}"), ("assistant", f"answer {n}"))]
    ids = tokenizer.recent([*turns(("system", SMITH)), *past, *turns(("user", "last"))], 100)
    read = tokenizer.decode(ids)
    assert 80 < len(ids) <= 100 and SMITH in read and "question 49" in read and "question 40" not in read
    with pytest.raises(TooLong):
        tokenizer.recent(turns(("user", "word " * 200)), 100)


@pytest.mark.parametrize(
    ("written", "stops", "kept"),
    [
        ("It costs 4.5 gold, says Dr. Li. Buy it. Now", [], "It costs 4.5 gold, says Dr. Li."),
        ("Do these things:\n\n1. Eat well. Sleep. Go", [], "Do these things:\n\n1. Eat well."),
        ("Run this:\n```\nx = 'a. b'\n\ny\n```\nIt works. Yes", [], "Run this:\n```\nx = 'a. b'\n\ny\n```"),
        ("one two three four five", ["ee fo"], "one two thr"),
    ],
)
def test_a_reply_only_grows_and_ends_with_its_sentence_or_stop(tokenizer, written, stops, kept):
    draft = Draft([1], Sampling(), np.random.default_rng(), 99, 2, stops)
    for id_ in tokenizer.encode(written):
        if not draft.finish:
            draft.add(id_, tokenizer)
            assert kept.startswith(draft.text)
    assert (draft.text, draft.finish) == (kept, "stop")


def test_a_batch_holds_only_what_fits_side_by_side():
    long, roomy = (Draft([1] * read, Sampling(), None, room, room) for read, room in ((200, 10), (10, 200)))
    assert next_batch([long, long, roomy], 256) == [long, long]
    assert len(next_batch([Draft([1] * 2000, Sampling(), None, 2000, 9)] * 9, 8192)) == 5  # 20,000 tokens


def test_a_rewrite_is_cut_where_its_prompt_ends():
    seam = _Seam("the new phone".split())
    assert seam.after("This new Phone is a fine phone.") == " is a fine phone."
    assert "The new phones are fine." in seam and "It is very good, I think, that phone." in seam


def test_say_keeps_its_flags_and_keys(small, command, monkeypatch):
    monkeypatch.setattr(Fluent, "load", lambda: small)
    options = ("so", "--seed", 1, "--max-tokens", 12)
    done = command("say", *options, "-n", 2, "--requests", "-", "--plain", "--json", stdin='{}\n{"emoji": 2}\n')
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["request"] for line in lines] == [{}, {}, {"emoji": 2}, {"emoji": 2}]
    assert len({line["text"] for line in lines}) == 4 and done.stderr == ""
    assert all(Register(**line["levels"]) == measure(line["text"]).levels for line in lines)
    assert command("say", *options).stdout == f"so{lines[0]['text']}\n"


def test_a_text_takes_its_prompts_last_word_as_whole(small):
    texts = small.write_all([("I was walk", Register())] * 8, Sampling(max_tokens=2), seed=0)
    assert not any(text[:1].isalpha() for text in texts) and any(texts)


@pytest.mark.parametrize(("preset", "text"), [("neutral", " is meant to be fine"), ("casual", " just rang twice.")])
def test_a_text_in_mid_sentence_gets_no_capital_and_no_lead(small, preset, text):
    styled = small.restyled(text, PRESETS[preset], 0, plain=True, prompt="My phone")
    assert styled.startswith(text.rstrip(".")) and measure(styled).levels.abbrev == PRESETS[preset].abbrev


def test_a_terminal_sees_the_answer_while_it_waits_for_its_register(small, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    (chat := FluentChat(small, 0)).reply("I think that", Register(emoji=3), plain=True)
    shown = capsys.readouterr().err
    assert chat.messages[-1].text.split()[0] in shown and shown.endswith(" \r")


def test_a_chat_remembers_its_answers_as_they_were_before_rewriting(small):
    free, styled = FluentChat(small, 0), FluentChat(small, 0)
    for line in ("I think that", "and then we"):
        assert free.reply(line) != styled.reply(line, Register(emoji=3), plain=True)
    assert styled.messages == free.messages


def test_a_persona_keeps_its_facts_over_turns_with_no_torch():
    script = "import sys; from regdial.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    words = [sys.executable, "-c", script, "chat", "--system", SMITH, "--temperature", "0", "--formal", "1"]
    done = subprocess.run(words, input="Who are you?\nHow much is a sword?\n", capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert "Brom" in done.stdout and "45" in done.stdout.splitlines()[-1]


def test_a_reply_takes_the_persons_register_and_keeps_its_answer(command):
    done = command("chat", "--match", "--temperature", 0, stdin="yo whats the capital of japan 😭😭\n")
    assert "tokyo" in done.stdout.lower() and measure(done.stdout).levels.emoji >= 2, done
