import pytest
import torch

from support.calibrated import CalibratedModel
from support.hardware import Hardware
from taxonomy import Taxonomy


@pytest.mark.parametrize("shift, threshold", [(0, 0), (-2, -2)])
def test_the_threshold_is_the_one_that_does_best_on_dev(shift, threshold):
    tree = Taxonomy([("a",), ("b",), ("c",)], several=True, empty=True)
    model = CalibratedModel(torch.nn.Identity(), tree, Hardware("cpu"))
    gold = torch.rand(60, 3) < 0.4
    scores = torch.where(gold, 0.2, -0.2) + shift
    (output,) = model.fit([model.decode(list(range(60)), scores)], gold)
    assert model.threshold == threshold
    assert torch.equal(output.decoded.chosen, gold)


@pytest.mark.parametrize("second_is_right, price", [(False, 16.0), (True, 1.0)])
def test_a_further_path_costs_what_dev_shows(second_is_right, price, monkeypatch):
    monkeypatch.setattr("support.calibrated.SET_THRESHOLDS", [0.0])
    tree = Taxonomy([("a",), ("b",), ("c",)], several=True)
    model = CalibratedModel(torch.nn.Identity(), tree, Hardware("cpu"))
    scores = torch.tensor([[5, 1.7, -4]] * 9)
    gold = torch.tensor([[True, second_is_right, False]] * 9)
    (output,) = model.fit([model.decode(list(range(9)), scores)], gold)
    assert model.prices.tolist() == [price] * 4
    assert torch.equal(output.decoded.chosen, gold)


@pytest.mark.parametrize("shift", [0, -2, 1])
def test_with_one_path_the_threshold_decides_its_depth(shift):
    tree = Taxonomy([("a", "b")], stops=[("a",)])
    model = CalibratedModel(torch.nn.Identity(), tree, Hardware("cpu"))
    gold = torch.tensor([[True, True], [True, False]])
    (output,) = model.fit([model.decode([0, 1], torch.where(gold, 0.2, -0.2) + shift)], gold)
    assert model.threshold == shift and torch.equal(output.decoded.chosen, gold)


def test_where_dev_has_no_second_path_none_is_given_even_if_it_would_raise_f1():
    tree = Taxonomy([("a",), ("b",)], several=True)
    model = CalibratedModel(torch.nn.Identity(), tree, Hardware("cpu"))
    gold = torch.tensor([[False, True]] * 9)
    (output,) = model.fit([model.decode(list(range(9)), torch.tensor([[2.0, 1.0]] * 9))], gold)
    assert output.decoded.chosen.sum() == 9
