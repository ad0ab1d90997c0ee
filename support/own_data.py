"""Users' files, read into examples: one file, or a folder with its own splits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from data import Example, Splits
from support.cli import InputError, note, some
from support.spelling import folded
from support.splits import hold_out
from support.tables import NOT_TEXT, SUFFIXES, Table, read_lines
from taxonomy import Label, with_ancestors

MAX_LABELS, MAX_LEVELS = (
    10_000,
    32,
)  # adjacency matrices are dense, and each level takes two tokens of the prompt
TEXT_COLUMNS = [["text"], ["token"], ["doc_token"]]
LABEL_COLUMNS = [["labels"], ["label"], ["doc_label"]]
FORMULA_ERRORS = {
    "#N/A",
    "#REF!",
    "#VALUE!",
    "#NAME?",
    "#DIV/0!",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#ERROR!",
}


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where a run's examples come from, and how to read them. Each is a flag of train.py."""

    data: str
    data_dir: str
    text: list[str] | None
    labels: list[str] | None
    path_separator: str
    encoding: str
    label_names: str | None
    train_fraction: float
    seed: int


class Corpus(NamedTuple):
    splits: Splits
    listed: list[Label]  # the labels of a given taxonomy, which may have no example


@lru_cache(maxsize=4 * MAX_LABELS)
def tidy(name: str) -> str:
    return " ".join(
        unicodedata.normalize("NFC", re.sub("[\u200b\u2060\ufeff\xad]", "", name)).split()
    )


def deepest(paths: Iterable[Label]) -> tuple[Label, ...]:
    """Ancestors are implied, so drop each path that another one extends."""
    paths = set(paths)
    return tuple(
        sorted(paths - with_ancestors(path[:-1] for path in paths) if len(paths) > 1 else paths)
    )


def as_path(levels: list[Any]) -> Label:
    if any(isinstance(level, list | dict) or NOT_TEXT.search(str(level)) for level in levels):
        raise InputError('a label is not a name. Write paths as [["Orders", "Delivery"]]')
    names = ["" if level is None else tidy(str(level)) for level in levels]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise InputError(
            f"level {names.index('') + 1} is empty, but a later one is not. Fill it in"
        )
    if failed := FORMULA_ERRORS.intersection(names):
        raise InputError(
            f"{min(failed)} is a formula that failed, and no label. Mend the cell, or clear it"
        )
    if len(names) > MAX_LEVELS:
        raise InputError(f"{len(names)} levels are over the limit of {MAX_LEVELS}. Merge some")
    return tuple(names)


def label_items(cells: list[Any], separator: str, by_name: bool) -> list[Any]:
    """A row's label cells (one a level, or one with all paths) as one item a path."""
    if len(cells) > 1:
        return [cells]
    (cell,) = cells
    if isinstance(cell, str):
        if re.fullmatch(r"""\s*\[(\[*["'].*)?\]\s*""", cell):
            raise InputError(
                f"{cell} is a list written as text. Write paths as A {separator} B | C, or use JSON Lines"
            )
        return cell.split("|") if separator != "|" else [cell]
    if not isinstance(cell, list):
        return [cell]
    if (
        len(cell) > 1
        and not by_name
        and not any(isinstance(item, list) or separator in str(item) for item in cell)
    ):
        raise InputError(
            f'{cell} may be one path or several. Write [["A", "B"]] for one, [["A"], ["B"]] for two'
        )
    return cell


def look_up(item: Any, separator: str, taxonomy: dict[Any, Label]) -> Label:
    """An item is a list of levels, a path in one string, or the name or number of a label of the taxonomy."""
    by_name = taxonomy.get(folded(str(item)))
    if isinstance(item, int) and item in taxonomy:
        if by_name not in (None, taxonomy[item]):
            raise InputError(
                f"{item} is both a label's name and another's number. Write names as strings: \"{item}\""
            )
        return taxonomy[item]
    path = by_name or as_path(
        item
        if isinstance(item, list)
        else item.split(separator)
        if isinstance(item, str)
        else [item]
    )
    if (
        taxonomy
        and path
        and [*map(folded, taxonomy.get(folded(path[-1]), ()))] != [*map(folded, path)]
    ):
        raise InputError(
            f"the label {item!r} is not in the taxonomy file. Add it there, or mend the row"
        )
    return path


def read_taxonomy(folder: Path, encoding: str) -> dict[Any, Label]:
    """The folder's .taxonomy file, if any: each label's path, by its folded name and by its number."""
    files = sorted(folder.glob("[!.]*.taxonomy"))
    if len(files) > 1:
        raise InputError(
            f"{folder} has several taxonomies ({some([file.name for file in files])}): keep one"
        )
    parents: dict[str, str] = {}
    order: dict[str, None] = {}
    for file in files:
        for number, line in enumerate(read_lines(file, encoding), 1):
            names = [tidy(name) for name in line.split("\t") if tidy(name)]
            order.update((name, None) for name in names if name != "Root")
            for child in names[1:]:
                if child == "Root":
                    raise InputError(
                        f"{file}, row {number}: a cycle leads from {names[0]!r} back to Root. Remove it"
                    )
                if parents.setdefault(child, names[0]) != names[0]:
                    raise InputError(
                        f"{file}, row {number}: {child!r} has two parents, {parents[child]!r} and {names[0]!r}. "
                        "Keep one: a taxonomy is a tree, with no cycle"
                    )
    if files and not order:
        raise InputError(
            f"{files[0]} has no labels. Its first row is Root and its children, tab-separated"
        )
    taxonomy: dict[Any, Label] = {}
    for number, name in enumerate(order):
        path = [name]
        while (parent := parents.get(path[0])) != "Root":
            if parent is None or parent in path or len(path) == MAX_LEVELS:
                cause = (
                    "is in a cycle"
                    if parent in path
                    else f"has over {MAX_LEVELS} levels"
                    if parent
                    else "has no parent"
                )
                raise InputError(
                    f"{files[0]}: {path[0]!r} {cause}. Each row is a parent and its children, tab-separated, from Root"
                )
            path.insert(0, parent)
        taxonomy[number] = taxonomy[folded(name)] = tuple(path)
    return taxonomy


def read_examples(table: Table, separator: str, taxonomy: dict[Any, Label]) -> list[Example]:
    examples, left_out = [], defaultdict(list)
    known: dict[str, tuple[Label, ...]] = {}  # most rows repeat an earlier row's labels
    for number, row in table:
        text, cells = (
            table.text(number, row).strip(),
            [row.get(name) for name in table.columns["--labels"]],
        )
        if (key := repr(cells)) not in known:
            try:
                items = label_items(cells, separator, by_name=bool(taxonomy))
                known[key] = deepest(
                    filter(None, (look_up(item, separator, taxonomy) for item in items))
                )
            except InputError as error:
                raise InputError(f"{table.path}, row {number}: {error}") from None
        if cells == table.columns["--labels"] and text == " ".join(table.columns["--text"]).strip():
            left_out["that repeat the header"].append(str(number))
        elif text and (known[key] or cells == [[]]):
            examples.append(Example(text, known[key]))
        elif any(str(value).strip() for value in row.values()):
            left_out["without labels" if text else "without text"].append(str(number))
    for cause, rows in left_out.items():
        note(
            f"{table.path}: left out {len(rows):,} row{'s' * (len(rows) > 1)} {cause} (row {some(rows)})"
        )
    if not examples:
        raise InputError(
            f"{table.path} has no row with both a text and labels: check --text and --labels"
        )
    return examples


def merge_spellings(splits: Splits, listed: Iterable[Label]) -> Splits:
    """Siblings that differ only in letter case are one label, spelled as listed, or else as most rows have it."""
    sets = Counter(example.paths for examples in splits.values() for example in examples)
    uses: Counter[Label] = Counter()
    for paths, count in sets.items():
        uses.update(dict.fromkeys(with_ancestors(paths), count))
    names: dict[Label, str] = {}
    merged = set()
    for label in [*listed, *sorted(uses, key=lambda label: (-uses[label], label))]:
        if (name := names.setdefault(tuple(map(folded, label)), label[-1])) != label[-1]:
            merged.add(f"{label[-1]!r} as {name!r}")
    if len(names) > MAX_LABELS:
        raise InputError(
            f"{len(names):,} labels are over the limit of {MAX_LABELS:,}. Check --labels, or drop a level"
        )
    if not merged:
        return splits
    note(
        f"Labels that differ only in letter case or form are one label: reading {some(sorted(merged))}"
    )

    def respell(path: Label) -> Label:
        return tuple(names[tuple(map(folded, path[:end]))] for end in range(1, len(path) + 1))

    new = {paths: deepest(map(respell, paths)) for paths in sets}
    return {
        name: [Example(text, new[paths]) for text, paths in examples]
        for name, examples in splits.items()
    }


def split_files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        match = re.fullmatch(
            r"(?:[^.~].*[-_. ])?(train|dev|val|valid|validation|test)", file.stem.lower()
        )
        if match and file.suffix.lower() in SUFFIXES:
            name = "dev" if match[1].startswith("val") else match[1]
            if files.setdefault(name, file) != file:
                raise InputError(
                    f"{folder} has two {name} files, {files[name].name} and {file.name}: keep one"
                )
        elif file.suffix.lower() in SUFFIXES and file.name[0] not in ".~":
            note(f"Not read: {file}, whose name does not end in train, dev, val or test")
    if "train" not in files:
        raise InputError(
            f"{folder} has no train file, such as train.csv or rcv1_train.json. Add one, or name a file"
        )
    return files


def read_corpus(path: Path, source: Source) -> Corpus:
    files = split_files(path) if path.is_dir() else {"train": path}
    wanted = {
        "--text": [source.text] if source.text else TEXT_COLUMNS,
        "--labels": [source.labels] if source.labels else LABEL_COLUMNS,
    }
    tables = {name: Table(file, source.encoding, wanted) for name, file in files.items()}
    taxonomy = (
        read_taxonomy(files["train"].parent, source.encoding)
        if path.is_dir() or in_field_format(tables["train"])
        else {}
    )
    listed = sorted(set(taxonomy.values()))
    splits = {
        name: read_examples(table, source.path_separator, taxonomy)
        for name, table in tables.items()
    }
    splits = merge_spellings(splits, listed)
    if missing := [name for name in ("dev", "test") if name not in splits]:
        note(
            f"Holding out a tenth of {files['train'].name} for {' and a tenth for '.join(missing)}"
        )
        splits |= hold_out(splits["train"], missing)
    return Corpus(splits, listed)


def in_field_format(table: Table) -> bool:
    """A lone file takes the taxonomy beside it only if it is in the format that needs one."""
    return (
        table.is_json and [folded(name) for name in table.columns["--labels"]] in LABEL_COLUMNS[1:]
    )
