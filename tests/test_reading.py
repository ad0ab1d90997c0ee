import csv
import json

import openpyxl
import pytest
from conftest import parse
from hypothesis import given, settings
from hypothesis import strategies as st

from data import Example
from support import named_data
from support.cli import InputError
from support.label_names import label_names
from support.own_data import LABEL_COLUMNS, TEXT_COLUMNS, merge_spellings, read_examples
from support.spelling import folded
from support.splits import hold_out
from support.tables import Table
from taxonomy import with_ancestors

CLEAN = 'text,a,b\n"Hello, café",Café,01\nsecond,None,\nthird,NA,HIV/AIDS > x | y\n'
WANTED = [
    ("Hello, café", (("Café", "01"),)),
    ("second", (("None",),)),
    ("third", (("NA", "HIV/AIDS > x | y"),)),
]


def read(
    folder, content, name="x.csv", labels=("a", "b"), text=None, encoding="utf-8", separator=">"
):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    wanted = {
        "--text": [text] if text else TEXT_COLUMNS,
        "--labels": [labels] if labels else LABEL_COLUMNS,
    }
    return read_examples(Table(folder / name, encoding, wanted), separator, {})


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace('"Hello; café"', "Hello, café"),
        CLEAN.replace(",", "\t").replace('"Hello\t café"', "Hello, café"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("text,a,b", " Text , A,B "),
        CLEAN.replace("Café,01", " Cafe\u0301\u00a0,01\u200b"),
        CLEAN.replace("\n", ",extra,\n"),
        CLEAN.replace("None,", "None"),
        "Export of May\n\n" + CLEAN,
        "sep=,\n" + CLEAN + "text,a,b",
    ],
)
def test_as_people_save_it(content, tmp_path):
    assert read(tmp_path, content) == WANTED


def test_a_data_row_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "x.csv").write_text("id,kind\n1,text\n2,image\n")
    with pytest.raises(InputError, match="no column text.*'id', 'kind'"):
        Table(tmp_path / "x.csv", "utf-8", {"--text": TEXT_COLUMNS})


def test_nan_is_a_missing_level(tmp_path):
    assert read(tmp_path, lines({"text": "x", "a": "A", "b": float("nan")}), "x.jsonl") == [
        ("x", (("A",),))
    ]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["A title"],
        [],
        ["Text", "a", "b"],
        ["Hello, café", "Café", 1],
        ["second", "None"],
        [],
        ["third", "NA", "HIV/AIDS > x | y"],
    ]:
        book.active.append(row)
    book.active["C4"].number_format = "00"
    book.active = book.create_sheet()
    book.save(tmp_path / "x.xlsx")
    assert read(tmp_path, None, "x.xlsx") == WANTED


def test_merged_cells_stand_in_every_row_that_they_span(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["A title"],
        ["text", "a", "b"],
        ["one", "A", "B"],
        ["two"],
        ["three", None, "C"],
        ["four", "D"],
    ]:
        book.active.append(row)
    for cells in ("A1:C1", "B3:B5", "C3:C4", "B6:C6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "x.xlsx")
    assert read(tmp_path, None, "x.xlsx") == read(
        tmp_path, "text,a,b\none,A,B\ntwo,A,B\nthree,A,C\nfour,D,\n"
    )


def test_paths_encodings_and_several_text_columns(tmp_path):
    content = "title,body,labels\né,b,A / B | A | C\n".encode("cp1252")
    got = read(
        tmp_path, content, labels=None, text=["Title", "Body"], encoding="cp1252", separator="/"
    )
    assert got == [("é b", (("A", "B"), ("C",)))]


def test_rows_left_out_are_counted_and_only_an_empty_list_is_no_label(tmp_path, capsys):
    rows = [
        {"text": "a", "labels": []},
        {"text": "b", "labels": None},
        {"text": "c"},
        {"text": " ", "labels": "A"},
    ]
    got = read(tmp_path, lines(*rows, {"text": 0, "labels": [["A", 1]]}), "x.jsonl", None)
    assert got == [("a", ()), ("0", (("A", "1"),))]
    said = capsys.readouterr().err
    assert "2 rows without labels (row 2, 3)" in said and "1 row without text (row 4)" in said


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("x.csv", "text,a,b\nok,A,B\ngap,,B\n", "row 3: level 1 is empty"),
        ("x.csv", "text,a,b\nok,A,B\nlooked up,A,#N/A\n", "row 3: #N/A is a formula that failed"),
        ("x.csv", 'text,a,b\nok,A,B\n"open,A,B\nnext,A,B\n', "row 3: an unclosed quote"),
        ("x.csv", 'text,a,b\n"open,A,B\n"next, one",A,B\n', "row 2: an unclosed quote"),
        ("x.csv", 'text,a,b\n"open,A,B\nnail 5",A,B\n', "row 2: an unclosed quote"),
        ("x.csv", "Export,\ntext,a,c\nx,A,B\n", "no column a . b.*'text', 'a', 'c'"),
        ("x.csv", "text,a,b\none, two,A,\n", "row 2: 4 fields"),
        ("x.csv", "text,a,b\nok,A,B\ncafé,A,B\n".encode("cp1252"), "row 3: .*--encoding"),
        ("x.csv", CLEAN.encode("utf-16"), "row 1: .*--encoding"),
        ("x.csv", "title,a,b\nx,A,B\n", "no column text.*--text.*'title'"),
        ("x.csv", "text,a,b,A\nx,A,B,C\n", "two columns are named"),
        ("x.csv", "", "no rows"),
        ("x.csv", "text,a,b\n", "no row with both"),
        pytest.param("x.csv", "text,a,b\n" + "é" * 6 * 2**20 + ",A,B", "row 2: .*10 MB", id="long"),
        ("x.xlsx", "text,a,b\n", "not a whole .xlsx"),
        ("x.xls", "text,a,b\n", "save it as"),
        ("x.jsonl", '{"text": "a", "a": "A", "b": "B"}\n{"text": ', "row 2: not JSON"),
        ("x.json", '[{"text": "a"}]', "row 1: not an object"),
        ("x.jsonl", '{"text": "\\ud83d", "a": "A", "b": "B"}', "row 1: .*surrogate"),
    ],
)
def test_broken_files_get_one_line(name, content, message, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{message}") as error:
        read(tmp_path, content, name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "labels, message",
    [
        (["A", "B"], "one path or several"),
        ([["x"] * 33], "limit of 32"),
        ([[["A"]]], "not a name"),
        ("[['A']]", "list written as text"),
    ],
)
def test_odd_label_lists(labels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, lines({"text": "a", "labels": labels}), "x.jsonl", None)


def test_spellings_merge_among_siblings_only(capsys):
    paths = [("Cats", "Food"), ("Cats", "Food"), ("cats", "FOOD"), ("Dogs", "food")]
    merged = merge_spellings({"train": [Example("x", (path,)) for path in paths]}, [])["train"]
    assert [example.paths[0] for example in merged] == [("Cats", "Food")] * 3 + [("Dogs", "food")]
    assert "'cats' as 'Cats'" in capsys.readouterr().err
    assert merge_spellings({"train": [Example("x", (("Men’s",),))]}, [("Men's",)])["train"][
        0
    ].paths == (("Men's",),)
    with pytest.raises(InputError, match="limit of 10,000"):
        merge_spellings({"train": [Example("x", ((str(i),),)) for i in range(10_001)]}, [])


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "é", " ", ", ", "; ", "\t ", '"', "\n", "="]))
        .map("".join)
        .map(lambda text: f"x{text}x"),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv(tmp_path_factory, texts, delimiter):
    folder = tmp_path_factory.mktemp("csv")
    with (folder / "x.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["text", "a", "b"], *([text, "A", "B"] for text in texts)]
        )
    assert [example.text for example in read(folder, None)] == texts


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


def test_one_file_is_split_80_10_10_whatever_the_seed(corpus):
    a, b = (named_data.load(parse(["--data", str(corpus), "--seed", seed])).splits for seed in "01")
    assert a == b and [len(a[name]) for name in ("train", "dev", "test")] == pytest.approx(
        [192, 24, 24], abs=2
    )


TAXONOMY = "Root\tTop/News\tC15\nTop/News\tTop/News/U.S.\tTop/News/Unused\nC15\tC151\n"


def field_folder(tmp_path, taxonomy=TAXONOMY, label="C15"):
    (folder := tmp_path / "rcv1").mkdir()
    (folder / "rcv1.taxonomy").write_text(taxonomy)
    (folder / "rcv1_train.json").write_text(
        lines(*({"token": f"text {i}", "label": [0, 2, 4]} for i in range(20)))
    )
    (folder / "rcv1_test.json").write_text(
        lines({"doc_token": ["two", "words"], "doc_label": ["Top/News", label]})
    )
    return parse(["--data", "rcv1", "--data-dir", str(tmp_path)])


def test_the_fields_format(tmp_path):
    splits, listed = named_data.load(field_folder(tmp_path))
    assert splits["test"] == [("two words", (("C15",), ("Top/News",)))]
    assert splits["dev"][0].paths == (("C15", "C151"), ("Top/News", "Top/News/U.S."))
    assert (len(splits["train"]), len(splits["dev"])) == (18, 2)
    (tmp_path / "names.tsv").write_text("C15\tprofit, loss\n")
    assert label_names(listed, str(tmp_path / "names.tsv"), "utf-8") == [
        "profit, loss",
        "C151",
        "Top/News",
        "U.S.",
        "Unused",
    ]


@pytest.mark.parametrize(
    "more, label, message",
    [
        ("X\tY\nY\tX\n", "C15", "'[XY]' is in a cycle"),
        ("C15\tTop/News/U.S.\n", "C15", "'Top/News/U.S.' has two parents"),
        ("X\tY\n", "C15", "'X' has no parent"),
        ("", "C99", "row 1: the label 'C99' is not in the taxonomy"),
        ("", 5, "the label 5 is not in the taxonomy"),
        ("C15\t1\n", 1, "both a label's name and another's number"),
        ("", -1, "the label -1 is not in the taxonomy"),
    ],
)
def test_bad_taxonomies(more, label, message, tmp_path):
    with pytest.raises(InputError, match=message):
        named_data.load(field_folder(tmp_path, TAXONOMY + more, label))
