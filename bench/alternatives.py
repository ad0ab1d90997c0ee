"""What a practitioner would use instead: python -m bench.alternatives --data clinc150

TF-IDF with a linear SVM, and frozen MiniLM with logistic regression. It takes train.py's flags for
data. With one path a text, a class is a whole path. With several, each path is its own yes-or-no
question, and a text gets every path over a threshold, and at least its best.
C and the threshold are chosen on dev.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import pretrained
from attention import Packing
from data import Splits, Tokens
from support.cli import command
from support.dataset import load_dataset
from support.flags import parse
from support.hardware import Hardware
from support.metrics import count_labels, f1
from taxonomy import Taxonomy
from train import METHODS


def tf_idf(splits: Splits) -> dict[str, Any]:
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(
        example.text for example in splits["train"]
    )
    return {
        name: vectoriser.transform(example.text for example in examples)
        for name, examples in splits.items()
    }


def frozen_minilm(splits: Splits, hardware: Hardware) -> dict[str, Any]:
    bert, tokenizer = pretrained.load("minilm")
    bert.to(hardware.device)
    features = {}
    for name, examples in splits.items():
        tokens = Tokens(tokenizer, [example.text for example in examples], 128)
        features[name] = np.zeros((len(tokens), bert.config.width), dtype=np.float32)
        for rows in tokens.by_length(4096, 512):
            batch = tokens.batch(rows)
            with torch.no_grad(), hardware.autocast():
                h = bert(bert.embed(batch.ids), batch.lengths)
            features[name][rows] = (
                F.normalize(Packing(batch.lengths, h).pad(h).sum(dim=1).float()).cpu().numpy()
            )
    return features


def fit_and_score(
    make: Callable[[float], Any], Cs: list[float], x: dict[str, Any], splits: Splits, tree: Taxonomy
) -> dict[str, float]:
    classes = {path: i for i, path in enumerate(tree.stops)}
    members = tree.multi_hot([tree.labels([path]) for path in classes]).float()
    gold = {
        name: tree.multi_hot([tree.labels(e.paths) for e in examples])
        for name, examples in splits.items()
    }
    y = np.zeros((len(splits["train"]), len(classes)), dtype=bool)
    for row, example in enumerate(splits["train"]):
        y[row, [classes[path] for path in example.paths]] = True

    def score(model: Any, threshold: float, name: str) -> dict[str, float]:
        s = torch.from_numpy(model.decision_function(x[name]))
        said = ((s > threshold) | (s == s.max(dim=1, keepdim=True).values)).float() @ members > 0
        return f1(count_labels(gold[name], said))

    fitted = [
        OneVsRestClassifier(make(C)).fit(x["train"], y)
        if tree.several
        else make(C).fit(x["train"], y.argmax(1))
        for C in Cs
    ]
    thresholds = np.arange(-2.5, 0.1, 0.25).tolist() if tree.several else [np.inf]
    choices = [
        (sum(score(model, t, "dev").values()), t, model) for model in fitted for t in thresholds
    ]
    _, threshold, model = max(choices, key=lambda choice: choice[0])
    return score(model, threshold, "test")


@command()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv, METHODS)
    dataset = load_dataset(flags)
    splits = dataset.splits
    tree = dataset.tree
    hardware = Hardware(flags.device, flags.precision)
    results = {
        "TF-IDF with a linear SVM": fit_and_score(
            lambda C: LinearSVC(C=C), [0.3, 1, 3], tf_idf(splits), splits, tree
        ),
        "frozen MiniLM with logistic regression": fit_and_score(
            lambda C: LogisticRegression(C=C, max_iter=300),
            [10, 100],
            frozen_minilm(splits, hardware),
            splits,
            tree,
        ),
    }
    for name, scores in results.items():
        print(f"{name}: {scores['micro_f1']:.1f} / {scores['macro_f1']:.1f}")


if __name__ == "__main__":
    main()
