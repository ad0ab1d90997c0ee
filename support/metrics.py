"""The scores, in percent. They count every label of every level, as both papers do."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from taxonomy import Label, Taxonomy

Scores = dict[str, Any]  # as in metrics.json

FREQUENCY_GROUPS = 5  # HPT §5.5
CALIBRATION_BINS = 15
CUT_OFFS = [0.0, 0.5, 0.7, 0.8, 0.9, 0.95]


def count_labels(gold: Tensor, predicted: Tensor) -> Tensor:
    """From booleans, [texts, N], to each label's hits, gold texts and predicted texts, [3, N]."""
    return torch.stack([gold & predicted, gold, predicted]).sum(dim=1)


def f1(counts: Tensor) -> dict[str, float]:
    """A label that is neither gold nor predicted anywhere scores 0 in Macro-F1."""
    pooled = counts.sum(dim=1, keepdim=True)
    return {
        "micro_f1": 100 * f1_by_label(pooled).item(),
        "macro_f1": 100 * f1_by_label(counts).mean().item(),
    }


def f1_by_label(counts: Tensor) -> Tensor:
    hits, gold, predicted = counts
    return 2 * hits.double() / (gold + predicted).clamp(min=1)


class Tally:
    """Counts, added up batch by batch."""

    def __init__(self, tree: Taxonomy):
        self.tree = tree
        self.counts = torch.zeros(3, len(tree), dtype=torch.long)
        self.path_hits = torch.zeros(len(tree), dtype=torch.long)  # with all their ancestors
        self.texts = 0
        self.exact = 0
        self.broken = 0

    def add(self, gold: Tensor, predicted: Tensor) -> None:
        """Both are boolean, [texts, N]."""
        connected = self.tree.connected(predicted)
        self.counts += count_labels(gold, predicted)
        self.path_hits += (gold & connected).sum(dim=0)
        self.texts += len(gold)
        self.exact += int((gold == predicted).all(dim=1).sum())
        self.broken += int((connected != predicted).any(dim=1).sum())

    def scores(self) -> Scores:
        _, gold, predicted = self.counts
        by_path = f1(torch.stack([self.path_hits, gold, predicted]))
        return {
            **f1(self.counts),
            "tested_macro_f1": f1(self.counts[:, gold > 0])["macro_f1"] if gold.any() else 0.0,
            "untested_labels": int((gold == 0).sum()),
            "path_micro_f1": by_path["micro_f1"],
            "path_macro_f1": by_path["macro_f1"],
            "exact_match": 100 * self.exact / self.texts,
            "broken_paths": 100 * self.broken / self.texts,
        }

    def breakdown(self, train_counts: Tensor) -> Scores:
        """F1 by level, by groups of labels from the rarest to the commonest, and by label."""
        by_level = [f1(self.counts[:, level]) for level in self.tree.levels]

        by_frequency = []
        rarest_first = train_counts.argsort(stable=True)
        for group in rarest_first.tensor_split(min(FREQUENCY_GROUPS, len(self.tree))):
            fewest_and_most = train_counts[group[[0, -1]]].tolist()
            by_frequency.append({**f1(self.counts[:, group]), "train": fewest_and_most})

        columns = {
            "path": self.tree.paths,
            "f1": (100 * f1_by_label(self.counts)).tolist(),
            "gold": self.counts[1].tolist(),
            "predicted": self.counts[2].tolist(),
            "train": train_counts.tolist(),
        }
        by_label = []
        for label in range(len(self.tree)):
            by_label.append({name: column[label] for name, column in columns.items()})
        return {"by_level": by_level, "by_frequency": by_frequency, "by_label": by_label}


class CutOffs:
    """What each --min-confidence would do. A row is right if every label that it keeps is true."""

    def __init__(self) -> None:
        self.texts = 0
        self.labelled = dict.fromkeys(CUT_OFFS, 0)
        self.right = dict.fromkeys(CUT_OFFS, 0)

    def add(self, gold: Tensor, predicted: Tensor, probabilities: Tensor) -> None:
        self.texts += len(gold)
        for cut_off in CUT_OFFS:
            kept = predicted & (probabilities >= cut_off)
            is_labelled = kept.any(dim=1)
            is_wrong = (kept & ~gold).any(dim=1)
            self.labelled[cut_off] += int(is_labelled.sum())
            self.right[cut_off] += int((is_labelled & ~is_wrong).sum())

    def shares(self) -> list[Scores]:
        lines = []
        for cut_off, labelled in self.labelled.items():
            right = 100 * self.right[cut_off] / labelled if labelled else None
            lines.append(
                {"cut_off": cut_off, "labelled": 100 * labelled / self.texts, "right": right}
            )
        return lines


class Confusions:
    """The rows in which one path was missed and another was given."""

    PAIRS = 10  # that are reported,
    ROWS = 2  # each with this many examples

    def __init__(self, tree: Taxonomy):
        self.tree = tree
        self.rows: dict[tuple[Label, Label], list[int]] = defaultdict(list)

    def add(self, rows: list[int], gold: Tensor, predicted: Tensor) -> None:
        missed = self.tree.tips(gold) & ~predicted
        missed_paths = defaultdict(list)
        for text, label in missed.nonzero().tolist():
            missed_paths[text].append(self.tree.paths[label])

        wrong = self.tree.tips(predicted) & ~gold
        for text, label in wrong.nonzero().tolist():
            for missed_path in missed_paths[text]:
                self.rows[missed_path, self.tree.paths[label]].append(rows[text])

    def commonest(self) -> list[Scores]:
        pairs = sorted(self.rows, key=lambda pair: (-len(self.rows[pair]), pair))
        found = []
        for gold, predicted in pairs[: self.PAIRS]:
            rows = sorted(self.rows[gold, predicted])
            found.append(
                {
                    "gold": gold,
                    "predicted": predicted,
                    "count": len(rows),
                    "rows": rows[: self.ROWS],
                }
            )
        return found


def calibration_error(probabilities: Tensor, right: Tensor) -> float:
    """From 0 to 1: the gap between confidence and accuracy, over bins of equal width."""
    bins = (probabilities * CALIBRATION_BINS).long().clamp(max=CALIBRATION_BINS - 1)
    gaps = torch.zeros(CALIBRATION_BINS).index_add_(0, bins, probabilities - right.float())
    return gaps.abs().sum().item() / max(len(right), 1)
