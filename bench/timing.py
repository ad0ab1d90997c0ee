"""Timing two contenders in turns, and showing the times that a ratio came from."""

import re
import time
from collections import Counter
from collections.abc import Callable
from statistics import median

import torch

OPERATORS = {
    "attention": "attention|bmm|::_softmax",
    "dense products": "mm$|mkldnn_linear",
    "copies and casts": "copy|cat$|to_mkldnn|to_dense|fill_|index",
    "Adam": "[aA]dam",
    "softmax over words or labels": "log_softmax",
    "GELU and LayerNorm": "gelu|layer_norm",
    "other operators": "",
}
PAIRED = ["its ms a text", "ours", "ours is faster by", "in single rounds"]


def timed(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def paired(theirs: list[float], ours: list[float]) -> list[str]:
    """The columns PAIRED, from each round's seconds a text. The ratio is that of the two times."""
    their_time = median(theirs)
    our_time = median(ours)
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    return [
        f"{1000 * their_time:.4g}",
        f"{1000 * our_time:.4g}",
        f"{their_time / our_time:.2f}x",
        f"{min(ratios):.2f}x to {max(ratios):.2f}x",
    ]


def profile(work: Callable[[], object]) -> str:
    """Where the time goes on a CPU, by PyTorch's operators."""
    with torch.profiler.profile() as profiler:
        seconds = timed(work, torch.device("cpu"))

    shares: Counter[str] = Counter()
    for event in profiler.key_averages():
        kind = next(kind for kind, names in OPERATORS.items() if re.search(names, event.key))
        shares[kind] += event.self_cpu_time_total / 1e6 / seconds
    shares["Python"] = 1 - shares.total()
    return ", ".join(f"{kind} {share:.0%}" for kind, share in shares.most_common() if share >= 0.01)
