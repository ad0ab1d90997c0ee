"""The pictures of a run."""

import math
import textwrap
import warnings
from pathlib import Path
from typing import cast

import matplotlib
import torch
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from data import Batch
from hpt import HPT
from method import Method
from support.cli import note
from support.files import whole
from support.metrics import Scores
from support.run_folder import History
from taxonomy import Label
from ump_mg import UMPMG, structure_aware

F1 = {"Micro-F1": "micro_f1", "Macro-F1": "macro_f1"}
BARS = 8  # a picture of attention shows only the largest weights, so that any tree stays legible
LONGEST_NAME = 44  # characters
WIDE_FONTS = {  # for the scripts that matplotlib's own font lacks
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "Arial Unicode MS",
}

installed_fonts = WIDE_FONTS.intersection(font_manager.get_font_names())
matplotlib.rcParams["font.family"] = ["DejaVu Sans", *sorted(installed_fonts)]
matplotlib.rcParams["text.parse_math"] = False  # a $ in a label is a $
matplotlib.rcParams["figure.constrained_layout.use"] = True


def of_scores(history: History, test: Scores) -> dict[str, Figure]:
    levels = [str(m + 1) for m in range(len(test["by_level"]))]
    ranges = ["{}–{}".format(*group["train"]) for group in test["by_frequency"]]
    frequency = "training examples per label (the labels in five equal groups)"
    return {
        "learning_curves": learning_curves(history),
        "f1_by_level": f1_bars(test["by_level"], levels, "level"),
        "f1_by_frequency": f1_bars(test["by_frequency"], ranges, frequency),
    }


def learning_curves(history: History) -> Figure:
    figure = Figure((9, 3.4))
    left, right = figure.subplots(1, 2)
    epochs = [line["epoch"] for line in history]
    left.plot(epochs, [line["loss"] for line in history], "k.-")

    for colour, (name, key) in enumerate(F1.items()):
        ours = [line["dev"][key] for line in history]
        right.plot(epochs, ours, f"C{colour}.-", label=name)
        if "dev_threshold" in history[0]:
            papers = [line["dev_threshold"][key] for line in history]
            right.plot(epochs, papers, f"C{colour}:", label=f"{name}, s > 0")
    right.legend()

    for axes, title in ((left, "Training loss"), (right, "Dev scores")):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def f1_bars(groups: list[Scores], names: list[str], xlabel: str) -> Figure:
    figure = Figure((6.5, 3.6))
    axes = figure.subplots()
    for offset, (name, key) in zip((-0.2, 0.2), F1.items(), strict=True):
        places = [x + offset for x in range(len(groups))]
        heights = [group[key] for group in groups]
        bars = axes.bar(places, heights, width=0.4, label=name)
        axes.bar_label(bars, fmt="%.0f")

    axes.set_xticks(range(len(groups)), names)
    axes.set(xlabel=xlabel, ylabel="test F1", ylim=(0, 108))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def short(path: Label) -> str:
    name = " > ".join(path[-2:])
    if len(name) <= LONGEST_NAME:
        return name
    return "…" + name[1 - LONGEST_NAME :]


def attention_bars(
    title: str, panels: list[str], weights: Tensor, names: list[str], own: list[int]
) -> Figure:
    """One panel for each row of weights: its largest and, in orange, that of its `own` node."""
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((6 * columns, 0.6 + 2.3 * rows))
    figure.suptitle(title)

    for i, (panel, row) in enumerate(zip(panels, weights, strict=True)):
        heard = int((row > 0).sum())
        nodes = row.topk(min(BARS, heard)).indices.tolist()
        if own[i] not in nodes:
            nodes.append(own[i])
        colours = ["C1" if node == own[i] else "C0" for node in nodes]
        labels = [names[node] for node in nodes]

        axes = figure.add_subplot(rows, columns, i + 1)
        lengths = row[nodes].tolist()
        bars = axes.barh(range(len(nodes)), lengths, color=colours, tick_label=labels)
        axes.bar_label(bars, fmt="%.2g", padding=4)
        axes.margins(x=0.15)
        axes.axvline(1 / heard, color="k", linestyle=":")
        axes.set(title=panel, xlabel=f"top weights of {heard:,}; dotted: uniform")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.invert_yaxis()
    return figure


@torch.no_grad()
def gat_attention(method: Method) -> Figure:
    model = cast(HPT, method)
    _, alpha = model.inject()
    weights = alpha.mean(dim=0)  # over the heads: [L, N + L]

    templates = [f"template {m + 1}" for m in range(model.tree.depth)]
    names = [*map(short, model.tree.paths), *templates]
    own = list(range(len(model.tree), len(names)))
    return attention_bars("Whom each template hears (Eq. 4)", templates, weights, names, own)


@torch.no_grad()
def structure_attention(method: Method, batch: Batch, text: str | None) -> Figure:
    """Along the labels that the model gives the text or, without one, along a longest path."""
    model = cast(UMPMG, method)
    tree = model.tree
    title = "Structure attention (Eq. 8)"
    labels = tree.labels([max(tree.paths, key=len)])
    if text:
        title += f" for “{textwrap.shorten(text[:200], 80) or text[:40]}”"
        labels = model.predict(batch).chosen[0].nonzero()[:, 0].tolist()
    previous = [tree.root, *labels]

    if model.config.state_query:  # write those labels, and watch the last layer's weights
        seen = []
        structure = model.get_submodule(f"layers.{len(model.layers) - 1}.structure")
        with structure.register_forward_hook(lambda _, __, result: seen.append(result[1])):
            model(batch._replace(labels=[labels]))
        weights = seen[0]
    else:
        nodes = model.labels.nodes()
        _, weights = structure_aware(nodes[previous], nodes)

    names = [*map(short, tree.paths), "root"]
    panels = [f"after {names[label]}" for label in previous]
    return attention_bars(title, panels, weights, names, previous)


def save(figures: dict[str, Figure], folder: Path) -> None:
    with warnings.catch_warnings(record=True) as caught:  # one for each character without a font
        for name, figure in figures.items():
            with whole(folder / f"{name}.png") as file:
                figure.savefig(file, format="png", dpi=110)

    if any("Glyph" in str(warning.message) for warning in caught):
        note("Some characters are drawn as boxes. Install a font with them, such as Noto Sans CJK.")
    note(f"Pictures in {folder}: {', '.join(f'{name}.png' for name in figures)}")
