"""The rows of labelled tables, into examples."""

from pathlib import Path
from typing import NamedTuple

from data import Example, Splits
from support.cli import InputError, note, some
from support.label_cells import (
    Cells,
    Item,
    Marks,
    items_in,
    refuse_fused_labels,
    refuse_yes_no_columns,
)
from support.label_numbers import number_labels
from support.spelling import folded, merge_spellings
from support.tables import Table
from support.taxonomy_file import ListedLabels
from taxonomy import Label, deepest, with_ancestors

MAX_LABELS = 10_000  # adjacency matrices are dense
NOISE = 1 / 20  # up to this share of the texts, rows that disagree are taken for mistakes


class LabelledRow(NamedTuple):
    number: int
    text: str
    cells: Cells


def read_examples(
    tables: dict[str, Table], marks: Marks, listed: ListedLabels | None, known: list[Label]
) -> Splits:
    """All splits are read by one rule. Where a label is among the `known`, it is spelled so."""
    marks.check()
    rows = {split: labelled_rows(table) for split, table in tables.items()}
    all_cells = list(dict.fromkeys(row.cells for own in rows.values() for row in own))

    if not known:
        refuse_yes_no_columns(all_cells)
    if not listed and not marks.between_labels:
        refuse_fused_labels(all_cells, marks)
    items = {}
    for cells in all_cells:
        with cells.blamed():
            items[cells] = items_in(cells.values, marks, listed)
    folder = next(iter(tables.values())).path.parent
    paths = paths_of(items, listed, folder)

    splits = {}
    with_gap = {cells for cells in all_cells if any(map(has_gap, items[cells]))}
    for split, table in tables.items():
        splits[split] = examples_of(table, rows[split], paths)
        skipping = [row.number for row in rows[split] if row.cells in with_gap]
        count_aloud(table, "skipped an empty level in", skipping)

    splits = join_rows_of_a_text(merge_spellings(splits, known))
    check_size(splits, known)
    return splits


def labelled_rows(table: Table) -> list[LabelledRow]:
    text_header = " ".join(table.columns["--text"]).strip()
    label_header = table.columns["--labels"]

    rows = []
    shared: dict[str, Cells] = {}
    repeated_headers = []
    without_text = []
    for number, row in table:
        text = table.text(number, row).strip()
        values = [row.get(name) for name in label_header]
        if text == text_header and values == label_header:
            repeated_headers.append(number)
        elif text:
            key = repr(values)
            if key not in shared:
                shared[key] = Cells(values, f"{table.path}, row {number}")
            rows.append(LabelledRow(number, text, shared[key]))
        elif any(str(value).strip() for value in row.values()):
            without_text.append(number)

    count_aloud(table, "left out", repeated_headers, " that repeat the header")
    count_aloud(table, "left out", without_text, " without text")
    if not rows:
        raise nothing_to_read(table)
    return rows


def has_gap(item: Item) -> bool:
    return isinstance(item, tuple) and "" in item


def paths_of(
    items: dict[Cells, list[Item]], listed: ListedLabels | None, folder: Path
) -> dict[Cells, tuple[Label, ...]]:
    numbers = {cells: [i for i in own if isinstance(i, int)] for cells, own in items.items()}
    numbered = {}
    if listed and any(numbers.values()):
        numbered = number_labels(numbers, listed, folder)

    def path_of(item: Item) -> Label:
        if isinstance(item, int):
            return numbered[item]
        path = tuple(name for name in item if name)
        return listed.find(path) if listed else path

    paths = {}
    for cells, own in items.items():
        with cells.blamed():
            paths[cells] = deepest(path_of(item) for item in own if item != ())
    return paths


def examples_of(
    table: Table, rows: list[LabelledRow], paths: dict[Cells, tuple[Label, ...]]
) -> list[Example]:
    examples = []
    without_labels = []
    for number, text, cells in rows:
        if paths[cells] or cells.values == [[]]:  # only JSON's [] says that no label applies
            examples.append(Example(text, paths[cells]))
        else:
            without_labels.append(number)

    count_aloud(table, "left out", without_labels, " without labels")
    if not examples:
        raise nothing_to_read(table)
    return examples


def nothing_to_read(table: Table) -> InputError:
    return InputError(
        f"{table.path} has no row with both a text and labels: check --text and --labels"
    )


def count_aloud(table: Table, deed: str, numbers: list[int], cause: str = "") -> None:
    if numbers:
        rows = "1 row" if len(numbers) == 1 else f"{len(numbers):,} rows"
        which = some([str(number) for number in numbers])
        note(f"{table.path}: {deed} {rows}{cause} (row {which})")


def join_rows_of_a_text(splits: Splits) -> Splits:
    """A table may have a row for each label of a text. Then those rows are one example."""
    joined: Splits = {}
    disagreeing = set()
    for split, examples in splits.items():
        by_text: dict[str, Example] = {}
        for example in examples:
            key = folded(example.text)
            first = by_text.setdefault(key, example)
            if first.paths != example.paths:
                by_text[key] = Example(first.text, deepest(first.paths + example.paths))
                disagreeing.add((split, key))
        joined[split] = list(by_text.values())

    texts = sum(map(len, joined.values()))
    found = f"{len(disagreeing):,} of {texts:,} texts stand on rows with different labels"
    if len(disagreeing) > NOISE * texts:
        note(f"{found}, so each text is one example, with the labels of all its rows")
        return joined
    if disagreeing:
        note(f"{found}. So few are taken for noise, and their rows stay as they are")
    return splits


def check_size(splits: Splits, known: list[Label]) -> None:
    paths = {path for examples in splits.values() for _, own in examples for path in own}
    labels = len(with_ancestors([*paths, *known]))
    if labels > MAX_LABELS:
        raise InputError(
            f"{labels:,} labels are over the limit of {MAX_LABELS:,}. "
            "Check --labels, or drop a level"
        )
