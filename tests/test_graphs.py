import math
import random

import pytest
import torch
from conftest import PATHS, random_tree, scrambled

from gat import GAT
from gcn import GCN, normalise
from taxonomy import Taxonomy
from ump_mg import StructureExtractor, UMPMGConfig

LOPSIDED = torch.zeros(5, 5)
LOPSIDED[[1, 2, 3, 3, 4, 0], [0, 0, 0, 1, 3, 4]] = 1


@pytest.fixture
def geometric(monkeypatch):
    # On import it scripts two classes that we do not use, and PyTorch 2.16 has no torch.jit.script.
    monkeypatch.setattr(torch.jit, "script", lambda plain: plain, raising=False)
    return pytest.importorskip("torch_geometric.nn")


def edge_index(adjacency):
    return adjacency.T.nonzero().T  # senders, then receivers


@pytest.mark.parametrize("heads", [1, 3])
def test_gat_equals_gatconv(heads, geometric):
    ours, theirs, g = (
        scrambled(GAT(12, heads), 0.5),
        geometric.GATConv(12, 12 // heads, heads, bias=False),
        torch.randn(5, 12),
    )
    theirs.load_state_dict(
        {
            "lin.weight": ours.W.weight,
            "att_src": ours.a_sender[None],
            "att_dst": ours.a_receiver[None],
        }
    )
    adjacency, wanted = (LOPSIDED + torch.eye(5)).bool(), theirs(g, edge_index(LOPSIDED)).relu()
    torch.testing.assert_close(ours(g, adjacency)[0], wanted)
    results = [ours(g, adjacency, slice(3, None))[0], ours(g, adjacency)[0][3:]]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(h.sum(), list(ours.parameters())) for h in results)
    )


def test_the_attention_vectors_start_as_xaviers():
    layer = GAT(600, 2)
    deviations = [a.std().item() for a in (layer.a_receiver, layer.a_sender)]
    assert deviations == pytest.approx([math.sqrt(2 / 302)] * 2, rel=0.1)


def test_gcn_equals_a_loop_over_eq_6():
    layer, h = scrambled(GCN(7)), torch.randn(5, 7)
    edges = [(j, i) for i in range(5) for j in range(5) if i == j or LOPSIDED[i, j]]
    wanted = layer.b.repeat(5, 1)
    for j, i in edges:
        wanted[i] += (
            h[j]
            @ layer.W.weight.T
            / math.sqrt(sum(a == j for a, _ in edges) * sum(b == i for _, b in edges))
        )
    torch.testing.assert_close(layer(h, normalise(LOPSIDED)), wanted.relu())


def test_undirected_gcn_equals_gcnconv(geometric):
    ours, theirs, h, down = (
        scrambled(GCN(6)),
        geometric.GCNConv(6, 6),
        torch.randn(8, 6),
        random_tree(random.Random(1)).top_down(),
    )
    theirs.load_state_dict({"lin.weight": ours.W.weight, "bias": ours.b})
    torch.testing.assert_close(
        ours(h, normalise((down | down.T).float())), theirs(h, edge_index(down | down.T)).relu()
    )


@pytest.mark.parametrize(
    "graph, reaches_up, reaches_down",
    [
        ("top_down", False, True),
        ("bottom_up", True, False),
        ("undirected", True, True),
        ("both", True, True),
        ("no_edges", False, False),
    ],
)
def test_direction(graph, reaches_up, reaches_down):
    tree = Taxonomy(PATHS)
    extractor, (*ancestors, leaf) = (
        StructureExtractor(tree, UMPMGConfig(graph, 32, graph_layers=3)),
        tree.labels(PATHS[:1]),
    )

    def moved_by(node):
        before = extractor()
        extractor.nodes.data[node] += torch.randn(32)
        return (extractor() != before).any(dim=1)

    assert moved_by(leaf)[[*ancestors, tree.root]].tolist() == [reaches_up] * 3
    assert moved_by(ancestors[0])[leaf] == reaches_down
    assert len(extractor().unique(dim=0)) == len(tree) + 1  # siblings differ too
