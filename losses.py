"""What the methods minimise. Each loss is a mean over the batch.

B: texts   N: labels   G: groups of labels   V: vocabulary
"""

import torch
import torch.nn.functional as F
from torch import Tensor


# HPT Eq. 6   -Σ_i y_i log σ(s_i) + (1 - y_i) log(1 - σ(s_i))
def bce(scores: Tensor, targets: Tensor) -> Tensor:
    """One yes-or-no question a label. scores and the boolean targets are [B, N]."""
    return F.binary_cross_entropy_with_logits(scores, targets.float(), reduction="sum") / len(scores)


# HPT Eq. 7    log(1 + Σ_{i ≠ t} e^(s_i - s_t))                    cross-entropy, for one target t
#     Eq. 8    log(1 + Σ_{negative i} Σ_{positive j} e^(s_i - s_j))   for several targets
#     Eq. 9    adds an anchor label of score 0 to both sums, which then factor into
#     Eq. 10   log(1 + Σ_{negative i} e^(s_i)) + log(1 + Σ_{positive j} e^(-s_j))
def zmlce(scores: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
    """Zero-bounded multi-label cross-entropy: Eq. 10 in each group, summed over groups, averaged over texts.

    scores and the boolean targets are [B, N]. groups is [G, N], True for a group's labels: in HPT,
    a level's. The loss is finite at scores of ±1,000, and for a group with no positive label.
    """

    def log_one_plus_sum_exp(s: Tensor, members: Tensor) -> Tensor:
        s = torch.where(members[:, None] & groups, s[:, None], -torch.inf)  # [B, G, N]
        return F.pad(s, (1, 0)).logsumexp(dim=-1)  # the anchor: e^0 is the 1

    return (log_one_plus_sum_exp(scores, ~targets) + log_one_plus_sum_exp(-scores, targets)).sum(dim=1).mean()


def mask_words(ids: Tensor, maskable: Tensor, mask_id: int, vocabulary: int) -> tuple[Tensor, Tensor]:
    """BERT's masking: choose 15% of the maskable tokens; 80% of them become [MASK], 10% a random word.

    Returns the changed copy of ids, and the rows that were chosen.
    """
    chosen = maskable & (torch.rand(len(ids)) < 0.15)
    fate = torch.rand(len(ids))
    ids = torch.where(chosen & (fate < 0.8), mask_id, ids)
    ids = torch.where(chosen & (fate > 0.9), torch.randint_like(ids, vocabulary), ids)
    return ids, chosen.nonzero()[:, 0]


def mlm_loss(word_scores: Tensor, words: Tensor) -> Tensor:
    """Mean cross-entropy of the masked words, from [masked, V] scores; 0 if none was masked."""
    return -word_scores.log_softmax(dim=1).gather(1, words[:, None]).float().sum() / max(len(words), 1)


# UMP-MG Eq. 9   P(Y | H) = Π_t P(y_t | H, h_t^SA)
def sequence_loss(scores: Tensor, labels: Tensor, texts: int, smoothing: float = 0.0) -> Tensor:
    """-log P(Y | H) a text, from the scores, [steps, N + 1], and the labels of all texts' steps."""
    return F.cross_entropy(scores, labels, reduction="sum", label_smoothing=smoothing) / texts
