"""Run one of the papers' tables over seeds: python experiments.py ablations --data clinc150 --encoder tiny

Other flags go to train.py. A run that is done is skipped, and one that was stopped is resumed.
"""

import argparse
import hashlib
import sys
from contextlib import redirect_stdout
from pathlib import Path

from checkpoint import FREE
from console import command, note, positive
from options import METHODS, parse
from report import compare, markdown
from train import train

MAIN = {method: f"--method {method}" for method in METHODS}
ABLATIONS = ["", "--no-constraint", "--no-injection", "--bce", "--no-mlm", "--connections random"]
ABLATIONS += ["--connections depth_increasing", "--graph-layers 2", "--pooled-loss", "--one-way-edges"]
GRAPHS = ["top_down", "both", "bottom_up", "undirected", "none"]
TABLES = {
    "main": MAIN,
    "ablations": {f"hpt {flags}".strip(): f"--method hpt {flags}" for flags in ABLATIONS},
    "variants": {f"ump_mg --graph {graph}": f"--method ump_mg --graph {graph}" for graph in GRAPHS}
    | {"ump_mg, pretrained": "--method ump_mg"},
    "low_resource": {name: f"{flags} --train-fraction 0.1" for name, flags in MAIN.items()},
}


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("table", type=lambda text: text.replace("-", "_"), choices=TABLES)
    parser.add_argument("--seeds", type=positive(int), default=3, help="how many (default: 3)")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where the runs go (default: runs)")
    args, shared = parser.parse_known_args(argv)
    folders, names = [], []
    for seed in range(args.seeds):
        for name, flags in TABLES[args.table].items():
            options = parse([*shared, *flags.split(), "--seed", str(seed)])
            options.encoder = parse([*shared, "--method", "hard_prompt"]).encoder
            if options.method == "ump_mg":  # only its pretrained variant takes the prompts' encoder
                options.encoder = options.encoder if "pretrained" in name else None
                options.graph = options.graph or "top_down"
            if options.method == "hard_prompt" and options.encoder == "minilm":
                note("Skipping hard_prompt: minilm has no MLM head")
                continue
            # Runs are named by their flags, so tables share the runs that they have in common.
            given = sorted(item for item in vars(options).items() if item[0] not in FREE - {"data"} | {"seed"})
            code = hashlib.sha256(repr(given).encode()).hexdigest()[:8]
            folder = args.out / f"{options.method}-{Path(options.data).stem}-{code}-seed{seed}"
            done = (folder / "metrics.json").exists()
            note(f"{name}, seed {seed}: {folder}{' is done' * done}")
            if not done:
                options.out, options.resume = str(folder), folder.exists()
                with redirect_stdout(sys.stderr):
                    train(options)
            folders.append(folder)
            names.append(name)
    print(markdown(compare(folders, names)))


if __name__ == "__main__":
    main()
