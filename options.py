"""The flags of train.py, and the defaults that suit each method and encoder."""

import argparse
import math
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import NAMES
from bert import Config
from console import InputError, positive
from hardware import PRECISIONS
from hpt import Variant
from ump_mg import Sizes

METHODS = ["hpt", "ump_mg", "flat", "hard_prompt", "soft_prompt"]
OWN_FLAGS = {"hpt": asdict(Variant()), "ump_mg": asdict(Sizes())}

# The papers' own settings. HPT §5.1, for every encoder as wide as BERT-base:
PAPER = dict(lr=3e-5, new_lr_factor=1.0, batch_size=16, schedule="constant", epochs=100, patience=6)
# UMP-MG §4.5, with `--data wos`; the schedule and the epochs are ours:
UMP_MG_PAPER = dict(lr=1e-3, new_lr_factor=1.0, batch_size=64, schedule="decay", epochs=20)
# Ours, chosen on dev data. `steps` sets the epochs: about that many updates, within `epoch_range`.
TINY = dict(lr=5e-4, new_lr_factor=10.0, batch_size=32, schedule="decay", steps=1200, epoch_range=(5, 25))
MINILM = dict(lr=1e-4, new_lr_factor=20.0, batch_size=32, schedule="decay", steps=1000, epoch_range=(3, 20))
UMP_MG_SMALL = dict(width=128, heads=4, layers=2)
SCRATCH = dict(lr=1.5e-3, new_lr_factor=1.0, batch_size=64, schedule="decay", steps=6000, epoch_range=(5, 70))
SCRATCH |= dict(neighbours=True, split_words=True)


def underscored(text: str) -> str:
    return text.replace("-", "_")


def default_encoder(data: str, needs_mlm_head: bool) -> str:
    if data == "shop":
        return "tiny"
    return "base" if needs_mlm_head or data in ("wos", "rcv1", "nyt") else "minilm"


def add_shared(parser: argparse.ArgumentParser) -> None:
    """The flags that predict.py has too."""
    add = parser.add_argument_group("reading tables").add_argument
    add("--text", nargs="+", metavar="COLUMN", help="the text's columns (default: text)")
    add("--labels", nargs="+", metavar="COLUMN", help="one column a level, or one column of paths (default: labels)")
    add("--path-separator", metavar="MARK", help="between a path's levels (default: >)")
    add("--encoding", default="utf-8", help="of text files (default: utf-8)")
    add = parser.add_argument_group("hardware").add_argument
    add("--device", help="cpu, cuda or mps (default: cuda if there is one, else cpu)")
    add("--precision", choices=PRECISIONS, help="of matrix products (default: by the device)")
    add = parser.add_argument_group("UMP-MG's search").add_argument
    add("--beam", type=positive(int), help="hypotheses kept; 1 is greedy")
    add("--unconstrained", action="store_true", default=None, help="let any label follow any other")


def parse(argv: list[str] | None = None) -> Namespace:
    about = "Train a hierarchical text classifier. What you leave open is set to suit the encoder, and printed."
    parser = argparse.ArgumentParser(description=about, allow_abbrev=False)
    count, number = positive(int), positive(float)
    switch: dict[str, Any] = dict(action="store_true", default=None)
    add = parser.add_argument
    add("--method", type=underscored, choices=METHODS, default="hpt", help="(default: hpt)")
    add("--data", default="shop", help=f"a file, a folder of splits, or one of {', '.join(NAMES)} (default: shop)")
    add("--data-dir", default=str(Path.home() / ".cache" / "nanohtc"), help="where named corpora lie, one folder each")
    add("--label-names", metavar="FILE", help="two columns: a label's code, and the words that HPT starts from")
    add("--train-fraction", type=number, default=1.0, help="train on a random share of the training split")
    add(
        "--encoder",
        help="base, minilm, tiny, a Hugging Face name or a folder (default: minilm, or as suits a named corpus)",
    )
    add("--out", help="the run folder (default: a fresh runs/METHOD-DATA-N)")
    add("--resume", action="store_true", help="go on with the run in --out")
    add = parser.add_argument_group("training").add_argument
    add("--seed", type=int, default=0)
    add("--epochs", type=count, help="at most this many")
    add("--patience", type=count, help="stop after this many epochs without progress")
    add("--lr", type=number, help="Adam's learning rate")
    add("--new-lr-factor", type=number, help="times --lr, for parameters that are not pretrained")
    add("--schedule", choices=["constant", "decay"], help="decay: warm up for a tenth of the steps, then fall to 0")
    add("--batch-size", type=count)
    add("--accumulate", type=count, default=1, help="compute each batch in this many parts, to save memory")
    add("--max-length", type=count, help="in tokens, prompt included (default: 512, or the encoder's limit)")
    add("--compile", action="store_true", help="torch.compile the layers")
    add_shared(parser)
    add = parser.add_argument_group("HPT's ablations").add_argument
    add("--no-constraint", **switch, help="one [PRED] for all levels")
    add("--no-injection", **switch, help="the templates do not hear the graph (Eq. 5)")
    add("--bce", **switch, help="BCE in place of ZMLCE")
    add("--no-mlm", **switch, help="no MLM loss")
    add("--connections", type=underscored, choices=["level", "random", "depth_increasing"], help="of the virtual nodes")
    add("--graph-layers", type=count, metavar="K", help="of the GAT, or of UMP-MG's GCN")
    add("--graph-heads", type=count, help="of the GAT")
    add("--pooled-loss", **switch, help="as in the authors' code: one ZMLCE over all levels")
    add("--one-way-edges", **switch, help="as in the authors' code: the templates hear no label")
    add = parser.add_argument_group("UMP-MG's variants and sizes").add_argument
    add(
        "--graph",
        type=underscored,
        choices=["none", "undirected", "top_down", "bottom_up", "both"],
        help="(default: top_down)",
    )
    for flag in ("--width", "--heads", "--layers", "--decoder-layers"):
        add(flag, type=count)
    for flag in ("--neighbours", "--split-words"):
        add(flag, action=argparse.BooleanOptionalAction, help="helps its own encoder (default: on, except for wos)")

    options = parser.parse_args(argv)
    for name in sorted({*OWN_FLAGS["hpt"], *OWN_FLAGS["ump_mg"]} - set(OWN_FLAGS.get(options.method, ()))):
        if vars(options).pop(name, None) is not None:
            parser.error(f"--{name.replace('_', '-')} does not apply to --method {options.method}")
    if options.train_fraction > 1 or not 0 <= options.seed < 2**32:
        parser.error("--train-fraction is at most 1, and --seed lies between 0 and 2^32")
    if options.resume and not options.out:
        parser.error("--resume needs --out, the folder of the run to go on with")
    if options.method != "ump_mg":
        options.encoder = options.encoder or default_encoder(options.data, options.method == "hard_prompt")
    options.path_separator = options.path_separator or ">"
    options.data_dir = str(Path(options.data_dir).expanduser().absolute())
    if options.data not in NAMES:
        options.data = str(Path(options.data).expanduser().absolute())
    return options


def fill_defaults(options: Namespace, config: Config | None, texts: int) -> None:
    """Settle what the user left open. An encoder is known by its width, so a copy in a folder is treated alike."""
    defaults: dict[str, Any] = dict(OWN_FLAGS.get(options.method, {}))
    if config is None:
        defaults |= UMP_MG_PAPER if options.data == "wos" else SCRATCH
    else:
        defaults |= TINY if config.width <= 256 else MINILM if config.width <= 512 else PAPER
    if options.method == "ump_mg":
        defaults |= {} if options.data == "wos" else UMP_MG_SMALL
        if config:  # a new decoder needs 1e-3, whatever the encoder can bear
            defaults |= dict(new_lr_factor=round(1e-3 / (options.lr or defaults["lr"]), 3), schedule="decay")
            defaults |= dict(epochs=10) if "epochs" in defaults else {}
    if options.method == "hard_prompt" and "steps" in defaults:  # it has no new parameters to learn faster
        defaults["lr"] *= 4
    if "steps" in defaults:
        fewest, most = defaults.pop("epoch_range")
        batches = math.ceil(texts / max(options.batch_size or 0, defaults["batch_size"]))
        defaults["epochs"] = min(max(round(defaults.pop("steps") / batches), fewest), most)
    limit = config.positions if config else math.inf
    for name, value in (defaults | {"max_length": min(512, limit)}).items():
        if getattr(options, name, None) is None:
            setattr(options, name, value)

    if options.max_length > limit:
        raise InputError(f"--max-length {options.max_length} is over this encoder's limit of {limit}")
    if options.method == "ump_mg" and options.width % options.heads:
        raise InputError(f"--heads {options.heads} must divide --width {options.width}")
    if config and options.method == "ump_mg" and (options.neighbours or options.split_words):
        raise InputError("--neighbours and --split-words are for UMP-MG's own encoder: leave them out, or --encoder")
    if config and options.method == "hpt" and config.width % options.graph_heads:
        raise InputError(f"--graph-heads {options.graph_heads} must divide the encoder's width, {config.width}")
    if config and options.method == "hard_prompt" and not config.mlm_head:
        raise InputError(f"hard_prompt scores real words, and {options.encoder} has no MLM head: try --encoder tiny")
