"""The labs' checks: pytest -m lab, or pytest -m lab -k NAME. They compare with literal loops."""

import math
from itertools import product

import pytest
import torch

import attention
import bert
import gat
import gcn
import hpt
import losses
import ump_mg

pytestmark = pytest.mark.lab


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def same(a, b):
    return a.shape == b.shape and torch.allclose(a.double(), b.double(), atol=1e-4)


def check(got, wanted, hint, mistakes=None):
    """Fail with the name of the mistake that would give this result, or else with the hint."""
    __tracebackhide__ = True
    wanted = torch.as_tensor(wanted)
    if not isinstance(got, torch.Tensor):
        pytest.fail(
            f"Expected a tensor, got {type(got).__name__}. Is a return missing?", pytrace=False
        )
    if same(got, wanted):
        return
    known = [
        message for message, wrong in (mistakes or {}).items() if same(got, torch.as_tensor(wrong))
    ]
    if got.shape != wanted.shape:
        hint = f"The shape is {list(got.shape)}, and should be {list(wanted.shape)}."
    pytest.fail(known[0] if known else hint, pytrace=False)


def attention_by_loop(q, k, v, scale, hidden=()):
    out = torch.zeros_like(q)
    for b, i, h in product(*map(range, q.shape[:3])):
        keys = [j for j in range(k.shape[1]) if (b, j) not in hidden]
        weights = torch.tensor([q[b, i, h] @ k[b, j, h] * scale for j in keys]).softmax(0)
        out[b, i, h] = sum(w * v[b, j, h] for w, j in zip(weights, keys, strict=True))
    return out


def test_attention():
    q, k, v = torch.randn(2, 3, 4, 6), torch.randn(2, 5, 4, 6), torch.randn(2, 5, 4, 6)
    mistakes = {
        "The scores are not divided by √d.": attention_by_loop(q, k, v, 1),
        "Divide by √d, where d is one head's width: q's last axis.": attention_by_loop(
            q, k, v, 24**-0.5
        ),
        "Divide by √d, not by d.": attention_by_loop(q, k, v, 1 / 6),
    }
    wanted = attention_by_loop(q, k, v, 6**-0.5)
    check(
        attention.attention(q, k, v),
        wanted,
        "Move the heads before the tokens, and take the softmax over the keys.",
        mistakes,
    )
    visible = torch.ones(2, 1, 1, 5, dtype=torch.bool)
    visible[1, :, :, 3:] = False
    masked = attention_by_loop(q, k, v, 6**-0.5, hidden=[(1, 3), (1, 4)])
    check(
        attention.attention(q, k, v, visible),
        masked,
        "Give -inf to the keys where `visible` is False (~visible), before the softmax.",
        {"`visible` is ignored.": wanted},
    )
    check(
        attention.attention(1000 * q, k, v).isfinite().all(),
        True,
        "Large scores overflow: use softmax, not exp.",
    )
    half = attention.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), visible)
    assert half.dtype == torch.bfloat16, "Keep the inputs' dtype: training may run in bfloat16."


def test_published_names():
    layer = "encoder.layer.{}.{}".format
    cases = {
        "words.weight": (
            ["embeddings.word_embeddings.weight"],
            "Look up the name without .weight, then put it back.",
        ),
        "word_bias": (["cls.predictions.bias"], "This name has no .weight or .bias to put back."),
        "segment": (
            ["embeddings.token_type_embeddings.weight"],
            "This name has no suffix, so add none.",
        ),
        "transform.2.bias": (
            ["cls.predictions.transform.LayerNorm.bias"],
            "This 2 is no layer number.",
        ),
        "layers.11.norm1.bias": (
            [layer(11, "attention.output.LayerNorm.bias")],
            "A layer number may have two digits.",
        ),
        "layers.0.feed_forward.0.weight": (
            [layer(0, "intermediate.dense.weight")],
            "Only the first 0 is the layer's.",
        ),
        "layers.1.attention.key_value.bias": (
            [layer(1, "attention.self.key.bias"), layer(1, "attention.self.value.bias")],
            "This one is made of two published tensors, in the table's order.",
        ),
    }
    for ours, (wanted, hint) in cases.items():
        try:
            got = bert.published_names(ours)
        except KeyError as error:
            got = f"a KeyError for {error}"
        if got != wanted:
            pytest.fail(f"{ours} gave {got}, and should give {wanted}. {hint}", pytrace=False)


def test_word_scores():
    model, h = bert.Bert(bert.BertConfig(7, 4, 1, 2, 6, 5)), torch.randn(3, 4)
    torch.nn.init.normal_(model.word_bias)
    dots = torch.stack([torch.stack([row @ word for word in model.words.weight]) for row in h])
    wanted = dots + model.word_bias
    mistakes = {
        "The bias is missing.": dots,
        "Return scores, not probabilities.": wanted.softmax(-1),
    }
    check(
        model.word_scores(h),
        wanted,
        "h has been through `transform` already: only a dot product and a bias are left.",
        mistakes,
    )


def zmlce_by_loop(scores, targets, groups):
    total = 0.0
    for (s, positive), group in product(
        zip(scores.tolist(), targets.tolist(), strict=True), groups
    ):
        labels = group.nonzero()[:, 0].tolist()
        total += math.log(1 + sum(math.exp(s[i]) for i in labels if not positive[i]))
        total += math.log(1 + sum(math.exp(-s[j]) for j in labels if positive[j]))
    return total / len(scores)


def test_zmlce():
    scores, groups = (
        2 * torch.randn(3, 7),
        torch.tensor([0, 1, 1, 0, 1, 1, 0]) == torch.arange(2)[:, None],
    )
    targets = torch.tensor(
        [[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0], [1, 0, 0, 1, 1, 0, 0]]
    ).bool()
    wanted, bce = (
        zmlce_by_loop(scores, targets, groups),
        zmlce_by_loop(scores, targets, torch.eye(7)),
    )
    mistakes = {
        "That is BCE, with one log a label. Eq. 10 sums inside the log.": bce,
        "That is the mean BCE, with one log a label. Eq. 10 sums inside the log.": bce / 7,
        "That is one loss over all labels. Take Eq. 10 in each group, and add.": zmlce_by_loop(
            scores, targets, torch.ones(1, 7)
        ),
        "Average over the texts, do not sum.": 3 * wanted,
        "Sum over the groups, do not average.": wanted / 2,
        "The signs are swapped: e^s for negatives, e^-s for positives.": zmlce_by_loop(
            -scores, targets, groups
        ),
    }
    check(
        losses.zmlce(scores, targets, groups),
        wanted,
        "Each sum needs its 1, and a label outside it adds e^-inf, not e^0.",
        mistakes,
    )
    extreme = torch.tensor([[1000.0, -1000.0, 1000.0]], requires_grad=True)
    loss = losses.zmlce(
        extreme,
        torch.tensor([[False, True, False]]),
        torch.tensor([[True, True, False], [False, False, True]]),
    )
    check(loss, 3000.0, "e^1000 overflows. Use logsumexp, with a score of 0 added for the 1.")
    assert loss.requires_grad, "The loss has no gradient: stay in torch, without .item() or math."
    loss.backward()
    check(
        extreme.grad,
        [[1.0, -1.0, 1.0]],
        "The gradient is not finite: put the 0 inside the logsumexp.",
    )


def test_level_graph():
    tree, joined = (
        torch.zeros(3, 3, dtype=torch.bool),
        torch.tensor([[True, False, True], [False, True, False]]),
    )
    tree[1, 0] = True
    wanted = torch.tensor(
        [[1, 1, 0, 1, 0], [1, 1, 0, 0, 1], [0, 0, 1, 1, 0], [1, 0, 1, 1, 0], [0, 1, 0, 0, 1]]
    ).bool()
    got = hpt.level_graph(tree, joined)
    mistakes = {
        "The self-loops are missing.": wanted & ~torch.eye(5).bool(),
        "Some edges run one way only: mirror them.": wanted.tril(),
    }
    check(
        got,
        wanted,
        "Labels are nodes 0…N-1 and virtual nodes N…N+L-1. Mirror both kinds of edge.",
        mistakes,
    )
    assert got.dtype == torch.bool, "The result is boolean."
    assert tree.sum() == 1, "Leave tree_edges as it was."


LOPSIDED = torch.tensor(
    [[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0.0]]
)  # [receiver, sender]


def alpha_by_loop(receiving, sending, adjacency, slope=0.2):
    alpha = torch.zeros(len(sending), *adjacency.shape)
    for h, u, v in product(*map(range, alpha.shape)):
        score = receiving[h, u] + sending[h, v]
        alpha[h, u, v] = adjacency[u, v] * math.exp(score if score > 0 else slope * score)
    return alpha / alpha.sum(-1, keepdim=True)


def test_edge_weights():
    receiving, sending, hears = (
        torch.randn(2, 4),
        torch.randn(2, 4),
        (LOPSIDED + torch.eye(4)).bool(),
    )
    wanted = alpha_by_loop(receiving, sending, hears)
    mistakes = {
        "The adjacency is transposed: its row u lists whom u hears.": alpha_by_loop(
            receiving, sending, hears.T
        ),
        "The adjacency is ignored.": alpha_by_loop(receiving, sending, torch.ones(4, 4)),
        "`receiving` varies along the rows and `sending` along the columns.": alpha_by_loop(
            sending, receiving, hears
        ),
        "LeakyReLU's slope is 0.2, not PyTorch's default.": alpha_by_loop(
            receiving, sending, hears, 0.01
        ),
    }
    check(
        gat.edge_weights(receiving, sending, hears),
        wanted,
        "Mask with -inf, then take the softmax over v, the last axis.",
        mistakes,
    )
    check(
        gat.edge_weights(receiving[:, 1:], sending, hears[1:]),
        wanted[:, 1:],
        "R may be smaller than N.",
    )
    check(
        gat.edge_weights(receiving + 1000, sending, hears).sum(-1),
        torch.ones(2, 4),
        "e^1000 overflows: use softmax.",
    )


def test_level_prompt():
    assert hpt.level_prompt(1, 50, 7) == [51, 50, 7], (
        "A list: the template (pred + 1), then [PRED], then [SEP]."
    )
    assert hpt.level_prompt(3, 50, 7) == [51, 50, 52, 50, 53, 50, 7], (
        "A template a level, but always the same [PRED]."
    )


def normalise_by_loop(edges, c):
    n, into, out = range(len(edges)), edges.sum(1).tolist(), edges.sum(0).tolist()
    return torch.tensor(
        [[1 / c(into[i], out[j], into[j], out[i]) if edges[i, j] else 0.0 for j in n] for i in n]
    )


def test_normalise():
    edges, given = LOPSIDED + torch.eye(4), LOPSIDED.clone()
    wanted = normalise_by_loop(edges, lambda in_i, out_j, *_: math.sqrt(in_i * out_j))
    mistakes = {
        "The adjacency is transposed: [i, j] is j sending to i.": wanted.T,
        "That is row normalisation. Eq. 6 takes a square root from each end of the edge.": edges
        / edges.sum(1, keepdim=True),
        "The degrees are swapped: the receiver's in-degree is a row's sum.": normalise_by_loop(
            edges, lambda _, __, in_j, out_i: math.sqrt(in_j * out_i)
        ),
        "The sender counts by its out-degree, a column's sum.": normalise_by_loop(
            edges, lambda in_i, _, in_j, __: math.sqrt(in_i * in_j)
        ),
    }
    check(
        gcn.normalise(given),
        wanted,
        "Add the self-loops first, and count them in both degrees.",
        mistakes,
    )
    check(given, LOPSIDED, "Leave the argument as it was.")
    check(
        gcn.normalise(torch.zeros(2, 2)),
        torch.eye(2),
        "A node without edges keeps its loop, with weight 1.",
    )


def test_convolution():
    layer, h, weights = gcn.GCN(6), torch.randn(4, 6), LOPSIDED * torch.rand(4, 4)
    torch.nn.init.normal_(layer.b)

    def by_loop(weights):
        return torch.stack(
            [layer.b + sum(weights[i, j] * layer.W(h[j]) for j in range(4)) for i in range(4)]
        )

    mistakes = {
        "The adjacency is transposed: row i lists what i receives.": by_loop(weights.T).relu(),
        "W is transposed: call self.W(h).": (layer.b + weights @ h @ layer.W.weight).relu(),
        "σ, the ReLU, is missing.": by_loop(weights),
    }
    check(
        layer(h, weights),
        by_loop(weights).relu(),
        "Apply self.W, sum over the senders, add self.b once, then ReLU.",
        mistakes,
    )


def test_causal_mask():
    wanted = torch.tensor([[key <= query for key in range(4)] for query in range(4)])
    mistakes = {
        "The causal mask is missing: each step sees the labels that it must predict.": torch.ones(
            4, 4
        ),
        "It is transposed: queries are rows, so the lower triangle is True.": wanted.T,
        "It is inverted: True must mean visible.": ~wanted,
        "The diagonal is missing: a step must see itself.": wanted.tril(-1),
    }
    got = attention.causal_mask(4, torch.device("cpu"))
    check(got, wanted, "Row t is True in columns 0…t.", mistakes)
    assert got.dtype == torch.bool, "The mask is boolean."
    assert attention.causal_mask(2, torch.device("meta")).is_meta, "Make it on `device`."


def test_structure_aware():
    queries, nodes = torch.randn(3, 6), torch.randn(5, 6)
    dots = torch.tensor([[q @ node for node in nodes] for q in queries])
    wanted = (dots / 6**0.5).exp() / (dots / 6**0.5).exp().sum(1, keepdim=True)
    result = ump_mg.structure_aware(queries, nodes)
    assert isinstance(result, tuple), "Return a pair: the result, and the weights."
    heard, weights = result
    mistakes = {
        "The scores are not divided by √D.": dots.softmax(1),
        "Take the softmax over the nodes.": (dots / 6**0.5).softmax(0),
    }
    check(weights, wanted, "The second result is the softmax of the scaled dot products.", mistakes)
    check(
        heard,
        torch.stack([sum(w * node for w, node in zip(row, nodes, strict=True)) for row in wanted]),
        "The first result is the nodes' weighted sum.",
    )
    check(
        ump_mg.structure_aware(1000 * queries, nodes)[1].sum(1),
        torch.ones(3),
        "Large scores overflow: use softmax.",
    )


def test_best_extensions():
    totals, allowed = -torch.rand(2, 3, 5), torch.rand(2, 3, 5) < 0.6

    def by_loop(allowed):
        found = [
            [(totals[b, k, y].item(), k, y) for k, y in allowed[b].nonzero().tolist()]
            for b in range(2)
        ]
        return torch.tensor([sorted(extensions, reverse=True)[:4] for extensions in found]).unbind(
            -1
        )

    got, wanted, free = (
        ump_mg.best_extensions(totals.clone(), allowed, 4),
        by_loop(allowed),
        by_loop(allowed | True),
    )
    check(
        got[0],
        wanted[0],
        "Mask with -inf, then take the top of all K·(N + 1) together.",
        {"`allowed` is ignored.": free[0]},
    )
    check(got[1], wanted[1], "Place p of the flattened K·(N + 1) is hypothesis p // (N + 1).")
    check(got[2], wanted[2], "Place p of the flattened K·(N + 1) is label p % (N + 1).")
    assert got[1].dtype == got[2].dtype == torch.long, "Hypotheses and labels are integers."
    assert ump_mg.best_extensions(totals, allowed & False, 1)[0].isneginf().all(), (
        "What is not allowed counts as -inf."
    )
