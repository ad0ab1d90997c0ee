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
    """Of a file's only object. In a true row, only the field's format has a list for its text."""
    if any(key.endswith(("token", "tokens")) and is_words(value) for key, value in row.items()):
        return False
    nested = [key.lower() for key, value in row.items() if isinstance(value, list | dict)]
    return len(nested) == len(row) or "text" in nested


def is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)
