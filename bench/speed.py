"""Time our training step and prediction beside the baselines: python -m bench.speed

It downloads nothing: the weights are random, and so are the texts, with the lengths of real ones.
Each contender has a process of its own, for its peak memory, and each takes turns with ours on the
same texts.
"""

import argparse
import multiprocessing
import re
import sys
import time
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import NamedTuple

import torch
import torch.nn.functional as F

from bench.made_up import ENCODERS, LENGTHS, our_model
from bench.rivals import TorchUMPMG, TransformersHPT
from bert import BertConfig
from data import Tokens
from support import speedups
from support.answers import answers
from support.calibrated import CalibratedModel
from support.cli import note
from support.hardware import PRECISIONS, Hardware
from support.markdown import markdown
from train import Trainer

OPERATORS = {
    "attention": "attention|bmm|::_softmax",
    "dense products": "mm$|mkldnn_linear",
    "copies and casts": "copy|cat$|to_mkldnn|to_dense|fill_|index",
    "Adam": "[aA]dam",
    "softmax over words or labels": "log_softmax",
    "GELU and LayerNorm": "gelu|layer_norm",
}


class Turn(NamedTuple):
    seconds: float  # a text
    lengths: list[int]
    peak: float  # GB, of the process so far


def needed_flops(c: BertConfig, lengths: list[int], training: bool) -> float:
    """HPT's products without padding, and with the last layer and the MLM head only where read."""
    total = 0.0
    for text in lengths:
        n, masked = text + 5, 0.15 * (text - 2) * (training and c.mlm_head)
        per_row = 4 * c.width * (c.width + c.hidden + n)  # all of a layer but its keys and values
        total += c.layers * n * 4 * c.width**2 + ((c.layers - 1) * n + masked + 2) * per_row
        total += masked * 2 * c.width * (c.width + c.vocabulary)
    return total * (3 if training else 1)


def timed(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def hardware_by_task(device: str | None, precision: str | None) -> dict[str, Hardware]:
    return {
        task: Hardware(device, precision, training=task == "train") for task in ("train", "predict")
    }


class Contender:
    current: "Contender"  # of this process

    def __init__(self, name: str, args: Namespace):
        warnings.filterwarnings("ignore", "enable_nested_tensor")
        Contender.current, self.name, self.per_round = self, name, args.per_round
        self.settings = hardware_by_task(
            args.device, "float32" if name == "released recipe" else args.precision
        )
        self.hardware = self.settings["train"]
        texts = args.per_round * (args.rounds + 1)
        self.model, settings, self.tokens = our_model(args.method, args.encoder, args.texts, texts)
        self.size, self.halved = (
            args.batch_size,
            name == "released recipe" and self.hardware.device.type == "cpu",
        )
        if name.startswith("ours"):
            self.calibrated = CalibratedModel(self.model, self.model.tree, self.hardware)
            speedups.prepare(self.calibrated, self.hardware, compile="compiled" in name)
            bert = self.model.bert if settings.bert else None
            self.step = Trainer(self.model, bert, settings, self.hardware).step
            return
        self.model = (
            TransformersHPT(self.model, name == "released recipe")
            if args.method == "hpt"
            else TorchUMPMG(self.model)
        )
        self.model.to(self.hardware.device)
        speedups.avoid_cudnn_attention()
        if name != "released recipe" and self.hardware.device.type == "cpu":
            speedups.keep_freed_memory()
        if "compiled" in name:
            self.model.mlm.bert.compile(dynamic=True)
        self.optimiser = torch.optim.Adam(
            self.model.parameters(), settings.lr, fused=name != "released recipe" or None
        )
        self.scaler = self.hardware.scaler()

    def rival_step(self, tokens: Tokens, rows: list[int]) -> None:
        with self.hardware.autocast():
            loss = self.model.loss(tokens.batch(rows))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

    def train(self, rows: list[int]) -> None:
        self.model.train()
        for first in range(0, len(rows), self.size):
            (self.step if self.name.startswith("ours") else self.rival_step)(
                self.tokens, rows[first : first + self.size]
            )

    def predict(self, rows: list[int]) -> None:
        if self.name.startswith("ours"):
            answers(self.calibrated, self.tokens.subset(rows))
            return
        if self.name.startswith("tuned"):
            rows = sorted(rows, key=lambda row: len(self.tokens.texts[row]))
        self.model.eval()
        size = self.size * (
            1 if len(self.tokens.texts[rows[-1]]) > 64 and self.hardware.device.type == "cpu" else 4
        )
        for first in range(0, len(rows), size):
            with torch.no_grad(), self.hardware.autocast():
                self.model.predict(self.tokens.batch(rows[first : first + size])).cpu()


def play(task: str, number: int, count: int) -> Turn:
    """One round, in a contender's process."""
    c = Contender.current
    c.hardware = c.settings[task]
    if c.name.startswith("ours"):
        c.calibrated.hardware = c.hardware
    if c.halved:  # only half the batch fits in memory, and its time does not depend on the text
        count = min(count, max(1, c.size // 2))
    rows = list(range(number * c.per_round, number * c.per_round + count))
    seconds = timed(lambda: getattr(c, task)(rows), c.hardware.device)
    peak = 0
    if c.hardware.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    elif sys.platform != "win32":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
    return Turn(seconds / len(rows), [len(c.tokens.texts[row]) for row in rows], peak / 1e9)


def profile(task: str, count: int) -> str:
    """In a contender's process: where the time of one more round goes, by PyTorch's operators."""
    with torch.profiler.profile() as profiler:
        seconds = play(task, 1, count).seconds * count
    shares: Counter[str] = Counter()
    for event in profiler.key_averages():
        kind = next(
            (kind for kind, names in OPERATORS.items() if re.search(names, event.key)),
            "other operators",
        )
        shares[kind] += event.self_cpu_time_total / 1e6 / seconds
    shares["Python"] = 1 - shares.total()
    return ", ".join(f"{kind} {share:.0%}" for kind, share in shares.most_common() if share >= 0.01)


def product_rate(hardware: Hardware) -> float:
    """Operations a second in a large product of the feed-forward block's shape, at best."""
    rows = 4096 if hardware.device.type == "cpu" else 65536
    x, w = (
        torch.randn(n, 768, device=hardware.device, dtype=getattr(torch, hardware.precision))
        for n in (rows, 3072)
    )
    ways = (
        [x, x.to_mkldnn()]
        if x.is_cpu and speedups.ONEDNN_IS_QUICKER and x.dtype == torch.float32
        else [x]
    )
    return (
        2
        * rows
        * w.numel()
        / min(timed(partial(F.linear, x, w), hardware.device) for x in ways * 30)
    )


def duel(
    players: dict[str, ProcessPoolExecutor], task: str, count: int, rounds: int
) -> list[list[Turn]]:
    """Each player's turns, after a round that warms up."""
    turns: dict[str, list[Turn]] = {name: [] for name in players}
    for number in range(rounds + 1):
        for name, player in players.items():
            note(f"{task}, round {number}: {name}")
            turns[name].append(player.submit(play, task, number, count).result())
    return [own[1:] for own in turns.values()]


def table_row(
    name: str, task: str, turns: list[Turn], ours: list[Turn], rate: float, args: Namespace
) -> list[str]:
    ratio = median(theirs.seconds / our.seconds for theirs, our in zip(turns, ours, strict=True))
    config, training = ENCODERS[args.encoder], task == "train"
    share = (
        median(
            needed_flops(config, t.lengths, training) / len(t.lengths) / t.seconds for t in turns
        )
        / rate
    )
    shown_share = f"{share:.0%}" if args.method == "hpt" and name != "released recipe" else ""
    peak = f"{turns[-1].peak:.1f}" + " (half the batch)" * (
        len(turns[0].lengths) < len(ours[0].lengths)
    )
    return [
        task,
        name,
        f"{1000 * median(t.seconds for t in turns):.4g}",
        f"{ratio:.2f}x",
        shown_share,
        peak * training,
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["hpt", "ump_mg"], default="hpt")
    parser.add_argument("--encoder", choices=ENCODERS, default="base")
    parser.add_argument("--texts", choices=LENGTHS, default="long")
    parser.add_argument("--device")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of ours and of tuned alike (default: as the commands)",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, help="training steps a round")
    parser.add_argument(
        "--no-released", action="store_true", help="leave out the slowest contender"
    )
    args = parser.parse_args(argv)
    settings = hardware_by_task(args.device, args.precision)
    hardware = settings["train"]
    on_cpu, hpt, long = hardware.device.type == "cpu", args.method == "hpt", args.texts == "long"
    args.batch_size = (16 if long else 32) if hpt else 64
    counts = {"train": args.batch_size * (args.steps or (1 if on_cpu and long else 20))}
    counts["predict"] = (48 if on_cpu else 1024) if long else 2048
    args.per_round = max(counts.values())
    rivals = ["released recipe"] * (not args.no_released) + ["tuned"] if hpt else ["nn.Transformer"]
    rivals += [] if on_cpu else ["tuned, compiled"] * hpt + ["ours, compiled"]

    def player(name: str) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), Contender, (name, args))

    rows = {}
    with player("ours") as we:
        rates = {task: we.submit(product_rate, settings[task]).result() for task in counts}
        for name in rivals:  # one at a time, so that they fit in memory
            with player(name) as they:
                for task, count in counts.items():
                    theirs, ours = duel({name: they, "ours": we}, task, count, args.rounds)
                    rows[task, rivals.index(name)] = table_row(
                        name, task, theirs, ours, rates[task], args
                    )
                    rows[task, len(rivals)] = table_row("ours", task, ours, ours, rates[task], args)
        profiles = [
            f"Our time to {task}: {we.submit(profile, task, n).result()}"
            for task, n in counts.items()
            if on_cpu
        ]
    model = f"HPT with {args.encoder}" if hpt else "UMP-MG"
    where = torch.cuda.get_device_name() if hardware.device.type == "cuda" else hardware.device
    print(f"{model}, {args.texts} texts, batch {args.batch_size}, on {where}")
    print(f"Medians of {args.rounds} rounds")
    for task in counts:
        rate = f"{rates[task] / 1e9:,.0f} GFLOP/s"
        print(f"To {task}: {settings[task].precision}, whose matrix products reach {rate}")
    header = ["", "contender", "ms a text", "ours is faster by", "share of the rate", "peak GB"]
    table = [header, *(rows[task, place] for task in counts for place in range(len(rivals) + 1))]
    print("", markdown(table), *profiles, sep="\n")


if __name__ == "__main__":
    main()
