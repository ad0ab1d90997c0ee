"""The label tree, and turning label scores into whole paths.

A label is its whole path. Labels are numbered depth first, so a parent precedes its children.
The number N itself stands for the root, which is no label. The examples below use this tree:

    0 animal        1 animal > cat        2 animal > dog        3 plant

B: texts   N: labels   L: levels
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Label = tuple[str, ...]

NEVER = 1e9  # the price of ending a path where none may end
TINY = 1e-30  # keeps the logarithm of a vanishing share finite


class Decoded(NamedTuple):
    chosen: Tensor  # [B, N], True for the predicted labels
    probabilities: Tensor  # [B, N], that each label applies


def with_ancestors(paths: Iterable[Label]) -> set[Label]:
    labels = set()
    for path in paths:
        for end in range(1, len(path) + 1):
            labels.add(path[:end])
    return labels


def deepest(paths: Iterable[Label]) -> tuple[Label, ...]:
    """Ancestors are implied, so drop each path that another one extends."""
    paths = set(paths)
    ancestors = with_ancestors(path[:-1] for path in paths)
    return tuple(sorted(paths - ancestors))


class Taxonomy:
    def __init__(
        self,
        paths: Iterable[Label],
        stops: Iterable[Label] = (),
        several: bool = False,
        empty: bool = False,
        names: Sequence[str] = (),
    ):
        self.paths = sorted(with_ancestors(paths))
        self.index = {path: label for label, path in enumerate(self.paths)}
        self.names = list(names) or [path[-1] for path in self.paths]  # in words, for a prompt
        self.root = len(self.paths)

        # The tree as tensors. In the example, parent is [4, 0, 0, 4] and level is [0, 1, 1, 0].
        parents = [self.index.get(path[:-1], self.root) for path in self.paths]
        self.parent = torch.tensor(parents)
        self.level = torch.tensor([len(path) - 1 for path in self.paths])
        self.depth = int(self.level.max()) + 1
        self.on_level = self.level == torch.arange(self.depth)[:, None]  # [L, N]
        self.levels = [row.nonzero()[:, 0] for row in self.on_level]  # each level's labels

        # What an answer may look like, as the training texts showed.
        self.several = several  # a text may have several paths
        self.empty = empty  # a text may have none
        self.stops = sorted(set(stops))  # a path may end at one of these, or at any leaf
        self.can_end = ~torch.isin(torch.arange(len(self)), self.parent)  # [N]
        self.can_end[[self.index[path] for path in self.stops]] = True

    def __len__(self) -> int:
        return len(self.paths)

    def labels(self, paths: Iterable[Label]) -> list[int]:
        """The numbers of every label on these paths, in order: animal > dog gives [0, 2]."""
        return sorted(self.index[path] for path in with_ancestors(paths))

    def multi_hot(self, labels: Sequence[list[int]]) -> Tensor:
        """From each text's label numbers to booleans, [B, N]."""
        rows = []
        columns = []
        for text, own in enumerate(labels):
            rows += [text] * len(own)
            columns += own
        hot = torch.zeros(len(labels), len(self), dtype=torch.bool)
        hot[rows, columns] = True
        return hot

    def top_down(self) -> Tensor:
        """The adjacency matrix, [N + 1, N + 1], with the root last: [child, parent] is True."""
        edges = torch.zeros(len(self) + 1, len(self) + 1, dtype=torch.bool)
        edges[torch.arange(len(self)), self.parent] = True
        return edges

    # Sums along the tree. Each takes [B, N] and gives [B, N].

    def sum_down(self, x: Tensor) -> Tensor:
        """Each label's x plus its ancestors': [1, 2, 3, 4] gives [1, 3, 4, 4]."""
        x = x.clone()
        for level in self.levels[1:]:
            x[:, level] += x[:, self.parent[level]]
        return x

    def sum_up(self, x: Tensor) -> Tensor:
        """Each label's x plus its descendants': [1, 2, 3, 4] gives [6, 2, 3, 4]."""
        x = x.clone()
        for level in reversed(self.levels[1:]):
            x.index_add_(1, self.parent[level], x[:, level])
        return x

    def sum_children(self, x: Tensor) -> Tensor:
        """The x of each label's children: [1, 2, 3, 4] gives [5, 0, 0, 0]."""
        sums = x.new_zeros(len(x), len(self) + 1)
        sums.index_add_(1, self.parent, x)
        return sums[:, :-1]  # without the root

    def tips(self, chosen: Tensor) -> Tensor:
        """The chosen labels with no chosen child: where the paths end."""
        return chosen & (self.sum_children(chosen.float()) == 0)

    def connected(self, chosen: Tensor) -> Tensor:
        """The chosen labels whose ancestors are all chosen too."""
        return self.sum_down((~chosen).float()) == 0

    # Ours: HPT's rule, s > 0, can take a child without its parent. We compare whole answers. An
    # answer scores the sum of its labels' s, and its probability is in proportion to e^sum.

    def decode(self, scores: Tensor, prices: Tensor | None = None) -> Decoded:
        """From s, [B, N], to the best answer that the tree allows."""
        if not (self.several or self.empty):
            return self.best_path(scores)
        prices = self.prices(0.0) if prices is None else prices
        return Decoded(self.best_set(scores, prices), self.set_probabilities(scores, prices))

    def best_path(self, scores: Tensor) -> Decoded:
        """For s = [-1, 3, 0, 1], the paths to cat, dog and plant score 2, -1 and 1: cat wins."""
        totals = self.sum_down(scores).masked_fill(~self.can_end, -torch.inf)
        is_best = F.one_hot(totals.argmax(dim=1), len(self))

        # A label is on every path that ends at it, or below it.
        chosen = self.sum_up(is_best) > 0
        probabilities = self.sum_up(totals.softmax(dim=1))
        return Decoded(chosen, probabilities)

    # With several paths, an answer also pays a price for each. An answer with no label counts as
    # one path that ends at the root, so that only a second path costs more.

    def prices(self, price: float) -> Tensor:
        """What it costs to end a path at each label, and at the root: [N + 1]."""
        return torch.where(F.pad(self.can_end, (0, 1), value=True), price, NEVER)

    def best_set(self, scores: Tensor, prices: Tensor) -> Tensor:
        """For s = [1, 3, -2, 1], cat and plant win at a price of 0, and cat alone at one of 2."""
        B, N = scores.shape
        gain = scores.clone()  # [B, N], of taking a label with the best that can follow it
        paying = scores.new_zeros(B, N + 1)  # the sum of its children's gains that are over 0
        top = scores.new_full((B, N + 1), -torch.inf)  # the highest of its children's gains

        # From the leaves up. A path ends, or goes on to all children that pay, and at least to one.
        for level in reversed(self.levels):
            going_on = paying[:, level] + top[:, level].clamp(max=0)
            gain[:, level] += going_on.maximum(-prices[level])
            parents = self.parent[level].expand(B, -1)
            paying.scatter_add_(1, parents, gain[:, level].relu())
            top.scatter_reduce_(1, parents, gain[:, level], "amax")
        goes_on = paying + top.clamp(max=0) > -prices  # [B, N + 1]
        goes_on[:, self.root] |= not self.empty

        # From the root down, follow those choices.
        is_top = self.first_siblings(gain == top[:, self.parent])
        return self.connected(goes_on[:, self.parent] & ((gain > 0) | is_top))

    def first_siblings(self, marked: Tensor) -> Tensor:
        """Of each parent's marked children, [B, N], the first alone. This breaks a tie."""
        B, N = marked.shape
        numbers = torch.arange(N).masked_fill(~marked, N)
        first = torch.full((B, N + 1), N)
        first.scatter_reduce_(1, self.parent.expand(B, -1), numbers, "amin")
        return first[:, self.parent] == torch.arange(N)

    def set_probabilities(self, scores: Tensor, prices: Tensor) -> Tensor:
        """The same two passes, with the sum over all answers in place of the best."""
        B, N = scores.shape
        weight = scores.clone()  # [B, N], log Σ e^score of all that can begin with the label
        free = scores.new_zeros(B, N + 1)  # log Π (1 + e^weight): each child is in, or out

        def log_share(labels: Tensor) -> Tensor:
            """The share of that product that stays, when leaving all children out has its price."""
            some_child = -torch.expm1(-free[:, labels])
            no_child = torch.exp(-free[:, labels] - prices[labels])
            return (some_child + no_child).clamp(min=TINY).log()

        for level in reversed(self.levels):
            weight[:, level] += free[:, level] + log_share(level)
            free.index_add_(1, self.parent[level], F.softplus(weight[:, level]))
        given_parent = F.logsigmoid(weight) - log_share(self.parent)
        return self.sum_down(given_parent).exp().clamp(max=1)

    def successors(self) -> Tensor:
        """For UMP-MG: [a, b] is True where label b may follow label a in a text's sorted labels.

        The root opens and closes them. In the example, with several paths a text:

            root → animal, plant       animal → cat, dog       plant → root
            cat → dog, plant, root     dog → plant, root
        """
        is_child = self.top_down().T  # [N + 1, N + 1]

        # What may come once a path has ended: the close, or the start of another branch. That is
        # a later sibling of the label, or of one of its ancestors.
        after_path = torch.zeros_like(is_child, memory_format=torch.contiguous_format)
        if self.several:
            for label, parent in enumerate(self.parent.tolist()):
                later = slice(label + 1, None)
                after_path[label] = after_path[parent]
                after_path[label, later] |= is_child[parent, later]
        after_path[:, self.root] = True

        can_end = F.pad(self.can_end, (0, 1), value=self.empty)  # at the root, with no label
        return (after_path & can_end[:, None]) | is_child
