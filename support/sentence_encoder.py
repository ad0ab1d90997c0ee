"""Ours: HPT and the soft prompt on a sentence encoder, such as MiniLM, which has no MLM head.

Such an encoder was never trained to fill a blank. What it knows is in a text's mean state, its
sentence vector. So we start from a classifier that needs no training, "the label whose name is
nearest", and let training add what the slots find.

B: texts   T: tokens of all texts   S: tokens of the longest   D: width   N: labels
"""

import random
from typing import cast

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from attention import Packing
from bert import Bert
from data import Tokens, beside
from hpt import HPT, LabelWords
from support.calibrated import CalibratedModel
from support.hardware import Hardware

# A label starts with the score SCALE · (cos(v_y, h) - LEAST_COSINE).
SCALE = 20  # what sentence encoders multiply their cosines by in training
LEAST_COSINE = 0.45
STATE_LENGTH = 4  # of h. Label words make up the rest of SCALE, and the longer learn more gently
PARENT_SHARE = 0.25  # of SCALE. A parent's texts are of many kinds, so their mean says little

NAME_WEIGHT = 1.5  # against one text
MOST_TEXTS = 8  # of a label, that its word starts from
NAME_TOKENS = 32  # the most that are read of a name
TOKENS_AT_ONCE = 4096


class PromptedTexts(Packing):
    """The prompt sees the text, but the text sees only itself, and so keeps its sentence vector."""

    def __init__(self, lengths: Tensor, prompt_length: int, like: Tensor):
        super().__init__(lengths, like)
        S = max(self.lengths)
        is_text = torch.arange(S) < lengths[:, None] - prompt_length
        self.is_text = beside(is_text, like)  # [B, S]

        is_hidden = self.is_text[:, :, None] & ~self.is_text[:, None, :]  # [B, queries, keys]
        self.visible = self.visible & ~is_hidden[:, None]  # [B, 1, S, S]


def sentence_vectors(h: Tensor, texts: Packing, is_text: Tensor) -> Tensor:
    """From states, [T, D], to each text's mean over the tokens where `is_text`, [B, S], holds."""
    sums = (texts.pad(h) * is_text[:, :, None]).sum(dim=1)  # [B, D]
    return sums / is_text.sum(dim=1, keepdim=True)


class SentenceBert(Bert):
    """Where BERT gives a slot's state, this gives: sentence vector + gate · slot's state."""

    def __init__(self, bert: Bert, prompt_length: int):
        nn.Module.__init__(self)  # and not Bert's, since its parts are those of `bert`
        self.config = bert.config
        self.segment = bert.segment
        for name, part in bert.named_children():
            self.add_module(name, part)

        self.gate = nn.Parameter(torch.zeros(()))
        self.prompt_length = prompt_length

    def forward(self, x: Tensor, lengths: Tensor, rows: Tensor | None = None) -> Tensor:
        assert rows is not None
        texts = PromptedTexts(lengths, self.prompt_length, like=x)
        h = self.states(x, texts, self.layers)  # [T, D]

        text_of_row = torch.repeat_interleave(lengths)[rows]
        sentences = sentence_vectors(h, texts, texts.is_text)[beside(text_of_row, h)]  # [rows, D]
        slots = h[beside(rows, h)]
        return STATE_LENGTH * F.normalize(sentences + self.gate * slots)


@torch.no_grad()
def directions(bert: Bert, tokens: Tokens, hardware: Hardware) -> Tensor:
    """The texts' sentence vectors, without a prompt and at length 1: [texts, D], on the CPU."""
    found = torch.zeros(len(tokens), bert.config.width)
    bert.eval()
    for rows in tokens.by_length(TOKENS_AT_ONCE, most_texts=len(tokens)):
        batch = tokens.batch(rows)
        with hardware.autocast():
            x = bert.embed(batch.ids)
            texts = Packing(batch.lengths, like=x)
            h = bert.states(x, texts, bert.layers)
        found[rows] = F.normalize(sentence_vectors(h, texts, texts.is_real)).float().cpu()
    return found


def some_of_each_label(texts: Tokens, labels: int) -> list[int]:
    """Rows that give each label MOST_TEXTS, if it has them. At random, as files may be sorted."""
    rows = []
    counts = [0] * labels
    for row in random.Random(0).sample(range(len(texts)), len(texts)):
        if any(counts[label] < MOST_TEXTS for label in texts.labels[row]):
            rows.append(row)
            for label in texts.labels[row]:
                counts[label] += 1
    return rows


@torch.no_grad()
def start(calibrated: CalibratedModel, tokenizer: Tokenizer, texts: Tokens) -> None:
    """Point each label word at its name, and at those of the texts that have the label."""
    model = cast(HPT, calibrated.model)  # or the soft prompt, which has the same parts
    bert = model.bert
    tree = model.tree
    hardware = calibrated.hardware
    N = len(tree)
    names = directions(bert, Tokens(tokenizer, tree.names, NAME_TOKENS), hardware)  # [N, D]

    texts = texts.subset(some_of_each_label(texts, N))
    sums = torch.zeros_like(names)
    counts = torch.zeros(N, 1)
    for labels, direction in zip(texts.labels, directions(bert, texts, hardware), strict=True):
        sums[labels] += direction
        counts[labels] += 1

    # Together n texts weigh √n, so the more there are, the less the name matters.
    vectors = NAME_WEIGHT * names + sums / counts.clamp(min=1).sqrt()

    is_parent = torch.isin(torch.arange(N), tree.parent)
    scales = SCALE * torch.where(is_parent, PARENT_SHARE, 1.0)  # [N]
    vectors = F.normalize(vectors) * scales[:, None] / STATE_LENGTH
    model.label_words.vectors.copy_(vectors)
    model.label_words.bias.copy_(-scales * LEAST_COSINE)


def before_epoch(
    epoch: int, calibrated: CalibratedModel, tokenizer: Tokenizer, texts: Tokens
) -> None:
    if epoch == 0:  # without training, the texts tell what the names do not
        start(calibrated, tokenizer, texts)
    if epoch == 1:  # training would learn little from a text that is already in its label's word
        start(calibrated, tokenizer, texts.subset([]))


class CosineLabelWords(LabelWords):
    """For --slot-only, which reads the slot as the paper does: s_y = SCALE · cos(v_y, h) + b_y."""

    def forward(self, h: Tensor) -> Tensor:
        cosines = F.linear(F.normalize(h), F.normalize(self.vectors))  # [rows, N]
        return SCALE * cosines.float() + self.bias
