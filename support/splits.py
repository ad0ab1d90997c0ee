"""Dividing one file's examples into train, dev and test."""

import hashlib
from collections import Counter

from data import Example, Splits
from support.cli import InputError
from support.spelling import folded
from taxonomy import with_ancestors


def hold_out(examples: list[Example], names: list[str]) -> Splits:
    """Take a tenth of the examples for each of `names`, and leave the rest as "train".

    Identical texts move together, and never with a label's last training example. They are
    tried in the order of their hashes, so no seed and no order of rows changes the outcome.
    """
    groups: dict[bytes, list[Example]] = {}
    for example in examples:
        groups.setdefault(hashlib.sha256(folded(example.text).encode()).digest(), []).append(
            example
        )
    left = Counter(label for example in examples for label in with_ancestors(example.paths))
    splits: Splits = {name: [] for name in ["train", *names]}
    wanted = max(1, round(len(examples) / 10))
    for _, group in sorted(groups.items()):
        name = min(names, key=lambda name: len(splits[name]))
        if len(splits[name]) < wanted and len(group) <= 2 * wanted - len(splits[name]):
            taken = Counter(label for example in group for label in with_ancestors(example.paths))
            if all(left[label] > count for label, count in taken.items()):
                left.subtract(taken)
                splits[name] += group
                continue
        splits["train"] += group
    if not all(splits.values()):
        raise InputError(
            f"{len(examples)} rows cannot be split. Check --labels: a label needs three different texts"
        )
    return splits
