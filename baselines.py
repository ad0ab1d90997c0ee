"""What the HPT paper compares with (§3.2, §3.3). All train with BCE, and none on the tree.

B: texts   T: tokens of all texts   D: width   N: labels   V: vocabulary
"""

import math
import re

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from bert import Bert
from data import Batch, Specials, beside, word_ids
from hpt import TEMPLATE_STD, LabelWords, embed, write_prompt
from losses import bce
from taxonomy import Taxonomy


class Baseline(nn.Module):
    """A subclass supplies `predict`: from a batch to the labels' scores, [B, N]."""

    def __init__(self, bert: Bert, tree: Taxonomy):
        super().__init__()
        self.bert = bert
        self.tree = tree
        self.prompt: list[int] = []

    def predict(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    # Eq. 6
    def loss(self, batch: Batch) -> Tensor:
        scores = self.predict(batch)
        targets = beside(self.tree.multi_hot(batch.labels), scores)
        return bce(scores, targets)


class Flat(Baseline):
    """§3.2: a linear layer on [CLS]."""

    def __init__(self, bert: Bert, tree: Taxonomy):
        super().__init__(bert, tree)
        self.linear = nn.Linear(bert.config.width, len(tree))
        # Ours: each label starts at odds of 1 / N. At even odds, whole epochs are spent
        # on learning to say no.
        nn.init.constant_(self.linear.bias, -math.log(len(tree)))

    def predict(self, batch: Batch) -> Tensor:
        x = self.bert.embed(batch.ids)  # [T, D]
        cls_rows = batch.lengths.cumsum(dim=0) - batch.lengths  # [B], each text's first
        h = self.bert(x, batch.lengths, cls_rows)  # [B, D]
        return self.linear(h).float()


def state_at_mask(bert: Bert, x: Tensor, lengths: Tensor) -> Tensor:
    """Both prompts end in [MASK] [SEP]. From their vectors, [T, D], to [MASK]'s state, [B, D]."""
    mask_rows = lengths.cumsum(dim=0) - 2
    return bert.transform(bert(x, lengths, mask_rows))


def head_words(tokenizer: Tokenizer, names: list[str]) -> list[int]:
    """Each name's main noun. Ours, in place of a parser: the first token of its last word."""
    tokens = []
    for name in names:
        words = re.findall(r"\w[\w']*", name) or [name]
        tokens.append(word_ids(tokenizer, words[-1])[0])
    return tokens


class HardPrompt(Baseline):
    """§3.3: [CLS] x [SEP] The text is about [MASK] [SEP].

    A label scores what the head word of its name scores in the blank. Labels that share one get
    the same score, and only their ancestors' scores tell them apart, in `Taxonomy.decode`.
    """

    head_words: Tensor  # [N], each label's token

    def __init__(self, bert: Bert, tree: Taxonomy, tokenizer: Tokenizer):
        super().__init__(bert, tree)
        specials = Specials.of(tokenizer)
        phrase = tokenizer.encode("The text is about", add_special_tokens=False)
        self.prompt = [*phrase.ids, specials.mask, specials.sep]
        self.register_buffer("head_words", torch.tensor(head_words(tokenizer, tree.names)))

    def predict(self, batch: Batch) -> Tensor:
        ids, lengths = write_prompt(batch, self.prompt)
        h = state_at_mask(self.bert, self.bert.embed(ids), lengths)  # [B, D]

        # `Bert.word_scores`, for the head words alone.
        vectors = self.bert.words(self.head_words)  # [N, D]
        bias = self.bert.word_bias[self.head_words]  # [N]
        return F.linear(h, vectors).float() + bias


class SoftPrompt(Baseline):
    """§3.3: [CLS] x [SEP] [V1] … [V8] [MASK] [SEP], with learned templates and label words."""

    TEMPLATES = 8

    def __init__(self, bert: Bert, tree: Taxonomy, specials: Specials, label_words: LabelWords):
        super().__init__(bert, tree)
        V = bert.config.vocabulary
        D = bert.config.width
        self.prompt = [*range(V, V + self.TEMPLATES), specials.mask, specials.sep]
        self.templates = nn.Parameter(TEMPLATE_STD * torch.randn(self.TEMPLATES, D))
        self.label_words = label_words

    def predict(self, batch: Batch) -> Tensor:
        ids, lengths = write_prompt(batch, self.prompt)
        x = embed(self.bert, ids, learned=self.templates)  # [T, D]
        h = state_at_mask(self.bert, x, lengths)  # [B, D]
        return self.label_words(h)
