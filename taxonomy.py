"""The label tree, and turning label scores into whole paths.

A label is its whole path. Labels are numbered depth first, so a parent precedes its children.
The number N itself stands for the root, which is no label. The examples below use this tree:

    0 animal        1 animal > cat        2 animal > dog        3 plant

B: texts   N: labels   L: levels
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Label = tuple[str, ...]


class Decoded(NamedTuple):
    chosen: Tensor  # [B, N], True for the predicted labels
    probabilities: Tensor  # [B, N], that each label applies


def with_ancestors(paths: Iterable[Label]) -> set[Label]:
    labels = set()
    for path in paths:
        for end in range(1, len(path) + 1):
            labels.add(path[:end])
    return labels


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
        self.parent = torch.tensor([self.index.get(path[:-1], self.root) for path in self.paths])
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

    def sum_up(self, x: Tensor, passed: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """Each label's x plus its descendants': [1, 2, 3, 4] gives [6, 2, 3, 4].

        A child hands its parent `passed` of its own sum.
        """
        x = x.clone()
        for level in reversed(self.levels[1:]):
            x.index_add_(1, self.parent[level], passed(x[:, level]))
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

    def decode(self, scores: Tensor) -> Decoded:
        """From s, [B, N], to the best answer that the tree allows."""
        if self.several or self.empty:
            return self.best_set(scores)
        return self.best_path(scores)

    def best_path(self, scores: Tensor) -> Decoded:
        """For s = [-1, 3, 0, 1], the paths to cat, dog and plant score 2, -1 and 1: cat wins."""
        totals = self.sum_down(scores).masked_fill(~self.can_end, -torch.inf)
        is_best = F.one_hot(totals.argmax(dim=1), len(self))

        # A label is on every path that ends at it, or below it.
        chosen = self.sum_up(is_best) > 0
        probabilities = self.sum_up(totals.softmax(dim=1))
        return Decoded(chosen, probabilities)

    def best_set(self, scores: Tensor) -> Decoded:
        gain = self.sum_up(scores, F.relu)  # of taking a label, with those of its subtrees that pay
        worth = gain > 0
        if not self.empty:  # take the best of the top level, even at a loss
            best = gain.masked_fill(self.level > 0, -torch.inf).argmax(dim=1, keepdim=True)
            worth.scatter_(1, best, True)
        given_parent = F.logsigmoid(self.sum_up(scores, F.softplus))
        return Decoded(self.connected(worth), self.sum_down(given_parent).exp())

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
