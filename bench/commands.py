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

ROOT = Path(__file__).parent.parent
CASES = ["example", "predict", "labels", "rows"]


def run(what: str, *words: object) -> None:
    """One row of the table. A run's notes show when it started to train, and each epoch's time."""
    started, start_up, epochs, overhead = time.perf_counter(), "", 0.0, ""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)], cwd=ROOT, stdout=DEVNULL, stderr=PIPE, text=True
    )
    for line in process.stderr or ():
        if line.startswith("Run folder: "):
            start_up, folder = (
                f"{time.perf_counter() - started:.1f}",
                Path(line.split(": ", 1)[1].strip()),
            )
        elif epoch := re.search(r"texts/s +([\d.]+) s", line):
            epochs += float(epoch[1])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{what} failed: {line}")
    if epochs:
        training = json.loads((folder / "metrics.json").read_bytes())["seconds"]
        overhead = f"{1 - training / epochs:.0%}"
    peak = usage.ru_maxrss / 1e6
    print(f"| {what} | {seconds:.1f} | {peak:.2f} | {start_up} | {overhead} |", flush=True)


def made_up(path: Path, rows: int, labels: int, depth: int) -> Path:
    """Texts of 12 words, which hold one word for each label of their path."""
    draw = random.Random(0)
    words = sorted(
        {
            word
            for word in (ROOT / "examples" / "shop.csv").read_text("utf-8").split()
            if word.isalpha()
        }
    )
    paths = [[f"{draw.choice(words)} {i}"] for i in range(5)]
    while len(paths) < labels:
        if len(parent := draw.choice(paths)) < depth:
            paths.append([*parent, f"{draw.choice(words)} {len(paths)}"])
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "labels"])
        for row in range(rows):
            own = paths[row % labels]
            writer.writerow(
                [
                    " ".join(
                        [name.split()[0] for name in own] + draw.choices(words, k=12 - len(own))
                    ),
                    " > ".join(own),
                ]
            )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="(default: %(default)s)")
    cases = parser.parse_args().cases
    print(
        "| what | seconds | peak GB | seconds before training | scoring and saving, of an epoch |"
        + "\n|"
        + "---|" * 5
    )
    run("import torch", "-c", "import torch")
    with tempfile.TemporaryDirectory() as name:
        tmp = Path(name)
        for method, flags in {
            "hpt": ["--encoder", "tiny"],
            "ump_mg": ["--method", "ump_mg"],
        }.items():
            model, one_epoch = tmp / method, ["train.py", *flags, "--epochs", 1, "--data"]
            if "example" in cases or "predict" in cases:
                run(f"{method}: train on the built-in example", "train.py", *flags, "--out", model)
                run(f"{method}: predict one text", "predict.py", model, "my parcel is late")
            for rows in (20_000, 800_000) if "predict" in cases else ():
                files = [
                    "--input",
                    made_up(tmp / "new.csv", rows, 100, 3),
                    "--output",
                    f"{model}-{rows}.csv",
                ]
                run(f"{method}: predict {rows:,} rows", "predict.py", model, *files)
            if "labels" in cases:
                data = made_up(tmp / "labels.csv", 12_000, 6_000, 7)
                run(
                    f"{method}: 6,000 labels in 7 levels, one epoch",
                    *one_epoch,
                    data,
                    "--out",
                    f"{model}-labels",
                )
            if "rows" in cases:
                data = made_up(tmp / "rows.csv", 625_000, 100, 3)
                run(
                    f"{method}: 500,000 training rows, one epoch",
                    *one_epoch,
                    data,
                    "--out",
                    f"{model}-rows",
                )


if __name__ == "__main__":
    main()
