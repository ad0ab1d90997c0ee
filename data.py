"""Examples, their splits, their tokens, and batches."""

import copy
import hashlib
import json
import random
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor

from console import InputError
from taxonomy import Label, with_ancestors


class Example(NamedTuple):
    text: str
    paths: tuple[Label, ...]  # sorted, and none is the beginning of another


Splits = dict[str, list[Example]]  # "train", "dev", "test"


def folded(text: str) -> str:
    """What stays of a text or a name when letter case, spacing, Unicode form and typography are set aside."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("–", "-").split())


def hold_out(examples: list[Example], names: list[str]) -> Splits:
    """Take a tenth of the examples for each of `names`, and leave the rest as "train".

    Identical texts move together, and never with a label's last training example. They are
    tried in the order of their hashes, so no seed and no order of rows changes the outcome.
    """
    groups: dict[bytes, list[Example]] = {}
    for example in examples:
        groups.setdefault(hashlib.sha256(folded(example.text).encode()).digest(), []).append(example)
    left = Counter(label for example in examples for label in with_ancestors(example.paths))
    splits: Splits = {name: [] for name in ["train", *names]}
    wanted = max(1, round(len(examples) / 10))
    for _, group in sorted(groups.items()):
        name = min(names, key=lambda name: len(splits[name]))
        if len(splits[name]) < wanted and len(group) <= 2 * wanted - len(splits[name]):
            taken = Counter(label for example in group for label in with_ancestors(example.paths))
            if all(left[label] > count for label, count in taken.items()):
                left.subtract(taken)
                splits[name] += group
                continue
        splits["train"] += group
    if not all(splits.values()):
        raise InputError(f"{len(examples)} rows cannot be split. Check --labels: a label needs three different texts")
    return splits


def digest(splits: Splits) -> str:
    """Tells whether two runs read the same data."""
    total = hashlib.sha256()
    for name, examples in sorted(splits.items()):
        for first in range(0, len(examples), 1000):
            total.update(json.dumps([name, examples[first : first + 1000]]).encode())
    return total.hexdigest()


class Specials(NamedTuple):
    sep: int
    mask: int
    all: list[int]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Specials":
        ids = {token.content: i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        return cls(tokenizer.encode("").ids[-1], ids["[MASK]" if "[MASK]" in ids else "<mask>"], list(ids.values()))


def learn_tokenizer(texts: list[str], size: int = 8000) -> Tokenizer:
    """BPE, which gives the same vocabulary on every run, as WordPiece's trainer does not."""
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=False)])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing("$A [SEP]", special_tokens=[("[SEP]", 1)])
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, special_tokens=["[UNK]", "[SEP]"], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


class Batch(NamedTuple):
    """On the CPU, wherever the model is."""

    ids: Tensor  # [T], the texts' tokens end to end
    lengths: Tensor  # [B]
    labels: Sequence[list[int]]  # each text's label numbers, in order

    @classmethod
    def of(cls, texts: Sequence[list[int]], labels: Sequence[list[int]] = ()) -> "Batch":
        return cls(torch.tensor(list(chain(*texts))), torch.tensor([len(text) for text in texts]), labels)


def shortened(ids: list[int], limit: int) -> list[int]:
    """A text of over `limit` tokens is cut, and keeps its closing [SEP]."""
    return ids[: limit - 1] + ids[-1:] if len(ids) > limit else ids


class Tokens:
    """Texts, tokenised once. `cut` counts those that were over the limit."""

    def __init__(self, tokenizer: Tokenizer, texts: list[str], limit: int, labels: Sequence[list[int]] = ()):
        self.labels, self.limit, self.cut = labels, limit, 0
        self.texts: list[np.ndarray] = []
        for first in range(0, len(texts), 1024):
            # No token has over 100 characters, so what lies further on would be cut anyway.
            some = [
                text.strip()[: 100 * limit].replace("\r\n", "\n").replace("\xa0", " ")
                for text in texts[first : first + 1024]
            ]
            for encoding in tokenizer.encode_batch_fast([unicodedata.normalize("NFC", text) for text in some]):
                self.cut += len(encoding) > limit
                self.texts.append(np.array(shortened(encoding.ids, limit), dtype=np.int32))

    def __len__(self) -> int:
        return len(self.texts)

    def batch(self, rows: Sequence[int]) -> Batch:
        texts = [self.texts[row] for row in rows]
        ids, lengths = torch.from_numpy(np.concatenate(texts)).long(), torch.tensor([len(text) for text in texts])
        return Batch(ids, lengths, [self.labels[row] for row in rows] if self.labels else ())

    def subset(self, rows: Sequence[int]) -> "Tokens":
        part = copy.copy(self)
        part.texts, part.labels = [self.texts[row] for row in rows], [self.labels[row] for row in rows]
        return part

    def by_length(self, tokens: int, texts: int) -> Iterator[list[int]]:
        """For prediction: the rows in batches of like length, within a budget of tokens and of texts."""
        rows = sorted(range(len(self)), key=lambda row: -len(self.texts[row]))
        first = 0
        while first < len(rows):
            size = max(1, min(texts, tokens // len(self.texts[rows[first]])))
            yield rows[first : first + size]
            first += size


class SplitTokens(Tokens):
    """For training: each batch undoes some BPE merges, so that the pieces which spell unseen words are learned too.

    The idea is BPE-dropout (Provilkov et al. 2020). `tokenizers` has that, but no seed can fix its draws.
    """

    def __init__(self, whole: Tokens, tokenizer: Tokenizer, chance: float = 0.3):
        self.texts, self.labels, self.limit, self.chance = whole.texts, whole.labels, whole.limit, chance
        ids, merges = tokenizer.get_vocab(), json.loads(tokenizer.to_str())["model"]["merges"]
        self.halves = {ids[left + right]: (ids[left], ids[right]) for left, right in merges}

    def batch(self, rows: Sequence[int]) -> Batch:
        draw = random.Random(torch.rand(()).item()).random  # so PyTorch's seed fixes these draws too

        def pieces(tokens: Sequence[int]) -> Iterator[int]:
            for token in tokens:
                if token in self.halves and draw() < self.chance:
                    yield from pieces(self.halves[token])
                else:
                    yield token

        texts = [shortened([*pieces(self.texts[row].tolist())], self.limit) for row in rows]
        return Batch.of(texts, [self.labels[row] for row in rows])
