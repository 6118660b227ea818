import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from regdial.errors import UserError
from regdial.files import content_digest, read_json
from regdial.runs import resuming
from regdial.runs.resuming import finished_parts
from regdial.tokens import mixture, shards
from regdial.tokens.encoding import column_encoder
from regdial.tokens.loader import NO_TARGET, Batch, Loader
from regdial.tokens.tokenizer import Tokenizer

TOKENIZER = tiny.tokenizer()


def texts_in(batch, tokenizer=TOKENIZER):
    whole = "".join(tokenizer.decode(window) for window in batch.inputs.tolist())
    return [piece.partition("<|/reg|>")[2] for piece in whole.split("<|endoftext|>") if "<|/reg|>" in piece]


@given(st.lists(st.integers(1, 70), min_size=1, max_size=200))
def test_packing_makes_every_token_a_target_once_and_after_its_own_predecessor(lengths):
    ids = iter(range(100, 10**6))
    documents = [[0, *(next(ids) for _ in range(length))] for length in lengths]
    batch = Batch.of(np.array(list(shards.pack(documents, 32, end=0, pad=1))), TOKENIZER)
    scored = batch.targets != NO_TARGET
    expected = Counter(pair for document in documents for pair in zip(document, [*document[1:], 0], strict=True))
    assert Counter(zip(batch.inputs[scored].tolist(), batch.targets[scored].tolist(), strict=True)) == expected


PIECES = [*" \n\t\r\x0b\x1c\x85\xa0\u180e\u2028\u200b\u3000'a1é!💀", "  ", "'s", "<|user|>", "<|slang_4|>", *tiny.WORDS]
MERGING = Tokenizer.train(["".join(random.Random(seed).choices(PIECES, k=300)) for seed in range(30)], 900)


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), max_size=20))
def test_encoding_by_words_gives_the_tokenizers_own_ids(texts):
    assert column_encoder(MERGING)(pl.Series(texts, dtype=pl.String)) == MERGING.encode_all(texts)


def test_a_tokenizer_that_merges_across_spaces_is_not_encoded_by_words():
    spec = json.loads(TOKENIZER.stored)
    spec["pre_tokenizer"]["use_regex"] = False
    spec["model"]["vocab"]["xĠ"], spec["model"]["merges"] = TOKENIZER.size, [["x", "Ġ"]]
    assert column_encoder(Tokenizer(json.dumps(spec)))(pl.Series(["x x"]))[0][0] == TOKENIZER.size


def test_no_prefix_token_is_a_target(tmp_path):
    batch = Loader(tiny.prepared_run(tmp_path) / "shards", TOKENIZER).take("ramp", 10)
    assert np.isin(batch.inputs, range(4, 24)).any()
    assert not np.isin(batch.targets, range(1, 24)).any()


def test_held_out_text_reaches_validation_and_never_training(tmp_path):
    frame = tiny.documents().with_columns(text=pl.format("d{}", pl.int_range(pl.len())))
    loader = Loader(tiny.prepared_run(tmp_path, frame) / "shards", TOKENIZER)
    trained = {text for stage, n in loader.windows.items() for text in texts_in(loader.take(stage, n))}
    validated = [text for stage in loader.windows for text in texts_in(loader.validation(stage, 99))]
    assert trained == set(frame.filter(~pl.col("held_out"))["text"])
    assert sorted(validated) == sorted(frame.filter("held_out")["text"])


def test_a_rare_level_is_repeated_and_reaches_every_stage(tmp_path):
    frame = tiny.documents(400).with_columns(slang=pl.int_range(pl.len()).eq(1).cast(int) * 4)
    stages = read_json(tiny.prepared_run(tmp_path, frame, max_repeats=6) / "shards/manifest.json")["stages"]
    assert [stage["counts"]["slang_4"] for stage in stages.values()] == [2, 2, 2]


def test_some_prefixes_omit_some_or_all_levels():
    shown = mixture.draw_visible_dials(20_000, np.random.RandomState(0)).sum(axis=1)
    assert [(shown == 0).mean(), (shown == 5).mean()] == pytest.approx([0.084, 0.804], abs=0.01)


@pytest.fixture
def many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TOKENS", 300)
    return tiny.prepared_run(tmp_path, tiny.documents(400)) / "shards"


def test_resuming_at_any_cursor_serves_the_batches_of_a_straight_run(many_files):
    straight = Loader(many_files, TOKENIZER)
    while straight.cursor["ramp"] < 2.5 * straight.windows["ramp"]:  # twice past the data's end
        resumed = Loader(many_files, TOKENIZER)
        resumed.cursor = dict(straight.cursor)
        np.testing.assert_array_equal(resumed.take("ramp", 7).inputs, straight.take("ramp", 7).inputs)


def test_each_epoch_is_the_same_windows_in_a_new_order(many_files):
    loader = Loader(many_files, TOKENIZER)
    first, second = (loader.take("ramp", loader.windows["ramp"]).inputs.tolist() for _ in range(2))
    stored = np.concatenate([np.fromfile(path, "<u2") for path in many_files.glob("ramp_*")]).reshape(-1, 33)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(stored[:, :-1].tolist())


def test_only_the_shard_in_use_and_the_next_are_fetched(many_files):
    fetched = []
    Loader(many_files, TOKENIZER, fetched.append).take("ramp", 1)
    assert 1 <= len(fetched) <= 2 < len(list(many_files.glob("ramp_*")))


def test_a_damaged_shard_is_named(tmp_path):
    folder = tiny.prepared_run(tmp_path) / "shards"
    (folder / "ramp_0000.bin").write_bytes((folder / "ramp_0000.bin").read_bytes()[::-1])
    with pytest.raises(UserError, match="ramp_0000.bin is missing or damaged"):
        Loader(folder, TOKENIZER).take("ramp", 1)


def test_a_vocabulary_past_16_bits_gets_shards_of_32(tmp_path):
    run, frame = tiny.prepared_run(tmp_path), tiny.documents()
    spec = json.loads((run / "tokenizer.json").read_bytes())
    vocabulary = spec["model"]["vocab"]
    vocabulary |= {f"filler{number}": number for number in range(len(vocabulary), 70_000)}
    vocabulary["e"], vocabulary["filler69999"] = 69_999, vocabulary["e"]
    wide = Tokenizer(json.dumps(spec | {"model": spec["model"] | {"merges": []}}))
    repeats = mixture.level_repeats(mixture.level_support(frame.lazy()), 1)
    settings, held_out = replace(run.settings, context=128), frame.filter("held_out")
    manifest = shards.write_shards([run / "part.parquet"], held_out, repeats, wide, settings, run / "wide", {})
    loader = Loader(run / "wide", wide)
    batches = [loader.take(stage, count) for stage, count in loader.windows.items()]
    assert manifest["id_bits"] == 32 and batches[0].inputs.max() == 69_999
    trained = [text for batch in batches for text in texts_in(batch, wide)]
    assert sorted(trained) == sorted(frame.filter(~pl.col("held_out"))["text"])
    assert "id_bits" not in read_json(run / "shards/manifest.json")


def test_a_corpus_too_small_for_three_stages_is_refused(tmp_path):
    with pytest.raises(UserError, match="too small"):
        tiny.prepared_run(tmp_path, tiny.documents(3))
    assert not list(tmp_path.glob("*shards*"))


def test_lots_resume_on_another_machine_to_the_same_shards_and_each_mixes_the_whole_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TOKENS", 30)
    frame = tiny.documents(600).with_columns(text=pl.format("d{}", pl.int_range(pl.len())))
    parts, trained = [tmp_path / f"{number}.parquet" for number in range(12)], frame.filter(~pl.col("held_out"))
    for part, rows in zip(parts, frame.iter_slices(50), strict=True):
        rows.write_parquet(part)
    settings, repeats = tiny.prepared_run(tmp_path / "run").settings, {dial: [1] * 5 for dial in TOKENIZER.levels}
    copies, mark_finished, packed = frame[:5].with_columns(text=pl.lit("copy")), resuming.mark_finished, []

    def write(machine, seed=0):
        changed, folder = replace(settings, seed=seed), tmp_path / machine / "shards"
        return shards.write_shards(parts, frame.filter("held_out"), repeats, TOKENIZER, changed, folder, {}, copies)

    def killed_after_the_first_lot(*args, **facts):
        mark_finished(*args, **facts)
        raise KeyboardInterrupt

    def noting_the_first_lot(folder, *args, **facts):
        packed.extend(folder.glob("validation_ramp.bin"))  # which only that lot has
        mark_finished(folder, *args, **facts)

    straight = write("straight")
    loader = Loader(tmp_path / "straight/shards", TOKENIZER)
    served = [text for stage, count in loader.windows.items() for text in texts_in(loader.take(stage, count))]
    assert sorted(served) == sorted([*trained["text"], *copies["text"]])
    one_file = np.fromfile(tmp_path / "straight/shards/ramp_0000.bin", "<u2").reshape(-1, 33)
    numbers = [int(text[1:]) for text in texts_in(Batch.of(one_file, TOKENIZER)) if text != "copy"]
    assert min(numbers) < 200 and max(numbers) > 400

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resuming, "mark_finished", killed_after_the_first_lot)
        write("first")
    (lot,) = finished_parts(tmp_path / "first")
    for machine in ("second", "reseeded", "damaged"):
        shutil.copytree(lot, tmp_path / machine / ".shards-work" / lot.name)
    (tmp_path / "damaged/.shards-work" / lot.name / "ramp_0000.bin").write_bytes(b"cut")
    monkeypatch.setattr(resuming, "mark_finished", noting_the_first_lot)
    assert write("second") == straight and not packed
    assert write("damaged") == straight != write("reseeded", seed=1) and len(packed) == 2
    assert content_digest(tmp_path / "second/shards") == content_digest(tmp_path / "straight/shards")
