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


def run(*words: str) -> None:
    print("\n$ python", *words, flush=True)
    if subprocess.run([sys.executable, *words], cwd=ROOT).returncode:
        sys.exit("That failed.")


@command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--encoder", default="tiny", help="for the training runs; a folder, without a network"
    )
    encoder = parser.parse_args().encoder
    native = Hardware("cuda").precision == "bfloat16"
    run("-m", "pytest", "-q", "tests/test_hardware.py", "tests/test_speedups.py")
    with tempfile.TemporaryDirectory() as folder:
        for precision in (p for p in PRECISIONS if native or p != "bfloat16"):
            for method, flags in (("hpt", ["--encoder", encoder]), ("ump_mg", [])):
                out = Path(folder, method + precision)
                run(
                    "train.py",
                    "--method",
                    method,
                    *flags,
                    "--precision",
                    precision,
                    "--epochs",
                    "10",
                    "--out",
                    str(out),
                )
                if json.loads((out / "metrics.json").read_bytes())["dev"]["micro_f1"] < 50:
                    sys.exit(f"{method} did not learn in {precision}.")
    run("-m", "bench.speed", "--steps", "10")
    run("-m", "bench.speed", "--method", "ump_mg", "--steps", "10")


if __name__ == "__main__":
    main()
