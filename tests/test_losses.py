import math

import pytest
import torch

from losses import bce, mask_words, mlm_loss, sequence_loss, zmlce


def test_zmlce_equals_eq_9_before_it_is_factored():
    scores, targets = torch.randn(1, 6), torch.tensor([[True, False, False, True, False, False]])
    negatives, positives = [0, *scores[~targets].tolist()], [0, *scores[targets].tolist()]
    wanted = math.log(sum(math.exp(i - j) for i in negatives for j in positives))
    assert zmlce(scores, targets, torch.ones(1, 6).bool()).item() == pytest.approx(wanted)


def test_bce_is_zmlce_with_each_label_alone():
    scores, targets = torch.randn(3, 5), torch.rand(3, 5) < 0.4
    torch.testing.assert_close(bce(scores, targets), zmlce(scores, targets, torch.eye(5).bool()))


def test_masking_rates():
    ids, maskable = torch.full((200_000,), 7), torch.arange(200_000) % 2 == 0
    changed, rows = mask_words(ids, maskable, 4, 1000)
    assert maskable[rows].all() and (changed[~maskable] == 7).all() and (ids == 7).all()
    shares = [
        len(rows) / 100_000,
        (changed[rows] == 4).float().mean(),
        (changed[rows] == 7).float().mean(),
    ]
    assert shares == pytest.approx([0.15, 0.8, 0.1], abs=0.01)


def test_mlm_loss_is_a_mean_and_0_without_masks():
    assert mlm_loss(torch.zeros(3, 8), torch.tensor([1, 2, 3])).item() == pytest.approx(math.log(8))
    assert mlm_loss(torch.zeros(0, 8), torch.zeros(0).long()) == 0


def test_sequence_loss_is_eq_9():
    scores, labels = torch.randn(5, 4), torch.tensor([0, 3, 1, 2, 3])
    torch.testing.assert_close(
        sequence_loss(scores, labels, 2), -scores.softmax(1)[range(5), labels].prod().log() / 2
    )
