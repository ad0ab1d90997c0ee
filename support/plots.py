"""The pictures of one run, and of several."""

import math
import statistics
import textwrap
import warnings
from collections import defaultdict
from pathlib import Path
from typing import cast

import matplotlib
import torch
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from data import Batch
from method import Method
from support.cli import note
from support.comparison import Seeds, lines
from support.files import whole
from support.run_folder import History
from taxonomy import Label
from ump_mg import UMPMG, structure_aware

F1 = {"Micro-F1": "micro_f1", "Macro-F1": "macro_f1"}
MARKERS = "os^Dvx*"  # seven of them and ten colours tell seventy lines apart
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


def side_by_side(groups: list[Seeds]) -> dict[str, Figure]:
    """HPT §5.5's two pictures of several runs, and one against --shots if they differ in that."""
    figures = {
        "f1_by_level": breakdown(groups, "by_level", "level"),
        "f1_by_frequency": breakdown(groups, "by_frequency", "fifth of the labels, rarest first"),
    }
    if len({group.shots for group in groups}) > 1:
        figures["f1_by_shots"] = f1_by_shots(groups)
    return figures


def shots_of(groups: list[Seeds]) -> list[int | None]:
    """In order. None, for all texts, comes last."""
    return sorted({group.shots for group in groups}, key=lambda shots: shots or math.inf)


def f1_by_shots(groups: list[Seeds]) -> Figure:
    shots = shots_of(groups)
    figure, panels = row_of_panels(len(F1))
    for axes, (title, key) in zip(panels, F1.items(), strict=True):
        for number, (name, points) in enumerate(lines(groups).items()):
            scores = {shots.index(point.shots): point.test(key) for point in points}
            draw_line(axes, number, name, scores)
        axes.set_xticks(range(len(shots)), [str(k or "all") for k in shots])
        axes.set(title=f"Test {title}", xlabel="training texts for each path")
    return with_legend(figure)


def breakdown(groups: list[Seeds], key: str, xlabel: str) -> Figure:
    """Macro-F1 of each part of the labels, with a panel for each --shots."""
    shots = shots_of(groups)
    figure, panels = row_of_panels(len(shots))
    for number, (name, points) in enumerate(lines(groups).items()):
        for point in points:
            scores = defaultdict(list)
            for parts in point.test(key):
                for place, part in enumerate(parts, 1):
                    scores[place].append(part["macro_f1"])
            draw_line(panels[shots.index(point.shots)], number, name, scores)

    for axes, k in zip(panels, shots, strict=True):
        axes.set(title=f"--shots {k}" if k else "", xlabel=xlabel)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[0].set(ylabel="test Macro-F1")
    return with_legend(figure)


def row_of_panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((3.5 + 3.2 * count, 3.8))
    return figure, list(figure.subplots(1, count, sharey=True, squeeze=False)[0])


def draw_line(axes: Axes, number: int, name: str, scores: dict[int, list[float]]) -> None:
    """At each place, the seeds' mean and standard deviation."""
    places = sorted(scores)
    means = [statistics.mean(scores[x]) for x in places]
    deviations = [statistics.stdev(scores[x]) if len(scores[x]) > 1 else 0 for x in places]
    style = f"C{number % 10}{MARKERS[number % len(MARKERS)]}-"
    axes.errorbar(places, means, deviations, fmt=style, capsize=3, label=textwrap.fill(name, 30))


def with_legend(figure: Figure) -> Figure:
    """One for all panels, which has each name once."""
    handles: dict[str, Artist] = {}
    for axes in figure.axes:
        own_handles, names = axes.get_legend_handles_labels()
        handles.update(zip(names, own_handles, strict=True))
    figure.legend(handles.values(), handles, loc="outside right upper")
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
                figure.savefig(file, format="png", dpi=110, bbox_inches="tight")

    if any("Glyph" in str(warning.message) for warning in caught):
        note("Some characters are drawn as boxes. Install a font with them, such as Noto Sans CJK.")
    note(f"Pictures in {folder}: {', '.join(f'{name}.png' for name in figures)}")
