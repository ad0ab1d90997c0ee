"""Labels that are numbers, as the HPT authors' scripts write them.

The scripts number RCV1's labels in the taxonomy's order, NYT's by first appearance in the rows,
and WOS's level by level. They leave the key in value_dict.pt, and list every ancestor in a row.
"""

from collections import Counter, defaultdict
from pathlib import Path

import torch

from support.cli import InputError, note
from support.label_cells import Cells
from support.spelling import name_key
from support.taxonomy_file import ListedLabels
from taxonomy import Label, with_ancestors

KEY_FILE = "value_dict.pt"


def number_labels(
    rows: dict[Cells, list[int]], listed: ListedLabels, folder: Path
) -> dict[int, Label]:
    """The path of each number that the rows use."""
    if (folder / KEY_FILE).exists():
        paths = by_key_file(folder / KEY_FILE, list(rows.values()), listed)
    else:
        paths = dict(listed.by_number)
        if any(str(number) not in listed for row in rows.values() for number in row):
            note(f"There is no {KEY_FILE}, so numbers count the taxonomy's labels in order, from 0")

    for cells, numbers in rows.items():
        with cells.blamed():
            if len(set(numbers)) < len(numbers):
                raise InputError(
                    f"{numbers} repeats a number, so it seems to be yes/no flags. "
                    "List the labels that apply, by name"
                )
            for number in numbers:
                paths[number] = path_of(number, paths, listed)
    check_ancestors(rows, paths, listed)
    return paths


def path_of(number: int, paths: dict[int, Label], listed: ListedLabels) -> Label:
    by_number = paths.get(number)
    by_name = listed.named(str(number))
    if by_number and by_name and by_number != by_name:
        raise InputError(
            f"{number} is both a label's name and another's number. "
            f'Write names as strings: "{number}"'
        )
    path = by_number or by_name
    if not path:
        raise InputError(
            f"the label {number} is not in the taxonomy file. Mend the file or the row"
        )
    return path


def check_ancestors(
    rows: dict[Cells, list[int]], paths: dict[int, Label], listed: ListedLabels
) -> None:
    """Where rows list more than leaves, a child without its parent proves the numbering wrong."""
    parents = {path[:-1] for path in listed.paths}
    labels = {}
    for cells, numbers in rows.items():
        labels[cells] = {paths[number] for number in numbers if str(number) not in listed}
    if not any(len(own) > 1 and own & parents for own in labels.values()):
        return

    for cells, own in labels.items():
        missing = with_ancestors(own) - own
        if missing:
            raise InputError(
                f"{cells.where}: the numbers {rows[cells]} would mean a label without its parent, "
                f"{min(missing)[-1]!r}, so they do not follow this taxonomy. Put the {KEY_FILE} "
                "that was written with the rows beside them, or write the labels' names"
            )


def by_key_file(file: Path, rows: list[list[int]], listed: ListedLabels) -> dict[int, Label]:
    """The file gives only a name's last part, the France of Top/News/France, which may recur."""
    names = read_key_file(file)
    with_name = defaultdict(list)
    for path in listed.paths:
        with_name[last_part(path[-1])].append(path)

    # A label's ancestors are among the numbers that stand in every one of its rows.
    rows_of = defaultdict(set)
    companions: dict[int, set[int]] = {}
    for i, row in enumerate(rows):
        for number in row:
            rows_of[number].add(i)
            companions[number] = companions.get(number, set(row)) & set(row)

    candidates = {}
    for number in sorted(companions):
        if number not in names:
            raise InputError(f"{file} has no number {number}. Is it from other rows?")
        always_there = Counter(names.get(other) for other in companions[number])
        paths = with_name[names[number]]
        fitting = [path for path in paths if Counter(map(last_part, path)) <= always_there]
        candidates[number] = paths if len(paths) == 1 else fitting

    # The surest first, since a label that one number has taken is no other's.
    found: dict[int, Label] = {}
    while candidates:
        number = min(candidates, key=lambda number: len(candidates[number]))
        paths = candidates.pop(number)
        twins = [
            n for n in candidates if (names[n], rows_of[n]) == (names[number], rows_of[number])
        ]
        if not 1 <= len(paths) <= 1 + len(twins):  # of twins, it is all one which takes which
            raise InputError(
                f"{file}: number {number}, {names[number]!r}, fits {len(paths)} labels of the "
                "taxonomy file, and must fit one. Write the labels' names in the rows"
            )
        found[number] = paths[0]
        for others in candidates:
            candidates[others] = [path for path in candidates[others] if path != paths[0]]
    return found


def last_part(name: str) -> str:
    return name_key(name.rpartition("/")[2])


def read_key_file(file: Path) -> dict[int, str]:
    try:
        names = torch.load(file, weights_only=True)  # no code from the file runs
        return {int(number): last_part(name) for number, name in names.items()}
    except Exception as error:  # torch.load raises many kinds
        raise InputError(
            f"{file} is damaged, or holds more than numbers and names "
            f"({type(error).__name__}). Make it again, or write the labels' names in the rows"
        ) from None
