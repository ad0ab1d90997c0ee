"""A graph convolution (Kipf and Welling 2017) on a directed graph: UMP-MG's Eq. 6.

adjacency[i, j] is 1 where node j sends to node i, so reversing the direction is a transpose.

N: nodes   D: width
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


# Eq. 6   c_ji = √(out-degree of j) · √(in-degree of i)
# The paper says only "degrees". This is our reading, for a directed graph.
def normalise(adjacency: Tensor) -> Tensor:
    """Give every node a self-loop, then divide each edge by c_ji. The loops count in the degrees.

    adjacency is [N, N], of 0s and 1s (floats), without loops. adjacency[i, j] is 1 where j sends
    to i. The result is a new tensor.
    """
    # Ours: without the loops, top-down passing would give all siblings the same vector.
    edges = adjacency + torch.eye(len(adjacency))
    in_degree = edges.sum(dim=1, keepdim=True)  # [N, 1], of the receiver i
    out_degree = edges.sum(dim=0, keepdim=True)  # [1, N], of the sender j
    return edges / out_degree.sqrt() / in_degree.sqrt()


class GCN(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.W = nn.Linear(width, width, bias=False)
        self.b = nn.Parameter(torch.zeros(width))

    # Eq. 6   h_i = σ(b + Σ_{j ∈ N(i)} (1 / c_ji) h_j W)
    def forward(self, h: Tensor, normalised: Tensor) -> Tensor:
        """From h, [N, D], to [N, D].

        normalised[i, j] is 1 / c_ji, or 0 where j does not send to i. h W is `self.W(h)`, and σ
        is ReLU.
        """
        return F.relu(self.b + normalised @ self.W(h))
