"""Run one of the papers' tables over seeds.

python experiments.py ablations --data clinc150 --encoder tiny

Other flags go to train.py. A run that is done is skipped, and one that was stopped is resumed.
After any change to the data or to the code, all runs are new ones.
"""

import argparse
import hashlib
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path

from support import digests
from support.cli import InputError, command, note
from support.comparison import Seeds, against_shots, compare, read_runs
from support.dataset import Dataset, load_dataset
from support.flags import check_ranges, parse, underscored
from support.markdown import markdown
from support.run_folder import FREE, RunFolder
from support.settings import Flags, NoMLMHead
from train import METHODS, train
from ump_mg import GRAPHS

# A table's rows: the method and its flags, as they would be typed.
PRETRAINED = "ump_mg, pretrained"  # the one UMP-MG that takes --encoder
TABLES = {
    "main": METHODS,
    "ablations": [
        "hpt",
        "hpt --no-constraint",
        "hpt --no-injection",
        "hpt --bce",
        "hpt --no-mlm",
        "hpt --connections random",
        "hpt --connections depth_increasing",
        "hpt --graph-layers 2",
        "hpt --pooled-loss",
        "hpt --one-way-edges",
    ],
    "variants": [
        *(f"ump_mg --graph {graph}" for graph in GRAPHS),
        "ump_mg --state-query",
        PRETRAINED,
    ],
    "low_resource": [f"{method} --train-fraction 0.1" for method in METHODS],  # HPT §5.6
    "few_shot": [f"{method} --shots {k}" for method in METHODS for k in (1, 2, 4, 8)],
}


def refuse_own_flags(table: str, shared: list[str]) -> None:
    own = {"--method", "--seed", *" ".join(TABLES[table]).split()}
    for word in shared:
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag in own:
            remedy = "Give their number with --seeds" if flag == "--seed" else "Leave it out"
            raise InputError(f"the table {table} sets {flag} itself. {remedy}, or use train.py")


def flags_of(row: str, seed: int, shared: list[str]) -> Flags:
    own = ["--method", *row.removesuffix(", pretrained").split(), "--seed", str(seed)]
    flags = parse([*shared, *own], METHODS)

    # One encoder serves all rows, so its default is one that the hard prompt can use.
    encoder = parse([*shared, "--method", "hard_prompt"], METHODS).encoder
    if flags.method != "ump_mg":
        return replace(flags, encoder=encoder)
    given = {"graph": "top_down", **flags.given}
    return replace(flags, encoder=encoder if row == PRETRAINED else None, given=given)


def folder_name(flags: Flags, dataset: Dataset) -> str:
    """Runs are named by all that they depend on, so tables share those they have in common."""
    values = asdict(flags)
    values |= values.pop("given")
    causes = [
        sorted(item for item in values.items() if item[0] not in FREE | {"seed"}),
        (dataset.digest, dataset.tree.paths, dataset.tree.names),
        digests.of_encoder(flags.encoder),
        digests.CODE_DIGEST,
    ]
    code = hashlib.sha256(repr(causes).encode()).hexdigest()[:8]
    return f"{flags.method}-{Path(flags.data).stem}-{code}-seed{flags.seed}"


def pooled(folders: list[Path]) -> Seeds:
    """One row's runs. They may differ in their default epochs, as --shots draws by the seed."""
    groups = read_runs(folders)
    return groups[0]._replace(metrics=[metrics for group in groups for metrics in group.metrics])


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("table", type=underscored, choices=TABLES)
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--out", type=Path, default=Path("runs"), help="where the runs go (default: runs)")
    args, shared = parser.parse_known_args(argv)
    check_ranges(seeds=args.seeds)

    refuse_own_flags(args.table, shared)
    dataset = load_dataset(flags_of(TABLES[args.table][0], 0, shared))

    folders: dict[str, list[Path]] = {}
    for seed in range(args.seeds):
        for row in TABLES[args.table]:
            flags = flags_of(row, seed, shared)
            folder = args.out / folder_name(flags, dataset)
            run = RunFolder(folder)
            is_done = run.is_finished() and run.settings().data_digest == dataset.digest
            note(f"{row}, seed {seed}: {folder}{' is done' if is_done else ''}")
            try:
                if not is_done:
                    with redirect_stdout(sys.stderr):
                        train(replace(flags, out=str(folder), resume=folder.exists()))
            except NoMLMHead as reason:
                note(f"Skipped: {reason}")
                continue
            folders.setdefault(row, []).append(folder)

    groups = [pooled(seeds) for seeds in folders.values()]
    table = against_shots(groups) if args.table == "few_shot" else compare(groups, list(folders))
    print(markdown(table))


if __name__ == "__main__":
    main()
