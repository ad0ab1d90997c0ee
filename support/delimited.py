"""The cells of a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from support.cli import InputError
from support.text_files import MAX_TEXT, read_lines

WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')

csv.field_size_limit(2 * MAX_TEXT)


def read_cells(path: Path, encoding: str, delimiter: str, titles: int = 0) -> Iterator[list[str]]:
    """`titles` is the number of rows above the header."""
    is_tsv = delimiter == "\t" and path.suffix.lower() != ".csv"
    if is_tsv and has_a_row_a_line(path, encoding, titles):
        return map(split_at_tabs, read_lines(path, encoding))
    return read_csv(path, encoding, delimiter)


def has_a_row_a_line(path: Path, encoding: str, titles: int) -> bool:
    """Many programs write TSV with no quoting. Then every line has the header's number of tabs."""
    lines = islice(read_lines(path, encoding), titles, None)
    tabs = {line.count("\t") for line in lines if line.strip()}
    return len(tabs) == 1


def split_at_tabs(line: str) -> list[str]:
    """A cell that is wholly and validly quoted is unquoted, and any other is literal."""
    line = line.rstrip("\r\n")
    if not line:
        return []

    cells = []
    for cell in line.split("\t"):
        cell = cell.lstrip(" ")
        quoted = WHOLLY_QUOTED.fullmatch(cell)
        cells.append(quoted[1].replace('""', '"') if quoted else cell)
    return cells


def read_csv(path: Path, encoding: str, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    lines = read_lines(path, encoding)
    number = 1
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield cells
            number += 1
    except csv.Error as error:
        cause = "an unclosed quote, or a stray one"
        if "limit" in str(error):
            cause = "a quote is never closed, or a text is over 10 MB"
        raise InputError(
            f"{path}, row {number}: {cause}. "
            'Put the whole field in quotes, and double those inside it: "a ""b"" c"'
        ) from None
