"""Check a machine with a GPU: python -m bench.gpu

The tests that use CUDA, a short real training run in each precision, and the benchmark.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from support.cli import command
from support.hardware import PRECISIONS, Hardware

ROOT = Path(__file__).parent.parent
LEAST_MICRO_F1 = 50


def run(*words: str) -> None:
    print("\n$ python", *words, flush=True)
    if subprocess.run([sys.executable, *words], cwd=ROOT).returncode:
        sys.exit("That failed.")


def check_that_it_learns(*flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        run("train.py", *flags, "--epochs", "10", "--out", str(out))
        metrics = json.loads((out / "metrics.json").read_bytes())
    if metrics["dev"]["micro_f1"] < LEAST_MICRO_F1:
        sys.exit("That run did not learn.")


@command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--encoder", default="tiny", help="for the training runs; a folder, without a network"
    )
    encoder = parser.parse_args().encoder
    native = Hardware("cuda").precision == "bfloat16"
    run("-m", "pytest", "-q", "tests/test_hardware.py", "tests/test_speedups.py")
    for precision in PRECISIONS:
        if native or precision != "bfloat16":
            check_that_it_learns("--encoder", encoder, "--precision", precision)
            check_that_it_learns("--method", "ump_mg", "--precision", precision)
    run("-m", "bench.speed", "--steps", "10")
    run("-m", "bench.speed", "--method", "ump_mg", "--steps", "10")


if __name__ == "__main__":
    main()
