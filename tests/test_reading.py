import csv
import json
import zipfile
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data import Example
from support.cli import InputError
from support.label_cells import Marks
from support.labelled_rows import read_examples
from support.own_data import LABEL_COLUMNS, TEXT_COLUMNS
from support.spelling import merge_spellings
from support.tables import Table

CLEAN = 'text,a,b\n"Hello, café",Café,01\nsecond,None,\nthird,NA,HIV/AIDS > x | y\n'
WANTED = [
    ("Hello, café", (("Café", "01"),)),
    ("second", (("None",),)),
    ("third", (("NA", "HIV/AIDS > x | y"),)),
]


def read(folder, content, name="x.csv", labels=("a", "b"), text=None, encoding="utf-8", marks=()):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    wanted = {
        "--text": [text] if text else TEXT_COLUMNS,
        "--labels": [labels] if labels else LABEL_COLUMNS,
    }
    table = Table(folder / name, encoding, wanted)
    return read_examples({"all": table}, Marks(*marks), None, [])["all"]


def paths_in(folder, cells, *marks):
    """Of a file with one column of labels, a row for each cell."""
    rows = [{"text": str(i), "labels": cell} for i, cell in enumerate(cells)]
    return [paths for _, paths in read(folder, lines(*rows), "x.jsonl", None, marks=marks)]


def workbook(folder, rows, formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(folder / "x.xlsx")
    return folder / "x.xlsx"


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


@pytest.mark.parametrize("header", ["id,kind,note", ",kind,note", "id,,note"])
def test_a_data_row_is_not_taken_for_the_header(header, tmp_path):
    (tmp_path / "x.csv").write_text(f"{header}\n1,text,hello\n2,image,\n")
    with pytest.raises(InputError, match="no column text.*'note'"):
        Table(tmp_path / "x.csv", "utf-8", {"--text": TEXT_COLUMNS})


@pytest.mark.parametrize("name", ["x.tsv", "x.txt"])
def test_tabs_give_a_row_a_line_and_only_whole_quotes_are_quoting(name, tmp_path):
    texts = ['"opens', "between", 'pipe 3"', '"so" it goes', '"a ""b"" c"']
    content = "A title\n\ntext\ta\tb\n" + "".join(f"{text}\tA\tB\r\n" for text in texts)
    assert [text for text, _ in read(tmp_path, content, name)] == [*texts[:4], 'a "b" c']


def test_valid_quoting_over_several_lines_is_one_text(tmp_path):
    assert read(tmp_path, 'text\ta\tb\n"one\ntwo"\tA\tB\n', "x.tsv")[0].text == "one\ntwo"
    assert read(tmp_path, 'text,a,b\n"1,5,2\n3",A,B\n')[0].text == "1,5,2\n3"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(indent, tmp_path):
    rows = list(csv.DictReader(CLEAN.splitlines()))
    assert read(tmp_path, "\n" + json.dumps(rows, indent=indent), "x.json") == WANTED


def test_half_an_emoji_is_read(tmp_path):
    content = '{"text": "cut \\ud83d", "a": "A", "b": "B"}'
    assert read(tmp_path, content, "x.jsonl")[0].text == "cut \ufffd"


def test_an_empty_middle_level_is_skipped_and_counted(tmp_path, capsys):
    got = read(tmp_path, "text,a,b,c\nx,A,B,C\ny,A,,D\n", labels="abc")
    assert got[1].paths == (("A", "D"),)
    assert "empty level in 1 row (row 3)" in capsys.readouterr().err


@pytest.mark.parametrize("mark", [",", ";", "\n", "，"])
def test_another_mark_between_labels_must_be_named(mark, tmp_path):
    cells = [f"Cats > Toys{mark} Dogs > Leads", "dogs > Beds"]
    with pytest.raises(InputError, match="row 1: .*--label-separator") as error:
        paths_in(tmp_path, cells)
    assert "\n" not in str(error.value)
    assert paths_in(tmp_path, cells, ">", mark)[0] == (("Cats", "Toys"), ("Dogs", "Leads"))
    assert len(paths_in(tmp_path, cells, ">", "|")[0]) == 1


def test_commas_and_brackets_within_names_stay(tmp_path):
    names = [
        "Cats > Bowls, Mats > Steel",
        "(none)",
        "[Other]",
        "(1) Food (dry, wet)",
        "[1] A [new]",
    ]
    assert paths_in(tmp_path, names) == [(tuple(name.split(" > ")),) for name in names]
    assert paths_in(tmp_path, ["A || B"], "||") == [(("A", "B"),)]
    assert paths_in(tmp_path, ["A,B", "B,A"], ",") == [(("A", "B"),), (("B", "A"),)]


@pytest.mark.parametrize("texts, examples", [(19, 19), (20, 21)])
def test_a_row_for_each_label_unless_that_is_rare(texts, examples, tmp_path, capsys):
    content = "text,a,b\n" + "".join(f"t{i},A,B\n" for i in range(texts)) + "T0,C,D\n"
    got = read(tmp_path, content)
    assert len(got) == examples and len(got[0].paths) == (2 if texts == 19 else 1)
    assert f"1 of {texts} texts stand on rows with different labels" in capsys.readouterr().err


def test_a_whole_number_with_a_point_is_that_number(tmp_path):
    assert paths_in(tmp_path, ["7.0", 7.0, "7", "8.0"]) == [(("7",),)] * 3 + [(("8",),)]
    versions = ["4.0", "4.1", "4.10"]
    assert paths_in(tmp_path, versions) == [((name,),) for name in versions]
    assert merge_spellings({"x": [Example("x", (("7",),))]}, [("7.0",)])["x"][0].paths == (
        ("7.0",),
    )


def test_a_workbooks_numbers_are_as_displayed_but_never_rounded(tmp_path):
    rows = [["text"], [2.5], [2.5], [2.567], [0.07], [120], [datetime(2025, 1, 31)]]
    formats = {"A2": "0.0", "A3": "[$-409]00.00_ ;-0", "A4": "0.0", "A5": "0%", "A6": "#,##0.00"}
    table = Table(workbook(tmp_path, rows, formats), "utf-8", {"--text": TEXT_COLUMNS})
    shown = [row["text"] for _, row in table]
    assert shown == ["2.5", "02.50", "2.567", "7%", "120.00", "2025-01-31"]


def test_a_formula_with_no_value_stops_only_where_it_is_needed(tmp_path):
    path = workbook(tmp_path, [["text", "a", "b", "c"], ["x", "A", "B", '=""']])
    assert read(tmp_path, None, "x.xlsx") == [("x", (("A", "B"),))]
    with pytest.raises(InputError, match="row 2: the formula under 'c' has no saved value"):
        read(tmp_path, None, "x.xlsx", labels="ac")

    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():  # as Excel saves a formula whose result is empty
            new.writestr(name, old.read(name).replace(b'<c r="D2"', b'<c r="D2" t="str"'))
    assert read(tmp_path, None, "saved.xlsx", labels="ac") == [("x", (("A",),))]


def test_nan_is_a_missing_level(tmp_path):
    assert read(tmp_path, lines({"text": "x", "a": "A", "b": float("nan")}), "x.jsonl") == [
        ("x", (("A",),))
    ]


def test_workbook(tmp_path, capsys):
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
    assert "and not 'Sheet1'" in capsys.readouterr().err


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
        tmp_path, content, labels=None, text=["Title", "Body"], encoding="cp1252", marks=["/"]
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
        ("x.json", '[{"text": "a"}, 7]', "row 2: not an object"),
        ("x.json", '[\n{"text": "a"},\n{"text"', "row 3: not JSON"),
        ("x.json", '{"text": {"0": "x", "1": "y"}, "a": {"0": "A"}}', 'orient="records"'),
        ("x.json", '{"text": ["x", "y"], "a": ["A", "B"], "b": ["C", "D"]}', 'orient="records"'),
        ("x.json", '{"columns": ["text", "a", "b"], "data": [["x", "A", "B"]]}', "records"),
        ("x.json", '{\n  "text": {\n    "0": "x"\n  }\n}', 'orient="records"'),
        (
            "x.jsonl",
            '{"text": {"en": "x"}, "a": "A", "b": "B"}\n{}',
            "row 1: the text is no string",
        ),
        ("x.tsv", "lost keys\tHome\tDoor\n", "needs a header row.*text,labels"),
        ("x.csv", "text,a,b\nx,1,0\ny,0,1\n", "yes/no columns"),
        ("x.csv", "text,a,b\nx,X,\ny,,x\n", "yes/no columns"),
        ("x.csv", "text,a,b\nx,WAHR,FALSCH\ny,NA,WAHR\n", "yes/no columns"),
        ("x.tsv", 'text\ta\tb\n"x\tA\tB\n3"\tA\tB\nTotal\n', "row 2: .*one text, or several rows"),
        ("x.json", '{"text": ["x", "y"], "n_tokens": [1, 1], "a": "A"}', "records"),
        ("x.csv", "text,a,b\nx,['A'],['B']\n", "list written as text"),
    ],
)
def test_broken_files_get_one_line(name, content, message, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{message}") as error:
        read(tmp_path, content, name)
    assert "\n" not in str(error.value)


LISTS = ["[['A']]", "[0, 1]", "[3 14]", "[7]", "[]", "[0. 1.]", "('A', 'B')", "('A',)", "{a,b}"]
LISTS += ["[np.str_('A')]", "[ True False]", 'c("A", "B")', "[[A, B]]", "[A > B]", "[[1], [2]]"]


@pytest.mark.parametrize(
    "labels, message",
    [
        (["A", "B"], "one path or several"),
        ([["x"] * 33], "limit of 32"),
        ([[["A"]]], "not a name"),
        ([0, 1, 1], "list of numbers.*by name"),
        *((cell, "list written as text") for cell in LISTS),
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


def test_too_many_labels(tmp_path):
    with pytest.raises(InputError, match="limit of 10,000"):
        paths_in(tmp_path, range(10_001))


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
