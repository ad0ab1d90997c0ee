"""The notebooks' drawing. It computes nothing of either paper."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from torch import Tensor

from taxonomy import Taxonomy

BLUE = "#9ecae1"
ORANGE = "#fdae6b"
GREEN = "#a1d99b"
GREY = "#eeeeee"

plt.rcParams.update({"figure.dpi": 90, "font.size": 10, "figure.constrained_layout.use": True})


def panels(count: int, width: float, height: float) -> list[Axes]:
    """A row of them, each of this size in inches."""
    _, axes = plt.subplots(1, count, figsize=(count * width, height), squeeze=False)
    return list(axes[0])


def box(axes: Axes, x: float, y: float, text: str, colour: str) -> None:
    frame = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "grey"}
    axes.text(x, y, text, ha="center", va="center", bbox=frame)


def tokens(axes: Axes, words: Sequence[str], colours: Sequence[str]) -> None:
    x = 0.0
    for word, colour in zip(words, colours, strict=True):
        width = len(word) + 3
        box(axes, x + width / 2, 0.5, word, colour)
        x += width
    axes.set_xlim(0, x)
    axes.axis("off")


def matrix(
    axes: Axes,
    title: str,
    values: Tensor,
    rows: Sequence[str],
    columns: Sequence[str],
    digits: int = 2,
    limit: float | None = None,
    counts: Tensor | None = None,
) -> None:
    """Blue above 0, and red below. Where `counts` is False, a value is shown in grey."""
    values = values.detach().float().round(decimals=digits)
    counts = torch.ones_like(values).bool() if counts is None else counts
    limit = 1.5 * (limit or values.abs().max().item())  # so that the darkest cell stays legible
    axes.imshow(values * counts, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")

    for row, column in values.nonzero().tolist():
        text = f"{values[row, column]:.{digits}f}"
        colour = "black" if counts[row, column] else "darkgrey"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right")
    axes.set_yticks(range(len(rows)), rows)
    axes.set_title(title)


def tree(axes: Axes, title: str, labels: Taxonomy, chosen: Tensor, scores: Tensor) -> None:
    """From left to right, with each label's score, and the chosen labels in green."""
    is_leaf = labels.can_end.float()
    leaf_rows = is_leaf * is_leaf.cumsum(dim=0)
    y = (labels.sum_up(leaf_rows[None]) / labels.sum_up(is_leaf[None]))[0].tolist()
    x = labels.level.tolist()

    for label, parent in enumerate(labels.parent.tolist()):
        if parent != labels.root:
            axes.plot([x[parent], x[label]], [y[parent], y[label]], color="grey")
        text = f"{labels.names[label]} {scores[label]:+.2f}"
        box(axes, x[label], y[label], text, GREEN if chosen[label] else GREY)
    axes.set(title=title, xlim=(-0.6, labels.depth - 0.4), ylim=(max(y) + 0.5, 0.5))
    axes.axis("off")


def beam(axes: Axes, steps: list[tuple[Tensor, Tensor, Tensor]], names: Sequence[str]) -> None:
    """A column for each step's totals, origins and labels, [K] each, with the best at the top."""
    box(axes, 0, 0, "<BOS>\n1", GREEN)
    on_best_path = 0
    for t in reversed(range(len(steps))):
        totals, origins, labels = steps[t]
        for k in totals.isfinite().nonzero()[:, 0].tolist():
            probability = totals[k].exp().item()
            axes.plot([t, t + 1], [origins[k], k], color="grey", linewidth=0.7 + 5 * probability)
            text = f"{names[int(labels[k])]}\n{probability:.3f}"
            box(axes, t + 1, k, text, GREEN if k == on_best_path else GREY)
        on_best_path = int(origins[on_best_path])
        axes.text(t + 1, -0.8, f"step {t + 1}", ha="center")
    axes.set(xlim=(-0.4, len(steps) + 0.4), ylim=(len(steps[-1][0]) - 0.4, -1.1))
    axes.axis("off")
