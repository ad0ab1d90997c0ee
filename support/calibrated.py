"""A model at work: from its raw outputs to whole paths, with calibrated probabilities."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from data import Tokens
from method import Method
from support.hardware import Hardware
from support.metrics import count_labels, f1
from taxonomy import Decoded, Taxonomy

# What is tried on dev, for one path a text and for several. Of equals, the first is taken.
THRESHOLDS = [0.0, -0.5, 0.5, -1.0, 1.0, -1.5, -2.0, -3.0, -5.0]
SET_THRESHOLDS = [-0.5, -0.75, -0.25, -1.0, 0.0, -1.5, -2.0, -3.0]
PRICES = [16.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.0]  # of a further path. The first all but bars one
MOST_SCORES_TRIED = 1_000_000  # texts × labels, since each pair of the two decodes them all

EPS = 1e-7  # keeps the logit of a probability finite

# The size of a batch in prediction.
TOKENS_ON_A_CPU = 4096
TOKENS_ON_A_GPU = 32768
MOST_SCORES = 2**22  # texts × levels × labels


class Output(NamedTuple):
    """One batch."""

    rows: list[int]
    scores: Tensor | None  # [B, N], unless the method decodes by itself
    decoded: Decoded


class CalibratedModel(nn.Module):
    """Its state, the model's weights and a few numbers fitted on dev data, is a run's model.pt."""

    threshold: Tensor  # what a label's score must beat
    prices: Tensor  # [N + 1], see `Taxonomy.prices`
    calibration: Tensor  # [L, 2], each level's slope and bias

    def __init__(self, model: Method, tree: Taxonomy, hardware: Hardware):
        super().__init__()
        self.model = model
        self.tree = tree
        self.hardware = hardware
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("prices", tree.prices(0.0))
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0]] * tree.depth))

    def outputs(self, tokens: Tokens, progress: str = "") -> Iterator[Output]:
        return map(self.calibrate, self.raw_outputs(tokens, progress))

    def raw_outputs(self, tokens: Tokens, progress: str = "") -> Iterator[Output]:
        """Batch by batch, on the CPU. `progress` names a bar, if one is wanted."""
        on_cpu = self.hardware.device.type == "cpu"
        most_tokens = TOKENS_ON_A_CPU if on_cpu else TOKENS_ON_A_GPU
        batches = list(tokens.by_length(most_tokens, MOST_SCORES // self.tree.on_level.numel()))
        hidden = None if progress else True  # None: unless there is a terminal

        if self.model.training:  # to set it takes longer than a short text does
            self.eval()
        for rows in tqdm(batches, progress, unit=" batches", leave=False, delay=1, disable=hidden):
            with torch.no_grad(), self.hardware.autocast():
                predicted = self.model.predict(tokens.batch(rows))
            if isinstance(predicted, Decoded):
                yield Output(rows, None, predicted)
            else:
                yield self.decode(rows, predicted.float().cpu())

    def decode(self, rows: list[int], scores: Tensor) -> Output:
        decoded = self.tree.decode(scores - self.threshold.item(), self.prices.cpu())
        return Output(rows, scores, decoded)

    def calibrate(self, output: Output) -> Output:
        chosen, raw = output.decoded
        slope, bias = self.calibration.cpu()[self.tree.level].T  # [N] each
        probabilities = (slope * raw.logit(EPS) + bias).sigmoid()

        for level in self.tree.levels[1:]:  # no label is surer than its parent
            of_parents = probabilities[:, self.tree.parent[level]]
            probabilities[:, level] = probabilities[:, level].minimum(of_parents)
        return output._replace(decoded=Decoded(chosen, probabilities))

    def fit(self, outputs: list[Output], gold: Tensor) -> list[Output]:
        """Choose the decoding, then the calibration, on dev's raw outputs. Returns them anew."""
        scores = [output.scores for output in outputs if output.scores is not None]
        if scores and self.answers_vary_in_size():
            self.fit_decoding(torch.cat(scores), gold)
            rows = [output.rows for output in outputs]
            outputs = list(map(self.decode, rows, scores))

        chosen = torch.cat([output.decoded.chosen for output in outputs])
        probabilities = torch.cat([output.decoded.probabilities for output in outputs])
        for level, on_level in enumerate(self.tree.on_level):
            said = chosen & on_level
            self.calibration[level].copy_(fit_platt(probabilities[said], gold[said]))
        return [self.calibrate(output) for output in outputs]

    def answers_vary_in_size(self) -> bool:
        """If all have as many labels, a threshold takes the same from each, and changes nothing."""
        tree = self.tree
        return tree.several or tree.empty or len(tree.level[tree.can_end].unique()) > 1

    def fit_decoding(self, scores: Tensor, gold: Tensor) -> None:
        tree = self.tree
        if tree.several or tree.empty:
            threshold, price = best_threshold_and_price(tree, scores, gold)
            self.prices.copy_(tree.prices(price))
        else:
            threshold = best_threshold(tree, scores, gold)
        self.threshold.fill_(threshold)


def best_threshold(tree: Taxonomy, scores: Tensor, gold: Tensor) -> float:
    """For one path a text, where it decides how deep a path goes."""

    def both_f1s(threshold: float) -> float:
        chosen = tree.best_path(scores - threshold).chosen
        return sum(f1(count_labels(gold, chosen)).values())

    return max(THRESHOLDS, key=both_f1s)


def best_threshold_and_price(tree: Taxonomy, scores: Tensor, gold: Tensor) -> tuple[float, float]:
    """By Micro-F1 alone. Macro-F1 rewards a spare path wherever it may hit a rare label."""

    stride = 1 + scores.numel() // MOST_SCORES_TRIED
    scores = scores[::stride]
    gold = gold[::stride]

    def further_paths(chosen: Tensor) -> int:
        paths = tree.tips(chosen).sum(dim=1)  # [texts]
        beyond_the_first = (paths - 1).clamp(min=0)
        return int(beyond_the_first.sum())

    # On a small dev split, spare paths can win by luck. So they may at most double the true ones.
    most_further = 2 * further_paths(gold)

    def merit(pair: tuple[float, float]) -> tuple[bool, float]:
        threshold, price = pair
        chosen = tree.best_set(scores - threshold, tree.prices(price))
        return further_paths(chosen) <= most_further, f1(count_labels(gold, chosen))["micro_f1"]

    return max(product(SET_THRESHOLDS, PRICES), key=merit)


NEWTON_STEPS = 20
PRIOR = (0.5, 0.0)  # a mild pull towards it keeps the fit sensible when dev is small, or all right
LEAST_SLOPE = 0.01  # so that a likelier label always stays likelier


def fit_platt(probabilities: Tensor, right: Tensor) -> Tensor:
    """The slope and bias for which σ(slope · logit(p) + bias) best predicts `right`."""
    logits = probabilities.logit(EPS)
    x = torch.stack([logits, torch.ones_like(logits)], dim=1).double()  # [predictions, 2]

    w = torch.zeros(2).double()
    for _ in range(NEWTON_STEPS):
        p = (x @ w).sigmoid()
        gradient = x.T @ (p - right.double()) + w - torch.tensor(PRIOR)
        hessian = x.T * (p * (1 - p)) @ x + torch.eye(2)
        w -= torch.linalg.solve(hessian, gradient)

    w[0] = w[0].clamp(min=LEAST_SLOPE)
    return w.float()
