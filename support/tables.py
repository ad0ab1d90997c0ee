"""Any table as a header and numbered rows: CSV, TSV, JSON, or a workbook's first sheet."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from support.cli import InputError, note, some
from support.delimited import read_cells, read_csv
from support.json_rows import REMEDY, Row, json_header, read_json
from support.spelling import folded
from support.text_files import checked_text
from support.workbook import Uncomputed, read_sheet

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx")
LAST_HEADER_ROW = 20

# For a flag such as "--text", the lists of columns that would do. The first that is there counts.
Wanted = dict[str, list[list[str]]]


class Header(NamedTuple):
    names: list[str]
    row: int = 1
    delimiter: str = ""


class Table:
    """`columns` maps each flag of `wanted` to the columns that were found for it."""

    def __init__(self, path: Path, encoding: str, wanted: Wanted):
        self.path = path
        self.encoding = encoding
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES or path.is_dir():
            endings = ", ".join(SUFFIXES)
            raise InputError(f"{path} is no table: save it as a file that ends in one of {endings}")
        self.is_json = "json" in suffix
        self.sheet = read_sheet(path) if suffix == ".xlsx" else None

        header = self.find_header(wanted)
        self.header_row = header.row
        self.delimiter = header.delimiter
        self.columns = {flag: self.columns_for(flag, wanted[flag], header) for flag in wanted}
        if header.row > 1:
            note(f"{path}: the header is row {header.row}; what stands above it is not read")

        # Other columns may share a name, and must still be told apart.
        self.header: list[str] = []
        for number, name in enumerate(header.names, 1):
            self.header.append(f"{name} ({number})" if name in self.header else name)

    def find_header(self, wanted: Wanted) -> Header:
        """The first row that has the wanted columns, under whichever delimiter shows them."""
        if self.is_json:
            return Header(json_header(self.path, self.encoding))

        candidates: list[Header] = []
        if self.sheet is not None:
            candidates += possible_headers(self.sheet, "", wanted)
        else:
            for delimiter in ",;\t" if self.path.suffix.lower() == ".csv" else "\t,;":
                rows = read_csv(self.path, self.encoding, delimiter, strict=False)
                candidates += possible_headers(rows, delimiter, wanted)

        def fit(header: Header) -> tuple[int, ...]:
            """The columns found. Failing some, a row that is no title, for the message to show."""
            found = sum(bool(find(header.names, choices)) for choices in wanted.values())
            is_no_title = found == len(wanted) or sum(map(bool, header.names)) > 1
            return found, is_no_title, -header.row, len(header.names)

        return max(candidates, key=fit, default=Header([]))

    def columns_for(self, flag: str, choices: list[list[str]], header: Header) -> list[str]:
        columns = find(header.names, choices)
        if not columns:
            names = some([repr(name[:40]) for name in header.names] or ["no rows"], 20)
            problem = (
                f"{self.path} has no column {' + '.join(choices[0])}. "
                f"Name the right ones with {flag}; it has: {names}"
            )
            if not self.is_json:
                problem += ". If that is data, it needs a header row above it, such as: text,labels"
            raise InputError(problem)

        for column in columns:
            if sum(folded(name) == folded(column) for name in header.names) > 1:
                raise InputError(
                    f"{self.path}, row {header.row}: two columns are named {column!r}. Rename one"
                )
        return columns

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        """The rows, numbered as a spreadsheet shows them."""
        if self.is_json:
            return read_json(self.path, self.encoding)
        if self.sheet is not None:
            return self.sheet_rows(self.sheet)
        return self.delimited_rows()

    def delimited_rows(self) -> Iterator[tuple[int, Row]]:
        width = len(self.header)
        rows = read_cells(self.path, self.encoding, self.delimiter, titles=self.header_row - 1)
        for number, cells in self.below_header(rows):
            if len(cells) > width and any(cells):
                raise InputError(
                    f"{self.path}, row {number}: {len(cells)} fields, but the header has {width}. "
                    f"Name every column, and put quotes around a text that holds {self.delimiter!r}"
                )
            if cells or width == 1:  # only with one column does an empty row look like a blank line
                yield number, self.named(cells)

    def sheet_rows(self, sheet: list[list[str]]) -> Iterator[tuple[int, Row]]:
        width = len(self.header)
        in_use = [name for names in self.columns.values() for name in names]
        for number, cells in self.below_header(sheet):
            if any(cells[width:]):
                raise InputError(
                    f"{self.path}, row {number}: {len(cells)} fields, but the header has {width}. "
                    "Name every column"
                )
            row = self.named(cells)
            for name in in_use:
                if isinstance(row[name], Uncomputed):
                    raise InputError(
                        f"{self.path}, row {number}: the formula under {name!r} has no saved "
                        "value. Open the workbook in a spreadsheet program, and save it again"
                    )
            yield number, row

    def below_header(self, rows: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
        return islice(enumerate(rows, 1), self.header_row, None)

    def named(self, cells: list[str]) -> Row:
        missing = [""] * (len(self.header) - len(cells))
        return dict(zip(self.header, cells + missing, strict=False))

    def text(self, number: int, row: Row) -> str:
        """The row's text columns, joined. A list is a list of words."""
        where = f"{self.path}, row {number}"
        words: list[object] = []
        for name in self.columns["--text"]:
            value = row.get(name)
            words += value if isinstance(value, list) else [value]

        if self.is_json and any(isinstance(word, list | dict) for word in words):
            raise InputError(f"{where}: the text is no string, and no list of words. {REMEDY}")
        return checked_text(" ".join(str(word) for word in words if word not in (None, "")), where)


def possible_headers(rows: Iterable[list[str]], delimiter: str, wanted: Wanted) -> Iterator[Header]:
    """One cell may match by chance. So then a header must reach further right than all above it."""
    furthest = 0
    for number, cells in enumerate(islice(rows, LAST_HEADER_ROW), 1):
        reach = max((column for column, cell in enumerate(cells, 1) if cell), default=0)
        matches = sum(len(find(cells, choices)) for choices in wanted.values())
        if reach > furthest or matches > 1:
            yield Header(cells, number, delimiter)
        furthest = max(furthest, reach)


def find(header: list[str], choices: list[list[str]]) -> list[str]:
    """The first choice of columns that the header has in full, as the header spells them."""
    spelled = {folded(name): name for name in header}
    for choice in choices:
        if all(folded(name) in spelled for name in choice):
            return [spelled[folded(name)] for name in choice]
    return []
