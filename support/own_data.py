"""A user's corpus: one file, or a folder with its own splits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from data import Splits
from support.cli import InputError, note
from support.label_cells import Marks
from support.labelled_rows import read_examples
from support.spelling import folded
from support.splits import hold_out
from support.tables import SUFFIXES, Table
from support.taxonomy_file import ListedLabels, find_taxonomy, taxonomy_files
from taxonomy import Label

# The columns that need no flag: ours first, and then the field's.
TEXT_COLUMNS = [["text"], ["token"], ["doc_token"]]
LABEL_COLUMNS = [["labels"], ["label"], ["doc_label"]]

# A split's file is named as shop_train.json is or, failing that, as train_shop.json is.
SPLIT = "(?P<split>train|dev|val|valid|validation|test)"
SPLIT_LAST = re.compile(f"((?P<corpus>.*)[-_. ])?{SPLIT}")
SPLIT_FIRST = re.compile(f"{SPLIT}([-_. ](?P<corpus>.*))?")


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where a run's examples come from, and how to read them. Each is a flag of train.py."""

    data: str
    data_dir: str
    text: list[str] | None
    labels: list[str] | None
    path_separator: str
    label_separator: str | None
    encoding: str
    label_names: str | None
    train_fraction: float
    shots: int | None = None  # a settings.json may lack it
    seed: int


class Corpus(NamedTuple):
    splits: Splits
    listed: list[Label]  # the labels of a given taxonomy, which may have no example
    held_out: bool = False  # we chose its dev or test rows


def read_corpus(path: Path, source: Source) -> Corpus:
    files = split_files(path) if path.is_dir() else {"train": path}
    wanted = {
        "--text": [source.text] if source.text else TEXT_COLUMNS,
        "--labels": [source.labels] if source.labels else LABEL_COLUMNS,
    }
    tables = {split: Table(file, source.encoding, wanted) for split, file in files.items()}

    taxonomy = None
    if path.is_dir() or in_field_format(tables["train"]):
        taxonomy = taxonomy_beside(files["train"], source.encoding)
    listed = sorted(taxonomy.paths) if taxonomy else []
    marks = Marks(source.path_separator, source.label_separator)
    splits = read_examples(tables, marks, taxonomy, listed)

    missing = [split for split in ("dev", "test") if split not in splits]
    if missing:
        note(f"Holding out about a tenth of {files['train'].name} for {' and for '.join(missing)}")
        splits |= hold_out(splits["train"], missing)
    return Corpus(splits, listed, held_out=bool(missing))


def in_field_format(table: Table) -> bool:
    """A lone file takes the taxonomy beside it only if it is in the format that needs one."""
    columns = [folded(name) for name in table.columns["--labels"]]
    return table.is_json and columns in LABEL_COLUMNS[1:]


def taxonomy_beside(file: Path, encoding: str) -> ListedLabels | None:
    return find_taxonomy(file.parent, corpus_name(file), encoding)


def corpus_name(file: Path) -> str:
    """Of shop_train.json, train_shop.json or shop.json: shop."""
    stem = file.stem.lower()
    match = SPLIT_LAST.fullmatch(stem) or SPLIT_FIRST.fullmatch(stem)
    return (match["corpus"] or "") if match else stem


def split_files(folder: Path) -> dict[str, Path]:
    tables = [path for path in sorted(folder.glob("[!.~]*")) if path.suffix.lower() in SUFFIXES]
    found = by_split(tables, SPLIT_LAST) or by_split(tables, SPLIT_FIRST)
    if len(tables) == 1 and corpus_name(tables[0]) == tables[0].stem.lower():  # it is no split
        return {"train": tables[0]}
    if not found:
        raise InputError(
            f"{folder} has no train file, such as train.csv or rcv1_train.json. "
            "Add one, or name a file"
        )

    # Of several sets of splits, the corpus is the one that shares its name with a taxonomy.
    if len(found["train"]) > 1:
        names = {path.stem.lower() for path in taxonomy_files(folder)}
        own = [path for path in tables if corpus_name(path) in names]
        found = by_split(own, SPLIT_LAST) or by_split(own, SPLIT_FIRST) or found

    files = {}
    for split, (first, *others) in found.items():
        if others:
            raise InputError(
                f"{folder} has two {split} files, {first.name} and {others[0].name}: keep one"
            )
        files[split] = first
    for path in tables:
        if path not in files.values():
            note(f"Not read: {path}, which is not named as this corpus's train, dev or test")
    return files


def by_split(tables: list[Path], pattern: re.Pattern[str]) -> dict[str, list[Path]]:
    """The files whose names fit the pattern; or none at all, if no train file does."""
    found: dict[str, list[Path]] = {}
    for path in tables:
        match = pattern.fullmatch(path.stem.lower())
        if match:
            split = "dev" if match["split"].startswith("val") else match["split"]
            found.setdefault(split, []).append(path)
    return found if "train" in found else {}
