"""The pictures of a run. Those of attention show only the labels that get the most, so any tree stays legible."""

import textwrap
import warnings
from typing import IO, Any

import matplotlib
import torch
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from console import note
from data import Tokens
from hpt import HPT
from predict import Classifier
from taxonomy import Label
from ump_mg import UMPMG

matplotlib.rcParams.update({"text.parse_math": False, "figure.constrained_layout.use": True})  # a $ in a label is a $
FALLBACKS = {"Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS"}
matplotlib.rcParams["font.family"] = ["DejaVu Sans", *sorted(FALLBACKS & set(font_manager.get_font_names()))]
F1 = {"Micro-F1": "micro_f1", "Macro-F1": "macro_f1"}


def short(path: Label) -> str:
    name = " > ".join(path[-2:])
    return name if len(name) <= 44 else "…" + name[-43:]


def learning_curves(history: list[dict[str, Any]]) -> Figure:
    figure, epochs = Figure((9, 3.4)), [line["epoch"] for line in history]
    left, right = figure.subplots(1, 2)
    left.plot(epochs, [line["loss"] for line in history], "k.-")
    for colour, (name, key) in enumerate(F1.items()):
        right.plot(epochs, [line["dev"][key] for line in history], f"C{colour}.-", label=name)
        if "dev_threshold" in history[0]:
            right.plot(epochs, [line["dev_threshold"][key] for line in history], f"C{colour}:", label=f"{name}, s > 0")
    for axes, title in ((left, "Training loss"), (right, "Dev scores")):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    right.legend()
    return figure


def f1_bars(groups: list[dict[str, Any]], names: list[str], xlabel: str) -> Figure:
    figure = Figure((6.5, 3.6))
    axes = figure.subplots()
    for offset, (name, key) in zip((-0.2, 0.2), F1.items(), strict=True):
        bars = axes.bar([x + offset for x in range(len(groups))], [group[key] for group in groups], 0.4, label=name)
        axes.bar_label(bars, fmt="%.0f")
    axes.set_xticks(range(len(groups)), names)
    axes.set(xlabel=xlabel, ylabel="test F1", ylim=(0, 108))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def attention_bars(title: str, panels: list[str], weights: Tensor, names: list[str], own: list[int]) -> Figure:
    """One panel for each row of weights, with its 8 largest and, in orange, that of its `own` node."""
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((6 * columns, 0.6 + 2.3 * rows))
    figure.suptitle(title)
    for i, (panel, row) in enumerate(zip(panels, weights, strict=True)):
        axes, heard = figure.add_subplot(rows, columns, i + 1), int((row > 0).sum())
        nodes = list(dict.fromkeys([*row.topk(min(8, heard)).indices.tolist(), own[i]]))
        colours = ["C1" if node == own[i] else "C0" for node in nodes]
        axes.barh(range(len(nodes)), row[nodes].tolist(), color=colours, tick_label=[names[node] for node in nodes])
        axes.axvline(1 / heard, color="k", linestyle=":")
        axes.set(title=panel, xlabel=f"top weights of {heard:,}; dotted: uniform")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.invert_yaxis()
    return figure


def gat_attention(model: HPT) -> Figure:
    templates = [f"template {m + 1}" for m in range(model.tree.depth)]
    weights = model.inject()[1].mean(dim=0)  # over the heads
    return attention_bars(
        "Whom each template hears (Eq. 4)",
        templates,
        weights,
        [*map(short, model.tree.paths), *templates],
        list(range(len(model.tree), weights.shape[1])),
    )


def structure_attention(model: UMPMG, tokens: Tokens, text: str) -> Figure:
    batch, seen = tokens.batch([0]), []
    labels = model.predict(batch).chosen[0].nonzero()[:, 0].tolist()
    with model.layers[-1].structure.register_forward_hook(lambda _, __, result: seen.append(result[1])):
        model(batch._replace(labels=[labels]))
    written = [*(short(model.tree.paths[label][-1:]) for label in labels), "<EOS>"]
    panels = [f"step {t} writes {name}" for t, name in enumerate(written, 1)]
    title = f"Structure attention (Eq. 8) for “{textwrap.shorten(text[:200], 80) or text[:40]}”"
    return attention_bars(title, panels, seen[0], [*map(short, model.tree.paths), "root"], [*labels, model.tree.root])


@torch.no_grad()
def draw(
    classifier: Classifier, history: list[dict[str, Any]], test: dict[str, Any], text: str | None
) -> dict[str, Figure]:
    levels, fifths, model = test["by_level"], test["by_frequency"], classifier.labeller.model
    figures = {
        "learning_curves": learning_curves(history),
        "f1_by_level": f1_bars(levels, [str(m + 1) for m in range(len(levels))], "level"),
        "f1_by_frequency": f1_bars(
            fifths,
            ["{}–{}".format(*g["train"]) for g in fifths],
            "training examples per label (the labels in five equal groups)",
        ),
    }
    if isinstance(model, HPT) and not model.variant.no_injection:
        figures["gat_attention"] = gat_attention(model)
    if isinstance(model, UMPMG) and model.extractor and text:
        figures["structure_attention"] = structure_attention(
            model, Tokens(classifier.tokenizer, [text], classifier.limit), text
        )
    return figures


def save(figure: Figure, file: IO[bytes]) -> None:
    with warnings.catch_warnings(record=True) as caught:  # there is one for every character that no font has
        figure.savefig(file, format="png", dpi=110)
    if any("Glyph" in str(warning.message) for warning in caught):
        note("Some characters are drawn as boxes. Install a font that has them, such as Noto Sans CJK.")
