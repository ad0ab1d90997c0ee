"""What a user is shown for each text: paths by name, and their scores."""

from typing import Any

import torch
from torch import Tensor

from data import Tokens
from support.calibrated import CalibratedModel
from taxonomy import Decoded, Taxonomy

Answer = dict[str, Any]  # "paths" and "scores"


def answers(
    model: CalibratedModel, tokens: Tokens, top_k: int | None = None, min_confidence: float = 0.0
) -> list[Answer]:
    """Each text's predicted paths, likeliest first, and after them any alternatives."""
    tree = model.tree
    results: list[Answer] = [{"paths": [], "scores": []} for _ in range(len(tokens))]

    def append(rows: list[int], ends: Tensor, probabilities: Tensor, orphans: Tensor) -> None:
        """Give each text the paths that end where `ends`, [B, N], is True."""
        likeliest_first = probabilities[ends].argsort(descending=True, stable=True)
        texts, labels = ends.nonzero()[likeliest_first].T
        columns = [texts, labels, probabilities[texts, labels], orphans[texts, labels]]
        lists = [column.tolist() for column in columns]
        for text, label, probability, is_orphan in zip(*lists, strict=True):
            path = tree.paths[label]
            result = results[rows[text]]
            result["paths"].append(list(path[-1:] if is_orphan else path))
            result["scores"].append(round(probability, 4))

    for rows, _, decoded in model.outputs(tokens):
        chosen, probabilities = decoded
        predicted = tree.tips(chosen & (probabilities >= min_confidence))
        # An unconstrained search may write a label without its ancestors. It is shown alone.
        orphans = chosen & ~tree.connected(chosen)
        if not top_k:
            append(rows, predicted, probabilities, orphans)
            continue

        predicted = best_of(predicted, probabilities, torch.full((len(rows), 1), top_k))
        append(rows, predicted, probabilities, orphans)
        room = top_k - predicted.sum(dim=1, keepdim=True)
        append(rows, *alternatives(tree, decoded, room, min_confidence), orphans)
    return results


def alternatives(
    tree: Taxonomy, decoded: Decoded, room: Tensor, min_confidence: float
) -> tuple[Tensor, Tensor]:
    """Where up to `room`, [B, 1], other paths end, and the probabilities to show for them."""
    chosen, probabilities = decoded
    others = tree.can_end & ~chosen

    if not tree.several:  # with one path a text, the others share what the best one leaves
        left = 1 - (probabilities * tree.tips(chosen)).amax(dim=1, keepdim=True)
        claimed = (probabilities * others).sum(dim=1, keepdim=True)
        share = (left / claimed.clamp(min=1e-9)).clamp(max=1)
        probabilities = torch.where(others, probabilities * share, probabilities)

    # A parent is always as likely as its child, so they are ranked by a path's ending just there.
    ends_here = (probabilities - tree.sum_children(probabilities)).clamp(min=0)
    candidates = others & (probabilities >= min_confidence)
    return best_of(candidates, ends_here, room), probabilities


def best_of(candidates: Tensor, merit: Tensor, room: Tensor) -> Tensor:
    """Of each text's candidates, [B, N], keep the `room`, [B, 1], of highest merit."""
    most = min(int(room.max()), candidates.shape[1])
    best = merit.masked_fill(~candidates, -torch.inf).topk(most).indices  # [B, most]
    has_room = torch.arange(most) < room
    return candidates & torch.zeros_like(candidates).scatter_(1, best, has_room)
