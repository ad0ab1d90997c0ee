import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from attention import AttendWithinTexts, MultiHeadAttention, Packing
from support.speedups import QuickAttend


def test_packing_is_its_docstring():
    texts = Packing(torch.tensor([2, 3]), like=torch.zeros(0))
    assert texts.is_real.tolist() == [[True, True, False], [True, True, True]]
    assert texts.places.tolist() == [0, 1, 3, 4, 5]
    assert texts.positions.tolist() == [0, 1, 0, 1, 2]
    x = torch.arange(1.0, 6.0)
    assert texts.pad(x).tolist() == [[1, 2, 0], [3, 4, 5]]
    assert torch.equal(texts.unpad(texts.pad(x)), x)


@pytest.mark.parametrize("lengths", [(3, 6, 2), (4, 4), (100, 5)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "attend, dtype, d",
    [
        (AttendWithinTexts(), torch.float32, 5),
        (QuickAttend(), torch.float32, 5),  # each of its three kernels
        (QuickAttend(), torch.bfloat16, 5),
        (QuickAttend(), torch.float64, 200),
    ],
)
def test_packed_attention_equals_the_padded_formula(lengths, causal, attend, dtype, d):
    q = torch.randn(sum(lengths), 3, d, dtype=dtype, requires_grad=True)
    kv = torch.randn(sum(lengths), 2, 3, d, dtype=dtype, requires_grad=True)
    texts = Packing(torch.tensor(lengths), q)
    ours = attend(q, kv, texts, texts, causal)

    Q, K, V = (pad_sequence(x.split(lengths), True) for x in (q, kv[:, 0], kv[:, 1]))
    in_view = torch.ones(max(lengths), max(lengths)).tril(0 if causal else 999) > 0
    visible = texts.is_real[:, None, None] & in_view
    scores = torch.einsum("bqhd,bkhd->bhqk", Q, K).masked_fill(~visible, -torch.inf) / d**0.5
    wanted = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), V)[texts.is_real]

    close = {"atol": 0.06, "rtol": 0.03} if dtype == torch.bfloat16 else {}
    torch.testing.assert_close(ours, wanted, **close)
    weights = torch.randn_like(q)
    gradients = [torch.autograd.grad((h * weights).sum(), [q, kv]) for h in (ours, wanted)]
    torch.testing.assert_close(*gradients, **close)


def test_attention_to_another_source_equals_pytorchs():
    ours = MultiHeadAttention(12, 3, source_width=8)
    theirs = torch.nn.MultiheadAttention(12, 3, kdim=8, vdim=8)
    theirs.q_proj_weight.data = ours.query.weight
    theirs.k_proj_weight.data, theirs.v_proj_weight.data = ours.key_value.weight.chunk(2)
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.out_proj = ours.out

    x, source = torch.randn(2, 12), torch.randn(5, 8)
    packings = [Packing(torch.tensor([len(rows)]), x) for rows in (x, source)]
    got = ours(x, ours.keys_and_values(source), *packings)
    torch.testing.assert_close(got, theirs(x, source, source)[0])
