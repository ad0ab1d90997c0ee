"""Reading the texts that a trained model is to label, or to be scored on."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from data import Example
from support import digests, named_data
from support.cli import InputError, note
from support.dataset import cut_down
from support.json_rows import Row
from support.label_cells import Marks
from support.labelled_rows import read_examples
from support.output import joined
from support.own_data import LABEL_COLUMNS, TEXT_COLUMNS, in_field_format, taxonomy_beside
from support.run_folder import NEW_SPLIT, RunFolder
from support.settings import Settings
from support.tables import SUFFIXES, Table
from support.taxonomy_file import ListedLabels
from support.text_files import arriving_lines, checked_text, read_lines
from taxonomy import Taxonomy

CHUNK = 4096  # texts held in memory,
CHUNK_SIZE = 2**23  # and their characters
MISSING = {"None", "nan", "<NA>", "NaT"}  # how Python and pandas show an empty cell


class InputRow(NamedTuple):
    text: str
    cells: Row


class Input(NamedTuple):
    header: list[str]
    total: int | None  # of the rows, if it is known beforehand
    chunks: Iterator[list[InputRow]]


def in_chunks[T](items: Iterable[T], most: int, size: Callable[[T], int]) -> Iterator[list[T]]:
    held = []
    total = 0
    for item in items:
        held.append(item)
        total += size(item)
        if len(held) == most or total > CHUNK_SIZE:
            yield held
            held = []
            total = 0
    yield held


def rows_in_chunks(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    return in_chunks(rows, CHUNK, lambda row: len(row.text))


def from_python(texts: Iterable[str], most: int) -> Iterator[list[str]]:
    is_table = len(getattr(texts, "shape", ())) > 1 or isinstance(texts, Mapping)
    if is_table:  # to go through it would give its columns' names
        raise InputError('the texts are a table. Give one column: df["Title"], not df[["Title"]]')
    if isinstance(texts, str):
        texts = [texts]
    return in_chunks((as_text(text, number) for number, text in enumerate(texts, 1)), most, len)


def as_text(value: object, number: int) -> str:
    if isinstance(value, str):
        return checked_text(value, f"text {number}")
    if str(value) in MISSING:
        return ""
    raise InputError(f"text {number} is {value!r}, and not a string")


def as_row(line: str) -> InputRow:
    return InputRow(checked_text(line, f"the text {line[:20]!r}"), {"text": line})


def from_arguments(texts: list[str]) -> Input:
    if texts[0].lower().endswith(SUFFIXES):
        note(f"Labelling the words {texts[0]!r}. To read a file, use --input")
    return Input(["text"], len(texts), rows_in_chunks(map(as_row, texts)))


def from_standard_input(encoding: str) -> Input:
    """What has arrived is answered at once, so that a program can keep the pipe open."""
    if sys.stdin.isatty():
        note("Type one text a line.")
    arrivals = arriving_lines(cast(io.BufferedIOBase, sys.stdin.buffer), encoding)
    chunks = (chunk for lines in arrivals for chunk in rows_in_chunks(map(as_row, lines)))
    return Input(["text"], None, chunks)


def from_file(
    path: Path, settings: Settings, text: list[str] | None, encoding: str, is_table: bool
) -> Input:
    may_be_lines = path.suffix.lower() == ".txt" and not is_table
    if may_be_lines and "\t" not in next(read_lines(path, encoding), ""):
        lines = (line.rstrip("\r\n") for line in read_lines(path, encoding))
        return Input(["text"], None, rows_in_chunks(map(as_row, lines)))

    table = Table(path, encoding, {"--text": choices(text, settings.text, TEXT_COLUMNS)})

    def rows() -> Iterator[InputRow]:
        for number, row in table:
            yield InputRow(table.text(number, row), row)

    total = sum(1 for _ in rows())  # this also finds any fault before the first answer is written
    return Input(table.header, total, rows_in_chunks(rows()))


def split_of_run(run: RunFolder, split: str) -> list[Example]:
    """A run folder holds no text, so that it can be shared. Read the data again, if unchanged."""
    settings = run.settings()
    corpus = named_data.load(settings)
    if digests.of_data(corpus.splits) == settings.data_digest:
        return cut_down(corpus.splits, settings)[split]
    if run.format() == 1 and corpus.held_out:
        raise InputError(f"{run.path}: {NEW_SPLIT}. Train anew to see its rows")
    raise InputError(f"{settings.data} has changed since training")


def from_split(run: RunFolder, split: str, for_csv: bool) -> Input:
    rows = []
    for text, paths in split_of_run(run, split):
        true_paths = joined(paths) if for_csv else paths
        rows.append(InputRow(text, {"text": text, "true_paths": true_paths}))
    return Input(["text", "true_paths"], len(rows), rows_in_chunks(rows))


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
    marks: Marks,
    encoding: str,
) -> list[Example]:
    wanted = {
        "--text": choices(text, settings.text, TEXT_COLUMNS),
        "--labels": choices(labels, settings.labels, LABEL_COLUMNS),
    }
    table = Table(path, encoding, wanted)

    listed = None
    if settings.given_taxonomy or in_field_format(table):
        listed = taxonomy_beside(path, encoding)
    if settings.given_taxonomy and not listed:  # the names are known without the file
        listed = ListedLabels(tree.paths, in_order=False)
    return read_examples({"all": table}, marks, listed, tree.paths)["all"]
