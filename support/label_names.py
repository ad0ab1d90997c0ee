"""What each label is called, for the methods that start from its name."""

import re
from collections.abc import Iterable
from pathlib import Path

from support.cli import InputError, note, some
from support.delimited import read_cells
from support.own_data import Source
from support.spelling import path_key, tidy
from support.text_files import read_lines
from support.workbook import read_sheet
from taxonomy import Label


def label_names(paths: list[Label], source: Source) -> list[str]:
    given = {}
    if source.label_names:
        given = read_names(Path(source.label_names), source.encoding)

    names = []
    unnamed = []
    for path in paths:
        # The entry of the whole path wins over that of its last name.
        codes = [source.path_separator.join(path), ">".join(path), path[-1]]
        entries = [given[key] for key in map(code_key, codes) if key in given]
        if not entries:
            unnamed.append(path[-1])
        name = entries[0] if entries else own_part(path)
        names.append(name.replace("_", " "))

    if source.label_names and unnamed:
        note(f"{source.label_names} has no words for {some(unnamed)}")
    return names


def code_key(code: str) -> Label:
    """Spaces around the marks make no difference."""
    return path_key(part for part in re.split(r"([^\w.\s])", code) if part.strip())


def own_part(path: Label) -> str:
    """Of Top/News/U.S. under Top/News: U.S."""
    if len(path) == 1:
        return path[-1]
    return re.sub(rf"^{re.escape(path[-2])} ?[/\\>:]+ ?(?=.)", "", path[-1])


def read_rows(file: Path, encoding: str) -> Iterable[list[str]]:
    if file.suffix.lower() == ".xlsx":
        return read_sheet(file)
    lines = list(read_lines(file, encoding))
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    return read_cells(file, encoding, delimiter)


def read_names(file: Path, encoding: str) -> dict[Label, str]:
    names: dict[Label, str] = {}
    for number, row in enumerate(read_rows(file, encoding), 1):
        cells = [cell for cell in map(tidy, row) if cell]
        if not cells:
            continue
        code = code_key(cells[0])
        words = cells[-1]
        first_words = names.setdefault(code, words)
        if len(cells) != 2 or first_words != words:
            raise InputError(
                f"{file}, row {number}: give each code once, in two columns: code, words"
            )
    return names
