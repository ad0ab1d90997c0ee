"""Multi-head attention, for HPT's BERT and for UMP-MG. "Eq." refers to the UMP-MG paper's §3.1.

A batch is its texts' tokens end to end, or "packed", so that no dense layer sees padding.
Attention alone mixes tokens, so it alone must know where one text ends and the next begins.

B: texts   T: tokens of all texts   S: tokens of the longest   D: width   H: heads   d = D / H
(The paper's own H, the encoder's output, does not appear here.)
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import beside


# Eq. 1-2   M_i = softmax(Q_i K_iᵀ / √d) V_i   for each head i
def attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """q is [B, queries, H, d], k and v are [B, keys, H, d], and the result is shaped like q.

    d = D / H is one head's width. `visible`, if given, is boolean and broadcasts to
    [B, H, queries, keys]: False hides that key from that query.
    """
    q = q.transpose(1, 2)  # [B, H, queries, d]
    k = k.transpose(1, 2)  # [B, H, keys, d]
    v = v.transpose(1, 2)

    d = q.shape[-1]
    scores = (q / math.sqrt(d)) @ k.mT  # [B, H, queries, keys]
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    weights = scores.softmax(dim=-1)
    return (weights @ v).transpose(1, 2)  # [B, queries, H, d]


def fused_attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """The same formula in one PyTorch kernel, which is what the models run."""
    q = q.transpose(1, 2)
    k = k.transpose(1, 2)
    v = v.transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2)


def causal_mask(steps: int, device: torch.device) -> Tensor:
    """Booleans, [steps, steps], on `device`: query t (a row) sees keys 0…t (columns)."""
    return torch.ones(steps, steps, dtype=torch.bool, device=device).tril()


class Packing:
    """Where each text lies in packed rows, [T, …], and the way to padded ones, [B, S, …], and back.

    For lengths [2, 3]:   is_real     [[1, 1, 0], [1, 1, 1]]
                          places      [0, 1, 3, 4, 5]    of the tokens, among the B·S padded rows
                          positions   [0, 1, 0, 1, 2]    of the tokens, in their texts
    """

    def __init__(self, lengths: Tensor, like: Tensor):
        """`beside` sends the tensors to the device of `like`."""
        self.lengths: list[int] = lengths.tolist()
        S = max(self.lengths)
        is_real = torch.arange(S) < lengths[:, None]
        places = is_real.flatten().nonzero()[:, 0]

        self.is_real = beside(is_real, like)  # [B, S]
        self.visible = self.is_real[:, None, None]  # [B, 1, 1, S]: as keys, padding is hidden
        self.places = beside(places, like)  # [T]
        self.positions = self.places % S  # [T]

    def pad(self, x: Tensor) -> Tensor:
        B, S = self.is_real.shape
        if len(x) < B * S:
            zeros = x.new_zeros(B * S, *x.shape[1:])
            x = zeros.index_put_((self.places,), x)
        return x.unflatten(0, (B, S))

    def unpad(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)  # [B·S, …]
        if len(x) > len(self.places):
            x = x.index_select(0, self.places)
        return x


class AttendWithinTexts(nn.Module):
    """Eq. 1-2 on packed rows: pad them to one text a row, attend, and pack the result."""

    def forward(
        self, q: Tensor, kv: Tensor, q_packing: Packing, kv_packing: Packing, causal: bool
    ) -> Tensor:
        """q is [rows, H, d], and so is the result. kv is [T, 2, H, d]: keys beside values."""
        visible = kv_packing.visible
        if causal:
            visible = visible & causal_mask(visible.shape[-1], q.device)  # [B, 1, S, S]

        q = q_packing.pad(q)  # [B, queries, H, d]
        k, v = kv_packing.pad(kv).unbind(2)  # [B, S, H, d] each
        return q_packing.unpad(self.kernel(q, k, v, visible))

    def kernel(self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
        """A method of its own, so that support/speedups.py can choose another for a CPU."""
        return fused_attention(q, k, v, visible)


# Eq. 3-4   MultiHead(Q, K, V) = Concat(M_1, …, M_H) W
class MultiHeadAttention(nn.Module):
    """Rows x attend to a source: x itself in self-attention, the text in a decoder's."""

    def __init__(self, width: int, heads: int, source_width: int | None = None):
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(source_width or width, 2 * width)
        self.attend = AttendWithinTexts()
        self.out = nn.Linear(width, width)

    def keys_and_values(self, source: Tensor) -> Tensor:
        """A step of its own, so that a decoder can keep the result from one label to the next."""
        return self.key_value(source).unflatten(1, (2, self.heads, -1))  # [T, 2, H, d]

    def forward(
        self, x: Tensor, kv: Tensor, q_packing: Packing, kv_packing: Packing, causal: bool = False
    ) -> Tensor:
        """x is [rows, D], and so is the result. The packings say whose each row of x and kv is."""
        q = self.query(x).unflatten(1, (self.heads, -1))  # [rows, H, d]
        heads = self.attend(q, kv, q_packing, kv_packing, causal)  # [rows, H, d]
        return self.out(heads.flatten(1))


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    """The other half of every Transformer layer. It treats each token by itself."""
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
