"""UMP-MG: Uni-directed Message-Passing Multi-label Generation (Ning et al., 2023).

A Transformer writes a text's labels one at a time, from the top down. It knows a label only as a
node of a GCN over the tree. A step writes one label, or <EOS>. Several paths are written depth
first, as in: animal, cat, dog, plant, <EOS>. The root, number N, serves as <BOS> and as <EOS>.

"Ours" marks what we add to the paper, and "departure" what we do differently.
A batch's texts lie end to end, without padding. `beside(x, y)` sends x to y's device.

B: texts   T: tokens of all texts   Y: steps of all texts   D: width   N: labels   K: beam
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from attention import MultiHeadAttention, Packing, feed_forward
from bert import Bert
from data import UNKNOWN_ID, Batch, beside
from gcn import GCN, normalise
from losses import sequence_loss
from taxonomy import Decoded, Taxonomy

EMBEDDING_STD = 0.02  # as in BERT
FEED_FORWARD_FACTOR = 2  # times the width; the paper gives none

# The variants of §4.4 and §4.5: the directions in which each passes messages. The paper names
# them by where the messages start.
GRAPHS = {
    "top_down": ["down"],  # GCNTop, the proposed model
    "both": ["down", "up"],  # GCNCat
    "bottom_up": ["up"],  # GCNDown
    "undirected": ["either"],  # GCN
    "none": [],  # Normal
    "no_edges": ["nowhere"],  # ours: a GCN without messages, to show what they add
}


@dataclass(frozen=True)
class UMPMGConfig:
    # §4.4 and §4.5. Except on WOS, support/settings.py chooses smaller ones.
    graph: str = "top_down"
    width: int = 256
    heads: int = 8
    layers: int = 6
    graph_layers: int = 1  # departure: §3.4's "steady state" takes one a level, but did worse

    # Where the paper is silent.
    decoder_layers: int = 1
    dropout: float = 0.1

    # Ours.
    smoothing: float = 0.1  # see `losses.sequence_loss`
    word_dropout: float = 0.1  # see `Encoder.embed`
    neighbours: bool = False  # see `Encoder.forward`
    split_words: bool = False  # in training, split words into smaller pieces: `data.SplitTokens`
    beam: int = 4  # see `UMPMG.search`
    unconstrained: bool = False  # see `UMPMG.may_follow`
    state_query: bool = False  # another reading of Eq. 8: see the end of this file


def embedding(count: int, width: int) -> nn.Embedding:
    vectors = EMBEDDING_STD * torch.randn(count, width)
    return nn.Embedding.from_pretrained(vectors, freeze=False)


# Eq. 5   H = MultiHead(X, X, X)        (Eq. 1-4 are in attention.py)
class EncoderLayer(nn.Module):
    """Departure: LayerNorm is before each block. Placed after, training fails at §4.5's rate."""

    def __init__(self, config: UMPMGConfig):
        super().__init__()
        D = config.width
        self.attention = MultiHeadAttention(D, config.heads)
        self.feed_forward = feed_forward(D, FEED_FORWARD_FACTOR * D)
        self.norm1 = nn.LayerNorm(D)
        self.norm2 = nn.LayerNorm(D)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, texts: Packing) -> Tensor:
        normed = self.norm1(x)
        kv = self.attention.keys_and_values(normed)
        x = x + self.dropout(self.attention(normed, kv, texts, texts))

        normed = self.norm2(x)
        return x + self.dropout(self.feed_forward(normed))


class Encoder(nn.Module):
    """§3.1, trained from scratch. `Bert` has the same calls, and replaces it in UMP-MG(BERT)."""

    def __init__(self, vocabulary: int, positions: int, config: UMPMGConfig):
        super().__init__()
        self.config = config
        self.words = embedding(vocabulary, config.width)
        self.positions = embedding(positions, config.width)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        if config.neighbours:
            self.neighbours = nn.Linear(2 * config.width, config.width, bias=False)

    def embed(self, ids: Tensor) -> Tensor:
        """From ids, [T], to word vectors, [T, D]."""
        if self.training:  # ours: some words become [UNK], so that no text is known by one word
            dropped = torch.rand(len(ids)) < self.config.word_dropout
            ids = ids.masked_fill(dropped, UNKNOWN_ID)
        return self.words(beside(ids, self.words.weight))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """From word vectors to H, both [T, D]."""
        texts = Packing(lengths, like=x)
        if self.config.neighbours:  # ours: with little data, it helps to hear them first
            x = x + self.neighbours(left_and_right(x, texts))
        x = x + self.positions(texts.positions)

        for layer in self.layers:
            x = layer(x, texts)
        return self.norm(x)


def left_and_right(x: Tensor, texts: Packing) -> Tensor:
    """The vectors of the two tokens beside each one, [T, 2D], with zeros past a text's ends."""
    is_not_first = texts.positions[:, None] > 0  # [T, 1]
    left = x.roll(1, dims=0) * is_not_first
    right = (x * is_not_first).roll(-1, dims=0)
    return torch.cat([left, right], dim=1)


class StructureExtractor(nn.Module):
    """§3.3: random node vectors, which know no label's name, passed along the tree by Eq. 6."""

    adjacency: Tensor  # [directions, N + 1, N + 1], normalised

    def __init__(self, tree: Taxonomy, config: UMPMGConfig):
        super().__init__()
        self.nodes = nn.Parameter(torch.randn(len(tree) + 1, config.width))

        # Each direction has its own adjacency matrix and its own stack of layers.
        down = tree.top_down()  # §3.2's tree, True at [child, parent]
        edges = {"down": down, "up": down.T, "either": down | down.T, "nowhere": down & False}
        matrices = []
        self.stacks = nn.ModuleList()
        for direction in GRAPHS[config.graph]:
            matrices.append(normalise(edges[direction].float()))
            layers = [GCN(config.width) for _ in range(config.graph_layers)]
            self.stacks.append(nn.ModuleList(layers))
        self.register_buffer("adjacency", torch.stack(matrices), persistent=False)

    def forward(self) -> Tensor:
        """h^(L), the last layer's nodes: [N + 1, D], or [N + 1, 2D] with both directions."""
        results = []
        for stack, adjacency in zip(self.stacks, self.adjacency, strict=True):
            h: Tensor = self.nodes
            for layer in stack.children():
                h = layer(h, adjacency)
            results.append(h)
        return torch.cat(results, dim=1)


# Eq. 8   h_t^SA = Attention(Output_t, h^(L))
def structure_aware(queries: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 1 with one head: softmax(queries nodesᵀ / √D) nodes.

    queries is [Y, D], and nodes [N + 1, D]. Returns a pair: that result, h^SA, [Y, D], and the
    softmax's weights, [Y, N + 1].
    """
    D = nodes.shape[1]
    scores = queries @ nodes.T / math.sqrt(D)  # [Y, N + 1]
    weights = scores.softmax(dim=-1)
    return weights @ nodes, weights


class Labels(nn.Module):
    """How the decoder reads the last label, and scores the next: both through the nodes alone."""

    READ_SCALE = 0.25  # ours: at 1, the last label drowns what a step hears of the text
    SCORE_SCALE = 2.0  # ours: the deviation at which the scores start

    def __init__(self, tree: Taxonomy, config: UMPMGConfig):
        super().__init__()
        D = config.width
        self.has_graph = config.graph != "none"
        if self.has_graph:
            self.extractor = StructureExtractor(tree, config)
        else:  # Normal: a plain table of label vectors
            self.table = nn.Parameter(torch.randn(len(tree) + 1, D))

        # Departures: GCNCat's two halves are projected to one width, and all nodes are normalised.
        self.join = nn.Linear(2 * D, D) if config.graph == "both" else nn.Identity()
        self.node_norm = nn.LayerNorm(D)
        self.state_norm = nn.LayerNorm(D)
        self.bias = nn.Parameter(torch.zeros(len(tree) + 1))

    def nodes(self) -> Tensor:
        """h^(L), [N + 1, D]."""
        h = self.extractor() if self.has_graph else self.table
        return self.node_norm(self.join(h))

    def read(self, previous: Tensor, nodes: Tensor) -> Tensor:
        """From step t's output, a label, [Y], to step t + 1's input, h_t^SA, [Y, D]."""
        h = nodes[previous]  # as a query, a label is its own node
        if self.has_graph:
            h, _ = structure_aware(h, nodes)
        return self.READ_SCALE * h

    def score(self, y: Tensor, nodes: Tensor) -> Tensor:
        """From the decoder's states, [Y, D], to scores, [Y, N + 1].

        Departure: the nodes are the output layer's weights too, so that a label shares what its
        neighbours learn. The paper says only "softmax".
        """
        D = nodes.shape[1]
        similarity = self.state_norm(y) @ nodes.T / math.sqrt(D)
        return self.SCORE_SCALE * similarity.float() + self.bias


@dataclass
class Memory:
    """What the decoder reads at every step. It is computed once a batch, for each layer."""

    text_kv: Tensor  # the keys and values of H
    texts: Packing
    nodes: Tensor  # h^(L)

    def keep(self, is_kept: Tensor) -> None:
        """In a search, go on with only those texts where `is_kept`, [B], is True."""
        if is_kept.all():
            return
        lengths = torch.tensor(self.texts.lengths)
        self.text_kv = self.text_kv[is_kept.repeat_interleave(lengths)]
        self.texts = Packing(lengths[is_kept], like=self.text_kv)


class KVCache:
    """In a search, the keys and values of each hypothesis's earlier steps, for one layer."""

    def __init__(self) -> None:
        self.past: Tensor | None = None  # [B·K, t, 2, heads, D / heads]

    def extend(self, kv: Tensor) -> tuple[Tensor, Packing]:
        """Add one step. Returns all steps so far, packed as if each hypothesis were a text."""
        step = kv[:, None]
        self.past = step if self.past is None else torch.cat([self.past, step], dim=1)
        hypotheses, steps = self.past.shape[:2]
        lengths = torch.full((hypotheses,), steps)
        return self.past.flatten(0, 1), Packing(lengths, like=kv)

    def keep(self, rows: Tensor) -> None:
        """Follow the beam, whose new hypotheses extend these rows of the old."""
        assert self.past is not None
        self.past = self.past[rows]


class DecoderLayer(nn.Module):
    """§3.4: a step attends to the earlier steps, and then to the text."""

    def __init__(self, config: UMPMGConfig, text_width: int):
        super().__init__()
        D = config.width
        self.own = MultiHeadAttention(D, config.heads)  # to the text's own earlier labels
        self.text = MultiHeadAttention(D, config.heads, text_width)  # to H
        self.feed_forward = feed_forward(D, FEED_FORWARD_FACTOR * D)
        self.norm1 = nn.LayerNorm(D)
        self.norm2 = nn.LayerNorm(D)
        self.norm3 = nn.LayerNorm(D)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, y: Tensor, steps: Packing, memory: Memory, cache: KVCache | None) -> Tensor:
        """y is [Y, D], and `steps` says which text each row is of."""
        y = self.attend(y, steps, memory, cache)
        return y + self.dropout(self.feed_forward(self.norm3(y)))

    def attend(self, y: Tensor, steps: Packing, memory: Memory, cache: KVCache | None) -> Tensor:
        earlier = self.look_back(self.norm1(y), steps, cache)
        y = y + self.dropout(earlier)

        text = self.text(self.norm2(y), memory.text_kv, steps, memory.texts)
        return y + self.dropout(text)

    def look_back(self, y: Tensor, steps: Packing, cache: KVCache | None) -> Tensor:
        """Self-attention, in which a step sees itself, those before it, and nothing later."""
        kv = self.own.keys_and_values(y)
        if cache is None:  # training: all steps at once, under a mask
            return self.own(y, kv, steps, steps, causal=True)

        # A search: each row is one hypothesis's newest step, so there is nothing later to hide.
        kv, past = cache.extend(kv)
        newest = Packing(torch.ones(len(y), dtype=torch.long), like=y)
        return self.own(y, kv, newest, past)


class UMPMG(nn.Module):
    successors: Tensor  # [N + 1, N + 1], True at [a, b] where label b may follow label a
    layers: list[DecoderLayer]

    def __init__(
        self, encoder: Encoder | Bert, tree: Taxonomy, config: UMPMGConfig, most_labels: int
    ):
        """`most_labels` is the most that any training text has."""
        super().__init__()
        self.encoder = encoder
        self.tree = tree
        self.config = config
        self.prompt: list[int] = []  # the loop leaves room for a method's prompt, and this has none
        self.max_steps = most_labels + tree.depth + 1  # room for one more path, and for <EOS>
        D = config.width
        text_width = encoder.words.embedding_dim

        self.labels = TableLabels(tree, config) if config.state_query else Labels(tree, config)
        self.positions = embedding(self.max_steps, D)
        has_state_query = config.state_query and config.graph != "none"
        kind = StateQueryLayer if has_state_query else DecoderLayer
        layers = [kind(config, text_width) for _ in range(config.decoder_layers)]
        self.layers = nn.ModuleList(layers)  # type: ignore[assignment]
        self.register_buffer("successors", tree.successors(), persistent=False)

    def encode(self, batch: Batch) -> list[Memory]:
        """§3.1 and §3.3: the text and the tree, as each decoder layer will read them."""
        H = self.encoder(self.encoder.embed(batch.ids), batch.lengths)  # [T, D]
        texts = Packing(batch.lengths, like=H)
        nodes = self.labels.nodes()  # [N + 1, D]
        return [Memory(layer.text.keys_and_values(H), texts, nodes) for layer in self.layers]

    # Eq. 7   Output_t = P(y_t | H, y_1, …, y_{t-1})
    def decode(
        self,
        previous: Tensor,
        positions: Tensor,
        steps: Packing,
        memories: list[Memory],
        caches: list[KVCache] | None = None,
    ) -> Tensor:
        """From each step's previous label, [Y], to scores, [Y, N + 1], whose softmax is Eq. 7."""
        nodes = memories[0].nodes
        y = self.labels.read(previous, nodes) + self.positions(positions)  # [Y, D], by Eq. 8
        for i, layer in enumerate(self.layers):
            y = layer(y, steps, memories[i], caches[i] if caches else None)
        return self.labels.score(y, nodes)

    def forward(self, batch: Batch) -> Tensor:
        """The scores of every step at once: the true labels stand in for the outputs."""
        # The label sequences are packed as if they were texts, with labels for ids.
        given = Batch.of([[self.tree.root, *labels] for labels in batch.labels])  # <BOS> y_1 … y_n
        previous = beside(given.ids, self.successors)  # [Y]
        steps = Packing(given.lengths, like=previous)
        return self.decode(previous, steps.positions, steps, self.encode(batch))

    # Eq. 9
    def loss(self, batch: Batch) -> Tensor:
        scores = self(batch)  # [Y, N + 1]
        wanted = Batch.of([[*labels, self.tree.root] for labels in batch.labels])  # y_1 … y_n <EOS>
        labels = beside(wanted.ids, scores)  # [Y]
        return sequence_loss(scores, labels, len(batch.lengths), self.config.smoothing)

    def predict(self, batch: Batch) -> Decoded:
        sequences, _, probabilities = self.search(batch)
        chosen = torch.zeros(len(sequences), len(self.tree) + 1, dtype=torch.bool)
        chosen.scatter_(1, sequences.cpu(), True)
        return Decoded(chosen[:, :-1], probabilities.cpu())  # the last column is <EOS>

    def search(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Ours: beam search, which keeps each text's K likeliest hypotheses. K = 1 is greedy.

        Returns each text's best sequence, [B, steps], filled up with <EOS>; its log-probability,
        [B]; and each label's probability, [B, N]. That is Σ P(prefix, then the label), over the
        prefixes that the beam held: a sequence has a label once, so none is counted twice.
        """
        B = len(batch.lengths)
        N = root = self.tree.root
        device = self.successors.device
        memories = self.encode(batch)
        caches = [KVCache() for _ in self.layers]

        # The results, which each step brings up to date.
        best = torch.full((B, self.max_steps), root, device=device)
        best_totals = torch.zeros(B, device=device)
        probabilities = torch.zeros(B, N + 1, device=device)

        # Each text begins with one hypothesis, <BOS>, of probability 1. Later it has K.
        texts = torch.arange(B, device=device)  # those that are still searched
        sequences = torch.full((B, 1), root, device=device)  # [B·K, t + 1]
        totals = torch.zeros(B, 1, device=device)  # [B, K], the log-probabilities
        only_eos = torch.arange(N + 1, device=device) == root  # [N + 1]

        for t in range(self.max_steps):
            # Score every label after every hypothesis. A text's K hypotheses attend to its H
            # together, as its steps do in training.
            B, K = totals.shape
            last = sequences[:, -1]  # [B·K]
            hypotheses = Packing(torch.full((B,), K), like=last)
            scores = self.decode(last, torch.full_like(last, t), hypotheses, memories, caches)
            step = scores.log_softmax(dim=-1)  # [B·K, N + 1]

            # One that has ended can only repeat <EOS>, which costs nothing.
            ended = (last[:, None] == root) & (t > 0)  # [B·K, 1]
            step = step.masked_fill(ended, 0)
            allowed = torch.where(ended, only_eos, self.may_follow(last, t))
            allowed = allowed.view(B, K, N + 1)
            extended = totals[:, :, None] + step.view(B, K, N + 1)
            probabilities[texts] += (extended.exp() * allowed).sum(dim=1)

            # Take the best extensions. The first of them is the text's best so far.
            beam = min(self.config.beam, K * (N + 1))
            totals, origins, labels = best_extensions(extended, allowed, beam)  # [B, beam] each
            rows = origins + K * torch.arange(B, device=device)[:, None]  # into the B·K
            sequences = torch.cat([sequences[rows], labels[:, :, None]], dim=2)  # [B, beam, t + 2]
            best[texts, : t + 1] = sequences[:, 0, 1:]  # without <BOS>
            best_totals[texts] = totals[:, 0]

            # A text goes on while it has a hypothesis that is possible, and has not ended.
            goes_on = (totals.isfinite() & (labels != root)).any(dim=1)  # [B]
            if not goes_on.any():
                break
            texts = texts[goes_on]
            totals = totals[goes_on]
            sequences = sequences[goes_on].flatten(0, 1)
            for memory, cache in zip(memories, caches, strict=True):
                memory.keep(goes_on.cpu())
                cache.keep(rows[goes_on].flatten())

        probabilities = probabilities[:, :N].clamp(max=1)  # unconstrained, a label may repeat
        return best[:, : t + 1], best_totals, probabilities

    def may_follow(self, last: Tensor, t: int) -> Tensor:
        """Ours: the labels that the tree allows at step t after each `last` one, [rows, N + 1]."""
        allowed = self.successors[last]
        if self.config.unconstrained:
            return torch.ones_like(allowed)

        if t + self.tree.depth >= self.max_steps:  # no room for another path: finish this one
            is_child = beside(self.tree.parent, last) == last[:, None]  # [rows, N]
            allowed[:, :-1] &= is_child
        return allowed


def best_extensions(totals: Tensor, allowed: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """One step of beam search: keep the best `beam` of each text's K·(N + 1) extensions.

    totals[b, k, y] is the log-probability of text b's hypothesis k followed by label y, and
    `allowed` is boolean and of the same shape. One that is not allowed counts as -inf. Returns
    three [B, beam] tensors, best first: the totals, the hypotheses k that they extend, and their
    labels y.
    """
    choices = totals.shape[2]  # N + 1
    candidates = totals.masked_fill(~allowed, -torch.inf).flatten(1)  # [B, K·(N + 1)]
    best, places = candidates.topk(beam)
    return best, places // choices, places % choices


# The variant --state-query, which is not the paper's model. Here the decoder's state asks Eq. 8,
# and the answer is added to that state. Labels have vectors of their own. Lab 3 ends by showing
# what the graph is then worth.


class TableLabels(nn.Module):
    """The same three calls as `Labels`."""

    def __init__(self, tree: Taxonomy, config: UMPMGConfig):
        super().__init__()
        D = config.width
        self.extractor = None if config.graph == "none" else StructureExtractor(tree, config)
        self.table = embedding(len(tree) + 1, D)
        self.out = nn.Sequential(nn.LayerNorm(D), nn.Linear(D, len(tree) + 1))

    def nodes(self) -> Tensor:
        return self.extractor() if self.extractor else torch.empty(0)

    def read(self, previous: Tensor, nodes: Tensor) -> Tensor:
        return self.table(previous)

    def score(self, y: Tensor, nodes: Tensor) -> Tensor:
        return self.out(y).float()


class StateQuery(nn.Module):
    def __init__(self, width: int, node_width: int):
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, node_width))
        self.out = nn.Linear(node_width, width)

    def forward(self, y: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        heard, weights = structure_aware(self.query(y), nodes)
        return self.out(heard), weights


class StateQueryLayer(DecoderLayer):
    def __init__(self, config: UMPMGConfig, text_width: int):
        super().__init__(config, text_width)
        self.structure = StateQuery(config.width, config.width * len(GRAPHS[config.graph]))

    def attend(self, y: Tensor, steps: Packing, memory: Memory, cache: KVCache | None) -> Tensor:
        y = super().attend(y, steps, memory, cache)
        heard, _ = self.structure(y, memory.nodes)
        return y + self.dropout(heard)
