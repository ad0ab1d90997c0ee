"""The command line of train.py, and the flags that predict.py shares with it."""

import math
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpt import HPTConfig
from support.cli import InputError, as_flag
from support.hardware import PRECISIONS
from support.named_data import NAMES
from support.settings import Flags, Job, fields_of
from ump_mg import GRAPHS, UMPMGConfig

OWN_FLAGS = {"hpt": set(asdict(HPTConfig())), "ump_mg": set(asdict(UMPMGConfig()))}
HPT_PAPERS_CORPORA = ["wos", "rcv1", "nyt"]


def parse(argv: list[str] | None, methods: list[str]) -> Flags:
    parser = ArgumentParser(
        description="Train a hierarchical text classifier. "
        "What you leave open is set to suit the encoder, and printed.",
        allow_abbrev=False,
    )
    add_main_flags(parser, methods)
    add_training_flags(parser)
    add_shared_flags(parser)
    add_hpt_flags(parser)
    add_ump_mg_flags(parser)
    values = vars(parser.parse_args(argv))
    check_ranges(**values)

    job = fields_of(Job, values)
    given = {name: value for name, value in values.items() if name not in job and value is not None}
    method = job["method"]
    for name in given:
        owners = [owner for owner, names in OWN_FLAGS.items() if name in names]
        if owners and method not in owners:
            parser.error(f"{as_flag(name)} does not apply to --method {method}")
    if job["resume"] and not job["out"]:
        parser.error("--resume needs --out, the folder of the run to go on with")

    if method != "ump_mg" and not job["encoder"]:
        job["encoder"] = default_encoder(job["data"], needs_mlm_head=method == "hard_prompt")
    job["path_separator"] = job["path_separator"] or ">"
    job["data_dir"] = absolute(job["data_dir"])
    if job["data"] not in NAMES:
        job["data"] = absolute(job["data"])
    return Flags(**job, given=given)


def default_encoder(data: str, needs_mlm_head: bool) -> str:
    if data == "shop":
        return "tiny"
    if needs_mlm_head or data in HPT_PAPERS_CORPORA:
        return "base"
    return "minilm"


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def underscored(text: str) -> str:
    return text.replace("-", "_")


class Mark(Action):
    """\\n is a line break. Before Python 3.13, argparse hands =-- over as an empty list."""

    def __call__(self, _: ArgumentParser, flags: Namespace, value: Any, __: Any = None) -> None:
        setattr(flags, self.dest, "--" if value == [] else value.replace(r"\n", "\n"))


def check_ranges(**values: Any) -> None:
    """The one check of numbers, for every command and for `Classifier`."""
    for name, value in values.items():
        if not isinstance(value, int | float) or isinstance(value, bool):
            continue
        if name == "seed":
            is_fine = 0 <= value < 2**32
            wanted = "between 0 and 2^32"
        elif name == "min_confidence":
            is_fine = 0 <= value <= 1
            wanted = "between 0 and 1"
        elif name == "train_fraction":
            is_fine = 0 < value <= 1
            wanted = "above 0, and at most 1"
        else:
            is_fine = 0 < value < math.inf
            wanted = "a number above 0"
        if not is_fine:
            raise InputError(f"{as_flag(name)} is {value}, and must be {wanted}")


def add_main_flags(parser: ArgumentParser, methods: list[str]) -> None:
    add = parser.add_argument
    add("--method", type=underscored, choices=methods, default="hpt", help="(default: hpt)")
    add(
        "--data",
        default="shop",
        help=f"a file, a folder of splits, or one of {', '.join(NAMES)} (default: shop)",
    )
    add("--data-dir", default="~/.cache/nanohtc", help="where named corpora lie, one folder each")
    add("--label-names", metavar="FILE", help="two columns: a label's code, and its words")
    add("--train-fraction", type=float, default=1.0, help="train on a random share of the texts")
    add("--shots", type=int, metavar="K", help="keep K training and K dev texts for each path")
    add(
        "--encoder",
        help="base, minilm, tiny, a Hugging Face name or a folder (default: minilm; tiny for shop; "
        "base for wos, rcv1, nyt and hard_prompt; UMP-MG has its own)",
    )
    add("--out", help="the run folder (default: a fresh runs/METHOD-DATA-N)")
    add("--resume", action="store_true", help="go on with the run in --out")


def add_training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--seed", type=int, default=0)
    add("--epochs", type=int, help="at most this many")
    add("--patience", type=int, help="stop after this many epochs without progress")
    add("--lr", type=float, help="Adam's learning rate")
    add("--new-lr-factor", type=float, help="times --lr, for parameters that are not pretrained")
    add("--schedule", choices=["constant", "decay"], help="decay: warm up, and then fall to 0")
    add("--batch-size", type=int)
    add("--accumulate", type=int, default=1, help="save memory: a batch in this many parts")
    add("--max-length", type=int, help="in tokens, prompt included (default: at most 512)")
    add("--compile", action="store_true", help="torch.compile the training step's layers")


def add_shared_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables").add_argument
    add("--text", nargs="+", metavar="COLUMN", help="the text's columns (default: text)")
    add(
        "--labels",
        nargs="+",
        metavar="COLUMN",
        help="one column a level, or one column of paths (default: labels)",
    )
    add("--path-separator", action=Mark, metavar="MARK", help="between levels (default: >)")
    add("--label-separator", action=Mark, metavar="MARK", help="between paths (default: |)")
    add("--encoding", default="utf-8", help="of text files (default: utf-8)")

    add = parser.add_argument_group("hardware").add_argument
    add("--device", help="cpu, cuda or mps (default: cuda if there is one, else cpu)")
    add("--precision", choices=PRECISIONS, help="of matrix products (default: by the device)")

    add = parser.add_argument_group("UMP-MG's search").add_argument
    add("--beam", type=int, help="hypotheses kept; 1 is greedy")
    add("--unconstrained", action="store_const", const=True, help="let any label follow any other")


def add_hpt_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("HPT's ablations").add_argument
    switches = {
        "--no-constraint": "one [PRED] for all levels",
        "--no-injection": "the templates do not hear the graph (Eq. 5)",
        "--bce": "BCE in place of ZMLCE",
        "--no-mlm": "no MLM loss",
        "--slot-only": "with a sentence encoder, read the slots without the sentence vector",
        "--pooled-loss": "as in the authors' code: one ZMLCE over all levels",
        "--one-way-edges": "as in the authors' code: the templates hear no label",
    }
    for flag, meaning in switches.items():
        add(flag, action="store_const", const=True, help=meaning)
    add(
        "--connections",
        type=underscored,
        choices=["level", "random", "depth_increasing"],
        help="of the virtual nodes",
    )
    add("--graph-layers", type=int, metavar="K", help="of the GAT, or of UMP-MG's GCN")
    add("--graph-heads", type=int, help="of the GAT")


def add_ump_mg_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("UMP-MG's variants and sizes").add_argument
    add(
        "--graph",
        type=underscored,
        choices=GRAPHS,
        help="the paper's GCNTop (the default), GCNCat, GCNDown, GCN and Normal; and our no_edges",
    )
    add(
        "--state-query",
        action="store_const",
        const=True,
        help="a reading of Eq. 8 under which the model learns to ignore the graph",
    )
    for flag in ("--width", "--heads", "--layers", "--decoder-layers"):
        add(flag, type=int)
    for flag in ("--neighbours", "--split-words"):
        add(
            flag,
            action=BooleanOptionalAction,
            help="for its own encoder (default: on, but for wos)",
        )
