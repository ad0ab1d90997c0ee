"""HPT: Hierarchy-aware Prompt Tuning (Wang et al., EMNLP 2022).

BERT fills in one blank for each level of the label tree, with labels in place of words.
"Ours" marks what we add to the paper, and "departure" what we do differently.

A batch's texts lie end to end, without padding, so a row is one token. `beside(x, y)` sends x to
y's device. The template [Vm] has nothing to do with the size V.

B: texts   T: tokens of all texts   D: width   N: labels   L: levels   V: vocabulary
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from bert import Bert
from data import Batch, Specials, beside, word_ids
from gat import GAT
from losses import bce, mask_words, mlm_loss, zmlce
from taxonomy import Taxonomy

TEMPLATE_STD = 0.02  # templates start random, at the scale at which BERT's own weights did


@dataclass(frozen=True)
class HPTConfig:
    """The defaults are the paper's settings."""

    graph_layers: int = 1  # K. At 1 a template hears only its level, so parents have no effect
    graph_heads: int = 1

    # The ablations of §5.3 and Appendix C.
    no_constraint: bool = False
    no_injection: bool = False
    bce: bool = False
    no_mlm: bool = False
    connections: str = "level"  # see `connections`

    # The two ways in which the authors' code differs most from their paper.
    pooled_loss: bool = False
    one_way_edges: bool = False


# Eq. 1   [CLS] x [SEP] [V1] [PRED] … [VL] [PRED] [SEP]
def level_prompt(depth: int, pred: int, sep: int) -> list[int]:
    """The ids that follow the text's own [SEP].

    [PRED] is `pred`, and template [Vm] is pred + m, from m = 1. So level_prompt(2, 50, 7) is
    [51, 50, 52, 50, 7].
    """
    prompt = []
    for m in range(1, depth + 1):
        prompt += [pred + m, pred]
    return prompt + [sep]


def write_prompt(batch: Batch, prompt: list[int]) -> tuple[Tensor, Tensor]:
    """The batch's ids and lengths, with the prompt after each text."""
    prompt_ids = torch.tensor(prompt)
    parts = []
    for text in batch.ids.split(batch.lengths.tolist()):
        parts += [text, prompt_ids]
    return torch.cat(parts), batch.lengths + len(prompt)


# Eq. 2   [x_1, …, x_n, t_1, e_P, …, t_L, e_P]
def embed(bert: Bert, ids: Tensor, learned: Tensor) -> Tensor:
    """Ids below V are BERT's words. V, V + 1, … are the rows of `learned`."""
    V = bert.config.vocabulary
    ids = beside(ids, learned)
    is_word = ids < V  # [T]

    # Look each id up in both tables (row 0 where it has none), and keep the right one.
    as_word = bert.embed(ids.where(is_word, 0))  # [T, D]
    as_learned = F.embedding((ids - V).where(~is_word, 0), learned)  # [T, D]
    return torch.where(is_word[:, None], as_word, as_learned)


# Eq. 3   the verbaliser: label y is a new word v_y, which scores s_y = v_y·h + b_y
class LabelWords(nn.Module):
    def __init__(self, labels: int, width: int):
        super().__init__()
        self.vectors = nn.Parameter(torch.zeros(labels, width))
        self.bias = nn.Parameter(torch.zeros(labels))

    @torch.no_grad()
    def start(self, bert: Bert, tokenizer: Tokenizer, tree: Taxonomy) -> None:
        """v_y starts as the mean embedding of the tokens of y's name."""
        for label, name in enumerate(tree.names):
            ids = torch.tensor(word_ids(tokenizer, name))
            self.vectors[label] = bert.embed(ids).mean(dim=0)

    def forward(self, h: Tensor) -> Tensor:
        """From states, [rows, D], to scores, [rows, N]."""
        return F.linear(h, self.vectors).float() + self.bias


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
    """Which labels each virtual node is joined to, [L, N]."""
    L = tree.depth
    m = torch.arange(L)[:, None]  # [L, 1], each virtual node's level, counted from 0
    if kind == "depth_increasing":  # Appendix C: its level's, and all those above
        return tree.level <= m
    if kind == "random" and L > 1:  # Appendix C: each label is joined to a second virtual node
        other_level = (tree.level + torch.randint(1, L, (len(tree),))) % L  # [N]
        return tree.on_level | (other_level == m)
    return tree.on_level  # §4.1.2: its level's


class HPT(nn.Module):
    adjacency: Tensor  # [N + L, N + L]
    on_level: Tensor  # [L, N], True where a label is on that level

    def __init__(
        self,
        bert: Bert,
        tree: Taxonomy,
        specials: Specials,
        label_words: LabelWords,
        config: HPTConfig,
    ):
        super().__init__()
        self.bert = bert
        self.tree = tree
        self.specials = specials
        self.label_words = label_words
        self.config = config
        N = len(tree)
        L = tree.depth
        D = bert.config.width

        # §4.1.1: the prompt. Its new tokens take the ids after BERT's last word.
        self.pred_id = bert.config.vocabulary
        self.prompt = level_prompt(L, self.pred_id, specials.sep)
        self.templates = nn.Parameter(TEMPLATE_STD * torch.randn(L, D))
        mask_embedding = bert.words.weight[specials.mask].detach()
        self.pred = nn.Parameter(mask_embedding[None].clone())  # [1, D]: e_P starts as [MASK]
        self.register_buffer("on_level", tree.on_level)

        # §4.1.2: the graph, which has no node for the tree's root.
        self.gat = nn.ModuleList(GAT(D, config.graph_heads) for _ in range(config.graph_layers))
        tree_edges = tree.top_down()[:N, :N]
        joined = connections(tree, config.connections)
        self.register_buffer("adjacency", level_graph(tree_edges, joined))

        # The variants that change either.
        if config.no_constraint:  # [V1] … [VL] [PRED] [SEP]: one blank answers for all levels
            template_ids = [token for token in self.prompt if token > self.pred_id]
            self.prompt = [*template_ids, self.pred_id, specials.sep]
        if config.one_way_edges:  # the virtual nodes hear no label, so none reaches the templates
            self.adjacency[N:, :N] = False

    # Eq. 5   t'_m = t_m + g_{t_m}
    def inject(self) -> tuple[Tensor, Tensor]:
        """The templates after they have heard the labels, [L, D], and the GAT's last α."""
        g = torch.cat([self.label_words.vectors, self.templates])  # [N + L, D]
        for layer in self.gat[:-1]:
            g, _ = layer(g, self.adjacency)

        # Of the last layer, only the virtual nodes are read.
        virtual_nodes = slice(len(self.tree), None)
        g, alpha = self.gat[-1](g, self.adjacency, rows=virtual_nodes)  # [L, D]
        return self.templates + g, alpha

    def forward(self, ids: Tensor, lengths: Tensor, masked_rows: Tensor) -> tuple[Tensor, Tensor]:
        """From prompted texts to the labels' scores, [B, N], and the masked rows' states."""
        if self.config.no_injection:
            templates: Tensor = self.templates
        else:
            templates, _ = self.inject()
        x = embed(self.bert, ids, learned=torch.cat([self.pred, templates]))  # [T, D]

        # BERT's states where they are read: at the slots, which hold [PRED], and at masked words.
        slot_rows = (ids == self.pred_id).nonzero()[:, 0]  # [B·L]; no_constraint: [B]
        h = self.bert(x, lengths, rows=torch.cat([slot_rows, masked_rows]))
        h = self.bert.transform(h)  # the MLM head's dense layer, as for any blank that BERT fills
        h_slots, h_masked = h.split([len(slot_rows), len(masked_rows)])

        # Eq. 3: slot m speaks for the labels of level m, and for no other.
        scores = self.label_words(h_slots)  # [B·L, N]
        scores = scores.unflatten(0, (len(lengths), -1))  # [B, L, N]; no_constraint: [B, 1, N]
        scores = (scores * self.on_level).sum(dim=1)  # [B, N]: each label keeps one slot's score
        return scores, h_masked

    # Eq. 11   Σ_m ZMLCE_m + MLM
    def loss(self, batch: Batch) -> Tensor:
        words, lengths = write_prompt(batch, self.prompt)
        uses_mlm = self.bert.config.mlm_head and not self.config.no_mlm
        maskable = self.is_text(words) & uses_mlm  # [T]
        V = self.bert.config.vocabulary
        ids, masked_rows = mask_words(words, maskable, self.specials.mask, V)

        scores, h_masked = self(ids, lengths, masked_rows)
        targets = beside(self.tree.multi_hot(batch.labels), scores)  # [B, N]
        loss = self.label_loss(scores, targets)
        if uses_mlm:
            true_ids = beside(words[masked_rows], h_masked)
            loss = loss + mlm_loss(self.bert.word_scores(h_masked), true_ids)
        return loss

    def label_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.config.bce:  # §5.3's ablation
            return bce(scores, targets)
        if self.config.pooled_loss:  # the authors' code: one group of all labels
            return zmlce(scores, targets, groups=self.on_level.any(dim=0, keepdim=True))
        return zmlce(scores, targets, groups=self.on_level)  # Eq. 11: one ZMLCE a level

    def is_text(self, ids: Tensor) -> Tensor:
        """False at the prompt and at special tokens, which are never masked."""
        not_text = torch.tensor([*self.specials.all, *self.prompt])
        return ~torch.isin(ids, not_text)

    def predict(self, batch: Batch) -> Tensor:
        """The scores s, [B, N].

        The paper predicts every label with s > 0. `Taxonomy.decode` makes whole paths of them.
        """
        ids, lengths = write_prompt(batch, self.prompt)
        no_rows = torch.empty(0, dtype=torch.long)
        scores, _ = self(ids, lengths, masked_rows=no_rows)
        return scores
