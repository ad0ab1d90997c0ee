"""The rows of a JSON file: one object a line, or one array of objects."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from support.cli import InputError
from support.text_files import read_lines

Row = dict[str, Any]

DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is how pandas says "missing"
REMEDY = (
    'Write one {"text": …, "labels": …} for each row, a line each or in one array. '
    'From pandas: to_json(orient="records")'
)


def read_json(path: Path, encoding: str) -> Iterator[tuple[int, Row]]:
    for number, row in values(path, encoding):
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {number}: not an object. {REMEDY}")
        yield number, row


def values(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    lines = read_lines(path, encoding)
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if is_first and line.lstrip().startswith("["):
            yield from enumerate(decoded(line + "".join(lines), path, number), 1)
        else:
            yield number, decoded(line.rstrip(), path, number)
        is_first = False


def decoded(text: str, path: Path, first_line: int) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        number = first_line + error.lineno - 1
        raise InputError(f"{path}, row {number}: not JSON ({error.msg}). {REMEDY}") from None
    except (ValueError, RecursionError) as error:  # a number too long, or nesting too deep
        raise InputError(f"{path}, row {first_line}: not JSON ({error}). {REMEDY}") from None


def json_header(path: Path, encoding: str) -> list[str]:
    """Every key of any row, in order."""
    first_rows = [row for _, row in islice(read_json(path, encoding), 2)]
    if len(first_rows) == 1 and is_whole_table(first_rows[0]):
        raise InputError(f"{path} is one object that holds the whole table. {REMEDY}")

    keys: Row = {}
    for _, row in read_json(path, encoding):
        keys |= row
    return list(keys)


def is_whole_table(row: Row) -> bool:
    """A true row has a plain value, or else the field's list of words under a key with "token"."""
    has_words = any("token" in key for key in row)
    has_plain_value = any(not isinstance(value, list | dict) for value in row.values())
    return not (has_words or has_plain_value)
