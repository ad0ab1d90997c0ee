"""Time our training step and prediction beside the baselines: python -m bench.speed

It downloads nothing: the weights are random, and so are the texts, with the lengths of real ones.
Each contender has a process of its own, for its peak memory, and each takes turns with ours on the
same texts.
"""

import argparse
import multiprocessing
import sys
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import NamedTuple

import torch
import torch.nn.functional as F

from bench.contenders import RELEASED, Contender, Ours, Rival
from bench.made_up import ENCODERS, LENGTHS
from bench.timing import PAIRED, paired, profile, timed
from bert import BertConfig
from support import speedups
from support.cli import note
from support.hardware import PRECISIONS, Hardware
from support.markdown import Rows, markdown

PROMPT = 5  # tokens, for a tree of two levels
SLOTS = 2


class Turn(NamedTuple):
    seconds: float  # a text
    lengths: list[int]
    peak: float  # GB, of the process so far


# In a contender's own process.

contender: Contender


def enter(name: str, args: Namespace, first: Callable[[], None] | None) -> None:
    global contender
    if first:
        first()
    contender = Ours(name, args) if name.startswith("ours") else Rival(name, args)


def play(task: str, rows: list[int]) -> Turn:
    seconds = timed(partial(getattr(contender, task), rows), contender.device)
    lengths = [len(contender.run.tokens.texts[row]) for row in rows]
    return Turn(seconds / len(rows), lengths, peak_bytes(contender.device) / 1e9)


def play_profiled(task: str, rows: list[int]) -> str:
    return profile(partial(getattr(contender, task), rows))


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def product_rate(hardware: Hardware) -> float:
    """Operations a second in a large product of the feed-forward block's shape, at best."""
    rows = 4096 if hardware.device.type == "cpu" else 65536
    dtype = getattr(torch, hardware.precision)
    x = torch.randn(rows, 768, device=hardware.device, dtype=dtype)
    w = torch.randn(3072, 768, device=hardware.device, dtype=dtype)

    layouts = [x]
    if x.is_cpu and speedups.ONEDNN_IS_QUICKER and dtype == torch.float32:
        layouts.append(x.to_mkldnn())
    seconds = min(timed(partial(F.linear, x, w), hardware.device) for x in layouts * 30)
    return 2 * rows * w.numel() / seconds


# In the main process.


def needed_flops(bert: BertConfig, lengths: list[int], training: bool) -> float:
    """HPT's products without padding, and with the last layer and the MLM head only where read."""
    D = bert.width
    total = 0.0
    for text in lengths:
        tokens = text + PROMPT
        masked = 0.15 * (text - 2) if training and bert.mlm_head else 0
        read = masked + SLOTS if bert.mlm_head else tokens  # a sentence vector reads them all

        keys_and_values = bert.layers * tokens * 4 * D**2
        rows = (bert.layers - 1) * tokens + read
        the_rest = rows * 4 * D * (D + bert.hidden + tokens)
        mlm_head = masked * 2 * D * (D + bert.vocabulary)
        total += keys_and_values + the_rest + mlm_head
    return total * (3 if training else 1)


def share_of_rate(turns: list[Turn], task: str, rate: float, args: Namespace) -> str:
    if args.method != "hpt":
        return ""
    rates = []
    for turn in turns:
        flops = needed_flops(ENCODERS[args.encoder], turn.lengths, training=task == "train")
        rates.append(flops / len(turn.lengths) / turn.seconds)
    return f"{median(rates) / rate:.0%}"


def process_of(
    name: str, args: Namespace, first: Callable[[], None] | None = None
) -> ProcessPoolExecutor:
    """`first` is called in the process, before the contender is built."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), enter, (name, args, first))


def rows_of(number: int, count: int, args: Namespace) -> list[int]:
    """Each round has texts of its own."""
    first = number * args.texts_a_round
    return list(range(first, first + count))


def duel(
    name: str, they: ProcessPoolExecutor, we: ProcessPoolExecutor, task: str, args: Namespace
) -> tuple[list[Turn], list[Turn]]:
    """Their turns and ours, after a round that warms up."""
    count = args.counts[task]
    their_count = count
    if name == RELEASED and args.on_cpu:  # no more fits in memory, and all its texts cost the same
        their_count = args.batch_size // 2

    theirs = []
    ours = []
    for number in range(args.rounds + 1):
        note(f"{task}, round {number}: {name}")
        theirs.append(they.submit(play, task, rows_of(number, their_count, args)).result())
        ours.append(we.submit(play, task, rows_of(number, count, args)).result())
    return theirs[1:], ours[1:]


def parse(argv: list[str] | None) -> Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--method", choices=["hpt", "ump_mg"], default="hpt")
    add("--encoder", choices=ENCODERS, default="base")
    add("--texts", choices=LENGTHS, default="long")
    add("--device")
    add("--precision", choices=PRECISIONS, help="of ours and tuned (default: as the commands)")
    add("--rounds", type=int, default=5)
    add("--steps", type=int, help="training steps a round")
    add("--no-released", action="store_true", help="leave out the slowest contender")
    add("--compile", action="store_true", help="add compiled contenders, as a GPU does anyway")
    args = parser.parse_args(argv)

    args.on_cpu = Hardware(args.device).device.type == "cpu"
    args.batch_size = 64
    if args.method == "hpt":
        args.batch_size = 16 if args.encoder == "base" else 32

    steps, predicted = 20, 2048
    if args.texts == "long":
        steps, predicted = (1, 48) if args.on_cpu else (20, 1024)
    args.counts = {"train": args.batch_size * (args.steps or steps), "predict": predicted}
    args.texts_a_round = max(args.counts.values())
    return args


def rivals_of(args: Namespace) -> list[str]:
    compiles = args.compile or not args.on_cpu
    if args.method == "ump_mg":
        wanted = {"nn.Transformer": True}
    else:
        wanted = {RELEASED: not args.no_released, "tuned": True, "tuned, compiled": compiles}
    wanted["ours, compiled"] = not args.on_cpu
    return [name for name, is_wanted in wanted.items() if is_wanted]


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    hardware = {
        task: Hardware(args.device, args.precision, training=task == "train")
        for task in args.counts
    }

    rows: dict[str, Rows] = {task: [] for task in args.counts}
    profiles = []
    with process_of("ours", args) as we:
        rates = {task: we.submit(product_rate, hardware[task]).result() for task in hardware}
        for name in rivals_of(args):  # one at a time, so that they fit in memory
            with process_of(name, args) as they:
                for task in args.counts:
                    theirs, ours = duel(name, they, we, task, args)
                    times = paired([t.seconds for t in theirs], [t.seconds for t in ours])
                    share = share_of_rate(ours, task, rates[task], args)
                    peaks = f"{theirs[-1].peak:.1f}, {ours[-1].peak:.1f}" if task == "train" else ""
                    rows[task].append([task, name, *times, share, peaks])

        for task, count in args.counts.items() if args.on_cpu else []:
            shares = we.submit(play_profiled, task, rows_of(1, count, args)).result()
            profiles.append(f"Our time to {task}: {shares}")

    model = f"HPT with {args.encoder}" if args.method == "hpt" else "UMP-MG"
    device = hardware["train"].device
    where = torch.cuda.get_device_name() if device.type == "cuda" else device
    print(f"{model}, {args.texts} texts, batch {args.batch_size}, on {where}")
    print(f"Medians of {args.rounds} rounds")
    for task, rate in rates.items():
        print(f"To {task}: {hardware[task].precision}, in products of {rate / 1e9:,.0f} GFLOP/s")
    header = ["", "rival", *PAIRED, "our share of the rate", "peak GB: its, ours"]
    print("", markdown([header, *rows["train"], *rows["predict"]]), *profiles, sep="\n")


if __name__ == "__main__":
    main()
