"""Talking with the shipped GRU, and scoring under it."""

import json
from collections import Counter
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from regdial import Register, load_dialogue
from regdial.corpus.conversations import SAMPLE
from regdial.corpus.packaged_data import word_lists
from regdial.errors import UserError
from regdial.gru.alphabet import EOS, SYMBOLS, encode, ids_of
from regdial.gru.blanks import has_blank
from regdial.gru.folder import GruShape, first_weights, load_gru
from regdial.gru.model import Gru
from regdial.gru.replies import write_turns
from regdial.gru.saved_talks import read_talk
from regdial.gru.talk import Talker
from regdial.llama.finding import find_gru
from regdial.reading import transcripts
from regdial.reading.records import Turn

TALKS = list(transcripts.read(SAMPLE, Counter()))[:5]


@pytest.fixture(scope="module")
def talker():
    return load_dialogue()


def test_a_numpy_integer_is_the_same_seed(talker):
    for seed in (3, -3):
        assert talker.conversation(np.int64(seed)).reply("A") == talker.conversation(seed).reply("A")
        assert talker.reply_all([[]], "A", np.int64(seed)) == talker.reply_all([[]], "A", seed)


def test_a_seed_that_is_no_whole_number_is_refused(talker):
    with pytest.raises(UserError, match="seed=1.5"):
        talker.conversation(1.5)


def test_the_score_of_a_batch_is_that_of_each_conversation_read_whole(command):
    model, nats, hits = Gru(*load_gru(find_gru("dialogue"))), [], []
    for ids in (torch.tensor(encode(talk), dtype=torch.long) for talk in TALKS):
        logits = model(ids[:-1, None], torch.zeros(3, 1, model.shape.width))[0][:, 0]
        nats += F.cross_entropy(logits, ids[1:], reduction="none").tolist()
        hits += (logits.topk(5).indices == ids[1:, None]).tolist()
    lines = "\n".join(json.dumps({"turns": [turn._asdict() for turn in talk]}) for talk in TALKS)
    scores = json.loads(command("score", "-", "--model", "dialogue", "--json", stdin=lines).stdout)
    expected = {"bits_per_char": np.mean(nats) / np.log(2), "top1": np.mean(hits, 0)[0], "top5": np.mean(hits, 0).sum()}
    assert scores == pytest.approx(expected, abs=1e-5) and scores["bits_per_char"] < 3


def test_a_batch_replies_as_each_conversation_would_alone(talker):
    alone = []
    for turns in TALKS:
        talk = talker.conversation()
        for turn in turns:
            talk.hear(*turn)
        alone.append(talk.reply("new", temperature=0, max_chars=30))
    assert talker.reply_all(TALKS, "new", temperature=0, max_chars=30) == alone and all(alone)


def test_a_saved_conversation_goes_on_alike_and_never_grows(talker, tmp_path):
    talk, later, sizes = talker.conversation(seed=1), talker.conversation(), []
    for speaker in "abab":
        talk.reply(speaker)
        talk.save(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
    later.restore(tmp_path / "state")
    assert [later.reply(one) for one in "ab"] == [talk.reply(one) for one in "ab"] and max(sizes) - sizes[0] < 40
    with pytest.raises(UserError, match="another model"):
        Talker.of(talker.shape, first_weights(talker.shape, 0)).conversation().restore(tmp_path / "state")
    with pytest.raises(UserError, match="not a saved conversation"):
        later.restore(SAMPLE)


def test_saving_overwrites_nothing_but_a_saved_conversation(talker, tmp_path):
    (tmp_path / "notes.txt").write_text("mine", encoding="utf-8")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UserError, match="left as it is"):
            talker.conversation().save(path)
    assert (tmp_path / "notes.txt").read_text(encoding="utf-8") == "mine"


def test_chat_with_a_state_file_equals_one_unbroken_chat(command, tmp_path):
    def chat(typed, *options):
        return command("chat", "--seed", 3, *options, stdin=typed).stdout

    parts = [
        chat(typed, "--state", tmp_path / "state") for typed in ("Hi there 👋\n", "\nDo you cook?\n/quit\nunread\n")
    ]
    assert "".join(parts) == chat("Hi there 👋\n\nDo you cook?\n", "--model", "dialogue")
    assert "".join(parts).count("\n") == 3


class Reciter:
    """Lanes that answer each opening with the next of `lines`. The state counts the symbols read."""

    def __init__(self, lines, count):
        self.lines, self.state = lines, np.zeros((1, count, 1))

    def get_state(self):
        return self.state.copy()

    def set_state(self, state):
        self.state = state.copy()

    def read(self, ids):
        self.state += ids.shape[1]
        if ids.shape[1] > 1:
            self.left = [iter(ids_of(next(self.lines))) for _ in ids]
        following = np.eye(len(SYMBOLS))[[next(line, EOS) for line in self.left]]
        return 99 * following[:, None].repeat(ids.shape[1], 1)


def state_of(talk, folder):
    talk.save(folder / "talk")
    return read_talk(folder / "talk").state


def reciting(*lines):
    return Talker(GruShape(1, 1), partial(Reciter, cycle(lines)))


def test_a_reply_with_a_blank_or_an_unsafe_word_is_drawn_again_and_forgotten(tmp_path):
    slur, swearing = (f"you {word_lists('safety')[kind][0].strip('*')}" for kind in ("slur", "profanity"))
    lines = "I am [name].", slur, swearing, "Hello."
    assert reciting(*lines).conversation(safety=False).reply("a") == slur
    assert reciting(*lines).conversation().reply("a", temperature=0) == swearing
    talk = reciting(*lines).conversation(profanity=False)
    assert talk.reply("a") == "Hello." and state_of(talk, tmp_path).item() == len("Hello.") + 2
    assert reciting(*lines).reply_all([[], [], []], "a") == ["Hello.", swearing, swearing]
    assert reciting(slur).conversation().reply("a") == reciting("<unk>").reply_all([[]], "a", safety=False)[0] == "..."


def test_a_megabyte_turn_is_refused_and_leaves_the_conversation_as_it_was(talker):
    talk = talker.conversation(0)
    with pytest.raises(UserError, match="1,000,000 characters"):
        talk.hear("a", "x" * 10**6)
    assert talk.reply("b") == talker.conversation(0).reply("b")
    assert talker.score([[Turn("only", "one speaker, привет")]])["bits_per_char"] > 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("score -", "no turn to score"),
        ("score - --model reference", "not a dialogue GRU"),
        ("say --model dialogue", "is the dialogue GRU"),
        ("chat --model dialogue --emoji 2", "has no dial"),
        ("chat --model reference", "has not learned to reply"),
        ("run --profile dialogue-smoke --only 04 --data empty.txt", "holds no conversation"),
        ("run --profile dialogue-smoke --only 07", "no part in a dialogue run"),
    ],
)
def test_a_mistake_gets_one_line(command, tmp_path, words, said):
    (tmp_path / "empty.txt").touch()
    done = command(*words.split(), stdin="", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and said in done.stderr, done.stderr


def test_the_released_model_is_kept_from_saying_its_blanks(talker):
    released, asked = talker.released(), [[Turn("a", "Hi, what's your name?")]] * 12
    opening = encode([*asked[0], Turn("b", "My name is")])[:-1].tolist()
    assert any(map(has_blank, write_turns(released.lanes(12), [opening] * 12, np.random.default_rng(0), 0.7, 12)))
    assert not any("[" in text for one in (released, talker) for text in one.reply_all(asked, "b", 0, max_chars=30))
    with pytest.raises(UserError, match="has no dials"):
        released.conversation().set_register("guard", "formal")


def test_the_shipped_model_knows_who_speaks_next(talker):
    two = [encode(map(Turn, cycle("ab"), (turn.text for turn in turns))) for turns in TALKS]
    total = talker.score_each(two).total()
    assert total.speaker_changes > 15 and total.right_speakers / total.speaker_changes >= 0.98


def test_steering_brings_the_shipped_models_replies_nearer_to_a_level(talker):
    asked, means = [[Turn("a", "Do you like music?")]] * 12, {}
    for level, plain in ((0, True), (3, True), (3, False)):
        texts = talker.reply_all(asked, "b", 0, max_chars=60, register=Register(slang=level), plain=plain)
        means[level, plain] = talker.annotator.annotate(texts)["slang"].mean()
    assert means[0, True] < means[3, True] < means[3, False] - 0.5


def test_a_steered_reply_leaves_the_state_of_the_candidate_that_was_kept(talker, tmp_path):
    talk, alone = talker.conversation(0), talker.lanes(1)
    text = talk.reply("a", max_chars=40, register=Register(slang=3))
    alone.read(encode([Turn("a", text)], [Register(slang=3)])[None, :-1])
    np.testing.assert_allclose(state_of(talk, tmp_path), alone.get_state(), atol=1e-4)  # a batch rounds otherwise


def test_each_speaker_keeps_a_register_across_a_save(talker, tmp_path):
    talk, later = talker.conversation(0), talker.conversation()
    talk.set_register("guard", "formal")
    talk.set_register("urchin", "online")
    talk.save(tmp_path / "state")
    later.restore(tmp_path / "state")
    guard, urchin = (talker.annotator.measure(later.reply(name)).levels for name in ("guard", "urchin"))
    assert guard.formal > urchin.formal and urchin.slang > guard.slang
    for register, said in (("posh", "not a register"), (3, "not a register"), (Register(emoji=1), "no dial emoji")):
        with pytest.raises(UserError, match=said):
            talk.set_register("guard", register)


def test_chat_takes_a_dial_from_an_option_or_a_command(command):
    chat = "chat", "--model", "dialogue", "--seed", 0
    slangy = command(*chat, "--slang", 3, stdin="Hi!\n").stdout
    assert slangy == command(*chat, stdin="/slang 3\n/reset\nHi!\n").stdout != command(*chat, stdin="Hi!\n").stdout
