import random
from itertools import product

import pytest
import torch
from conftest import PATHS, random_tree
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from support.calibrated import fit_platt
from support.metrics import CutOffs, Tally, calibration_error
from taxonomy import Taxonomy


def answers_of(tree):
    """By brute force: every set of labels that holds their ancestors, and where its paths end."""
    sets = torch.tensor(list(product([False, True], repeat=len(tree))))
    sets = sets[(tree.connected(sets) == sets).all(dim=1)]
    ends = torch.cat([tree.tips(sets), ~sets.any(dim=1, keepdim=True)], dim=1)
    return sets, ends


@pytest.mark.parametrize("seed", range(10))
def test_the_best_path_equals_brute_force(seed):
    tree = random_tree(random.Random(seed))
    scores = 2 * torch.randn(20, len(tree)) - 1
    paths = tree.multi_hot([tree.labels([path]) for path in tree.paths])[tree.can_end]
    totals = scores @ paths.float().T
    chosen, probabilities = tree.decode(scores)
    assert torch.equal(chosen, paths[totals.argmax(dim=1)])
    torch.testing.assert_close(probabilities, totals.softmax(dim=1) @ paths.float())


@pytest.mark.parametrize("kind", [{"several": True}, {"several": True, "empty": True}])
@pytest.mark.parametrize("price", [0.0, 1.5, 16.0, "anywhere"])
@pytest.mark.parametrize("seed", range(6))
def test_the_best_set_equals_brute_force(kind, price, seed):
    tree = random_tree(random.Random(seed), **kind)
    scores = 2 * torch.randn(50, len(tree)) - 0.5
    prices = torch.zeros(len(tree) + 1) if price == "anywhere" else tree.prices(price)
    sets, ends = answers_of(tree)
    totals = scores @ sets.float().T - torch.where(ends, prices, 0).sum(dim=1)

    chosen, probabilities = tree.decode(scores, prices)
    torch.testing.assert_close(probabilities, totals.softmax(dim=1) @ sets.float())
    totals[:, ends[:, tree.root]] -= 0 if tree.empty else torch.inf
    assert torch.equal(chosen, sets[totals.argmax(dim=1)])


def test_the_docstrings_example_a_tie_and_extreme_scores():
    tree = Taxonomy([("animal", "cat"), ("animal", "dog"), ("plant",)], several=True)

    def chosen(scores, price):
        decoded = tree.decode(torch.tensor([scores]).float(), tree.prices(price))
        assert decoded.probabilities.isfinite().all()
        return decoded.chosen[0].int().tolist()

    assert chosen([1, 3, -2, 1], 0.0) == [1, 1, 0, 1]
    assert chosen([1, 3, -2, 1], 2.0) == [1, 1, 0, 0]
    assert chosen([5, -1, -1, -1], 0.0) == [1, 1, 0, 0]  # no path may end at animal
    assert chosen([1000, -900, -800, -1000], 16.0) == [1, 0, 1, 0]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "a b", "é"]), min_size=1, max_size=4).map(tuple),
        min_size=1,
    )
)
def test_a_tree_depends_on_its_paths_and_not_on_their_order(paths):
    tree = Taxonomy(paths)
    assert tree.paths == Taxonomy(reversed(paths)).paths
    for label, path in enumerate(tree.paths):
        assert (
            (tree.paths[tree.parent[label]] == path[:-1] and tree.parent[label] < label)
            if path[1:]
            else tree.parent[label] == tree.root
        )


def test_f1_equals_scikit_learns():
    tree = Taxonomy(PATHS)
    gold, predicted, tally = (
        torch.rand(50, len(tree)) < 0.3,
        torch.rand(50, len(tree)) < 0.3,
        Tally(tree),
    )
    gold[:, 2] = predicted[:, 2] = False
    tally.add(gold[:20], predicted[:20])
    tally.add(gold[20:], predicted[20:])
    parts = tally.breakdown(torch.arange(len(tree)).flip(0))
    for scores, columns in [
        (tally.scores(), slice(None)),
        (parts["by_level"][1], tree.levels[1]),
        (parts["by_frequency"][0], [8, 9]),
    ]:
        for average in ("micro", "macro"):
            assert scores[f"{average}_f1"] == pytest.approx(
                100
                * f1_score(
                    gold[:, columns], predicted[:, columns], average=average, zero_division=0
                )
            )
    assert [label["f1"] for label in parts["by_label"]] == pytest.approx(
        100 * f1_score(gold, predicted, average=None, zero_division=0)
    )


def test_scores_that_know_the_tree():
    tree = Taxonomy([("a", "b"), ("c",)])
    tally = Tally(tree)
    tally.add(tree.multi_hot([[0, 1], [0, 1]]), tree.multi_hot([[0, 1], [1]]))
    scores = tally.scores()
    assert [
        scores[key] for key in ("micro_f1", "path_micro_f1", "exact_match", "broken_paths")
    ] == pytest.approx([600 / 7, 400 / 7, 50, 50])


def test_macro_f1_over_the_labels_that_were_tested():
    tree = Taxonomy([("a",), ("b",), ("c",), ("d",)])
    tally = Tally(tree)
    tally.add(tree.multi_hot([[0], [1]]), tree.multi_hot([[0], [2]]))
    scores = tally.scores()
    assert (scores["macro_f1"], scores["tested_macro_f1"], scores["untested_labels"]) == (25, 50, 2)


def test_a_cut_off_keeps_fewer_rows_and_a_path_cut_short_is_right():
    cut_offs = CutOffs()
    gold = torch.tensor([[1, 1], [1, 0], [0, 0], [0, 0]]).bool()
    probabilities = torch.tensor([[0.85, 0.85], [0.85, 0.6], [0.6, 0.6], [0.1, 0.1]])
    cut_offs.add(gold, torch.ones_like(gold), probabilities)
    shares = {line["cut_off"]: (line["labelled"], line["right"]) for line in cut_offs.shares()}
    assert [shares[p] for p in (0, 0.8, 0.9)] == [(100, 25), (50, 100), (0, None)]


def test_calibration_undoes_overconfidence():
    logits = 2 * torch.randn(20_000)
    right, claimed = torch.rand(20_000) < logits.sigmoid(), (3 * logits + 1).sigmoid()
    assert fit_platt(claimed, right).tolist() == pytest.approx([1 / 3, -1 / 3], abs=0.05)
    assert (
        calibration_error(claimed, right) > 0.1
        and calibration_error(logits.sigmoid(), right) < 0.02
    )
    assert fit_platt(torch.zeros(0), torch.zeros(0)).tolist() == [0.5, 0]
