"""The training loop. Of a method it knows two calls, `loss` and `predict`."""

import math
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import checkpoint
from bert import Bert
from console import InputError, note
from data import Tokens
from labeller import Labeller

History = list[dict[str, Any]]  # a line an epoch


def learning_rate(schedule: str, progress: float) -> float:
    """The share of the full rate, at a point between 0 and 1 of the run."""
    return 1.0 if schedule == "constant" else min(progress / 0.1, (1 - progress) / 0.9)


def papers_score(line: dict[str, Any]) -> float:
    return line["dev_threshold" if "dev_threshold" in line else "dev"]["macro_f1"]


def best_epoch(history: History, schedule: str) -> int:
    """At a constant rate as in HPT §5.1, by dev Macro-F1 under s > 0. Otherwise by both F1s of our decoding."""

    def merit(line: dict[str, Any]) -> tuple[float, ...]:
        ours = line["dev"]["macro_f1"] + line["dev"]["micro_f1"]
        return (papers_score(line), ours) if schedule == "constant" else (ours, line["epoch"])

    return max(history, key=merit)["epoch"]


def out_of_patience(history: History, options: Namespace) -> bool:
    if not history or not options.patience:
        return False
    best = history[best_epoch(history, options.schedule) - 1]
    progress = best["epoch"]
    if papers_score(best) < 10:  # few scores have crossed 0: ask the loss instead
        progress = max(progress, min(history, key=lambda line: line["loss"])["epoch"])
    return len(history) - progress >= options.patience


def finite(loss: torch.Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise InputError("the loss is not finite, so training has stopped. Try a lower --lr, or --precision float32")
    return value


class Trainer:
    def __init__(self, labeller: Labeller, options: Namespace):
        self.labeller, self.model, self.options = labeller, labeller.model, options
        pretrained = {p for module in self.model.modules() if isinstance(module, Bert) for p in module.parameters()}
        groups = [  # ours, at a factor other than 1: new parameters learn faster than pretrained ones
            {"params": [p for p in self.model.parameters() if p in pretrained], "factor": 1.0},
            {"params": [p for p in self.model.parameters() if p not in pretrained], "factor": options.new_lr_factor},
        ]
        self.optimiser = torch.optim.Adam(groups, options.lr, fused=True)
        self.lasting = labeller.hardware.lasting_gradients(self.model)
        labeller.hardware.keep_freed_memory()
        self.scaler = labeller.hardware.scaler()
        self.warned = False

    def step(self, train: Tokens, rows: list[int], rate: float = 1.0) -> torch.Tensor:
        """One update. The loss stays on the device, so that nothing waits for it."""
        for group in self.optimiser.param_groups:
            group["lr"] = self.options.lr * group["factor"] * rate
        for weight, gradient in self.lasting.items():
            weight.grad = gradient.zero_()
        parts, losses = min(self.options.accumulate, len(rows)), []
        for part in (rows[i::parts] for i in range(parts)):
            with self.labeller.hardware.autocast():
                loss = self.model.loss(train.batch(part)) * (len(part) / len(rows))
            self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.stack(losses).sum()

    def epoch(self, train: Tokens, epoch: int) -> float:
        """One pass in random batches. Its seed is its own, so a resumed run draws the same numbers."""
        options = self.options
        torch.manual_seed(options.seed * 100_003 + epoch)
        self.model.train()
        batches = torch.randperm(len(train)).split(options.batch_size)
        total, started, shown = torch.zeros((), device=self.labeller.hardware.device), time.perf_counter(), 0.0
        with tqdm(None, f"epoch {epoch}/{options.epochs}", len(train), False, unit=" texts", disable=None) as bar:
            for done, rows in enumerate(batches, 1):
                progress = (epoch - 1 + (done - 0.5) / len(batches)) / options.epochs
                total += self.step(train, rows.tolist(), learning_rate(options.schedule, progress))
                bar.update(len(rows))
                if (seconds := time.perf_counter() - started) > shown + 1:  # reading the loss waits for a GPU
                    shown, epoch_seconds = seconds, seconds / done * len(batches)
                    left = epoch_seconds * options.epochs * (1 - progress)
                    bar.set_postfix_str(f"loss {finite(total) / done:.3f}, run ends within {bar.format_interval(left)}")
                    self.say_if_slow(epoch_seconds, left)
        return finite(total) / len(batches)

    def say_if_slow(self, epoch_seconds: float, seconds_left: float) -> None:
        if self.labeller.hardware.device.type == "cpu" and seconds_left > 3600 and not self.warned:
            self.warned = True
            note(
                f"On this CPU an epoch takes about {epoch_seconds / 60:.0f} minutes, and the run up to "
                f"{seconds_left / 3600:.1f} hours. A GPU, --encoder minilm or --encoder tiny is much quicker."
            )

    def fit(self, train: Tokens, dev: Tokens, folder: Path) -> History:
        """Train from where the folder's run stands, and leave the best model in it."""
        stride = 1 + len(dev) * len(self.labeller.tree) // 20_000_000  # an epoch's dev scores are all held in memory
        dev, history = dev.subset(range(0, len(dev), stride)), []
        parts: dict[str, Any] = {"model": self.labeller, "optimiser": self.optimiser, "scaler": self.scaler}
        if (folder / "resume.pt").exists():
            saved = checkpoint.read(folder / "resume.pt")
            for name in filter(saved.get, parts):  # a scaler that was not in use has no state
                parts[name].load_state_dict(saved.pop(name))
            checkpoint.write(folder / "history.jsonl", history := saved["history"])
            note(f"Resuming after epoch {len(history)}")
        while len(history) < self.options.epochs and not out_of_patience(history, self.options):
            epoch, started = len(history) + 1, time.perf_counter()
            loss = self.epoch(train, epoch)
            seconds = time.perf_counter() - started
            outputs = list(self.labeller.outputs(dev, progress="scoring dev"))
            for _, output in outputs:  # no loss has been through the last update
                finite((output if isinstance(output, torch.Tensor) else output.probabilities).sum())
            self.labeller.fit(outputs, dev)
            scores = {"dev" + rule: scores for rule, scores in self.labeller.score(outputs, dev).items()}
            history.append({"epoch": epoch, "loss": loss, "seconds": seconds} | scores)
            # In this order, a crash between two files repeats an epoch at worst.
            if best := best_epoch(history, self.options.schedule) == epoch:
                checkpoint.write(folder / "model.pt", self.labeller.state_dict())
            state = {name: part.state_dict() for name, part in parts.items()}
            checkpoint.write(folder / "resume.pt", state | {"history": history})
            checkpoint.write(folder / "history.jsonl", history)
            f1 = "dev Micro-F1 {micro_f1:5.1f}  Macro-F1 {macro_f1:5.1f}".format(**scores["dev"])
            speed = f"{len(train) / seconds:,.0f} texts/s  {time.perf_counter() - started:.1f} s"
            note(f"epoch {epoch:2}  loss {loss:7.3f}  {f1}  {speed}{'  best so far' * best}")
        return history
