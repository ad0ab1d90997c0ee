"""HPT: Hierarchy-aware Prompt Tuning (Wang et al., EMNLP 2022).

BERT fills in one blank for each level of the label tree, with labels in place of words.
B: texts   T: tokens of all texts   D: width   N: labels   L: levels   V: vocabulary
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bert import Bert, Packing, beside
from data import Batch, Specials
from gat import GAT
from losses import bce, mask_words, mlm_loss, zmlce
from taxonomy import Taxonomy


@dataclass
class Variant:
    """The defaults are the paper's model."""

    graph_layers: int = 1  # K. At 1 a template hears only its level: parent-child edges matter from 2
    graph_heads: int = 1
    no_constraint: bool = False  # the ablations of §5.3 …
    no_injection: bool = False
    bce: bool = False
    no_mlm: bool = False
    connections: str = "level"  # … and Appendix C: "random", "depth_increasing"
    pooled_loss: bool = False  # the two ways in which the authors' code differs most
    one_way_edges: bool = False


# Eq. 1   [CLS] x [SEP] [V1] [PRED] … [VL] [PRED] [SEP]
def level_prompt(depth: int, pred: int, sep: int) -> list[int]:
    """The ids that follow the text's own [SEP]. [PRED] is `pred`, and template [Vm] is pred + m, from m = 1.

    So level_prompt(2, 50, 7) is [51, 50, 52, 50, 7].
    """
    return [token for m in range(1, depth + 1) for token in (pred + m, pred)] + [sep]


def write_prompt(batch: Batch, prompt: list[int]) -> tuple[Tensor, Tensor]:
    """The batch's ids and lengths, with the prompt after each text."""
    suffix = torch.tensor(prompt)
    ids = torch.cat([part for text in batch.ids.split(batch.lengths.tolist()) for part in (text, suffix)])
    return ids, batch.lengths + len(prompt)


# Eq. 2   [x_1, …, x_n, t_1, e_P, …, t_L, e_P]
def embed(bert: Bert, ids: Tensor, learned: Tensor) -> Tensor:
    """Ids below V are BERT's words. V, V + 1, … are the rows of `learned`: [PRED], then the templates."""
    ids, V = beside(ids, learned), bert.config.vocabulary
    return torch.where(ids[:, None] < V, bert.embed(ids % V), F.embedding((ids - V).clamp(min=0), learned))


# Eq. 3   the verbaliser: label y is a new word v_y, which scores s_y = v_y·h + b_y
class LabelWords(nn.Module):
    def __init__(self, labels: int, bert: Bert):
        super().__init__()
        self.mlm_head = bert.config.mlm_head
        self.vectors = nn.Parameter(torch.zeros(labels, bert.config.width))
        self.bias = nn.Parameter(torch.full((labels,), 0.0 if self.mlm_head else -8.0))

    @torch.no_grad()
    def start(self, bert: Bert, names: list[list[int]]) -> None:
        """v_y starts as the mean embedding of its name's tokens; ours, without an MLM head: their mean state."""
        for first in range(0, len(names), 256):
            some = Batch.of(names[first : first + 256])
            x = bert.embed(some.ids)
            if not self.mlm_head:
                x = F.normalize(bert.eval()(x, some.lengths))
            self.vectors[first : first + 256] = Packing(some.lengths, x).pad(x).sum(dim=1) / some.lengths[:, None]

    def forward(self, h: Tensor) -> Tensor:
        if self.mlm_head:
            return F.linear(h, self.vectors).float() + self.bias
        # Ours: an encoder without an MLM head was trained to compare states by their cosine.
        return 20 * F.linear(F.normalize(h, dim=-1), F.normalize(self.vectors)).float() + self.bias


# §4.1.2   the label tree, plus one virtual node a level
def level_graph(tree_edges: Tensor, joined: Tensor) -> Tensor:
    """The boolean adjacency, [N + L, N + L], of the labels and, after them, the virtual nodes.

    tree_edges, [N, N], is True at [child, parent]. joined, [L, N], is True where virtual node m
    is joined to a label. In the result every edge runs both ways, and every node has a self-loop.
    """
    L, N = joined.shape
    edges = torch.eye(N + L, dtype=torch.bool)
    edges[:N, :N] |= tree_edges
    edges[N:, :N] = joined
    return edges | edges.T


def connections(tree: Taxonomy, kind: str) -> Tensor:
    """Which labels each virtual node is joined to, [L, N]: its level's, or one of Appendix C's choices."""
    m = torch.arange(tree.depth)[:, None]
    if kind == "depth_increasing":
        return tree.level <= m
    if kind == "random" and tree.depth > 1:
        other = (tree.level + torch.randint(1, tree.depth, (len(tree),))) % tree.depth
        return tree.on_level | (other == m)
    return tree.on_level


class HPT(nn.Module):
    adjacency: Tensor
    on_level: Tensor

    def __init__(self, bert: Bert, tree: Taxonomy, specials: Specials, variant: Variant):
        super().__init__()
        self.bert, self.tree, self.specials, self.variant = bert, tree, specials, variant
        N, L, D, V = len(tree), tree.depth, bert.config.width, bert.config.vocabulary

        self.prompt = level_prompt(L, V, specials.sep)
        if variant.no_constraint:  # only the last [PRED] stays, and answers for every level
            self.prompt = [*range(V + 1, V + L + 1), V, specials.sep]
        self.templates = nn.Parameter(0.02 * torch.randn(L, D))
        self.pred = nn.Parameter(bert.words.weight[[specials.mask]].detach())  # [1, D]
        self.label_words = LabelWords(N, bert)
        self.register_buffer("on_level", tree.on_level)

        self.gat = nn.ModuleList(GAT(D, variant.graph_heads) for _ in range(variant.graph_layers))
        self.register_buffer("adjacency", level_graph(tree.top_down()[:N, :N], connections(tree, variant.connections)))
        if variant.one_way_edges:  # the virtual nodes hear no label
            self.adjacency[N:, :N] = False

    # Eq. 5   t'_m = t_m + g_{t_m}
    def inject(self) -> tuple[Tensor, Tensor]:
        """The templates, [L, D], after they have heard the labels, and the attention that they paid."""
        g = torch.cat([self.label_words.vectors, self.templates])  # [N + L, D]
        for layer in self.gat[:-1]:
            g, _ = layer(g, self.adjacency)
        g, alpha = self.gat[-1](g, self.adjacency, rows=slice(len(self.tree), None))  # only these are read
        return self.templates + g, alpha

    def forward(self, ids: Tensor, lengths: Tensor, masked: Tensor) -> tuple[Tensor, Tensor]:
        """The labels' scores, [B, N], and the states of the `masked` rows."""
        templates = self.templates if self.variant.no_injection else self.inject()[0]
        x = embed(self.bert, ids, torch.cat([self.pred, templates]))  # [T, D]
        slots = (ids == self.bert.config.vocabulary).nonzero()[:, 0]  # the rows of [PRED]
        h = self.bert.transform(self.bert(x, lengths, torch.cat([slots, masked])))
        scores = self.label_words(h[: len(slots)]).unflatten(0, (len(lengths), -1))  # [B, L, N]
        # Eq. 3   slot m speaks for the labels of level m, and for no other
        return (scores * self.on_level).sum(dim=1), h[len(slots) :]

    def maskable(self, ids: Tensor) -> Tensor:
        return ~torch.isin(ids, torch.tensor([*self.specials.all, *self.prompt]))

    # Eq. 11   Σ_m ZMLCE_m + MLM
    def loss(self, batch: Batch) -> Tensor:
        words, lengths = write_prompt(batch, self.prompt)
        mlm = self.bert.config.mlm_head and not self.variant.no_mlm
        ids, masked = mask_words(words, self.maskable(words) & mlm, self.specials.mask, self.bert.config.vocabulary)
        scores, h = self(ids, lengths, masked)

        targets = beside(self.tree.multi_hot(batch.labels), scores)
        groups = self.on_level.any(dim=0, keepdim=True) if self.variant.pooled_loss else self.on_level
        loss = bce(scores, targets) if self.variant.bce else zmlce(scores, targets, groups)
        return loss + mlm_loss(self.bert.word_scores(h), beside(words[masked], h)) if mlm else loss

    def predict(self, batch: Batch) -> Tensor:
        """The scores s, [B, N]. The paper predicts every label with s > 0; `Taxonomy.decode` gives whole paths."""
        return self(*write_prompt(batch, self.prompt), masked=torch.empty(0, dtype=torch.long))[0]
