"""Time the commands whole, on small and large made-up inputs: python -m bench.commands (Linux)"""

import argparse
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

from support.markdown import Rows, markdown

ROOT = Path(__file__).parent.parent
CASES = ["example", "predict", "labels", "rows"]
METHODS = {"hpt": ["--encoder", "tiny"], "ump_mg": ["--method", "ump_mg"]}
HEADER = [
    "what",
    "seconds",
    "peak GB",
    "seconds before training",
    "scoring and saving, of an epoch",
]
WORDS_A_TEXT = 12


def run(what: str, *words: object) -> list[str]:
    """One row of the table. A run's notes show when it started to train, and each epoch's time."""
    print(what, file=sys.stderr)
    command = [sys.executable, *map(str, words)]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=ROOT, stdout=DEVNULL, stderr=PIPE, text=True)

    line = ""
    before_training = ""
    in_epochs = 0.0
    for line in process.stderr or ():
        if line.startswith("Run folder: "):
            before_training = f"{time.perf_counter() - started:.1f}"
            folder = Path(line.removeprefix("Run folder: ").strip())
        elif epoch := re.search(r"texts/s +([\d.]+) s", line):
            in_epochs += float(epoch[1])

    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{what} failed: {line}")

    scoring_and_saving = ""
    if in_epochs:
        in_steps = json.loads((folder / "metrics.json").read_bytes())["seconds"]
        scoring_and_saving = f"{1 - in_steps / in_epochs:.0%}"
    peak = usage.ru_maxrss / 1e6
    return [what, f"{seconds:.1f}", f"{peak:.2f}", before_training, scoring_and_saving]


def made_up(path: Path, rows: int, labels: int, depth: int) -> Path:
    """Random texts, which hold one word for each label of their path."""
    draw = random.Random(0)
    example = (ROOT / "examples" / "shop.csv").read_text("utf-8")
    words = sorted(set(filter(str.isalpha, example.split())))

    paths = [[f"{draw.choice(words)} {i}"] for i in range(5)]
    while len(paths) < labels:
        parent = draw.choice(paths)
        if len(parent) < depth:
            paths.append([*parent, f"{draw.choice(words)} {len(paths)}"])

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "labels"])
        for row in range(rows):
            own = paths[row % labels]
            telling = [name.split()[0] for name in own]
            filling = draw.choices(words, k=WORDS_A_TEXT - len(own))
            writer.writerow([" ".join(telling + filling), " > ".join(own)])
    return path


def rows_of(method: str, cases: list[str], folder: Path) -> Rows:
    train = ["train.py", *METHODS[method]]
    model = folder / "example"
    rows = []

    if "example" in cases or "predict" in cases:
        rows.append(run(f"{method}: train on the built-in example", *train, "--out", model))
        rows.append(run(f"{method}: predict one text", "predict.py", model, "my parcel is late"))

    for count in (20_000, 200_000) if "predict" in cases else ():
        new = made_up(folder / "new.csv", count, labels=100, depth=3)
        files = ["--input", new, "--output", folder / f"{count}.csv"]
        rows.append(run(f"{method}: predict {count:,} rows", "predict.py", model, *files))

    def one_epoch(what: str, data: Path) -> list[str]:
        flags = ["--epochs", 1, "--data", data, "--out", data.with_suffix("")]
        return run(f"{method}: {what}, one epoch", *train, *flags)

    if "labels" in cases:
        data = made_up(folder / "labels.csv", 12_000, labels=6_000, depth=7)
        rows.append(one_epoch("6,000 labels in 7 levels", data))
    if "rows" in cases:
        data = made_up(folder / "rows.csv", 125_000, labels=100, depth=3)
        rows.append(one_epoch("100,000 training rows", data))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="(default: %(default)s)")
    cases = parser.parse_args().cases

    table = [HEADER, run("import torch", "-c", "import torch")]
    for method in METHODS:
        with tempfile.TemporaryDirectory() as folder:
            table += rows_of(method, cases, Path(folder))
    print(markdown(table))


if __name__ == "__main__":
    main()
