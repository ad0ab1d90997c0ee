"""UMP-MG: Uni-directed Message-Passing Multi-label Generation (Ning et al., 2023).

A Transformer writes a text's labels one at a time, from the top down, while it attends to a GCN's
picture of the tree. The tree's root, number N, serves as <BOS> and as <EOS>.
B: texts   T: tokens of all texts   Y: steps of all texts   D: width   N: labels   K: beam
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bert import Attention, Bert, Packing, beside, feed_forward
from data import Batch
from gcn import GCN, normalise
from losses import sequence_loss
from taxonomy import Decoded, Taxonomy


@dataclass
class Sizes:
    """Down to `layers`, §4.5's sizes, which options.py shrinks except on WOS. The paper is silent on the rest."""

    graph: str = "top_down"
    width: int = 256
    heads: int = 8
    layers: int = 6
    decoder_layers: int = 1
    graph_layers: int = 1
    dropout: float = 0.1
    word_dropout: float = 0.1
    split_words: bool = False  # see data.SplitTokens
    neighbours: bool = False  # see Encoder.forward
    smoothing: float = 0.1
    beam: int = 4
    unconstrained: bool = False


def embedding(count: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.02 * torch.randn(count, width), freeze=False)


# Eq. 5   H = MultiHead(X, X, X)        (Eq. 1-4 are in bert.py)
class EncoderLayer(nn.Module):
    """Ours: LayerNorm comes before each block. After it, as in BERT, nothing is learned at a rate of 1e-3."""

    def __init__(self, s: Sizes):
        super().__init__()
        self.attention = Attention(s.width, s.heads)
        self.feed_forward = feed_forward(s.width, 2 * s.width)
        self.norm1, self.norm2 = nn.LayerNorm(s.width), nn.LayerNorm(s.width)
        self.dropout = nn.Dropout(s.dropout)

    def forward(self, x: Tensor, texts: Packing) -> Tensor:
        normed = self.norm1(x)
        x = x + self.dropout(self.attention(normed, self.attention.remember(normed), texts, texts))
        return x + self.dropout(self.feed_forward(self.norm2(x)))


class Encoder(nn.Module):
    """§3.1, trained from scratch. It is called as `Bert` is, which replaces it in the pretrained variant."""

    def __init__(self, vocabulary: int, positions: int, s: Sizes):
        super().__init__()
        self.words, self.positions = embedding(vocabulary, s.width), embedding(positions, s.width)
        self.layers = nn.ModuleList(EncoderLayer(s) for _ in range(s.layers))
        self.norm = nn.LayerNorm(s.width)
        self.neighbours = nn.Linear(2 * s.width, s.width, bias=False) if s.neighbours else None
        self.word_dropout = s.word_dropout

    def embed(self, ids: Tensor) -> Tensor:
        if self.training:  # ours: some words become [UNK], id 0, so that no text is learned by one word alone
            ids = ids.masked_fill(torch.rand(len(ids)) < self.word_dropout, 0)
        return self.words(beside(ids, self.words.weight))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        texts = Packing(lengths, x)
        if self.neighbours:  # ours: each token first hears the two beside it, which helps with little data
            inside = texts.positions[:, None] > 0  # False at a text's first token, so that no text hears another
            before, after = x.roll(1, 0) * inside, (x * inside).roll(-1, 0)
            x = x + self.neighbours(torch.cat([before, after], dim=1))
        x = x + self.positions(texts.positions)
        for layer in self.layers:
            x = layer(x, texts)
        return self.norm(x)


class StructureExtractor(nn.Module):
    """§3.3: random node vectors, which know no label's name, passed along the tree by Eq. 6."""

    adjacency: Tensor

    def __init__(self, tree: Taxonomy, s: Sizes):
        super().__init__()
        down = tree.top_down()  # §3.2: the union of the labels' paths, under a root
        # §4.4's GCNTop, GCNDown, GCN and GCNCat
        graphs = {"top_down": [down], "bottom_up": [down.T], "undirected": [down | down.T], "both": [down, down.T]}
        normalised = torch.stack([normalise(edges.float()) for edges in graphs[s.graph]])
        self.register_buffer("adjacency", normalised, persistent=False)
        self.nodes = nn.Parameter(torch.randn(len(down), s.width))
        self.stacks = nn.ModuleList(nn.ModuleList(GCN(s.width) for _ in range(s.graph_layers)) for _ in normalised)

    def forward(self) -> Tensor:
        """h^(L): [N + 1, D], or [N + 1, 2D] with both directions."""
        results = []
        for stack, adjacency in zip(self.stacks, self.adjacency, strict=True):
            h: Tensor = self.nodes
            for layer in stack.children():
                h = layer(h, adjacency)
            results.append(h)
        return torch.cat(results, dim=1)


# Eq. 8   h_t^SA = Attention(Output_t, h^(L))
def structure_aware(queries: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 1 with one head: softmax(queries nodesᵀ / √D) nodes. queries is [Y, D], and nodes [N + 1, D].

    Returns a pair: that result, h^SA, [Y, D], and the softmax's weights, [Y, N + 1].
    """
    weights = (queries @ nodes.T / nodes.shape[1] ** 0.5).softmax(dim=-1)
    return weights @ nodes, weights


class StructureAttention(nn.Module):
    def __init__(self, width: int, node_width: int):
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, node_width))
        self.out = nn.Linear(node_width, width)

    def forward(self, y: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        heard, weights = structure_aware(self.query(y), nodes)
        return self.out(heard), weights


@dataclass
class Memory:
    """What one decoder layer reads. All but `past` is computed once a batch."""

    text: Tensor  # the keys and values of H
    texts: Packing
    nodes: Tensor | None  # h^(L)
    past: Any = None  # in a search, a tensor of the earlier steps' keys and values: [B·K, t, …]


class DecoderLayer(nn.Module):
    def __init__(self, s: Sizes, text_width: int):
        super().__init__()
        self.own = Attention(s.width, s.heads)
        self.text = Attention(s.width, s.heads, text_width)
        if s.graph != "none":
            self.structure = StructureAttention(s.width, s.width * (2 if s.graph == "both" else 1))
        self.feed_forward = feed_forward(s.width, 2 * s.width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(s.width) for _ in range(3))
        self.dropout = nn.Dropout(s.dropout)

    def look_back(self, y: Tensor, steps: Packing, memory: Memory) -> Tensor:
        """Self-attention, in which step t sees y_1 … y_t and nothing later."""
        kv = self.own.remember(y)
        if memory.past is None:  # all steps at once, under a mask
            return self.own(y, kv, steps, steps, causal=True)
        memory.past = torch.cat([memory.past, kv[:, None]], dim=1)  # one new step a row, after its own past
        ones = torch.ones(len(y), dtype=torch.long)
        return self.own(y, memory.past.flatten(0, 1), Packing(ones, y), Packing(ones * memory.past.shape[1], y))

    def forward(self, y: Tensor, steps: Packing, memory: Memory) -> Tensor:
        y = y + self.dropout(self.look_back(self.norm1(y), steps, memory))
        y = y + self.dropout(self.text(self.norm2(y), memory.text, steps, memory.texts))
        if memory.nodes is not None:  # departure: h_t^SA joins step t's state, not step t + 1's input
            y = y + self.dropout(self.structure(y, memory.nodes)[0])
        return y + self.dropout(self.feed_forward(self.norm3(y)))


def best_extensions(totals: Tensor, allowed: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """One step of beam search: of each text's K·(N + 1) extensions, keep the best `beam` that are allowed.

    totals[b, k, y] is the log-probability of text b's hypothesis k followed by label y, and
    `allowed` is boolean and of the same shape. One that is not allowed counts as -inf. Returns three
    [B, beam] tensors, best first: the totals, the hypotheses k that they extend, and their labels y.
    """
    best, places = totals.masked_fill(~allowed, -torch.inf).flatten(1).topk(beam)
    return best, places // totals.shape[2], places % totals.shape[2]


class UMPMG(nn.Module):
    successors: Tensor
    layers: Any  # of DecoderLayer
    prompt: list[int] = []  # nothing follows the text

    def __init__(self, encoder: Encoder | Bert, tree: Taxonomy, sizes: Sizes, max_steps: int):
        super().__init__()
        self.encoder, self.tree, self.sizes, self.max_steps = encoder, tree, sizes, max_steps
        self.extractor = None if sizes.graph == "none" else StructureExtractor(tree, sizes)
        self.labels, self.positions = embedding(len(tree) + 1, sizes.width), embedding(max_steps, sizes.width)
        text_width = encoder.words.embedding_dim
        self.layers = nn.ModuleList(DecoderLayer(sizes, text_width) for _ in range(sizes.decoder_layers))
        self.out = nn.Sequential(nn.LayerNorm(sizes.width), nn.Linear(sizes.width, len(tree) + 1))
        self.register_buffer("successors", tree.successors(), persistent=False)

    def read(self, batch: Batch) -> list[Memory]:
        H = self.encoder(self.encoder.embed(batch.ids), batch.lengths)  # [T, D]
        texts, nodes = Packing(batch.lengths, H), self.extractor() if self.extractor else None
        return [Memory(layer.text.remember(H), texts, nodes) for layer in self.layers]

    # Eq. 7   Output_t = P(y_t | H, y_1, …, y_{t-1})
    def decode(self, previous: Tensor, positions: Tensor, steps: Packing, memories: list[Memory]) -> Tensor:
        """From each step's previous label, [Y], to the scores of its own, [Y, N + 1]."""
        y = self.labels(previous) + self.positions(positions)
        for layer, memory in zip(self.layers, memories, strict=True):
            y = layer(y, steps, memory)
        return self.out(y).float()

    def forward(self, batch: Batch) -> Tensor:
        """The scores of every step at once, each given the true labels before it."""
        given = Batch.of([[self.tree.root, *labels] for labels in batch.labels])
        previous = beside(given.ids, self.successors)
        steps = Packing(given.lengths, previous)
        return self.decode(previous, steps.positions, steps, self.read(batch))

    def loss(self, batch: Batch) -> Tensor:
        scores, wanted = self(batch), Batch.of([[*labels, self.tree.root] for labels in batch.labels])
        return sequence_loss(scores, beside(wanted.ids, scores), len(batch.labels), self.sizes.smoothing)

    def may_follow(self, last: Tensor, t: int) -> Tensor:
        """Ours: the labels that the tree allows at step t, [rows, N + 1], after each row's last one."""
        allowed = self.successors[last]
        if t + self.tree.depth >= self.max_steps:  # no room for another whole path: only finish this one
            allowed[:, :-1] &= beside(self.tree.parent, last) == last[:, None]
        return allowed | self.sizes.unconstrained

    def search(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Ours: beam search, which is greedy at K = 1.

        Returns each text's best sequence, [B, steps], its log-probability, and each label's
        probability, [B, N]: the sum over the hypotheses from which the search saw it.
        """
        B, root, memories = len(batch.lengths), self.tree.root, self.read(batch)
        for memory in memories:
            memory.past = memory.text.new_empty(B, 0, *memory.text.shape[1:])
        device = self.successors.device
        sequences = torch.full((B, 1), root, device=device)  # [B·K, t + 1], and K is 1 at first
        totals, seen = torch.zeros(B, 1, device=device), torch.zeros(B, root, device=device)
        is_end = torch.arange(root + 1, device=device) == root
        for t in range(self.max_steps):
            last, K = sequences[:, -1], totals.shape[1]
            done = (last == root)[:, None] & (t > 0)
            if (done[:, 0] | totals.flatten().isinf()).all():
                break
            steps = Packing(torch.full((B,), K), last)
            step = self.decode(last, torch.full_like(last, t), steps, memories).log_softmax(dim=-1)
            totals = totals[:, :, None] + step.masked_fill(done, 0).view(B, K, -1)
            allowed = torch.where(done, is_end, self.may_follow(last, t)).view(B, K, -1)
            seen += (totals.exp() * allowed).sum(dim=1)[:, :root]
            totals, origin, label = best_extensions(totals, allowed, min(self.sizes.beam, K * (root + 1)))
            origin = (origin + K * torch.arange(B, device=device)[:, None]).flatten()  # as rows of B·K
            sequences = torch.cat([sequences[origin], label.view(-1, 1)], dim=1)
            for memory in memories:
                memory.past = memory.past[origin]
        return sequences[:: totals.shape[1], 1:], totals[:, 0], seen

    def predict(self, batch: Batch) -> Decoded:
        sequences, _, seen = self.search(batch)
        chosen = self.successors.new_zeros(len(sequences), len(self.tree) + 1).scatter_(1, sequences, True)
        return Decoded(chosen[:, :-1].cpu(), seen.clamp(max=1).cpu())
