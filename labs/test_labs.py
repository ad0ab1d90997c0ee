"""The labs' checks: pytest -m lab, or pytest -m lab -k NAME. They compare with literal loops."""

import math
from functools import partial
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
MOST_SHOWN = 40  # numbers. Of a larger tensor, only the first wrong row is shown


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def require(condition, message):
    __tracebackhide__ = True
    if not condition:
        pytest.fail(message, pytrace=False)


def same(a, b):
    return a.shape == b.shape and torch.allclose(a.double(), b.double(), atol=1e-4)


def check(case, got, wanted, mistakes=None):
    """Name the mistake that gives this very result. If none does, guess nothing, and show both."""
    __tracebackhide__ = True
    wanted = torch.as_tensor(wanted)
    kind = type(got).__name__
    require(torch.is_tensor(got), f"Expected a tensor, got {kind}. Is a return missing?")
    if same(got, wanted):
        return

    for message, wrong in (mistakes or {}).items():
        require(not same(got, torch.as_tensor(wrong)), message)
    shapes = f"{case}: the shape is {list(got.shape)}, and should be {list(wanted.shape)}."
    require(got.shape == wanted.shape, shapes)

    if got.numel() > MOST_SHOWN:
        is_wrong = ~torch.isclose(got.double(), wanted.double(), atol=1e-4)
        row = tuple(is_wrong.nonzero()[0, :-1].tolist())
        case, got, wanted = f"{case}, at {list(row)}", got[row], wanted[row]
    unknown = f"{case}: wrong, but by no mistake that this check knows."
    pytest.fail(f"{unknown}\nGot:\n{got.detach()}\nWanted:\n{wanted.detach()}", pytrace=False)


def reaches(result, *inputs):
    """Whether a gradient flows back from the result to each of the inputs."""
    if not result.requires_grad:
        return False
    gradients = torch.autograd.grad(result.square().sum(), inputs, allow_unused=True)
    return all(gradient is not None for gradient in gradients)


CUT = "The numbers are right, but {} would never learn: .data, .detach() and .item() cut gradients."


# Lab 1


def attention_by_loop(q, k, v, scale, hidden=()):
    out = torch.zeros_like(q)
    for b, i, h in product(*map(range, q.shape[:3])):
        keys = [j for j in range(k.shape[1]) if [b, j] not in hidden]
        weights = torch.tensor([q[b, i, h] @ k[b, j, h] * scale for j in keys]).softmax(0)
        out[b, i, h] = sum(w * v[b, j, h] for w, j in zip(weights, keys, strict=True))
    return out


def test_attention():
    q, k, v = torch.randn(2, 3, 4, 6), torch.randn(2, 5, 4, 6), torch.randn(2, 5, 4, 6)
    by_loop = partial(attention_by_loop, q, k, v)
    mistakes = {
        "The scores are not divided by √d.": by_loop(1),
        "Divide by √d, where d is one head's width: q's last axis.": by_loop(24**-0.5),
        "Divide by √d, not by d.": by_loop(1 / 6),
    }
    check("Without `visible`", attention.attention(q, k, v), by_loop(6**-0.5), mistakes)

    is_real = torch.arange(5) < torch.tensor([[4], [3]])  # the texts have 4 and 3 keys
    visible = is_real[:, None, None]
    inverted = by_loop(6**-0.5, hidden=is_real.nonzero().tolist())
    mistakes = {
        "`visible` is ignored.": by_loop(6**-0.5),
        "The mask is inverted: hide the keys where `visible` is False.": inverted,
    }
    wanted = by_loop(6**-0.5, hidden=(~is_real).nonzero().tolist())
    check("With the last keys hidden", attention.attention(q, k, v, visible), wanted, mistakes)

    large = attention.attention(1000 * q, k, v)
    require(large.isfinite().all(), "Large scores overflow: use softmax, not exp.")
    half = attention.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), visible)
    require(half.dtype == torch.bfloat16, "Keep the inputs' dtype: training may run in bfloat16.")
    inputs = [x.requires_grad_() for x in (q, k, v)]
    require(reaches(attention.attention(*inputs), *inputs), CUT.format("q, k or v"))


def test_causal_mask():
    wanted = torch.tensor([[key <= query for key in range(4)] for query in range(4)])
    mistakes = {
        "The causal mask is missing: each step sees what it must predict.": torch.ones(4, 4),
        "It is transposed: queries are rows, so the lower triangle is True.": wanted.T,
        "It is inverted: True must mean visible.": ~wanted,
        "The diagonal is missing: a step must see itself.": wanted.tril(-1),
    }
    got = attention.causal_mask(4, torch.device("cpu"))
    check("For 4 steps", got, wanted, mistakes)
    require(got.dtype == torch.bool, "The mask must be boolean.")
    require(attention.causal_mask(2, torch.device("meta")).is_meta, "Make it on `device`.")


def test_published_names():
    cases = {
        "words.weight": ["embeddings.word_embeddings.weight"],
        "word_bias": ["cls.predictions.bias"],
        "segment": ["embeddings.token_type_embeddings.weight"],
        "transform.2.bias": ["cls.predictions.transform.LayerNorm.bias"],
        "layers.11.norm1.bias": ["encoder.layer.11.attention.output.LayerNorm.bias"],
        "layers.0.feed_forward.0.weight": ["encoder.layer.0.intermediate.dense.weight"],
        "layers.1.attention.key_value.bias": [
            "encoder.layer.1.attention.self.key.bias",
            "encoder.layer.1.attention.self.value.bias",
        ],
    }
    for ours, wanted in cases.items():
        try:
            got = bert.published_names(ours)
        except KeyError as error:
            got = f"a KeyError for {error}"
        require(got == wanted, f"For {ours}\nGot:\n{got}\nWanted:\n{wanted}")


def test_word_scores():
    model = bert.Bert(bert.BertConfig(7, 4, 1, 2, 6, 5))
    torch.nn.init.normal_(model.word_bias)
    h = torch.randn(3, 4, requires_grad=True)

    def dots(h):
        return torch.stack([torch.stack([row @ word for word in model.words.weight]) for row in h])

    wanted = dots(h) + model.word_bias
    twice = dots(model.transform(h)) + model.word_bias
    mistakes = {
        "The bias is missing.": dots(h),
        "Return scores, not probabilities.": wanted.softmax(-1),
        "h has been through `transform` already.": twice,
    }
    got = model.word_scores(h)
    check("For 3 states and 7 words", got, wanted, mistakes)
    learners = [h, model.words.weight, model.word_bias]
    require(reaches(got, *learners), CUT.format("the embeddings, the bias or h"))


# Lab 2


def zmlce_by_loop(scores, targets, groups, outsider=0):
    """`outsider` is what each label adds to a sum that it is not in."""
    total = 0.0
    for s, positive in zip(scores.tolist(), targets.tolist(), strict=True):
        for group in groups:
            labels = group.nonzero()[:, 0].tolist()
            negatives = [math.exp(s[i]) for i in labels if not positive[i]]
            positives = [math.exp(-s[j]) for j in labels if positive[j]]
            for terms in (negatives, positives):
                total += math.log(1 + sum(terms) + outsider * (len(s) - len(terms)))
    return total / len(scores)


def test_zmlce():
    scores = 2 * torch.randn(3, 7)
    groups = torch.tensor([0, 1, 1, 0, 1, 1, 0]) == torch.arange(2)[:, None]
    rows = [[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0], [1, 0, 0, 1, 1, 0, 0]]
    targets = torch.tensor(rows).bool()

    wanted = zmlce_by_loop(scores, targets, groups)
    bce = zmlce_by_loop(scores, targets, torch.eye(7))
    pooled = zmlce_by_loop(scores, targets, torch.ones(1, 7))
    swapped = zmlce_by_loop(-scores, targets, groups)
    zeroed = zmlce_by_loop(scores, targets, groups, outsider=1)
    mistakes = {
        "That is BCE, with one log a label. Eq. 10 sums inside the log.": bce,
        "That is the mean BCE, with one log a label. Eq. 10 sums inside the log.": bce / 7,
        "That is one loss over all labels. Take Eq. 10 in each group, and add.": pooled,
        "Average over the texts, do not sum.": 3 * wanted,
        "Sum over the groups, do not average.": wanted / 2,
        "The signs are swapped: e^s for negatives, e^-s for positives.": swapped,
        "A label outside a sum must add e^-inf, and not e^0.": zeroed,
    }
    check("For 3 texts and 2 groups", losses.zmlce(scores, targets, groups), wanted, mistakes)

    extreme = torch.tensor([[1000.0, -1000.0, 1000.0]], requires_grad=True)
    targets = torch.tensor([[False, True, False]])
    groups = torch.tensor([[True, True, False], [False, False, True]])
    loss = losses.zmlce(extreme, targets, groups)
    require(loss.isfinite(), "e^1000 overflows. Use logsumexp, with a score of 0 added for the 1.")
    check("For the scores 1000, -1000 and 1000", loss, 3000.0)
    require(loss.requires_grad, CUT.format("the model"))
    loss.backward()
    require(
        extreme.grad.isfinite().all(), "The gradient is not finite: put the 0 in the logsumexp."
    )
    check("The gradient at those scores", extreme.grad, [[1.0, -1.0, 1.0]])


def test_level_graph():
    tree = torch.zeros(3, 3, dtype=torch.bool)
    tree[1, 0] = True
    joined = torch.tensor([[True, False, True], [False, True, False]])
    rows = [[1, 1, 0, 1, 0], [1, 1, 0, 0, 1], [0, 0, 1, 1, 0], [1, 0, 1, 1, 0], [0, 1, 0, 0, 1]]
    wanted = torch.tensor(rows).bool()
    mistakes = {
        "The self-loops are missing.": wanted & ~torch.eye(5).bool(),
        "The edges run one way only: mirror them.": wanted.tril(),
    }
    got = hpt.level_graph(tree, joined)
    check("For 3 labels, of which 1 is a child of 0", got, wanted, mistakes)
    require(got.dtype == torch.bool, "The result must be boolean.")
    require(tree.sum() == 1, "Leave tree_edges as it was.")


# [receiver, sender]
LOPSIDED = torch.tensor([[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0.0]])


def alpha_by_loop(receiving, sending, adjacency, slope=0.2):
    alpha = torch.zeros(len(sending), *adjacency.shape)
    for h, u, v in product(*map(range, alpha.shape)):
        score = receiving[h, u] + sending[h, v]
        alpha[h, u, v] = adjacency[u, v] * math.exp(score if score > 0 else slope * score)
    return alpha / alpha.sum(-1, keepdim=True)


def test_edge_weights():
    receiving, sending = torch.randn(2, 4), torch.randn(2, 4)
    hears = (LOPSIDED + torch.eye(4)).bool()
    by_loop = partial(alpha_by_loop, receiving, sending)
    swapped = alpha_by_loop(sending, receiving, hears)
    mistakes = {
        "The adjacency is transposed: its row u lists whom u hears.": by_loop(hears.T),
        "The adjacency is ignored.": by_loop(torch.ones(4, 4)),
        "`receiving` varies along the rows and `sending` along the columns.": swapped,
        "LeakyReLU's slope is 0.2, not PyTorch's default.": by_loop(hears, 0.01),
        "The LeakyReLU is missing.": by_loop(hears, 1),
    }
    wanted = by_loop(hears)
    check("For 2 heads and 4 nodes", gat.edge_weights(receiving, sending, hears), wanted, mistakes)
    fewer = gat.edge_weights(receiving[:, 1:], sending, hears[1:])
    check("With 3 receivers and 4 senders", fewer, wanted[:, 1:])

    large = gat.edge_weights(receiving + 1000, sending, hears)
    require(large.isfinite().all(), "e^1000 overflows: use softmax.")
    inputs = [receiving.requires_grad_(), sending.requires_grad_()]
    require(reaches(gat.edge_weights(*inputs, hears), *inputs), CUT.format("the attention"))


def test_level_prompt():
    for depth, wanted in [(1, [51, 50, 7]), (3, [51, 50, 52, 50, 53, 50, 7])]:
        got = hpt.level_prompt(depth, 50, 7)
        is_right = isinstance(got, list) and got == wanted
        require(is_right, f"level_prompt({depth}, 50, 7)\nGot:\n{got!r}\nWanted:\n{wanted}")


# Lab 3


def normalise_by_loop(edges, receivers, senders, power=0.5):
    """Each edge from j to i, over (receivers[i] · senders[j]) to that power."""
    result = torch.zeros_like(edges)
    for i, j in edges.nonzero().tolist():
        result[i, j] = 1 / (receivers[i] * senders[j]) ** power
    return result


def test_normalise():
    edges = LOPSIDED + torch.eye(4)
    into, out = edges.sum(1), edges.sum(0)
    by_loop = partial(normalise_by_loop, edges)
    wanted = by_loop(into, out)
    by_rows = edges / into[:, None]
    loopless = normalise_by_loop(LOPSIDED, into - 1, out - 1)
    mistakes = {
        "The adjacency is transposed: [i, j] is j sending to i.": wanted.T,
        "That is row normalisation. Eq. 6 takes a square root from each end of the edge.": by_rows,
        "The degrees are swapped: the receiver's in-degree is a row's sum.": by_loop(out, into),
        "The sender counts by its out-degree, a column's sum.": by_loop(into, into),
        "The square roots are missing.": by_loop(into, out, 1),
        "The self-loops are missing.": loopless,
    }
    given = LOPSIDED.clone()
    check(f"For the adjacency {LOPSIDED.int().tolist()}", gcn.normalise(given), wanted, mistakes)
    require(torch.equal(given, LOPSIDED), "Leave the argument as it was.")
    check("For two nodes without an edge", gcn.normalise(torch.zeros(2, 2)), torch.eye(2))


def test_convolution():
    layer = gcn.GCN(6)
    torch.nn.init.normal_(layer.b)
    h = torch.randn(4, 6, requires_grad=True)
    weights = LOPSIDED * torch.rand(4, 4)

    def by_loop(weights):
        heard = [sum(weights[i, j] * layer.W(h[j]) for j in range(4)) for i in range(4)]
        return layer.b + torch.stack(heard)

    mistakes = {
        "The adjacency is transposed: row i lists what i receives.": by_loop(weights.T).relu(),
        "W is transposed: call self.W(h).": (layer.b + weights @ h @ layer.W.weight).relu(),
        "σ, the ReLU, is missing.": by_loop(weights),
        "b is missing.": (by_loop(weights) - layer.b).relu(),
    }
    got = layer(h, weights)
    check("For 4 nodes of width 6", got, by_loop(weights).relu(), mistakes)
    require(reaches(got, h, *layer.parameters()), CUT.format("h, W or b"))


def test_structure_aware():
    queries, nodes = torch.randn(3, 6), torch.randn(5, 6)
    dots = torch.tensor([[q @ node for node in nodes] for q in queries])
    wanted = (dots / 6**0.5).exp() / (dots / 6**0.5).exp().sum(1, keepdim=True)
    sums = [sum(w * node for w, node in zip(row, nodes, strict=True)) for row in wanted]

    result = ump_mg.structure_aware(queries, nodes)
    require(isinstance(result, tuple), "Return a pair: the result, and the weights.")
    heard, weights = result
    mistakes = {
        "The scores are not divided by √D.": dots.softmax(1),
        "Take the softmax over the nodes.": (dots / 6**0.5).softmax(0),
        "The pair is in the wrong order: the weights come second.": torch.stack(sums),
    }
    check("The weights", weights, wanted, mistakes)
    check("The result, h^SA", heard, torch.stack(sums))

    _, large = ump_mg.structure_aware(1000 * queries, nodes)
    require(large.isfinite().all(), "Large scores overflow: use softmax.")
    inputs = [queries.requires_grad_(), nodes.requires_grad_()]
    heard, _ = ump_mg.structure_aware(*inputs)
    require(reaches(heard, *inputs), CUT.format("the nodes"))


def test_best_extensions():
    totals = -torch.rand(2, 3, 5)
    allowed = torch.rand(2, 3, 5) < 0.6

    def by_loop(allowed):
        best = []
        for b in range(2):
            found = [(totals[b, k, y].item(), k, y) for k, y in allowed[b].nonzero().tolist()]
            best.append(sorted(found, reverse=True)[:4])
        totals_kept, hypotheses, labels = torch.tensor(best).unbind(-1)
        return totals_kept, hypotheses.long(), labels.long()

    best, hypotheses, labels = ump_mg.best_extensions(totals.clone(), allowed, 4)
    wanted = by_loop(allowed)
    unmasked = by_loop(allowed | True)
    check("The totals", best, wanted[0], {"`allowed` is ignored.": unmasked[0]})
    places = 5 * wanted[1] + wanted[2]
    mistakes = {
        "Hypotheses come before labels.": wanted[2],
        "Each hypothesis has N + 1 places in the flattened row, and not K.": places // 3,
    }
    check("The hypotheses", hypotheses, wanted[1], mistakes)
    check("The labels", labels, wanted[2])

    are_integers = hypotheses.dtype == labels.dtype == torch.long
    require(are_integers, "Hypotheses and labels must be integers.")
    barred, _, _ = ump_mg.best_extensions(totals, allowed & False, 1)
    require(barred.isneginf().all(), "What is not allowed counts as -inf.")
