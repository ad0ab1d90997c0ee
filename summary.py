"""What train.py prints: the data that it read, the settings that it chose, and how the run went."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor

from console import note, some
from data import Splits, Tokens, folded
from hardware import Hardware
from options import OWN_FLAGS
from taxonomy import Taxonomy


def describe_data(splits: Splits, tree: Taxonomy, train_counts: Tensor) -> None:
    note("Rows: " + ", ".join(f"{len(splits[name]):,} {name}" for name in ("train", "dev", "test")))
    several = sum(len(example.paths) > 1 for example in splits["train"]) / len(splits["train"])
    kind = f"several paths in {several:.1%} of training texts" if tree.several else "one path a text"
    levels = " / ".join(f"{len(level):,}" for level in tree.levels)
    note(f"Labels: {len(tree):,} ({levels} by level); {kind}{'; some texts have no label' * tree.empty}")
    parents = {path[:-1] for path in tree.paths}
    if early := sum(any(path in parents for path in example.paths) for example in splits["train"]):
        note(f"Training texts with a path that stops above a leaf: {early:,}")
    for amount, rare in (("no", train_counts == 0), ("fewer than 5", (train_counts > 0) & (train_counts < 5))):
        if names := [" > ".join(tree.paths[label]) for label in rare.nonzero()[:, 0].tolist()]:
            note(f"Labels with {amount} training examples: {len(names):,} ({some(names, 3)})")
    seen = {name: {hash(folded(example.text)) for example in examples} for name, examples in splits.items()}
    for a, b in (("dev", "train"), ("test", "train"), ("test", "dev")):
        if shared := len(seen[a] & seen[b]):
            note(f"Overlap: {a} shares {shared:,} of its texts with {b}. The given splits are left as they are.")


def describe_run(options: Namespace, parameters: int, hardware: Hardware, train: Tokens, tokenizer: Tokenizer) -> None:
    note(f"Cut at --max-length {options.max_length}: {train.cut / len(train):.1%} of training texts")
    sample = train.batch(range(0, len(train), 1 + len(train) // 1000)).ids
    if options.encoder and (unknown := sample.tolist().count(tokenizer.token_to_id("[UNK]")) / len(sample)) > 0.05:
        note(f"{unknown:.0%} of the tokens are unknown to this encoder. Try one for your language, or --method ump_mg")
    names = ["encoder", "epochs", "patience", "batch_size", "lr", "new_lr_factor", "schedule"]
    values = {name.replace("_", " "): getattr(options, name) for name in [*names, *OWN_FLAGS.get(options.method, ())]}
    chosen = [name if value is True else f"{name} {value}" for name, value in values.items() if value]
    note(f"Model: {options.method}, {parameters / 1e6:.1f}M parameters, on {hardware.device} in {hardware.precision}")
    note(f"Settings: {', '.join(chosen)}")


def print_scores(rows: dict[str, Any]) -> None:
    width = max(map(len, rows))
    print(f"{'':{width}}  Micro-F1  Macro-F1  exact match  broken paths")
    for name, s in rows.items():
        if s:
            scores = [s[key] for key in ("micro_f1", "macro_f1", "exact_match", "broken_paths")]
            print(f"{name:{width}}", "{:9.2f} {:9.2f} {:12.2f} {:13.2f}".format(*scores))


def print_examples(texts: list[str], answers: list[dict[str, Any]]) -> None:
    print()
    for text, answer in zip(texts, answers, strict=True):
        paths = [
            f"{' > '.join(path)} ({score:.2f})" for path, score in zip(answer["paths"], answer["scores"], strict=True)
        ]
        print(f"{' '.join(text.split())[:100]}\n    {' | '.join(paths) or 'no label'}")


def suggest(folder: Path, options: Namespace) -> None:
    how = "nanohtc-{}" if Path(sys.argv[0]).name.startswith("nanohtc") else "python {}.py"
    run = f'"{folder}"' if " " in str(folder) else folder
    note(f'\nNext:\n  {how.format("predict")} {run} "a text of your own"\n  {how.format("report")} {run}')
    if options.data == "shop":
        note(f"  {how.format('train')} --data yours.csv --text Title --labels Cat1 Cat2")
