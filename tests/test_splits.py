from collections import Counter

import pytest
from conftest import PATHS, parse, write_corpus
from hypothesis import given, settings
from hypothesis import strategies as st

from data import Example
from support import named_data
from support.dataset import few_shots, load_dataset
from support.spelling import folded
from support.splits import hold_out
from taxonomy import with_ancestors


def plain(count, copies=1):
    return [Example(f"text {i}", ((str(i % 5),),)) for i in range(count)] * copies


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 60), st.booleans(), st.integers(0, 20)), max_size=80))
def test_splits(rows):
    examples = [Example(f"plain {i}", (("common",),)) for i in range(24)]
    examples += [
        Example(f"{'T' if upper else 't'}ext {i}", (("a", str(label)),)) for i, upper, label in rows
    ]
    splits = hold_out(examples, ["dev", "test"])
    assert sorted(sum(splits.values(), [])) == sorted(examples)
    assert {k: sorted(v) for k, v in hold_out(examples[::-1], ["dev", "test"]).items()} == {
        k: sorted(v) for k, v in splits.items()
    }
    assert sum(len({folded(e.text) for e in part}) for part in splits.values()) == len(
        {folded(e.text) for e in examples}
    )
    assert with_ancestors(e.paths[0] for e in splits["train"]) == with_ancestors(
        e.paths[0] for e in examples
    )


def test_one_file_is_split_about_80_10_10_whatever_the_seed(corpus):
    a, b = (named_data.load(parse(["--data", corpus, "--seed", seed])).splits for seed in "01")
    assert a == b
    sizes = map(len, hold_out(plain(5000), ["dev", "test"]).values())
    assert list(sizes) == pytest.approx([4000, 500, 500], abs=50)


def test_new_rows_move_no_old_row():
    old, new = (hold_out(plain(count), ["dev", "test"]) for count in (300, 340))
    assert all(set(old[name]) <= set(new[name]) for name in old)


def test_a_text_with_many_copies_stays_in_training():
    examples = plain(500)
    for name in ("dev", "test"):
        held_out = hold_out(examples, ["dev", "test"])[name][0]
        assert held_out in hold_out([*examples, held_out], ["dev", "test"])[name]
        assert held_out in hold_out(examples + [held_out] * 9, ["dev", "test"])["train"]


def test_a_tiny_file_and_one_that_repeats_every_row_are_split_too():
    assert all(hold_out([Example(text, (("a",),)) for text in "xyz"], ["dev", "test"]).values())
    once, often = (hold_out(plain(200, copies), ["dev", "test"]) for copies in (1, 6))
    assert set(once["test"]) == set(often["test"])


def with_shots(data, shots, seed=0):
    return load_dataset(parse(["--data", data, "--shots", shots, "--seed", seed])).splits


def texts_a_path(examples):
    return Counter(path for example in examples for path in example.paths)


def test_shots_are_drawn_by_the_seed_from_within_each_split(tmp_path):
    data = write_corpus(tmp_path / "x.jsonl", 600)
    whole = load_dataset(parse(["--data", data])).splits
    few = with_shots(data, 2)
    for name in ("train", "dev"):
        assert texts_a_path(few[name]) == dict.fromkeys(PATHS, 2)
        assert set(few[name]) < set(whole[name])
    assert few["test"] == whole["test"]

    assert with_shots(data, 2) == few and with_shots(data, 2, seed=1)["train"] != few["train"]
    assert set(few["train"]) < set(with_shots(data, 3)["train"])


def test_shots_with_several_paths_short_paths_repeats_and_no_label():
    cat, dog, animal = ("animal", "cat"), ("animal", "dog"), ("animal",)
    examples = [Example(f"cat {i}", (cat,)) for i in range(9)]
    examples += [Example(f"none {i}", ()) for i in range(9)]
    examples += [Example("both", (cat, dog)), *[Example("some animal", (animal,))] * 3]
    for seed in range(10):
        taken = few_shots(examples, 2, seed)
        counts = texts_a_path(taken)
        assert counts[cat] in (2, 3) and counts[dog] == counts[animal] == 1
        assert sum(not example.paths for example in taken) == 2
