"""BERT (Devlin et al. 2019) by hand, and its published weights by name.

A batch is its texts' tokens end to end, so states are [T, D]. See attention.py.
`beside(x, y)` sends x to y's device.

T: tokens of all texts   D: width   V: vocabulary
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attention import MultiHeadAttention, Packing, feed_forward
from data import beside


@dataclass(frozen=True)
class BertConfig:
    vocabulary: int
    width: int
    layers: int
    heads: int
    hidden: int  # the width inside the feed-forward block
    positions: int  # the most tokens that a text may have
    eps: float = 1e-12  # of LayerNorm
    dropout: float = 0.1
    mlm_head: bool = True  # sentence encoders, such as MiniLM, are published without one


class BertLayer(nn.Module):
    def __init__(self, config: BertConfig):
        super().__init__()
        self.attention = MultiHeadAttention(config.width, config.heads)
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.norm1 = nn.LayerNorm(config.width, config.eps)
        self.norm2 = nn.LayerNorm(config.width, config.eps)
        self.dropout = nn.Dropout(config.dropout)  # departure: none on the attention weights

    def forward(self, x: Tensor, source: Tensor, q_packing: Packing, kv_packing: Packing) -> Tensor:
        """The next states of x, which attends to `source`. Except in `last_layer_at`, that is x."""
        kv = self.attention.keys_and_values(source)
        attended = self.attention(x, kv, q_packing, kv_packing)
        x = self.norm1(x + self.dropout(attended))

        transformed = self.feed_forward(x)
        return self.norm2(x + self.dropout(transformed))


class Bert(nn.Module):
    def __init__(self, config: BertConfig):
        super().__init__()
        self.config = config
        D = config.width

        self.words = nn.Embedding(config.vocabulary, D)
        self.positions = nn.Embedding(config.positions, D)
        self.segment = nn.Parameter(torch.zeros(D))  # every token is in BERT's first segment
        self.norm = nn.LayerNorm(D, config.eps)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(BertLayer(config) for _ in range(config.layers))

        # The masked-language-model (MLM) head: `transform`, and then `word_scores`.
        self.transform: nn.Module = nn.Identity()
        if config.mlm_head:
            self.transform = nn.Sequential(
                nn.Linear(D, D),
                nn.GELU(),
                nn.LayerNorm(D, config.eps),
            )
            self.word_bias = nn.Parameter(torch.zeros(config.vocabulary))

    def embed(self, ids: Tensor) -> Tensor:
        """From ids, [T], to word vectors, [T, D]. A prompt adds its own vectors after this step."""
        return self.words(beside(ids, self.words.weight))

    def forward(self, x: Tensor, lengths: Tensor, rows: Tensor | None = None) -> Tensor:
        """From word vectors x, [T, D], to the last layer's states at `rows` (default: all T)."""
        texts = Packing(lengths, like=x)
        if rows is None:
            return self.states(x, texts, self.layers)
        x = self.states(x, texts, self.layers[:-1])
        return self.last_layer_at(rows, x, texts)

    def states(self, x: Tensor, texts: Packing, layers: Iterable[nn.Module]) -> Tensor:
        """From word vectors to every token's state after these layers, both [T, D]."""
        x = x + self.positions(texts.positions) + self.segment
        x = self.dropout(self.norm(x))
        for layer in layers:
            x = layer(x, x, texts, texts)
        return x

    def last_layer_at(self, rows: Tensor, x: Tensor, texts: Packing) -> Tensor:
        """Equals last_layer(x)[rows], for less: no later layer needs the other rows' states."""
        # Sorted, the rows are grouped by text, and so are a packed batch of their own.
        sorted_rows, as_asked = rows.unique(return_inverse=True)
        text_of_row = torch.repeat_interleave(torch.tensor(texts.lengths))  # [2, 1] → [0, 0, 1]
        rows_per_text = text_of_row[sorted_rows].bincount(minlength=len(texts.lengths))

        # Only they make queries, but they still attend to every token of their texts.
        asking = x[beside(sorted_rows, x)]
        h = self.layers[-1](asking, x, Packing(rows_per_text, like=x), texts)
        return h[beside(as_asked, x)]  # [rows, D]

    def word_scores(self, h: Tensor) -> Tensor:
        """The MLM head's last step, from states h, [rows, D], that have been through `transform`.

        Word w scores h·e_w + b_w, with e in `self.words.weight` and b in `self.word_bias`.
        The result is [rows, V].
        """
        return F.linear(h, self.words.weight, self.word_bias)


# Our name: the published one. "#" is a layer's number. Two names are stacked into one tensor.
NAMES = {
    "words": ["embeddings.word_embeddings"],
    "positions": ["embeddings.position_embeddings"],
    "segment": ["embeddings.token_type_embeddings.weight"],
    "norm": ["embeddings.LayerNorm"],
    "layers.#.attention.query": ["encoder.layer.#.attention.self.query"],
    "layers.#.attention.key_value": [
        "encoder.layer.#.attention.self.key",
        "encoder.layer.#.attention.self.value",
    ],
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
    suffix = ours.removeprefix(stem)
    if not stem.startswith("layers."):
        return [name + suffix for name in NAMES[stem]]

    _, number, part = stem.split(".", maxsplit=2)
    names = NAMES[f"layers.#.{part}"]
    return [name.replace("#", number) + suffix for name in names]


def load_weights(bert: Bert, published: dict[str, Tensor]) -> None:
    """Strictly: every parameter is filled, and no weight of the encoder is left over."""
    unused = dict(published)
    state = {}
    for ours in bert.state_dict():
        parts = [unused.pop(name) for name in published_names(ours)]
        state[ours] = torch.cat(parts)

    for name in unused:
        if name.startswith(("embeddings.", "encoder.")) and not name.endswith("_ids"):
            raise ValueError(f"no place for {name}")

    # Of two segments we keep the first. RoBERTa never uses its first two positions.
    state["segment"] = state["segment"][0]
    state["positions.weight"] = state["positions.weight"][-bert.config.positions :]
    bert.load_state_dict(state)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a weight file, under the spelling that NAMES uses."""
    if path.suffix == ".safetensors":
        tensors = read_safetensors(path)
    else:
        tensors = torch.load(path, "cpu", weights_only=True)  # no code from the file runs

    for old, new in SPELLINGS.items():
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    return tensors


FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """The format: 8 bytes that give the header's size, a JSON header, then the tensors' bytes."""
    content = memoryview(bytearray(path.read_bytes()))
    header_end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:header_end]))
    body = content[header_end:]

    tensors = {}
    for name, entry in header.items():
        is_weight = entry.get("dtype") in FLOATS and 0 not in entry["shape"]
        if is_weight:
            begin, end = entry["data_offsets"]
            flat = torch.frombuffer(body[begin:end], dtype=FLOATS[entry["dtype"]])
            tensors[name] = flat.view(entry["shape"])
    return tensors
