"""The field's .taxonomy file: a row is a parent and its children. Labels are then bare names."""

from collections.abc import Iterable
from pathlib import Path

from support.cli import InputError, some
from support.label_cells import MAX_LEVELS
from support.spelling import name_key, path_key, tidy
from support.text_files import read_lines
from taxonomy import Label

SUFFIXES = (".taxonomy", ".taxnomy")  # the second is how the first repositories spell it
ROOT = "Root"


class ListedLabels:
    """A taxonomy's labels, each known by its last name or, `in_order`, by its place in the file."""

    def __init__(self, paths: Iterable[Label], in_order: bool = True):
        self.paths = list(paths)
        self.by_number = dict(enumerate(self.paths)) if in_order else {}
        self.by_name = {path[-1]: path for path in self.paths}
        self.by_key = {name_key(path[-1]): path for path in self.paths}

    def named(self, name: str) -> Label | None:
        return self.by_name.get(name) or self.by_key.get(name_key(name))

    def __contains__(self, name: object) -> bool:
        return self.named(str(name)) is not None

    def find(self, written: Label) -> Label:
        """From a label's name, or its whole path, to the path as listed."""
        path = self.named(written[-1])
        if not path or (len(written) > 1 and path_key(written) != path_key(path)):
            raise InputError(
                f"the label {' > '.join(written)!r} is not in the taxonomy file. "
                "Add it there, or mend the row"
            )
        return path


def taxonomy_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in SUFFIXES]


def find_taxonomy(folder: Path, corpus_name: str, encoding: str) -> ListedLabels | None:
    """The folder's only taxonomy or, of several, the one with the corpus's name."""
    files = taxonomy_files(folder)
    if not files:
        return None
    own = [path for path in files if path.stem.lower() == corpus_name] or files
    if len(own) > 1:
        raise InputError(
            f"{folder} has several taxonomies ({some([path.name for path in own])}). "
            "Keep one, or name it as the splits are named: shop.taxonomy beside shop_train.json"
        )
    return read_taxonomy(own[0], encoding)


def read_taxonomy(file: Path, encoding: str) -> ListedLabels:
    parents = read_parents(file, encoding)
    tops = [name for name, parent in parents.items() if parent is None]
    roots = [name for name in tops if name_key(name) == name_key(ROOT)]
    if roots and len(tops) > 1:
        orphan = next(name for name in tops if name != roots[0])
        raise InputError(f"{file}: {orphan!r} has no parent. Add it to the row of {roots[0]}")

    paths = []
    for name in parents:
        path = [name]
        while parent := parents[path[0]]:
            if parent in path:
                raise InputError(f"{file}: {parent!r} is in a cycle. A taxonomy is a tree")
            path.insert(0, parent)
            if len(path) - len(roots) > MAX_LEVELS:
                raise InputError(f"{file}: {name!r} is over the limit of {MAX_LEVELS} levels")
        if name not in roots:
            paths.append(tuple(path[len(roots) :]))

    if not any(parents.values()):
        raise InputError(
            f"{file} has no children. A row is a parent and its children, tab-separated"
        )
    return ListedLabels(paths)


def read_parents(file: Path, encoding: str) -> dict[str, str | None]:
    """Each name, in order of appearance, with its parent."""
    parents: dict[str, str | None] = {}
    for number, line in enumerate(read_lines(file, encoding), 1):
        names = [name for name in map(tidy, line.split("\t")) if name]
        if not names:
            continue
        parent, *children = names
        parents.setdefault(parent, None)
        for child in children:
            if parents.get(child) not in (None, parent):
                raise InputError(
                    f"{file}, row {number}: {child!r} has two parents, {parents[child]!r} and "
                    f"{parent!r}. Remove this file, and write each row's labels as whole paths, "
                    f'[["{parent}", "{child}"]]: then such a name is two labels'
                )
            parents[child] = parent
    return parents
