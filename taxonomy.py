"""The label tree, and turning label scores into whole paths.

A label is its whole path. Labels are numbered depth first, so a parent precedes its children.
B: texts   N: labels   L: levels.   The number N itself stands for the root, which is no label.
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
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}


class Taxonomy:
    def __init__(self, paths: Iterable[Label], stops: Iterable[Label] = (), several: bool = False, empty: bool = False):
        """The last three say what training showed: where paths stop, texts with several, texts with none."""
        self.paths = sorted(with_ancestors(paths))
        self.stops, self.several, self.empty = sorted(set(stops)), several, empty
        self.index = {path: label for label, path in enumerate(self.paths)}
        self.root = len(self.paths)
        self.parent = torch.tensor([self.index.get(path[:-1], self.root) for path in self.paths])
        self.level = torch.tensor([len(path) - 1 for path in self.paths])
        self.depth = int(self.level.max()) + 1
        self.on_level = self.level == torch.arange(self.depth)[:, None]  # [L, N]
        self.levels = [row.nonzero()[:, 0] for row in self.on_level]
        self.can_end = ~torch.isin(torch.arange(len(self)), self.parent)  # the leaves, and:
        self.can_end[[self.index[path] for path in self.stops]] = True

    def __len__(self) -> int:
        return len(self.paths)

    def labels(self, paths: Iterable[Label]) -> list[int]:
        """The numbers of every label on these paths, in order."""
        return sorted(self.index[path] for path in with_ancestors(paths))

    def multi_hot(self, labels: Sequence[list[int]]) -> Tensor:
        hot = torch.zeros(len(labels), len(self), dtype=torch.bool)
        hot[[text for text, own in enumerate(labels) for _ in own], [label for own in labels for label in own]] = True
        return hot

    def top_down(self) -> Tensor:
        """The adjacency matrix, with the root last: [child, parent] is True."""
        edges = torch.zeros(len(self) + 1, len(self) + 1, dtype=torch.bool)
        edges[torch.arange(len(self)), self.parent] = True
        return edges

    def sum_down(self, x: Tensor) -> Tensor:
        """Each label's x, [B, N], plus its ancestors'."""
        x = x.clone()
        for level in self.levels[1:]:
            x[:, level] += x[:, self.parent[level]]
        return x

    def sum_up(self, x: Tensor, passed: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """Each label's x, [B, N], plus what its children pass up of their own such sums."""
        x = x.clone()
        for level in reversed(self.levels[1:]):
            x.index_add_(1, self.parent[level], passed(x[:, level]))
        return x

    def sum_children(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), len(self) + 1).index_add_(1, self.parent, x)[:, :-1]

    def tips(self, chosen: Tensor) -> Tensor:
        """The chosen labels with no chosen child: where the paths end."""
        return chosen & (self.sum_children(chosen.float()) == 0)

    def connected(self, chosen: Tensor) -> Tensor:
        """The chosen labels whose ancestors are all chosen too."""
        return self.sum_down((~chosen).float()) == 0

    def decode(self, scores: Tensor) -> Decoded:
        """Ours: the best answer that the tree allows. It scores the sum of its labels' s, and has odds e^sum."""
        return self.best_set(scores) if self.several or self.empty else self.best_path(scores)

    def best_path(self, scores: Tensor) -> Decoded:
        totals = self.sum_down(scores).masked_fill(~self.can_end, -torch.inf)
        end = torch.zeros_like(scores).scatter_(1, totals.argmax(dim=1, keepdim=True), 1)
        return Decoded(self.sum_up(end) > 0, self.sum_up(totals.softmax(dim=1)))

    def best_set(self, scores: Tensor) -> Decoded:
        gain = self.sum_up(scores, F.relu)  # of taking a label, with those of its subtrees that pay
        worth = gain > 0
        if not self.empty:  # take the best of the top level, even at a loss
            worth.scatter_(1, gain.masked_fill(self.level > 0, -torch.inf).argmax(dim=1, keepdim=True), True)
        given_parent = F.logsigmoid(self.sum_up(scores, F.softplus))  # the same sum, over all sets at once
        return Decoded(self.connected(worth), self.sum_down(given_parent).exp())

    def successors(self) -> Tensor:
        """[a, b] is True where b may follow a in a text's sorted labels. The root opens and closes them.

        A child may always follow. Where a path can end, so may the close or, with several paths, another branch.
        """
        allowed = self.top_down().T.clone()  # a child
        later = torch.zeros_like(allowed)  # a later sibling of the label, or of one of its ancestors
        if self.several:
            for label, parent in enumerate(self.parent.tolist()):
                later[label] = later[parent]
                later[label, label + 1 :] |= allowed[parent, label + 1 :]
        later[:, self.root] = True
        return allowed | later & F.pad(self.can_end, (0, 1), value=self.empty)[:, None]
