"""What each label is called, for the methods that start from its name."""

import re
from pathlib import Path

from support.cli import InputError, note, some
from support.own_data import tidy
from support.spelling import folded
from support.tables import read_csv, read_lines
from taxonomy import Label


def label_names(paths: list[Label], names_file: str | None, encoding: str) -> list[str]:
    """What each label is called when a method starts from its name."""
    names: dict[str, str] = {}
    if names_file:
        delimiter = max(
            "\t,;",
            key=lambda mark: sum(mark in line for line in read_lines(Path(names_file), encoding)),
        )
        for number, cells in enumerate(read_csv(Path(names_file), encoding, delimiter), 1):
            cells = [tidy(cell) for cell in cells if tidy(cell)]
            if cells and (
                len(cells) != 2 or names.setdefault(folded(cells[0]), cells[1]) != cells[1]
            ):
                raise InputError(
                    f"{names_file}, row {number}: give each code once, in two columns: code, words"
                )
        if unnamed := [path[-1] for path in paths if folded(path[-1]) not in names]:
            note(f"{names_file} has no words for {some(unnamed)}")

    def own_part(path: Label) -> str:  # of Top/News/U.S. under Top/News, U.S.
        return (
            re.sub(rf"^{re.escape(path[-2])} ?[/\\>:]+ ?(?=.)", "", path[-1])
            if len(path) > 1
            else path[-1]
        )

    return [names.get(folded(path[-1]), own_part(path)).replace("_", " ") for path in paths]
