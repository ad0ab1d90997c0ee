"""What each speed trick gains on a CPU, shown by taking it out: python -m bench.tricks

Each is timed where it should gain most, as in bench/speed.py. The rival is ourselves without it.
"""

import argparse
import math
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

import predict
from attention import AttendWithinTexts, Packing
from bench import speed
from bench.timing import PAIRED, paired
from bert import Bert
from support import speedups
from support.markdown import Rows, markdown
from support.speedups import QuickAttend, QuickDropout, QuickLinear


class Trick(NamedTuple):
    """It is taken out by `setattr(owner, name, plain)`."""

    owner: object
    name: str
    plain: object
    task: str  # a method of the contenders
    flags: str  # of bench/speed.py


def nothing(*_: object) -> None:
    pass


def whole_last_layer(bert: Bert, rows: Tensor, x: Tensor, texts: Packing) -> Tensor:
    return bert.layers[-1](x, x, texts, texts)[rows]


TINY = "--encoder tiny"
MINILM = "--encoder minilm"
UMP_MG = "--method ump_mg"
SHORT = "--texts short"
HALF = "--precision bfloat16"

TRICKS = {
    "loop": Trick(QuickAttend, "LONG", math.inf, "train", UMP_MG),
    "float32_attention": Trick(QuickAttend, "kernel", AttendWithinTexts.kernel, "train", TINY),
    "wide_attention": Trick(QuickAttend, "WIDE", math.inf, "train", "--encoder base"),
    "last_layer": Trick(Bert, "last_layer_at", whole_last_layer, "predict", TINY),
    "dropout": Trick(QuickDropout, "forward", nn.Dropout.forward, "train", f"{UMP_MG} {SHORT}"),
    "few_shapes": Trick(QuickLinear, "ROWS", 1, "train", f"{UMP_MG} {SHORT}"),
    "onednn": Trick(speedups, "ONEDNN_IS_QUICKER", False, "predict", MINILM),
    "freed_memory": Trick(speedups, "keep_freed_memory", nothing, "train", TINY),
    "frozen": Trick(predict, "freeze", nothing, "predict_singly", f"{MINILM} {SHORT} {HALF}"),
}


def take_out(name: str) -> None:
    trick = TRICKS[name]
    setattr(trick.owner, trick.name, trick.plain)


def times_of(name: str, rounds: int) -> list[str]:
    trick = TRICKS[name]
    args = speed.parse([*trick.flags.split(), "--device", "cpu", "--rounds", str(rounds)])
    args.counts["predict_singly"] = args.batch_size

    without = speed.process_of("ours", args, first=partial(take_out, name))
    with without as they, speed.process_of("ours", args) as we:
        theirs, ours = speed.duel(f"without {name}", they, we, trick.task, args)
    return paired([turn.seconds for turn in theirs], [turn.seconds for turn in ours])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TRICKS, default=list(TRICKS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(argv)

    table: Rows = [["without", "task", "flags", *PAIRED]]
    for name in args.only:
        trick = TRICKS[name]
        table.append([name, trick.task, trick.flags, *times_of(name, args.rounds)])
    print(markdown(table))


if __name__ == "__main__":
    main()
