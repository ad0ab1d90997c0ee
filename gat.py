"""A graph attention layer (Veličković et al. 2018): HPT's Eq. 4.

adjacency[u, v] is True where node u hears node v. It must hold the self-loops.

N: nodes   R: nodes whose new state is wanted   D: width   H: heads   d = D / H
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def edge_weights(receiving: Tensor, sending: Tensor, adjacency: Tensor) -> Tensor:
    """α[h, u, v]: the softmax, over the v that u hears, of LeakyReLU(receiving_u + sending_v).

    receiving is [H, R], sending [H, N], adjacency [R, N] and the result [H, R, N]. LeakyReLU's
    slope is 0.2. adjacency[u, v] is True where u hears v; elsewhere α is exactly 0.
    """
    scores = receiving[:, :, None] + sending[:, None, :]  # [H, R, N]
    scores = F.leaky_relu(scores, negative_slope=0.2)
    return scores.masked_fill(~adjacency, -torch.inf).softmax(dim=-1)


class GAT(nn.Module):
    def __init__(self, width: int, heads: int = 1):
        super().__init__()
        self.heads = heads
        self.W = nn.Linear(width, width, bias=False)

        # The attention vector in two halves: a·[Wg_u ‖ Wg_v] = a_receiver·Wg_u + a_sender·Wg_v
        self.a_receiver = nn.Parameter(torch.empty(heads, width // heads))
        self.a_sender = nn.Parameter(torch.empty(heads, width // heads))
        nn.init.xavier_uniform_(self.a_receiver)
        nn.init.xavier_uniform_(self.a_sender)

    # Eq. 4   g_u = ReLU(Σ_{v ∈ N(u) ∪ {u}} (1 / c_u) W g_v)
    def forward(
        self, g: Tensor, adjacency: Tensor, rows: slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """From g, [N, D], to the new states of the nodes in `rows`, [R, D], and their α."""
        messages = self.W(g).unflatten(1, (self.heads, -1))  # [N, H, d]
        messages = messages.transpose(0, 1)  # [H, N, d]

        # Departure: the paper prints a constant 1 / c_u. We learn weights α, as its code does.
        receiving = (messages[:, rows] * self.a_receiver[:, None]).sum(dim=-1)  # [H, R]
        sending = (messages * self.a_sender[:, None]).sum(dim=-1)  # [H, N]
        alpha = edge_weights(receiving, sending, adjacency[rows])  # [H, R, N]

        heard = F.relu(alpha @ messages)  # [H, R, d]
        return heard.transpose(0, 1).flatten(1), alpha
