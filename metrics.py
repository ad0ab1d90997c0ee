"""The scores, in percent. They count every label of every level, as both papers do."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from taxonomy import Label, Taxonomy


def f1(hits: Tensor, gold: Tensor, predicted: Tensor) -> dict[str, float]:
    """From counts by label. A label that is neither gold nor predicted anywhere scores 0 in Macro-F1."""
    micro = 2 * hits.sum().double() / (gold + predicted).sum().clamp(min=1)
    macro = (2 * hits.double() / (gold + predicted).clamp(min=1)).mean()
    return {"micro_f1": 100 * micro.item(), "macro_f1": 100 * macro.item()}


class Tally:
    """Counts by label, added up batch by batch."""

    def __init__(self, tree: Taxonomy):
        self.tree = tree
        self.counts = torch.zeros(3, len(tree), dtype=torch.long)  # hits, gold, predicted
        self.connected_counts = self.counts.clone()
        self.texts = self.exact = self.broken = 0

    def add(self, gold: Tensor, predicted: Tensor) -> None:
        """Both are boolean, [texts, labels]."""
        connected = self.tree.connected(predicted)
        for counts, said in ((self.counts, predicted), (self.connected_counts, connected)):
            counts += torch.stack([gold & said, gold, said]).sum(dim=1)
        self.texts += len(gold)
        self.exact += int((gold == predicted).all(dim=1).sum())
        self.broken += int((connected != predicted).any(dim=1).sum())

    def scores(self) -> dict[str, Any]:
        hits, gold, _ = self.connected_counts  # a label is a hit only if its ancestors are predicted too
        constrained = f1(hits, gold, self.counts[2])
        return f1(*self.counts) | {
            "path_micro_f1": constrained["micro_f1"],
            "path_macro_f1": constrained["macro_f1"],
            "exact_match": 100 * self.exact / self.texts,
            "broken_paths": 100 * self.broken / self.texts,
        }

    def breakdown(self, train_counts: Tensor) -> dict[str, Any]:
        """F1 by level, by fifths of the labels from the rarest to the commonest (HPT §5.5), and by label."""
        fifths = [group for group in train_counts.argsort(stable=True).tensor_split(5) if len(group)]
        hits, gold, predicted = self.counts.tolist()
        return {
            "by_level": [f1(*self.counts[:, level]) for level in self.tree.levels],
            "by_frequency": [f1(*self.counts[:, g]) | {"train": train_counts[g[[0, -1]]].tolist()} for g in fifths],
            "by_label": [
                {"path": path, "f1": 200 * h / max(g + p, 1), "gold": g, "predicted": p, "train": n}
                for path, h, g, p, n in zip(self.tree.paths, hits, gold, predicted, train_counts.tolist(), strict=True)
            ],
        }


class Confusions:
    """The rows in which one path was missed and another was given."""

    def __init__(self, tree: Taxonomy):
        self.tree = tree
        self.rows: dict[tuple[Label, Label], list[int]] = defaultdict(list)

    def add(self, rows: list[int], gold: Tensor, predicted: Tensor) -> None:
        missed, paths = defaultdict(list), self.tree.paths
        for text, label in (self.tree.tips(gold) & ~predicted).nonzero().tolist():
            missed[text].append(paths[label])
        for text, label in (self.tree.tips(predicted) & ~gold).nonzero().tolist():
            for path in missed[text]:
                self.rows[path, paths[label]].append(rows[text])

    def commonest(self) -> list[dict[str, Any]]:
        top = sorted(self.rows.items(), key=lambda item: (-len(item[1]), item[0]))[:10]
        return [{"gold": a, "predicted": b, "count": len(rows), "rows": sorted(rows)[:2]} for (a, b), rows in top]


def calibration_error(probabilities: Tensor, right: Tensor, bins: int = 15) -> float:
    """Expected calibration error, from 0 to 1: the gap between confidence and accuracy, over bins of equal width."""
    gaps = torch.zeros(bins).index_add_(
        0, (probabilities * bins).long().clamp(max=bins - 1), probabilities - right.float()
    )
    return gaps.abs().sum().item() / max(len(right), 1)
