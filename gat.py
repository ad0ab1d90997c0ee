"""A graph attention layer (Veličković et al. 2018): HPT's Eq. 4.

N: nodes   R: nodes whose new state is wanted   D: width   H: heads   d = D / H
adjacency[u, v] is True where u hears v. It must hold the self-loops.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def edge_weights(receiving: Tensor, sending: Tensor, adjacency: Tensor) -> Tensor:
    """α[h, u, v]: the softmax, over the nodes v that u hears, of LeakyReLU(receiving[h, u] + sending[h, v]).

    receiving is [H, R], sending [H, N], adjacency [R, N] and the result [H, R, N]. LeakyReLU's
    slope is 0.2. adjacency[u, v] is True where u hears v; elsewhere α is exactly 0.
    """
    scores = F.leaky_relu(receiving[:, :, None] + sending[:, None, :], 0.2)
    return scores.masked_fill(~adjacency, -torch.inf).softmax(dim=-1)


class GAT(nn.Module):
    def __init__(self, width: int, heads: int = 1):
        super().__init__()
        self.heads = heads
        self.W = nn.Linear(width, width, bias=False)
        # The attention vector in two halves: a·[Wg_u ‖ Wg_v] = a_receiver·Wg_u + a_sender·Wg_v
        self.a_receiver = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.a_sender = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))

    # Eq. 4   g_u = ReLU(Σ_{v ∈ N(u) ∪ {u}} (1 / c_u) W g_v)
    def forward(self, g: Tensor, adjacency: Tensor, rows: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """From g, [N, D], to the new states of the nodes in `rows`, [R, D], and their attention α."""
        messages = self.W(g).unflatten(1, (self.heads, -1)).transpose(0, 1)  # [H, N, d]
        receiving = (messages[:, rows] * self.a_receiver[:, None]).sum(-1)
        sending = (messages * self.a_sender[:, None]).sum(-1)
        alpha = edge_weights(receiving, sending, adjacency[rows])  # departure: attention in place of 1 / c_u
        return F.relu(alpha @ messages).transpose(0, 1).flatten(1), alpha
