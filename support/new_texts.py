"""Reading the texts that a trained model is to label, or to be scored on."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from data import Example
from support.cli import InputError, note
from support.own_data import (
    LABEL_COLUMNS,
    TEXT_COLUMNS,
    in_field_format,
    merge_spellings,
    read_examples,
    read_taxonomy,
)
from support.settings import Settings
from support.spelling import folded
from support.tables import SUFFIXES, Row, Table, checked_text, read_lines
from taxonomy import Taxonomy

CHUNK = 4096  # texts held in memory,
CHUNK_SIZE = 2**23  # and their characters


class Input(NamedTuple):
    header: list[str]
    total: int | None  # of the rows, if it is known beforehand
    rows: Iterator[tuple[str, Row]]  # each with its text


def chunks(texts: Iterable[str], most: int) -> Iterator[list[str]]:
    if isinstance(texts, str):
        texts = [texts]
    held = []
    size = 0
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is {text!r}, and not a string")
        held.append(checked_text(text, f"text {number}"))
        size += len(text)
        if len(held) == most or size > CHUNK_SIZE:
            yield held
            held = []
            size = 0
    yield held


def from_lines(lines: Iterable[str]) -> Input:
    texts = (line.rstrip("\r\n") for line in lines)
    return Input(["text"], None, ((text, {"text": text}) for text in texts))


def from_arguments(texts: list[str]) -> Input:
    if texts[0].lower().endswith(SUFFIXES):
        note(f"Labelling the words {texts[0]!r}. To read a file, use --input")
    return Input(["text"], len(texts), ((text, {"text": text}) for text in texts))


def from_standard_input(encoding: str) -> Input:
    if sys.stdin.isatty():
        note("Type one text a line.")
    return from_lines(read_lines(sys.stdin.buffer, encoding))


def from_file(
    path: Path, settings: Settings, text: list[str] | None, encoding: str, is_table: bool
) -> Input:
    if path.suffix.lower() == ".txt" and not is_table:
        if "\t" not in next(read_lines(path, encoding), ""):
            return from_lines(read_lines(path, encoding))

    table = Table(path, encoding, {"--text": choices(text, settings.text, TEXT_COLUMNS)})
    count = sum(1 for row in table if table.text(*row) is not None)
    return Input(table.header, count, ((table.text(number, row), row) for number, row in table))


def choices(
    given: str | list[str] | None, in_training: list[str] | None, usual: list[list[str]]
) -> list[list[str]]:
    """Without a flag, the columns are those of training, or else the usual ones."""
    if given:
        return [[given] if isinstance(given, str) else given]
    return [in_training, *usual] if in_training else usual


def read_labelled(
    path: Path,
    settings: Settings,
    tree: Taxonomy,
    text: list[str] | None,
    labels: list[str] | None,
    path_separator: str | None,
    encoding: str,
) -> list[Example]:
    wanted = {
        "--text": choices(text, settings.text, TEXT_COLUMNS),
        "--labels": choices(labels, settings.labels, LABEL_COLUMNS),
    }
    table = Table(path, encoding, wanted)
    taxonomy = {}
    if settings.given_taxonomy or in_field_format(table):
        taxonomy = read_taxonomy(path.parent, encoding)
    if settings.given_taxonomy and not taxonomy:  # the names are known without the file
        taxonomy = {folded(label[-1]): label for label in tree.paths}
    examples = read_examples(table, path_separator or settings.path_separator, taxonomy)
    return merge_spellings({"all": examples}, tree.paths)["all"]
