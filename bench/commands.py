"""Time the commands as users call them, on small and large made-up inputs: python -m bench.commands (Linux)"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(what: str, *words: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], cwd=ROOT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{what} failed")
    print(f"| {what} | {time.perf_counter() - started:.1f} | {usage.ru_maxrss / 1e6:.2f} |", flush=True)


def made_up(path: Path, rows: int, labels: int, depth: int) -> Path:
    """Texts of 12 words, which hold one word for each label of their path."""
    draw = random.Random(0)
    words = sorted({word for word in (ROOT / "examples" / "shop.csv").read_text("utf-8").split() if word.isalpha()})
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
                [" ".join([name.split()[0] for name in own] + draw.choices(words, k=12 - len(own))), " > ".join(own)]
            )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["example", "labels", "predict", "rows"], help="(default: %(default)s)"
    )
    cases = parser.parse_args().cases
    methods = {"hpt": ["--encoder", "tiny"], "ump_mg": ["--method", "ump_mg"]}
    print("| what | seconds | peak GB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        tmp = Path(name)
        for method, flags in methods.items():
            out = tmp / method
            if "example" in cases:
                run(f"train {method} on the built-in example", "train.py", *flags, "--out", out)
                run("import torch", "-c", "import torch")
                run(f"predict one text with {method}", "predict.py", out, "my parcel is late")
            if "labels" in cases:
                data = made_up(tmp / "labels.csv", 12_000, 6_000, 7)
                run(
                    f"{method}, 6,000 labels in 7 levels, 12,000 rows, one epoch",
                    "train.py",
                    *flags,
                    "--data",
                    data,
                    "--epochs",
                    1,
                    "--out",
                    f"{out}-labels",
                )
            if "predict" in cases:
                run(f"train {method} for one epoch", "train.py", *flags, "--epochs", 1, "--out", f"{out}-quick")
                for rows in (20_000, 800_000) if method == "hpt" else (20_000,):
                    data = made_up(tmp / "new.csv", rows, 100, 3)
                    run(
                        f"predict {rows:,} rows with {method}",
                        "predict.py",
                        f"{out}-quick",
                        "--input",
                        data,
                        "--output",
                        f"{out}-{rows}.csv",
                    )
        if "rows" in cases:
            data = made_up(tmp / "rows.csv", 625_000, 100, 3)
            run(
                "ump_mg, 500,000 training rows, one epoch",
                "train.py",
                *methods["ump_mg"],
                "--data",
                data,
                "--epochs",
                1,
                "--out",
                tmp / "rows",
            )


if __name__ == "__main__":
    main()
