"""The cells of a workbook's first sheet, as they are displayed."""

import datetime
import re
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from support.cli import InputError, note, some

WORDS_OF_A_FORMAT = re.compile(r'\[.*?\]|".*?"')  # as in [Red]0.0" kg"
DIGITS_OF_A_FORMAT = re.compile(r"(?P<digits>0+)(\.(?P<decimals>0+))?(?P<percent>%?)")


class Uncomputed(str):
    """A formula that a program wrote, and that no spreadsheet has worked out yet."""


def read_sheet(path: Path) -> list[list[str]]:
    try:
        with path.open("rb") as file:
            with_values, *others = sheets(file, data_only=True)
            with_formulas, *_ = sheets(file, data_only=False)

            rows = []
            for cells, sources in zip(with_values.rows, with_formulas.rows, strict=True):
                rows.append(list(map(shown, cells, sources)))
            repeat_merged_cells(rows, with_values)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError(
            f"{path} is not a whole .xlsx workbook: save it again, without a password"
        ) from None

    if others:
        names = some([repr(sheet.title) for sheet in others])
        note(f"{path}: only the first sheet, {with_values.title!r}, is read, and not {names}")
    return rows


def sheets(file: IO[bytes], data_only: bool) -> list[Any]:
    import openpyxl  # of the extra "all"

    found = openpyxl.load_workbook(file, read_only=True, data_only=data_only).worksheets
    found[0].reset_dimensions()  # some programs record a wrong size, which would hide rows
    return found


def shown(cell: Any, source: Any) -> str:
    value = cell.value
    if value is None:
        is_uncomputed = source.data_type == "f" and cell.data_type == "n"  # "" has the type "str"
        return Uncomputed(source.value) if is_uncomputed else ""
    if type(value) in (int, float):
        return shown_number(value, cell.number_format)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def shown_number(value: float, number_format: str) -> str:
    """With the zeros that its format adds, as in 01 and 1.10. No digit is rounded away."""
    form = DIGITS_OF_A_FORMAT.search(WORDS_OF_A_FORMAT.sub("", number_format))
    if not form:
        return str(value)

    number = Decimal(str(value)) * (100 if form["percent"] else 1)
    digits, _, decimals = f"{number.normalize():f}".partition(".")
    digits = digits.zfill(len(form["digits"]))
    decimals = decimals.ljust(len(form["decimals"] or ""), "0")
    return f"{digits}.{decimals}".removesuffix(".") + form["percent"]


def repeat_merged_cells(rows: list[list[str]], sheet: Any) -> None:
    """A cell that is merged down several rows stands in each of them."""
    from openpyxl.utils import range_boundaries

    # A sheet that is opened only to be read does not list them, so they are taken from its XML.
    for cells in re.findall(rb'mergeCell ref="(.+?)"', sheet._get_source().read()):
        column, top, _, bottom = range_boundaries(cells.decode())
        spanned = rows[top - 1 : bottom]
        for row in spanned:
            row += [""] * (column - len(row))
            row[column - 1] = spanned[0][column - 1]
