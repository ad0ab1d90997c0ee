"""The notebooks' data: six labels of the built-in example, and the texts that have just them."""

import csv
import tempfile
from pathlib import Path

from support.dataset import Dataset, load_dataset
from support.flags import parse
from support.settings import Flags
from train import METHODS

SHOP = Path(__file__).parent.parent / "examples" / "shop.csv"
PATHS = ["Orders > Delivery", "Orders > Problems", "Returns > Exchange", "Returns > Refund"]


def load(command_line: str) -> tuple[Flags, Dataset]:
    """What train.py would read from these flags, and from a file of those texts."""
    rows = [["text", "labels"]]
    for row in csv.DictReader(SHOP.read_text("utf-8").splitlines()):
        two_levels = " > ".join(row["labels"].split(" > ")[:2])
        if two_levels in PATHS and "|" not in row["labels"]:
            rows.append([row["text"], two_levels])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "six_labels.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        flags = parse(["--data", str(path), *command_line.split()], METHODS)
        return flags, load_dataset(flags)
