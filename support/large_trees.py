"""Both graph layers on a CPU, in time and memory that grow with N labels, and not with N²."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from gat import GAT
from hpt import HPT
from ump_mg import StructureExtractor

LARGE = 1000  # labels. Below it, the dense matrices are as quick
BLOCK = 128  # nodes


def skip_missing_edges(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, StructureExtractor) and len(module.nodes) > LARGE:
            module.adjacency = module.adjacency.to_sparse()
        if isinstance(module, HPT) and len(module.tree) > LARGE:
            for layer in module.gat[:-1]:  # the last one computes only the virtual nodes anyway
                layer.forward = InBlocks(cast(GAT, layer))


class Block(NamedTuple):
    nodes: Tensor  # its own, and after them the others that they hear
    adjacency: Tensor  # [own, nodes]


def blocks_of(adjacency: Tensor) -> list[Block]:
    """Labels are numbered depth first, so a run of them hears few nodes outside itself."""
    blocks = []
    for own in torch.arange(len(adjacency)).split(BLOCK):
        hearing = adjacency[own]  # [own, N]
        is_outside_and_heard = hearing.any(dim=0).index_fill(0, own, False)
        nodes = torch.cat([own, is_outside_and_heard.nonzero()[:, 0]])
        blocks.append(Block(nodes, hearing[:, nodes]))
    return blocks


class InBlocks:
    """`GAT.forward` on each block, as a small graph of its own. It gives the states, and no α."""

    def __init__(self, layer: GAT):
        self.layer = layer
        self.blocks: list[Block] = []

    def __call__(self, g: Tensor, adjacency: Tensor) -> tuple[Tensor, None]:
        if not self.blocks:  # only now, since a resumed run loads its graph last
            self.blocks = blocks_of(adjacency)

        # One look-up for all blocks, since the gradient of each would be as large as g.
        nodes = [block.nodes for block in self.blocks]
        inputs = g.index_select(0, torch.cat(nodes)).split(list(map(len, nodes)))

        states = []
        for block_g, block in zip(inputs, self.blocks, strict=True):
            own = slice(len(block.adjacency))
            new_states, _ = GAT.forward(self.layer, block_g, block.adjacency, rows=own)
            states.append(new_states)
        return torch.cat(states), None
