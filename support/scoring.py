"""Scoring a model on labelled texts: on dev each epoch, on test at the end, or on a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from data import Example, Tokens
from support.calibrated import CalibratedModel, Output
from support.cli import note, some
from support.hardware import finite
from support.metrics import Confusions, CutOffs, Scores, Tally, calibration_error
from support.unreadable import Unreadable
from taxonomy import Decoded, Taxonomy

MOST_DEV_SCORES = 20_000_000  # texts × labels, which are all held in memory to calibrate
TEXTS_AT_ONCE = 4096  # of a file, that are held as tokens


def score(
    outputs: Iterable[Output],
    labels: Sequence[list[int]],
    tree: Taxonomy,
    split: str,
    train_counts: Tensor | None = None,
    min_confidence: float = 0.0,
) -> Scores:
    """Our decoding's scores under `split` and, if labels are scored, the paper's rule's beside it.

    `train_counts`, each label's training texts, asks for the breakdowns and confusions as well.
    """
    ours = Tally(tree)
    papers = Tally(tree)
    confusions = Confusions(tree)
    cut_offs = CutOffs()
    confidences = []
    right = []
    for rows, scores, (chosen, probabilities) in outputs:
        gold = tree.multi_hot([labels[row] for row in rows])
        if split != "dev":  # which is scored after every epoch
            cut_offs.add(gold, chosen, probabilities)
        chosen = chosen & (probabilities >= min_confidence)
        ours.add(gold, chosen)
        if scores is not None:
            papers.add(gold, scores > 0)  # HPT §4.2
        if train_counts is not None:
            confusions.add(rows, gold, chosen)
        tips = tree.tips(chosen)
        confidences.append(probabilities[tips])
        right.append(gold[tips])

    result = ours.scores()
    result["calibration_error"] = calibration_error(torch.cat(confidences), torch.cat(right))
    if cut_offs.texts:
        result["by_cut_off"] = cut_offs.shares()
    if train_counts is not None:
        result |= ours.breakdown(train_counts)
        result["confusions"] = confusions.commonest()
    if papers.texts:
        return {split: result, f"{split}_threshold": papers.scores()}
    return {split: result}


def calibrate_and_score(model: CalibratedModel, dev: Tokens) -> Scores:
    stride = 1 + len(dev) * len(model.tree) // MOST_DEV_SCORES
    dev = dev.subset(range(0, len(dev), stride))
    outputs = list(model.raw_outputs(dev, progress="scoring dev"))

    # No loss has been through the last update, so a run may have diverged unseen.
    for _, scores, decoded in outputs:
        numbers = decoded.probabilities if scores is None else scores
        finite(numbers.sum())

    gold = torch.cat([model.tree.multi_hot(dev.labels_of(output.rows)) for output in outputs])
    return score(model.fit(outputs, gold), dev.labels, model.tree, "dev")


def final_scores(model: CalibratedModel, texts: dict[str, Tokens], train_counts: Tensor) -> Scores:
    dev = model.outputs(texts["dev"], progress="scoring dev")
    test = model.outputs(texts["test"], progress="scoring test")
    return {
        **score(dev, texts["dev"].labels, model.tree, "dev"),
        **score(test, texts["test"].labels, model.tree, "test", train_counts),
    }


def score_examples(
    model: CalibratedModel,
    tokenise: Callable[[list[str]], Tokens],
    examples: list[Example],
    min_confidence: float,
    unreadable: Unreadable,
) -> Scores:
    """These may have labels that the model does not know, so they are scored in a larger tree."""
    known = model.tree
    paths = {path for example in examples for path in example.paths}
    tree = Taxonomy([*known.paths, *paths])
    unknown = [" > ".join(path) for path in tree.paths if path not in known.index]
    if unknown:
        note(
            f"The model does not know {len(unknown)} of the file's labels, "
            f"which count as missed: {some(unknown)}"
        )
    columns = [tree.index[path] for path in known.paths]

    def widened(x: Tensor) -> Tensor:
        wide = x.new_zeros(len(x), len(tree))
        wide[:, columns] = x
        return wide

    def outputs() -> Iterator[Output]:
        firsts = range(0, len(examples), TEXTS_AT_ONCE)
        for first in tqdm(firsts, unit=" chunks", leave=False, disable=None):
            held = examples[first : first + TEXTS_AT_ONCE]
            tokens = tokenise([example.text for example in held])
            unreadable.count(tokens)
            for rows, _, (chosen, probabilities) in model.outputs(tokens):
                decoded = Decoded(widened(chosen), widened(probabilities))
                yield Output([first + row for row in rows], None, decoded)

    labels = [tree.labels(example.paths) for example in examples]
    return score(outputs(), labels, tree, "file", min_confidence=min_confidence)["file"]


def by_row_name(metrics: Scores) -> dict[str, Scores]:
    """A finished run's scores, under the names that tables give them."""
    keys = {"dev": "dev", "test": "test", "test, s > 0": "test_threshold"}
    return {name: metrics[key] for name, key in keys.items() if key in metrics}


def on_untested_labels(name: str, scores: Scores) -> str:
    """Macro-F1, as it is published, counts 0 for a label that no scored row has."""
    if not scores.get("untested_labels"):
        return ""
    return (
        f"Labels with no row in {name}: {scores['untested_labels']:,}. Each counts 0 in Macro-F1, "
        f"which over the others is {scores['tested_macro_f1']:.2f}"
    )
