"""Examples, their tokens, and batches.

B: texts   T: tokens of all texts
"""

import copy
import json
import random
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor

from taxonomy import Label


class Example(NamedTuple):
    text: str
    paths: tuple[Label, ...]  # sorted, and none is the beginning of another


Splits = dict[str, list[Example]]  # "train", "dev" and "test"


class Batch(NamedTuple):
    """It stays on the CPU, wherever the model is. There, working out row numbers costs no wait."""

    ids: Tensor  # [T], the texts' tokens end to end, without padding
    lengths: Tensor  # [B]
    labels: Sequence[list[int]]  # each text's label numbers, in order

    @classmethod
    def of(cls, texts: Sequence[list[int]], labels: Sequence[list[int]] = ()) -> "Batch":
        ids = torch.tensor(list(chain(*texts)))
        lengths = torch.tensor([len(text) for text in texts])
        return cls(ids, lengths, labels)


def beside(x: Tensor, other: Tensor) -> Tensor:
    """Send x from the CPU to the device that `other` is on."""
    # We do not wait for the copy, except on MPS, which could read x after it has been freed.
    return x.to(other.device, non_blocking=not other.is_mps)


class Specials(NamedTuple):
    """The ids of a pretrained encoder's special tokens."""

    sep: int
    mask: int
    all: list[int]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Specials":
        added = tokenizer.get_added_tokens_decoder()
        ids = {token.content: i for i, token in added.items() if token.special}
        sep = tokenizer.encode("").ids[-1]  # what closes every text
        mask = ids["[MASK]"] if "[MASK]" in ids else ids["<mask>"]  # BERT's name, or RoBERTa's
        return cls(sep, mask, list(ids.values()))


def word_ids(tokenizer: Tokenizer, words: str) -> list[int]:
    """The tokens of these words inside a sentence, where RoBERTa spells each with its space."""
    ids = tokenizer.encode(" " + words, add_special_tokens=False).ids
    return ids or [Specials.of(tokenizer).mask]  # a name may have no character that BERT keeps


# UMP-MG's own encoder has no tokenizer to inherit, so it learns one.
VOCABULARY = 8000
UNKNOWN_ID = 0
SEP_ID = 1

# The vocabulary is saved with the run, so it should not spell out a card number or a long name.
LONGEST_PIECE = 10  # characters
WORD_PARTS = r"▁?(\d{1,2}|\D{1,100})"  # no piece spans two. The 100 keeps BPE quick on a long blob
LEARNED_FROM = 10_000  # the first characters of each text, which is more than a model reads


def learn_tokenizer(texts: list[str]) -> Tokenizer:
    """Byte-pair encoding (BPE). Unlike WordPiece's, its trainer gives the same result every run."""
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    lower_case = normalizers.BertNormalizer(strip_accents=False)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), lower_case])

    # Split at spaces and punctuation, mark each word's start with ▁, and end a text with [SEP].
    splitters = [
        pre_tokenizers.BertPreTokenizer(),
        pre_tokenizers.Metaspace(),
        pre_tokenizers.Split(Regex(WORD_PARTS), "isolated"),
    ]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A [SEP]", special_tokens=[("[SEP]", SEP_ID)]
    )

    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        min_frequency=2,
        max_token_length=LONGEST_PIECE + 1,  # it must stay under this
        special_tokens=["[UNK]", "[SEP]"],  # in the order of their ids
        show_progress=False,
    )
    tokenizer.train_from_iterator((text[:LEARNED_FROM] for text in texts), trainer)
    return tokenizer


LONGEST_TOKEN = 100  # in characters. BERT reads a longer word as [UNK]
TEXTS_AT_ONCE = 1024  # bounds the tokenizer's memory


def readable_part(text: str, limit: int) -> str:
    """As much as `limit` tokens could cover, in one form however the file was saved."""
    text = text.strip()[: LONGEST_TOKEN * limit]
    text = text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    return unicodedata.normalize("NFC", text)


def shortened(ids: list[int], limit: int) -> list[int]:
    """A text of over `limit` tokens is cut, and keeps its closing [SEP]."""
    if len(ids) <= limit:
        return ids
    return ids[: limit - 1] + ids[-1:]


class Tokens:
    """Texts, tokenised once, from which batches are drawn by row number."""

    def __init__(
        self, tokenizer: Tokenizer, texts: list[str], limit: int, labels: Sequence[list[int]] = ()
    ):
        self.labels = labels
        self.limit = limit
        self.texts: list[np.ndarray] = []
        self.cut = 0  # how many texts were over the limit

        for first in range(0, len(texts), TEXTS_AT_ONCE):
            some = [readable_part(text, limit) for text in texts[first : first + TEXTS_AT_ONCE]]
            for encoding in tokenizer.encode_batch_fast(some):
                ids = shortened(encoding.ids, limit)
                self.texts.append(np.array(ids, dtype=np.int32))
                self.cut += len(encoding) > limit

    def __len__(self) -> int:
        return len(self.texts)

    def batch(self, rows: Sequence[int]) -> Batch:
        texts = [self.texts[row] for row in rows]
        ids = torch.from_numpy(np.concatenate(texts)).long()
        lengths = torch.tensor([len(text) for text in texts])
        return Batch(ids, lengths, self.labels_of(rows))

    def labels_of(self, rows: Sequence[int]) -> list[list[int]]:
        return [self.labels[row] for row in rows] if self.labels else []

    def subset(self, rows: Sequence[int]) -> "Tokens":
        part = copy.copy(self)
        part.texts = [self.texts[row] for row in rows]
        part.labels = self.labels_of(rows)
        return part

    def by_length(self, most_tokens: int, most_texts: int) -> Iterator[list[int]]:
        """For prediction: the rows in batches of like length, longest first."""
        rows = sorted(range(len(self)), key=lambda row: -len(self.texts[row]))
        first = 0
        while first < len(rows):
            longest = len(self.texts[rows[first]])
            size = max(1, min(most_texts, most_tokens // longest))
            yield rows[first : first + size]
            first += size


class SplitTokens(Tokens):
    """Ours, for training UMP-MG: each batch undoes some of BPE's merges, at random.

    So the small pieces, which spell unseen words, are learned too. The idea is BPE-dropout
    (Provilkov et al. 2020). `tokenizers` has that, but no seed can fix its draws.
    """

    def __init__(self, whole: Tokens, tokenizer: Tokenizer, chance: float = 0.3):
        self.texts = whole.texts
        self.labels = whole.labels
        self.limit = whole.limit
        self.chance = chance

        # For each token that BPE made by a merge, the two that it was made of.
        ids = tokenizer.get_vocab()
        merges = json.loads(tokenizer.to_str())["model"]["merges"]
        self.halves = {ids[left + right]: (ids[left], ids[right]) for left, right in merges}

    def batch(self, rows: Sequence[int]) -> Batch:
        draws = random.Random(torch.rand(()).item())  # so PyTorch's seed fixes these too
        texts = []
        for row in rows:
            pieces = self.split(self.texts[row].tolist(), draws)
            texts.append(shortened(list(pieces), self.limit))
        return Batch.of(texts, self.labels_of(rows))

    def split(self, tokens: Sequence[int], draws: random.Random) -> Iterator[int]:
        for token in tokens:
            if token in self.halves and draws.random() < self.chance:
                yield from self.split(self.halves[token], draws)
            else:
                yield token
