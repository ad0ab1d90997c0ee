"""BERT (Devlin et al. 2019) by hand, and its published weights by name.

A batch is its texts' tokens end to end, so states are [T, D] and no dense layer sees padding.
B: texts   T: tokens of all texts   S: tokens of the longest   D: width   H: heads   V: vocabulary
"Eq." refers to the UMP-MG paper, whose §3.1 spells attention out.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Config:
    vocabulary: int
    width: int
    layers: int
    heads: int
    hidden: int  # inside the feed-forward block
    positions: int
    eps: float = 1e-12
    dropout: float = 0.1
    mlm_head: bool = True


def beside(x: Tensor, other: Tensor) -> Tensor:
    """Ids, lengths and row numbers are worked out on the CPU. This sends x to other's device."""
    return x.to(other.device, non_blocking=not other.is_mps)


class Packing:
    """Where each text lies in the packed rows x, and the way to [B, S, …] and back."""

    def __init__(self, lengths: Tensor, x: Tensor):
        self.lengths: list[int] = lengths.tolist()
        real = torch.arange(max(self.lengths)) < lengths[:, None]  # [B, S]
        self.real = beside(real, x)
        self.places = beside(real.flatten().nonzero()[:, 0], x)  # [T], into B·S
        self.positions = self.places % real.shape[1]  # [T], from 0 in each text

    def pad(self, x: Tensor) -> Tensor:
        if len(x) < self.real.numel():
            x = x.new_zeros(self.real.numel(), *x.shape[1:]).index_put_((self.places,), x)
        return x.unflatten(0, self.real.shape)

    def unpad(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x.index_select(0, self.places) if len(x) > len(self.places) else x


# Eq. 1-2   M_i = softmax(Q_i K_iᵀ / √d) V_i   for each head i
def attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """q is [B, queries, H, d], k and v are [B, keys, H, d], and the result is shaped like q.

    d = D / H is one head's width. `visible`, if given, is boolean and broadcasts to
    [B, H, queries, keys]: False hides that key from that query.
    """
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))  # [B, H, …, d]
    scores = (q / q.shape[-1] ** 0.5) @ k.mT  # [B, H, queries, keys]
    if visible is not None:
        scores = scores + torch.where(visible, 0.0, -torch.inf).to(scores.dtype)
    return (scores.softmax(dim=-1) @ v).transpose(1, 2)


def fast_attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """The same through PyTorch's fused kernel, which on a CPU is quick in float32 alone."""
    if q.is_cpu and q.dtype != torch.float32:
        if q.shape[2] * q.shape[3] > 512:  # in a wide model, half precision gains more than fusing does
            return attention(q, k, v, visible)
        with torch.autocast("cpu", enabled=False):
            return fast_attention(q.float(), k.float(), v.float(), visible).to(q.dtype)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2)


def causal_mask(steps: int, device: torch.device) -> Tensor:
    """Booleans, [steps, steps], on `device`: query t (a row) sees keys 0…t (columns)."""
    return torch.ones(steps, steps, dtype=torch.bool, device=device).tril()


def attend(q: Tensor, kv: Tensor, queries: Packing, keys: Packing, causal: bool = False) -> Tensor:
    """Attention within each text. q is [rows, H, d]; kv is [T, 2, H, d], keys beside values."""
    if q.is_cpu and keys.real.shape[1] > 96 and not causal:  # padding would cost more than a loop
        texts = zip(q[None].split(queries.lengths, 1), kv[None].split(keys.lengths, 1), strict=True)
        return torch.cat([fast_attention(q, *kv.unbind(2))[0] for q, kv in texts])
    visible = keys.real[:, None, None]  # [B, 1, 1, S]
    if causal:
        visible = visible & causal_mask(keys.real.shape[1], q.device)
    k, v = keys.pad(kv).unbind(2)
    return queries.unpad(fast_attention(queries.pad(q), k, v, visible))


# Eq. 3-4   Concat(M_1, …, M_H) W
class Attention(nn.Module):
    """Multi-head attention. `remember` is a step of its own, so that a decoder can keep its result."""

    def __init__(self, width: int, heads: int, source_width: int | None = None):
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(source_width or width, 2 * width)
        self.out = nn.Linear(width, width)

    def remember(self, source: Tensor) -> Tensor:
        return self.key_value(source).unflatten(1, (2, self.heads, -1))  # [T, 2, H, d]

    def forward(self, x: Tensor, kv: Tensor, queries: Packing, keys: Packing, causal: bool = False) -> Tensor:
        q = self.query(x).unflatten(1, (self.heads, -1))  # [rows, H, d]
        return self.out(attend(q, kv, queries, keys, causal).flatten(1))


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class Layer(nn.Module):
    def __init__(self, c: Config):
        super().__init__()
        self.attention = Attention(c.width, c.heads)
        self.feed_forward = feed_forward(c.width, c.hidden)
        self.norm1 = nn.LayerNorm(c.width, c.eps)
        self.norm2 = nn.LayerNorm(c.width, c.eps)
        self.dropout = nn.Dropout(c.dropout)  # departure: none on the attention weights

    def forward(self, x: Tensor, source: Tensor, queries: Packing, keys: Packing) -> Tensor:
        """The next states of the rows x. They attend to `source`, which is x itself in all but the last layer.

        `queries` and `keys` say which text each row of x and of `source` belongs to.
        """
        x = self.norm1(x + self.dropout(self.attention(x, self.attention.remember(source), queries, keys)))
        return self.norm2(x + self.dropout(self.feed_forward(x)))


class Bert(nn.Module):
    def __init__(self, c: Config):
        super().__init__()
        self.config = c
        self.words = nn.Embedding(c.vocabulary, c.width)
        self.positions = nn.Embedding(c.positions, c.width)
        self.segment = nn.Parameter(torch.zeros(c.width))  # every token is in BERT's first segment
        self.norm = nn.LayerNorm(c.width, c.eps)
        self.dropout = nn.Dropout(c.dropout)
        self.layers = nn.ModuleList(Layer(c) for _ in range(c.layers))
        self.transform: nn.Module = nn.Identity()
        if c.mlm_head:
            self.transform = nn.Sequential(nn.Linear(c.width, c.width), nn.GELU(), nn.LayerNorm(c.width, c.eps))
            self.word_bias = nn.Parameter(torch.zeros(c.vocabulary))

    def embed(self, ids: Tensor) -> Tensor:
        return self.words(beside(ids, self.segment))

    def forward(self, x: Tensor, lengths: Tensor, rows: Tensor | None = None) -> Tensor:
        """From word vectors x, [T, D], to the last layer's states at `rows` (default: all)."""
        texts = Packing(lengths, x)
        x = self.dropout(self.norm(x + self.positions(texts.positions) + self.segment))
        for layer in self.layers[:-1]:
            x = layer(x, x, texts, texts)
        if rows is None:
            return self.layers[-1](x, x, texts, texts)
        # No later layer needs the other rows, so the last one computes only those asked for.
        rows, as_asked = rows.unique(return_inverse=True)  # sorted, and so grouped by text
        owners = torch.repeat_interleave(lengths)[rows]
        read = Packing(owners.bincount(minlength=len(lengths)), x)
        return self.layers[-1](x[beside(rows, x)], x, read, texts)[beside(as_asked, x)]

    def word_scores(self, h: Tensor) -> Tensor:
        """The MLM head's last step, from states h, [rows, D], that have been through `transform`.

        Word w scores h·e_w + b_w, with e in `self.words.weight` and b in `self.word_bias`: [rows, V].
        """
        return F.linear(h, self.words.weight, self.word_bias)


# Our name: the published one. "#" is a layer's number, and two names are stacked into one tensor.
NAMES = {
    "words": ["embeddings.word_embeddings"],
    "positions": ["embeddings.position_embeddings"],
    "segment": ["embeddings.token_type_embeddings.weight"],
    "norm": ["embeddings.LayerNorm"],
    "layers.#.attention.query": ["encoder.layer.#.attention.self.query"],
    "layers.#.attention.key_value": ["encoder.layer.#.attention.self.key", "encoder.layer.#.attention.self.value"],
    "layers.#.attention.out": ["encoder.layer.#.attention.output.dense"],
    "layers.#.norm1": ["encoder.layer.#.attention.output.LayerNorm"],
    "layers.#.feed_forward.0": ["encoder.layer.#.intermediate.dense"],
    "layers.#.feed_forward.2": ["encoder.layer.#.output.dense"],
    "layers.#.norm2": ["encoder.layer.#.output.LayerNorm"],
    "transform.0": ["cls.predictions.transform.dense"],
    "transform.2": ["cls.predictions.transform.LayerNorm"],
    "word_bias": ["cls.predictions.bias"],
}
# Other spellings of the published names: prefixes, old LayerNorms, and RoBERTa's head.
SPELLINGS = {
    r"^(bert|roberta)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^lm_head\.dense": "cls.predictions.transform.dense",
    r"^lm_head\.layer_norm": "cls.predictions.transform.LayerNorm",
    r"^lm_head\.bias": "cls.predictions.bias",
}


def published_names(ours: str) -> list[str]:
    """Look one of our parameters up in NAMES, keeping its layer number and its .weight or .bias.

    "layers.3.norm2.bias" gives ["encoder.layer.3.output.LayerNorm.bias"], and "word_bias" gives
    ["cls.predictions.bias"]. The 0 of "feed_forward.0" or "transform.0" is no layer number.
    """
    stem = ours.removesuffix(".weight").removesuffix(".bias")
    layer = stem.split(".")[1] if stem.startswith("layers.") else "#"
    names = NAMES[stem.replace(f"layers.{layer}.", "layers.#.")]
    return [name.replace("#", layer) + ours.removeprefix(stem) for name in names]


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a weight file, under the spelling that NAMES uses."""
    raw = read_safetensors(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    for old, new in SPELLINGS.items():
        raw = {re.sub(old, new, name): tensor for name, tensor in raw.items()}
    return raw


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """The format: 8 bytes that give the header's size, a JSON header, then the tensors' bytes."""
    dtypes = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}
    raw = memoryview(bytearray(path.read_bytes()))
    start = 8 + int.from_bytes(raw[:8], "little")
    tensors = {}
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if entry.get("dtype") in dtypes and all(entry["shape"]):  # nothing else is a weight
            begin, end = entry["data_offsets"]
            flat = torch.frombuffer(raw[start + begin : start + end], dtype=dtypes[entry["dtype"]])
            tensors[name] = flat.view(entry["shape"])
    return tensors


def load_weights(bert: Bert, published: dict[str, Tensor]) -> None:
    """Strictly: every parameter is filled, and no tensor of the encoder is left over."""
    left = dict(published)
    state = {ours: torch.cat([left.pop(name) for name in published_names(ours)]) for ours in bert.state_dict()}
    if unused := [name for name in left if name.startswith(("embeddings.", "encoder.")) and not name.endswith("_ids")]:
        raise ValueError(f"no place for {unused[0]}")
    state["segment"] = state["segment"][0]
    state["positions.weight"] = state["positions.weight"][-bert.config.positions :]  # RoBERTa skips its first two
    bert.load_state_dict(state)
