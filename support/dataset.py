"""A corpus made ready to train on: its splits, its tree, and its tokens."""

import random
from collections import Counter
from dataclasses import dataclass

import torch
from tokenizers import Tokenizer
from torch import Tensor

from data import Example, Splits, Tokens
from method import Method, room_for_text
from support import digests, named_data
from support.cli import InputError
from support.label_names import label_names
from support.own_data import Corpus, Source
from taxonomy import Label, Taxonomy, with_ancestors

SHORTEST_TEXT = 3  # tokens: [CLS], a word, [SEP]


@dataclass(frozen=True)
class Dataset:
    splits: Splits
    tree: Taxonomy
    digest: str
    given_taxonomy: bool  # by a file of the user's
    train_counts: Tensor  # each label's training texts
    most_labels: int  # of any training text
    held_out: bool = False  # we chose its dev or test rows

    def tokenise(self, tokenizer: Tokenizer, model: Method, max_length: int) -> dict[str, Tokens]:
        limit = room_for_text(model, max_length)
        if limit < SHORTEST_TEXT:
            raise InputError(
                f"--max-length {max_length} leaves no room beside a prompt of {len(model.prompt)}"
            )

        tokens = {}
        for name, examples in self.splits.items():
            answers = {example.paths for example in examples}
            numbers = {paths: self.tree.labels(paths) for paths in answers}
            texts = [example.text for example in examples]
            labels = [numbers[example.paths] for example in examples]
            tokens[name] = Tokens(tokenizer, texts, limit, labels)
        return tokens


def load_dataset(source: Source) -> Dataset:
    corpus = named_data.load(source)
    splits = cut_down(corpus.splits, source)
    tree = grow_tree(corpus, splits, source)

    seen = []
    most_labels = 0
    for example in splits["train"]:
        labels = tree.labels(example.paths)
        seen += labels
        most_labels = max(most_labels, len(labels))

    return Dataset(
        splits,
        tree,
        digest=digests.of_data(corpus.splits),
        given_taxonomy=bool(corpus.listed) and source.data not in named_data.PUBLIC,
        train_counts=torch.tensor(seen).bincount(minlength=len(tree)),
        most_labels=most_labels,
        held_out=corpus.held_out,
    )


def cut_down(whole: Splits, source: Source) -> Splits:
    """The texts that --train-fraction and --shots leave. Test stays whole."""
    splits = dict(whole)
    if source.train_fraction < 1:  # HPT §5.6
        size = max(1, round(source.train_fraction * len(splits["train"])))
        splits["train"] = random.Random(source.seed).sample(splits["train"], size)
    if source.shots:
        for name in ("train", "dev"):
            splits[name] = few_shots(splits[name], source.shots, source.seed)
    return splits


def few_shots(examples: list[Example], shots: int, seed: int) -> list[Example]:
    """In a random order, take each text that has a path with too few so far.

    So a path gets more than its share only along with another path that needs the text.
    """
    candidates = list(dict.fromkeys(examples))  # a repeated row is no second shot
    random.Random(seed).shuffle(candidates)

    taken = []
    texts_of: Counter[Label] = Counter()
    for example in candidates:
        paths = example.paths or [()]  # to have no label counts as one more path
        if any(texts_of[path] < shots for path in paths):
            taken.append(example)
            texts_of.update(paths)
    return taken


def grow_tree(corpus: Corpus, splits: Splits, source: Source) -> Taxonomy:
    """UMP-MG §3.2: the union of the paths. What an answer may look like comes from training alone.

    Departure: the tree covers every split, so a label seen only in test counts against the model.
    """
    paths = set(corpus.listed)
    for examples in corpus.splits.values():
        for example in examples:
            paths.update(example.paths)
    labels = sorted(with_ancestors(paths))

    answers = {example.paths for example in splits["train"]}
    if not any(answers):
        raise InputError("no training text has a label")
    return Taxonomy(
        labels,
        stops={path for answer in answers for path in answer},
        several=max(map(len, answers)) > 1,
        empty=() in answers,
        names=label_names(labels, source),
    )
