"""Dividing one file's examples into train, dev and test."""

import hashlib
import statistics
from collections import Counter, defaultdict

from data import Example, Splits
from support.cli import InputError
from support.spelling import folded
from taxonomy import Label, with_ancestors

HELD_OUT = {0: "dev", 1: "test"}  # by the last decimal digit of a text's hash
MOST_COPIES = 1 / 200  # of all rows, which is a twentieth of dev or test


def hold_out(examples: list[Example], names: list[str]) -> Splits:
    """Take about a tenth of the examples for each of `names`, and leave the rest as "train".

    A text's own hash decides, so neither the seed, the order of rows, nor new rows move it.
    """
    copies = defaultdict(list)
    for example in examples:
        digest = hashlib.sha256(folded(example.text).encode()).digest()
        copies[int.from_bytes(digest)].append(example)

    split_of: dict[int, str] = {}
    in_training = count_labels(examples)
    most_copies = max(MOST_COPIES * len(examples), 2 * statistics.median(map(len, copies.values())))

    def move(number: int, split: str) -> None:
        """Unless it holds a label's last examples, or so many rows that it would sway the score."""
        taken = count_labels(copies[number])
        is_last = any(in_training[label] == rows for label, rows in taken.items())
        if not is_last and len(copies[number]) <= most_copies:
            in_training.subtract(taken)
            split_of[number] = split

    numbers = sorted(copies)
    for number in numbers:
        if HELD_OUT.get(number % 10) in names:
            move(number, HELD_OUT[number % 10])

    # In a very small file a split may have drawn nothing. Then it takes the first text that can go.
    for split in names:
        for number in numbers:
            if split in split_of.values():
                break
            if number not in split_of:
                move(number, split)

    splits: Splits = {split: [] for split in ["train", *names]}
    for number in numbers:
        splits[split_of.get(number, "train")] += copies[number]
    if not all(splits.values()):
        raise InputError(
            f"{len(examples)} rows cannot be split. "
            "Check --labels: a label needs three different texts"
        )
    return splits


def count_labels(examples: list[Example]) -> Counter[Label]:
    return Counter(label for example in examples for label in with_ancestors(example.paths))
