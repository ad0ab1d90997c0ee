"""Any table as numbered rows: CSV, TSV, JSON Lines, or a workbook's first sheet."""

import csv
import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from support.cli import InputError, note, some
from support.spelling import folded

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx")
MAX_TEXT = 10 * 2**20  # bytes
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # what bytes that did not decode turn into
csv.field_size_limit(2 * MAX_TEXT)

Row = dict[str, Any]


def read_lines(source: Path | BinaryIO, encoding: str = "utf-8") -> Iterator[str]:
    number, name = 1, source if isinstance(source, Path) else "standard input"
    try:
        with source.open("rb") if isinstance(source, Path) else source as raw:
            for number, line in enumerate(
                io.TextIOWrapper(raw, encoding, "surrogateescape", newline=""), 1
            ):
                if ("\0" in line or not line.isascii()) and NOT_TEXT.search(line):
                    raise UnicodeError(number)
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown: try utf-8, cp1252 or utf-16") from None
    except UnicodeError:
        raise InputError(
            f"{name}, row {number}: this is not {encoding} text. "
            "Save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None


def read_json(path: Path, encoding: str) -> Iterator[tuple[int, Row]]:
    decode = json.JSONDecoder(
        parse_constant=lambda _: None
    ).decode  # NaN is how pandas says "missing"
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                row = decode(line)
                problem = "" if isinstance(row, dict) else "not an object"
            except (ValueError, RecursionError) as error:
                problem = f"not JSON ({getattr(error, 'msg', error)})"
            if problem:
                raise InputError(
                    f'{path}, row {number}: {problem}. Write one {{"text": …, "labels": …}} a line'
                )
            yield number, row


def read_csv(path: Path, encoding: str, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    number = 0
    try:
        for cells in csv.reader(
            read_lines(path, encoding), delimiter=delimiter, skipinitialspace=True, strict=strict
        ):
            number += 1
            yield cells
    except csv.Error as error:
        cause = (
            "a quote is never closed, or a text is over 10 MB"
            if "limit" in str(error)
            else "an unclosed quote, or a stray one"
        )
        raise InputError(
            f'{path}, row {number + 1}: {cause}. Put the whole field in quotes, and double those inside it: "a ""b"" c"'
        ) from None


def read_sheet(path: Path) -> Iterator[list[str]]:
    """The cells as they are displayed. One that is merged down several rows stands in each of them."""
    import openpyxl

    def shown(cell: Any) -> str:
        text = "" if cell.value is None else str(cell.value)
        padded = isinstance(cell.value, int) and set(cell.number_format) == {
            "0"
        }  # 1, displayed as 01
        return text.zfill(len(cell.number_format)) if padded else text

    try:
        with path.open("rb") as file:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
            repeated = defaultdict(
                list
            )  # by row, the columns that go on from above. Read-only sheets do not list them
            for merged in re.findall(rb'mergeCell ref="(.+?)"', sheet._get_source().read()):
                left, top, _, bottom = openpyxl.utils.range_boundaries(merged.decode())
                for number in range(top + 1, bottom + 1):
                    repeated[number].append(left - 1)
            above: dict[int, str] = {}
            for number, row in enumerate(sheet.iter_rows(), 1):
                cells = dict(enumerate(map(shown, row))) | {
                    i: above.get(i, "") for i in repeated.get(number, ())
                }
                yield [cells.get(i, "") for i in range(max(cells, default=-1) + 1)]
                above = cells
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError(
            f"{path} is not a whole .xlsx workbook: save it again, without a password"
        ) from None


def find(header: list[str], choices: list[list[str]]) -> list[str]:
    """The first choice of columns that the header has in full, as the header spells them."""
    spelled = {folded(name): name for name in header}
    found = (choice for choice in choices if all(folded(name) in spelled for name in choice))
    return [spelled[folded(name)] for name in next(found, [])]


def swallows_rows(cell: str, delimiter: str, columns: int) -> bool:
    """Two stray quotes make one valid field of the rows between them. Then it has a row's delimiters a line."""
    found = len(re.findall(rf"{delimiter}(?=\w)", cell))  # prose has a space after its commas
    return found == cell.count("\n") * (columns - 1) and found >= (1 if delimiter == "\t" else 2)


class Table:
    """`wanted` maps a flag, such as "--text", to its choices of columns, and `columns` to the ones found."""

    def __init__(self, path: Path, encoding: str, wanted: dict[str, list[list[str]]]):
        self.path, self.encoding, self.suffix = path, encoding, path.suffix.lower()
        self.is_json, self.is_sheet = "json" in self.suffix, self.suffix == ".xlsx"
        if self.suffix not in SUFFIXES or path.is_dir():
            raise InputError(
                f"{path} is no table: save it as a file that ends in one of {', '.join(SUFFIXES)}"
            )

        def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, ...]:
            number, _, names = candidate
            found = sum(bool(find(names, choices)) for choices in wanted.values())
            return found, found == len(wanted) or sum(map(bool, names)) > 1, -number, len(names)

        # The header is the first row that has the wanted columns, under whichever delimiter shows them.
        self.header_row, self.delimiter, header = max(
            self.possible_headers(len(wanted)), key=fit, default=(0, "", [])
        )
        self.columns = {flag: find(header, choices) for flag, choices in wanted.items()}
        for flag, names in self.columns.items():
            if not names:
                raise InputError(
                    f"{path}{' (first sheet)' * self.is_sheet} has no column {' + '.join(wanted[flag][0])}. Name the "
                    f"right ones with {flag}; it has: {some([repr(name[:40]) for name in header] or ['no rows'], 20)}"
                )
            if twice := [name for name in names if [*map(folded, header)].count(folded(name)) > 1]:
                raise InputError(
                    f"{path}, row {self.header_row or 1}: two columns are named {twice[0]!r}. Rename one"
                )
        if self.header_row > 1:
            note(f"{path}: the header is row {self.header_row}; what stands above it is not read")
        self.header = [
            name if name not in header[:i] else f"{name} ({i + 1})" for i, name in enumerate(header)
        ]

    def possible_headers(self, evidence: int) -> Iterator[tuple[int, str, list[str]]]:
        if self.is_json:
            yield (
                0,
                "",
                list({key: None for _, row in read_json(self.path, self.encoding) for key in row}),
            )
            return
        for delimiter in {".xlsx": ",", ".csv": ",;\t"}.get(self.suffix, "\t,;"):
            widest = 0
            for number, cells in enumerate(islice(self.cells(delimiter, strict=False), 20), 1):
                # One matching cell may be chance: then the row must also be fuller than any title above it.
                if (filled := sum(map(bool, cells))) > widest or evidence > 1:
                    yield number, delimiter, cells
                widest = max(widest, filled)

    def cells(self, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
        return (
            read_sheet(self.path)
            if self.is_sheet
            else read_csv(self.path, self.encoding, delimiter, strict)
        )

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        """Rows, numbered as a spreadsheet shows them. A blank line is a row only where an empty row looks like that."""
        if self.is_json:
            yield from read_json(self.path, self.encoding)
            return
        width, mark = len(self.header), self.delimiter
        for number, cells in islice(enumerate(self.cells(mark), 1), self.header_row, None):
            if len(cells) > width and any(cells[width:] if self.is_sheet else cells):
                raise InputError(
                    f"{self.path}, row {number}: {len(cells)} fields, but the header has {width}. Name every"
                    + (
                        " column"
                        if self.is_sheet
                        else f" column, and put quotes around a text that holds {mark!r}"
                    )
                )
            if not self.is_sheet and any(
                "\n" in cell and swallows_rows(cell, mark, width) for cell in cells
            ):
                raise InputError(
                    f"{self.path}, row {number}: an unclosed quote seems to take in the rows below. "
                    "Close or remove it; if this is one text, remove its line breaks"
                )
            if cells or width == 1 or self.is_sheet:
                yield number, dict(zip(self.header, cells + [""] * width, strict=False))

    def text(self, number: int, row: Row) -> str:
        """The row's text columns, joined. A list is a list of words."""
        values = [row.get(name) for name in self.columns["--text"]]
        words = [
            str(word)
            for value in values
            for word in (value if isinstance(value, list) else [value])
            if word not in (None, "")
        ]
        return checked_text(" ".join(words), f"{self.path}, row {number}")


def checked_text(text: str, where: str) -> str:
    try:
        if len(text.encode()) > MAX_TEXT:
            raise InputError(
                f"{where}: the text is over the limit of 10 MB. Shorten it: only its beginning is read"
            )
    except UnicodeEncodeError:
        raise InputError(
            f"{where}: the text holds half of a character (a lone surrogate). Remove it"
        ) from None
    return text
