"""Corpora as the field's repositories lay them out."""

import pytest
import torch
from conftest import parse
from test_bert import Trap
from test_reading import lines

from support import named_data
from support.cli import InputError
from support.dataset import load_dataset

TAXONOMY = "Root\tTop/News\tC15\nTop/News\tTop/News/U.S.\tTop/News/Unused\nC15\tC151\n"
PETS = "Cats\tToys\nDogs\tLeads\n"


def field_folder(tmp_path, taxonomy=TAXONOMY, label="C15"):
    folder = tmp_path / "rcv1"
    folder.mkdir()
    (folder / "rcv1.taxonomy").write_text(taxonomy)
    rows = ({"token": f"text {i}", "label": [0, 1, 2, 4]} for i in range(20))
    (folder / "rcv1_train.json").write_text(lines(*rows))
    row = {"doc_token": ["two", "words"], "doc_label": ["Top/News", label]}
    (folder / "rcv1_test.json").write_text(lines(row))
    return ["--data", "rcv1", "--data-dir", tmp_path]


def test_the_fields_format(tmp_path):
    (tmp_path / "names.tsv").write_text("C15\tprofit, loss\n")
    dataset = load_dataset(
        parse([*field_folder(tmp_path), "--label-names", tmp_path / "names.tsv"])
    )
    assert dataset.splits["test"] == [("two words", (("C15",), ("Top/News",)))]
    assert dataset.splits["dev"][0].paths == (("C15", "C151"), ("Top/News", "Top/News/U.S."))
    assert dataset.tree.names == ["profit, loss", "C151", "Top/News", "U.S.", "Unused"]


@pytest.mark.parametrize(
    "more, label, message",
    [
        ("X\tY\nY\tX\n", "C15", "'[XY]' is in a cycle"),
        ("C151\tRoot\n", "C15", "is in a cycle"),
        ("C15\tTop/News/U.S.\n", "C15", "'Top/News/U.S.' has two parents.*whole paths"),
        ("X\tY\n", "C15", "'X' has no parent"),
        ("", "C99", "row 1: the label 'C99' is not in the taxonomy"),
        ("", 5, "the label 5 is not in the taxonomy"),
        ("C15\t1\n", 1, "both a label's name and another's number"),
        ("", -1, "the label -1 is not in the taxonomy"),
    ],
)
def test_bad_taxonomies(more, label, message, tmp_path):
    with pytest.raises(InputError, match=message):
        named_data.load(parse(field_folder(tmp_path, TAXONOMY + more, label)))


def read_folder(folder, labels, others, splits="pets_{}.json", flags=()):
    """Each split has these rows. Returns their paths, each as one string."""
    for name, content in others.items():
        (folder / name).write_text(content)
    for split in ("train", "val", "test"):
        rows = ({"token": f"{split} {i}", "label": own} for i, own in enumerate(labels))
        (folder / splits.format(split)).write_text(lines(*rows))
    examples = named_data.load(parse(["--data", folder, *flags])).splits["dev"]
    return [" | ".join(path[0] + " > " + path[-1] for path in paths) for _, paths in examples]


@pytest.mark.parametrize(
    "others, splits",
    [
        ({"pets.taxonomy": "Root\tCats\tDogs\n" + PETS}, "pets_{}.json"),
        ({"pets.taxonomy": "ROOT\tCats\tDogs\n" + PETS}, "{}.jsonl"),
        ({"pets.taxnomy": PETS}, "pets_{}.json"),
        ({"x.taxonomy": PETS}, "{}-rows.json"),
        ({"x.taxonomy": PETS, "train_old.csv": "?", "test_answers.csv": "?"}, "{}.json"),
        ({"pets.taxonomy": PETS, "a.taxonomy": "Root\tX", "ids_train.json": "1"}, "pets_{}.json"),
    ],
)
def test_layouts(others, splits, tmp_path):
    got = read_folder(tmp_path, [["Toys"], ["Dogs", "Leads"]], others, splits)
    assert got == ["Cats > Toys", "Dogs > Leads"]


def test_a_taxonomy_without_tabs(tmp_path):
    with pytest.raises(InputError, match="x.taxonomy .*tab-separated"):
        read_folder(tmp_path, [["Toys"]], {"x.taxonomy": PETS.replace("\t", " ")})


def test_two_sets_of_splits_with_nothing_to_choose_by(tmp_path):
    with pytest.raises(InputError, match="two (train|dev|test) files"):
        read_folder(tmp_path, [["Toys"]], {"x.taxonomy": PETS, "ids_train.json": "1"})


def test_a_double_dash_or_a_line_break_can_be_a_mark(tmp_path):
    assert read_folder(tmp_path, ["A\nB"], {}, flags=["--label-separator", r"\n"]) == [
        "A > A | B > B"
    ]
    assert read_folder(tmp_path, [["A--B"]], {}, flags=["--path-separator=--"]) == ["A > B"]


TRAVEL = {"x.taxonomy": "Root\tT/News\tT/Trips\nT/News\tT/News/Peru\nT/Trips\tT/Trips/Peru\n"}
FIRST_SEEN = [[0, 1], [0, 1, 2, 3]]  # Trips, its Peru, News, its Peru


def test_numbers_follow_the_key_file_even_where_names_recur(tmp_path):
    torch.save({0: "Trips", 1: "Peru", 2: "News", 3: "Peru"}, tmp_path / "value_dict.pt")
    trips, both = read_folder(tmp_path, FIRST_SEEN, TRAVEL)
    assert trips == "T/Trips > T/Trips/Peru" and both == f"T/News > T/News/Peru | {trips}"
    assert read_folder(tmp_path, FIRST_SEEN[1:], TRAVEL) == [both]


def test_a_child_may_have_its_parents_last_name(tmp_path):
    torch.save({0: "Art", 1: "Art"}, tmp_path / "value_dict.pt")
    got = read_folder(tmp_path, [[1, 0], [1]], {"x.taxonomy": "T/Art\tT/Art/Art\n"})
    assert got == ["T/Art > T/Art/Art", "T/Art > T/Art"]


@pytest.mark.parametrize(
    "rows, key, message",
    [
        ([[0, 1], [0, 3]], None, "row 2: .*without its parent.*value_dict.pt"),
        ([[0, 1, 0, 1]], None, "yes/no flags"),
        ([[0, 1]], {0: "Trips", 1: "Chile"}, "fits 0 labels"),
        ([[0, 1]], {0: "Trips"}, "no number 1"),
        ([[0, 1, 2], [0, 2]], {0: "Trips", 1: "Peru", 2: "News"}, "fits 2 labels"),
    ],
)
def test_numbers_that_cannot_be_trusted(rows, key, message, tmp_path):
    if key:
        torch.save(key, tmp_path / "value_dict.pt")
    with pytest.raises(InputError, match=message):
        read_folder(tmp_path, rows, TRAVEL)


def test_numbers_of_leaves_alone_follow_the_taxonomys_order(tmp_path):
    assert read_folder(tmp_path, [[2], [2, 3]], TRAVEL)[0] == "T/News > T/News/Peru"


def test_a_key_file_runs_no_code(tmp_path):
    torch.save(Trap(tmp_path / "ran"), tmp_path / "value_dict.pt")
    with pytest.raises(InputError, match="value_dict.pt is damaged, or holds more"):
        read_folder(tmp_path, FIRST_SEEN, TRAVEL)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("mark, code", [(".", "1.2"), ("/", "1 / 2"), ("/", "1 > 2")])
def test_the_words_of_a_whole_path_win(mark, code, tmp_path):
    rows = "".join(f"t{i},{i % 2 + 1}{mark}2\n" for i in range(30))
    (tmp_path / "x.csv").write_text("text,labels\n" + rows)
    (tmp_path / "names.csv").write_text(f"1,cats\n2,dogs\n{code},toys\n")
    argv = ["--data", tmp_path / "x.csv", "--label-names", tmp_path / "names.csv"]
    tree = load_dataset(parse([*argv, "--path-separator", mark])).tree
    assert tree.names[:3] == ["cats", "toys", "dogs"]
