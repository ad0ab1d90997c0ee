"""When two names, or two texts, are the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from data import Example, Splits
from support.cli import note, some
from taxonomy import Label, deepest, with_ancestors

INVISIBLE = re.compile("[\u200b\u2060\ufeff\xad]")
WHOLE_FLOAT = re.compile(r"-?\d+\.0")  # how pandas writes whole numbers in a column with gaps
FRACTION = re.compile(r"-?\d+\.\d*[1-9]\d*")


@lru_cache(maxsize=2**16)
def tidy(name: str) -> str:
    """A label's name as it is kept: in one Unicode form, with single spaces."""
    name = unicodedata.normalize("NFC", INVISIBLE.sub("", name))
    return " ".join(name.split())


def folded(text: str) -> str:
    """What stays when letter case, spacing, Unicode form and typography are set aside."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.replace("’", "'").replace("–", "-")
    return " ".join(text.split())


def as_whole_number(name: str) -> str:
    return name.removesuffix(".0") if WHOLE_FLOAT.fullmatch(name) else name


def name_key(name: str) -> str:
    """Equal for two spellings of one name. 11.0 is 11, but 1.10 is not 1.1."""
    return as_whole_number(folded(tidy(name)))


def path_key(path: Iterable[str]) -> Label:
    return tuple(map(name_key, path))


def merge_spellings(splits: Splits, listed: Iterable[Label]) -> Splits:
    """Siblings with one key are one label, spelled as listed, or else as most rows have it."""
    answers = Counter(example.paths for examples in splits.values() for example in examples)
    uses: Counter[Label] = Counter()
    for paths, rows in answers.items():
        uses.update(dict.fromkeys(with_ancestors(paths), rows))

    spellings = {path_key(label): label[-1] for label in listed}
    has_fractions = any(FRACTION.fullmatch(label[-1]) for label in uses)  # 4.0 stays, beside 4.1
    changes = set()
    for label in sorted(uses, key=lambda label: (-uses[label], label)):
        name = label[-1]
        kept = spellings.setdefault(
            path_key(label), name if has_fractions else as_whole_number(name)
        )
        if kept != name:
            changes.add(f"{name!r} as {kept!r}")
    if not changes:
        return splits
    note(f"Labels that differ only in letter case or form are one: reading {some(sorted(changes))}")

    def respelled(path: Label) -> Label:
        return tuple(spellings[path_key(path[:end])] for end in range(1, len(path) + 1))

    new_paths = {paths: deepest(map(respelled, paths)) for paths in answers}
    merged = {}
    for split, examples in splits.items():
        merged[split] = [Example(text, new_paths[paths]) for text, paths in examples]
    return merged
