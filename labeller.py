"""A model at work: from its raw outputs to paths with calibrated probabilities, and to scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from data import Tokens
from hardware import Hardware
from metrics import Confusions, Tally, calibration_error, f1
from taxonomy import Decoded, Taxonomy

Output = tuple[list[int], Tensor | Decoded]  # a batch's rows, and what `predict` gave: scores, or labels already
THRESHOLDS = [0.0, -0.5, 0.5, -1.0, 1.0, -1.5, -2.0, -3.0, -5.0]


def fit_platt(probabilities: Tensor, right: Tensor) -> list[float]:
    """The slope and bias for which σ(slope · logit(p) + bias) best predicts `right`, by Newton's method.

    A mild pull towards (0.5, 0) keeps both sensible when dev data is scarce, or all right.
    """
    x = torch.stack([probabilities.logit(1e-7), torch.ones_like(probabilities)], dim=1).double()
    w, prior = torch.zeros(2).double(), torch.tensor([0.5, 0.0])
    for _ in range(20):
        p = (x @ w).sigmoid()
        w -= torch.linalg.solve(x.T * (p * (1 - p)) @ x + torch.eye(2), x.T @ (p - right.double()) + w - prior)
    return [max(w[0].item(), 0.01), w[1].item()]


class Labeller(nn.Module):
    """Its state, the model's weights and a few numbers fitted on dev data, is a run's model.pt."""

    threshold: Tensor
    calibration: Tensor

    def __init__(self, model: Any, tree: Taxonomy, hardware: Hardware):
        super().__init__()
        self.model, self.tree, self.hardware = model, tree, hardware
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0]] * tree.depth))  # each level's slope and bias

    def outputs(self, tokens: Tokens, progress: str = "") -> Iterator[Output]:
        self.eval()
        budget = 4096 if self.hardware.device.type == "cpu" else 32768
        batches = list(tokens.by_length(budget, texts=max(1, 2**22 // self.tree.on_level.numel())))
        for rows in tqdm(batches, progress, unit=" batches", leave=False, delay=1, disable=None if progress else True):
            with torch.no_grad(), self.hardware.autocast():
                output = self.model.predict(tokens.batch(rows))
            yield rows, output.float().cpu() if isinstance(output, Tensor) else output

    def uncalibrated(self, output: Tensor | Decoded) -> Decoded:
        return self.tree.decode(output - self.threshold.item()) if isinstance(output, Tensor) else output

    def decide(self, output: Tensor | Decoded) -> Decoded:
        chosen, probabilities = self.uncalibrated(output)
        slope, bias = self.calibration.cpu()[self.tree.level].T
        probabilities = (slope * probabilities.logit(1e-7) + bias).sigmoid()
        for level in self.tree.levels[1:]:  # no label is surer than its parent
            probabilities[:, level] = probabilities[:, level].minimum(probabilities[:, self.tree.parent[level]])
        return Decoded(chosen, probabilities)

    def fit(self, outputs: list[Output], dev: Tokens) -> None:
        """Ours: choose the threshold that a label's score must beat, then calibrate the probabilities."""
        gold = torch.cat([self.tree.multi_hot(dev.batch(rows).labels) for rows, _ in outputs])
        tree = self.tree
        one_length = not (tree.several or tree.empty) and len(tree.level[tree.can_end].unique()) == 1
        if not one_length and (scores := [output for _, output in outputs if isinstance(output, Tensor)]):

            def quality(threshold: float) -> float:
                chosen = torch.cat([tree.decode(some - threshold).chosen for some in scores])
                return sum(f1((gold & chosen).sum(0), gold.sum(0), chosen.sum(0)).values())

            self.threshold.fill_(max(THRESHOLDS, key=quality))
        chosen, probabilities = map(torch.cat, zip(*(self.uncalibrated(output) for _, output in outputs), strict=True))
        said = [chosen & on_level for on_level in tree.on_level]
        self.calibration.copy_(torch.tensor([fit_platt(probabilities[these], gold[these]) for these in said]))

    def score(self, outputs: Iterable[Output], tokens: Tokens, train_counts: Tensor | None = None) -> dict[str, Any]:
        """Scores under "" for our decoding and, if the model scores labels, under "_threshold" for s > 0.

        `train_counts`, each label's training examples, asks for the breakdowns and confusions as well.
        """
        tallies: dict[str, Tally] = defaultdict(lambda: Tally(self.tree))
        confusions, confidences, right = Confusions(self.tree), [], []
        for rows, output in outputs:
            gold, (chosen, probabilities) = self.tree.multi_hot(tokens.batch(rows).labels), self.decide(output)
            tallies[""].add(gold, chosen)
            if isinstance(output, Tensor):
                tallies["_threshold"].add(gold, output > 0)  # HPT §4.2: the paper's rule
            if train_counts is not None:
                confusions.add(rows, gold, chosen)
            tips = self.tree.tips(chosen)
            confidences.append(probabilities[tips])
            right.append(gold[tips])
        scores = {rule: tally.scores() for rule, tally in tallies.items()}
        scores[""]["calibration_error"] = calibration_error(torch.cat(confidences), torch.cat(right))
        if train_counts is not None:
            scores[""] |= tallies[""].breakdown(train_counts) | {"confusions": confusions.commonest()}
        return scores

    def alternatives(self, chosen: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities to show, and a merit for each label where another path could end (elsewhere -1)."""
        tree, others = self.tree, self.tree.can_end & ~chosen
        if not tree.several:  # with one path a text, the alternatives share what the best one leaves
            left = 1 - (probabilities * tree.tips(chosen)).amax(dim=1, keepdim=True)
            share = left / (probabilities * others).sum(dim=1, keepdim=True).clamp(min=1e-9)
            probabilities = torch.where(others, probabilities * share.clamp(max=1), probabilities)
        ends_here = (probabilities - tree.sum_children(probabilities)).clamp(min=0)  # or a parent would always win
        return probabilities, ends_here.masked_fill(~others, -1)

    def answers(self, tokens: Tokens, top_k: int | None = None, min_confidence: float = 0.0) -> list[dict[str, Any]]:
        """Each text's paths and their probabilities: the predicted ones, best first, then the alternatives."""
        tree = self.tree
        answers: list[dict[str, Any]] = [{"paths": [], "scores": []} for _ in range(len(tokens))]
        for rows, output in self.outputs(tokens):
            chosen, probabilities = self.decide(output)
            shown = predicted = tree.tips(chosen & (probabilities >= min_confidence))
            if top_k:
                probabilities, merit = self.alternatives(chosen, probabilities)
                merit = torch.where(predicted, 2 + probabilities, merit).masked_fill(probabilities < min_confidence, -1)
                best = merit.topk(min(top_k, len(tree)))
                shown = torch.zeros_like(shown).scatter_(1, best.indices, best.values >= 0)
            texts, labels = shown.nonzero()[(2 * predicted + probabilities)[shown].argsort(descending=True)].T
            orphans = chosen & ~tree.connected(chosen)  # from unconstrained decoding: shown without ancestors
            columns = texts, labels, probabilities[texts, labels], orphans[texts, labels]
            for text, label, p, orphan in zip(*(column.tolist() for column in columns), strict=True):
                answers[rows[text]]["paths"].append(list(tree.paths[label][-1:] if orphan else tree.paths[label]))
                answers[rows[text]]["scores"].append(round(p, 4))
        return answers
