"""What a row's label cells say: one cell a level, or one cell with all its paths."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from support.cli import InputError
from support.spelling import name_key, tidy
from support.text_files import NOT_TEXT
from taxonomy import Label

MAX_LEVELS = 32  # each takes two tokens of HPT's prompt
USUAL_LABEL_MARK = "|"
OTHER_LABEL_MARKS = ",;\n，；、"  # which people also put between labels, and inside names
NO_VALUE = {"", "none", "na", "n/a", "nan"}
FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!)")

# A cell that one pair of brackets encloses, and what shows it to be no name, as (none) is.
BRACKETED = re.compile(r"c?[\[({](?![^\[({]*[\])}].)(.*)[\])}]", re.DOTALL)
IN_ANY_LIST = re.compile(r"""^["']|,""")
IN_A_SQUARE_LIST = re.compile(r"[\[(>|]|^([\s\d.]|True|False)*$")

Item = Label | int  # a path as it is written, or a number that a taxonomy file will explain


class Marks(NamedTuple):
    between_levels: str = ">"
    between_labels: str | None = None  # None if the user has not said

    def check(self) -> None:
        mark = self.between_labels
        if mark and mark != USUAL_LABEL_MARK and mark in self.between_levels:
            raise InputError(f"--label-separator {mark!r} is in the --path-separator too")


@dataclass(eq=False)
class Cells:
    """The label cells that some rows share. Most rows repeat an earlier one's."""

    values: list[Any]
    where: str  # the first of these rows

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.where}: {error}") from None


def items_in(values: list[Any], marks: Marks, listed: Container[str] | None) -> list[Item]:
    """One item for each of a row's labels. `listed` has the names of a taxonomy file, if any."""
    for value in values:
        if isinstance(value, str) and is_list_as_text(value.strip()):
            raise InputError(
                f"{value!r} is a list written as text. "
                f"Write paths by name, as A {marks.between_levels} B | C, or use JSON Lines"
            )
    if len(values) > 1:
        return [as_path(values)]

    items: list[Item] = []
    for label in labels_in(values[0], marks, by_name=listed is not None):
        if listed is not None and type(label) is int:
            items.append(label)
        elif isinstance(label, str) and label not in (listed or ()):
            items.append(as_path(label.split(marks.between_levels)))
        else:
            items.append(as_path(label if isinstance(label, list) else [label]))
    return items


def is_list_as_text(cell: str) -> bool:
    bracketed = BRACKETED.fullmatch(cell)
    if not bracketed:
        return False
    inside = bracketed[1]
    return bool(IN_ANY_LIST.search(inside) or (cell[0] == "[" and IN_A_SQUARE_LIST.search(inside)))


def labels_in(cell: Any, marks: Marks, by_name: bool) -> list[Any]:
    if isinstance(cell, str):
        mark = marks.between_labels or USUAL_LABEL_MARK
        return [cell] if mark in marks.between_levels else cell.split(mark)
    if not isinstance(cell, list):
        return [cell]
    if len(cell) <= 1 or by_name:
        return cell

    if all(isinstance(label, int | float) for label in cell):
        raise InputError(
            f"{cell} is a list of numbers, which may be flags, codes or levels. Write paths by "
            'name, as [["Orders", "Late"], ["Returns"]], or put a .taxonomy file beside the data'
        )
    if not any(isinstance(label, list) or marks.between_levels in str(label) for label in cell):
        raise InputError(
            f'{cell} may be one path or several. Write [["A", "B"]] for one, [["A"], ["B"]] for two'
        )
    return cell


def as_path(levels: list[Any]) -> Label:
    """Empty levels at the end are dropped. One in the middle stays, so that it can be counted."""
    if any(isinstance(level, list | dict) or NOT_TEXT.search(str(level)) for level in levels):
        raise InputError('a label is not a name. Write paths as [["Orders", "Delivery"]]')
    names = ["" if level is None else tidy(str(level)) for level in levels]
    while names and not names[-1]:
        names.pop()

    if names and not names[0]:
        raise InputError("level 1 is empty, but a later one is not. Fill it in")
    for name in filter(FAILED_FORMULA.fullmatch, names):
        raise InputError(f"{name} is a formula that failed. Mend the cell, or clear it")
    if len(names) > MAX_LEVELS:
        raise InputError(f"{len(names)} levels are over the limit of {MAX_LEVELS}. Merge some")
    return tuple(names)


# Two misreadings that no single row can show.


def refuse_yes_no_columns(all_cells: list[Cells]) -> None:
    """Whatever their words for it, such columns have two values at most, and share them."""
    columns = zip(*(cells.values for cells in all_cells), strict=True)
    values = [{name_key(str(value)) for value in column} - NO_VALUE for column in columns]
    different = len(set().union(*values))
    if different <= 2 and sum(map(len, values)) > different:
        raise InputError(
            f"{all_cells[0].where}: the --labels seem to be yes/no columns, and not levels. "
            "Write each row's paths in one column, as Kitchen > Kettles | Garden"
        )


def refuse_fused_labels(all_cells: list[Cells], marks: Marks) -> None:
    """A comma may be part of a name. Before a name that some row begins with, it may not be."""
    suspects = "".join(mark for mark in OTHER_LABEL_MARKS if mark not in marks.between_levels)
    name_end = re.compile(f"{re.escape(marks.between_levels)}|[{suspects}{USUAL_LABEL_MARK}]")

    def first_name(text: str) -> str:
        return name_key(name_end.split(text.strip(), maxsplit=1)[0])

    texts = {}
    for cells in all_cells:
        if len(cells.values) == 1 and isinstance(cells.values[0], str):
            texts[cells.values[0].strip()] = cells.where
    beginnings = set(map(first_name, texts)) - {""}

    for text, where in texts.items():
        for mark in re.finditer(f"[{suspects}]", text):
            if first_name(text[mark.end() :]) in beginnings:
                raise InputError(
                    f"{where}: {text!r} may be several labels. If it is, add --label-separator "
                    f"{mark[0]!r}; if {mark[0]!r} is part of a name, add --label-separator '|'"
                )
