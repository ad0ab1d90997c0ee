"""The cells of a CSV or TSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from support.cli import InputError
from support.text_files import MAX_TEXT, read_lines

WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')

csv.field_size_limit(2 * MAX_TEXT)


def read_cells(path: Path, encoding: str, delimiter: str, titles: int = 0) -> Iterator[list[str]]:
    """`titles` is the number of rows above the header."""
    if delimiter != "\t" or path.suffix.lower() == ".csv":
        return read_csv(path, encoding, delimiter)

    # Many programs write TSV with no quoting. Then every line has the header's number of tabs.
    lines = islice(read_lines(path, encoding), titles, None)
    tabs = Counter(line.count("\t") for line in lines if line.strip())
    if len(tabs) == 1:
        return map(split_at_tabs, read_lines(path, encoding))
    return read_uneven_tsv(path, encoding, header_tabs=next(iter(tabs), 0))


def read_uneven_tsv(path: Path, encoding: str, header_tabs: int) -> Iterator[list[str]]:
    """It is quoted as CSV is, or has short rows. Where that changes the rows, we cannot tell."""
    for number, cells in enumerate(read_csv(path, encoding, "\t"), 1):
        if any("\n" in cell and cell.count("\t") >= header_tabs > 0 for cell in cells):
            raise InputError(
                f"{path}, row {number}: these quotes may hold one text, or several rows. "
                "Give every line the header's number of tabs, or save the file as CSV"
            )
        yield cells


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
