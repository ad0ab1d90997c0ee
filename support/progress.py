"""What train.py prints: the data that it read, the settings that it chose, and how the run went."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from tokenizers import Tokenizer
from torch import Tensor
from tqdm import tqdm

from baselines import head_words
from data import Tokens
from support.answers import answers
from support.calibrated import CalibratedModel
from support.cli import note, some
from support.dataset import Dataset
from support.hardware import Hardware, finite
from support.metrics import Scores
from support.scoring import by_row_name, on_untested_labels
from support.settings import Job, Settings
from support.spelling import folded
from support.unreadable import Unreadable

FEW = 5  # training texts of a label
EXAMPLES = 3  # texts that are shown with their labels, or with their answers
HOUR = 3600


def show_data(dataset: Dataset) -> None:
    sizes = [f"{len(dataset.splits[name]):,} {name}" for name in ("train", "dev", "test")]
    note(f"Rows: {', '.join(sizes)}")
    show_tree(dataset)
    show_paths(dataset)
    show_rare_labels(dataset)
    show_overlap(dataset)


def show_tree(dataset: Dataset) -> None:
    tree = dataset.tree
    train = dataset.splits["train"]

    kind = "one path a text"
    if tree.several:
        several = sum(len(example.paths) > 1 for example in train)
        kind = f"several paths in {several / len(train):.1%} of training texts"
    if tree.empty:
        kind += "; some texts have no label"
    levels = " / ".join(f"{len(level):,}" for level in tree.levels)
    note(f"Labels: {len(tree):,} ({levels} by level); {kind}")

    if tree.depth == 1:
        note(
            "No hierarchy was found, so the labels are flat. To give one, name a column a level "
            "(--labels Cat1 Cat2), or write paths as A > B (--path-separator changes the >)"
        )

    parents = {path[:-1] for path in tree.paths}
    early = sum(not parents.isdisjoint(example.paths) for example in train)
    if early:
        note(f"Training texts with a path that stops above a leaf: {early:,}")


def show_paths(dataset: Dataset) -> None:
    """As lists, in which a mark that was not understood stands out."""
    train = dataset.splits["train"]
    examples = train[:: 1 + len(train) // EXAMPLES]
    examples[-1] = max(reversed(train), key=lambda example: len(example.paths))

    note("As read:")
    for text, paths in examples:
        shown = [json.dumps(path, ensure_ascii=False) for path in paths[:EXAMPLES]]
        note(f"  {one_line(text, 40):40}  {' '.join(shown) or 'no label'}")


def one_line(text: str, width: int) -> str:
    return " ".join(text.split())[:width]


def show_rare_labels(dataset: Dataset) -> None:
    counts = dataset.train_counts
    groups = {"no": counts == 0, f"fewer than {FEW}": (counts > 0) & (counts < FEW)}
    for amount, is_rare in groups.items():
        labels = is_rare.nonzero()[:, 0].tolist()
        names = [" > ".join(dataset.tree.paths[label]) for label in labels]
        if names:
            note(f"Labels with {amount} training examples: {len(names):,} ({some(names, 3)})")


def show_overlap(dataset: Dataset) -> None:
    texts = {}
    for name, examples in dataset.splits.items():
        texts[name] = [hash(folded(example.text)) for example in examples]

    for split, other in (("dev", "train"), ("test", "train"), ("test", "dev")):
        seen = set(texts[other])
        shared = sum(text in seen for text in texts[split])
        if shared:
            note(
                f"Overlap: {shared:,} of {len(texts[split]):,} {split} rows have a text that is "
                f"in {other} too. The given splits are left as they are."
            )


def show_model(
    settings: Settings, model: CalibratedModel, texts: dict[str, Tokens], tokenizer: Tokenizer
) -> None:
    if settings.method == "hard_prompt":
        different = len(set(head_words(tokenizer, model.tree.names)))
        note(f"Hard prompt: {len(model.tree)} labels share {different} head words")
    if settings.on_sentence_encoder:
        note("This encoder has no MLM head, so there is no MLM loss. Epoch 0 is before training.")

    cut = texts["train"].cut / len(texts["train"])
    note(f"Cut at --max-length {settings.max_length}: {cut:.1%} of training texts")
    Unreadable(tokenizer, settings.encoder).count(*texts.values())

    millions = sum(p.numel() for p in model.parameters()) / 1e6
    where = f"on {model.hardware.device} in {model.hardware.precision}"
    note(f"Model: {settings.method}, {millions:.1f}M parameters, {where}")
    show_settings(settings)


def show_settings(settings: Settings) -> None:
    everything = asdict(settings)
    names = ["encoder", "epochs", "patience", "batch_size", "lr", "new_lr_factor", "schedule"]
    values = {name: everything[name] for name in names}
    values |= everything.get(settings.method, {})  # the method's own

    shown = []
    for name, value in values.items():
        words = name.replace("_", " ")
        if value:
            shown.append(words if value is True else f"{words} {value}")
    note(f"Settings: {', '.join(shown)}")


class EpochBar(tqdm):
    """One epoch's progress, with the loss so far and the time that the run has left."""

    has_warned = False  # of a slow run, in this process

    def __init__(self, epoch: int, texts: int, settings: Settings, hardware: Hardware):
        title = f"epoch {epoch}/{settings.epochs}"
        super().__init__(desc=title, total=texts, leave=False, unit=" texts", disable=None)
        self.texts = texts
        self.later_epochs = settings.epochs - epoch
        self.on_cpu = hardware.device.type == "cpu"
        self.texts_done = 0
        self.steps = 0
        self.started = time.perf_counter()
        self.shown_at = 0.0

    def advance(self, texts: int, total_loss: Tensor) -> None:
        self.update(texts)
        self.texts_done += texts
        self.steps += 1
        seconds = time.perf_counter() - self.started
        if seconds < self.shown_at + 1:  # reading the loss waits for a GPU, so once a second
            return
        self.shown_at = seconds

        epoch_seconds = seconds / self.texts_done * self.texts
        left = epoch_seconds * (1 + self.later_epochs) - seconds
        loss = finite(total_loss) / self.steps
        self.set_postfix_str(f"loss {loss:.3f}, run ends within {self.format_interval(left)}")

        if self.on_cpu and left > HOUR and not EpochBar.has_warned:
            EpochBar.has_warned = True
            note(
                f"On this CPU an epoch takes about {epoch_seconds / 60:.0f} minutes, and the run "
                f"up to {left / HOUR:.1f} hours. A GPU, or a smaller --encoder (minilm, or even "
                "tiny), is much quicker."
            )


def show_epoch(line: Scores, is_best: bool, texts: int, started: float) -> None:
    parts = [
        f"epoch {line['epoch']:2}",
        f"loss {line['loss']:7.3f}" if line["epoch"] else "untrained   ",
        f"dev Micro-F1 {line['dev']['micro_f1']:5.1f}",
        f"Macro-F1 {line['dev']['macro_f1']:5.1f}",
    ]
    if line["epoch"]:
        parts.append(f"{texts / line['seconds']:,.0f} texts/s")
    parts.append(f"{time.perf_counter() - started:.1f} s")
    if is_best:
        parts.append("best so far")
    note("  ".join(parts))


def print_scores(rows: dict[str, Scores]) -> None:
    width = max(map(len, rows))
    print(f"{'':{width}}  Micro-F1  Macro-F1  exact match  broken paths")
    for name, scores in rows.items():
        numbers = "{micro_f1:9.2f} {macro_f1:9.2f} {exact_match:12.2f} {broken_paths:13.2f}"
        print(f"{name:{width}}", numbers.format(**scores))

    name = "test" if "test" in rows else next(iter(rows))
    remark = on_untested_labels(name, rows[name])
    if remark:
        note(remark)


def print_cut_offs(scores: Scores) -> None:
    print("--min-confidence  rows labelled  of those, right")
    for line in scores["by_cut_off"]:
        right = "" if line["right"] is None else f"{line['right']:.1f}%"
        print(f"{line['cut_off']:16} {line['labelled']:13.1f}% {right:>16}")


def show_results(scores: Scores, model: CalibratedModel, dataset: Dataset, test: Tokens) -> None:
    print_scores(by_row_name(scores))
    print()

    rows = range(0, len(test), 1 + len(test) // EXAMPLES)
    for row, answer in zip(rows, answers(model, test.subset(rows)), strict=True):
        paths = []
        for path, score in zip(answer["paths"], answer["scores"], strict=True):
            paths.append(f"{' > '.join(path)} ({score:.2f})")
        print(one_line(dataset.splits["test"][row].text, 100))
        print("   ", " | ".join(paths) or "no label")


def suggest_next(folder: Path, job: Job) -> None:
    is_installed = Path(sys.argv[0]).name.startswith("nanohtc")
    command = "nanohtc-{}" if is_installed else "python {}.py"
    run = f'"{folder}"' if " " in str(folder) else folder

    note("\nNext:")
    note(f'  {command.format("predict")} {run} "a text of your own"')
    note(f"  {command.format('report')} {run}")
    if job.data == "shop":
        note(f"  {command.format('train')} --data yours.csv --text Title --labels Cat1 Cat2")
