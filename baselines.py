"""What the HPT paper compares with (§3.2, §3.3). None knows the hierarchy, and all train with BCE.

B: texts   D: width   N: labels   V: vocabulary
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bert import Bert, beside
from data import Batch, Specials
from hpt import LabelWords, embed, write_prompt
from losses import bce
from taxonomy import Taxonomy


class Baseline(nn.Module):
    """A subclass supplies `predict`: from a batch to the labels' scores, [B, N]."""

    prompt: list[int] = []

    def __init__(self, bert: Bert, tree: Taxonomy):
        super().__init__()
        self.bert, self.tree = bert, tree

    def predict(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        scores = self.predict(batch)
        return bce(scores, beside(self.tree.multi_hot(batch.labels), scores))

    def fill_blank(self, x: Tensor, lengths: Tensor) -> Tensor:
        """The state, [B, D], of the [MASK] that stands before each text's last [SEP]."""
        return self.bert.transform(self.bert(x, lengths, rows=lengths.cumsum(0) - 2))


class Flat(Baseline):
    """§3.2: a linear layer on [CLS]."""

    def __init__(self, bert: Bert, tree: Taxonomy):
        super().__init__(bert, tree)
        self.linear = nn.Linear(bert.config.width, len(tree))
        nn.init.constant_(self.linear.bias, -math.log(len(tree)))  # ours: start out knowing that labels are rare

    def predict(self, batch: Batch) -> Tensor:
        first_rows = batch.lengths.cumsum(0) - batch.lengths
        return self.linear(self.bert(self.bert.embed(batch.ids), batch.lengths, first_rows)).float()


class HardPrompt(Baseline):
    """§3.3: [CLS] x [SEP] The text is about [MASK] [SEP]. A label scores what its head word scores as a word.

    Ours: the head word is the name's last word, cut to its first token. Labels that share one get
    the same score, so s > 0 takes all of them or none, and only their ancestors tell them apart.
    """

    head_words: Tensor

    def __init__(self, bert: Bert, tree: Taxonomy, specials: Specials, phrase: list[int]):
        super().__init__(bert, tree)
        self.prompt = [*phrase, specials.mask, specials.sep]
        self.register_buffer("head_words", torch.zeros(len(tree), dtype=torch.long))

    def predict(self, batch: Batch) -> Tensor:
        ids, lengths = write_prompt(batch, self.prompt)
        h = self.fill_blank(self.bert.embed(ids), lengths)
        return F.linear(h, self.bert.words(self.head_words)).float() + self.bert.word_bias[self.head_words]


class SoftPrompt(Baseline):
    """§3.3: [CLS] x [SEP] [V1] … [V8] [MASK] [SEP], with learned templates and label words."""

    def __init__(self, bert: Bert, tree: Taxonomy, specials: Specials):
        super().__init__(bert, tree)
        V = bert.config.vocabulary
        self.prompt = [*range(V, V + 8), specials.mask, specials.sep]
        self.templates = nn.Parameter(0.02 * torch.randn(8, bert.config.width))
        self.label_words = LabelWords(len(tree), bert)

    def predict(self, batch: Batch) -> Tensor:
        ids, lengths = write_prompt(batch, self.prompt)
        return self.label_words(self.fill_blank(embed(self.bert, ids, self.templates), lengths))
