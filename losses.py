"""What the two papers' methods minimise: HPT's losses first, and then UMP-MG's.

B: texts   N: labels   G: groups of labels   V: vocabulary
"""

import torch
import torch.nn.functional as F
from torch import Tensor


# HPT Eq. 6   -Σ_i [y_i log σ(s_i) + (1 - y_i) log(1 - σ(s_i))], averaged over texts
def bce(scores: Tensor, targets: Tensor) -> Tensor:
    """One yes-or-no question a label. scores and the boolean targets are [B, N]."""
    total = F.binary_cross_entropy_with_logits(scores, targets.float(), reduction="sum")
    return total / len(scores)


# HPT Eq. 7    log(1 + Σ_{i ≠ t} e^(s_i - s_t))                       cross-entropy, for target t
#     Eq. 8    log(1 + Σ_{negative i} Σ_{positive j} e^(s_i - s_j))   for several targets
#     Eq. 9    adds Σ_i e^(s_i - 0) + Σ_j e^(0 - s_j) inside the log, for an anchor of score 0.
#              That factors into
#     Eq. 10   log(1 + Σ_{negative i} e^(s_i)) + log(1 + Σ_{positive j} e^(-s_j))
def zmlce(scores: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
    """Zero-bounded multi-label cross-entropy: Eq. 10, summed over groups, averaged over texts.

    scores and the boolean targets are [B, N]. groups is [G, N], True for a group's labels: in HPT,
    a level's. The loss is finite at scores of ±1,000, and for a group with no positive label.
    """

    def log_one_plus_sum_exp(s: Tensor, members: Tensor) -> Tensor:
        in_sum = members[:, None] & groups  # [B, G, N]
        s = torch.where(in_sum, s[:, None], -torch.inf)  # e^-∞ adds nothing
        s = F.pad(s, (1, 0))  # [B, G, 1 + N]: the anchor, whose e^0 is the 1
        return s.logsumexp(dim=-1)  # [B, G]

    negatives = log_one_plus_sum_exp(scores, ~targets)
    positives = log_one_plus_sum_exp(-scores, targets)
    return (negatives + positives).sum(dim=1).mean()


# BERT's masking: 15% of the words are chosen. Of those, 80% become [MASK], 10% become a random
# word, and 10% stay as they are.
CHOSEN = 0.15
BECOME_MASK = 0.8
BECOME_RANDOM = 0.1


def mask_words(
    ids: Tensor, maskable: Tensor, mask_id: int, vocabulary: int
) -> tuple[Tensor, Tensor]:
    """A copy of ids with some of the `maskable` ones hidden, and the rows that were chosen."""
    chosen = maskable & (torch.rand(len(ids)) < CHOSEN)
    fate = torch.rand(len(ids))
    random_words = torch.randint_like(ids, vocabulary)

    ids = torch.where(chosen & (fate < BECOME_MASK), mask_id, ids)
    ids = torch.where(chosen & (fate > 1 - BECOME_RANDOM), random_words, ids)
    return ids, chosen.nonzero()[:, 0]


# HPT Eq. 11's second term
def mlm_loss(word_scores: Tensor, words: Tensor) -> Tensor:
    """Mean cross-entropy of the masked words, from [masked, V] scores; 0 if none was masked."""
    log_probabilities = word_scores.log_softmax(dim=1)
    of_the_words = log_probabilities.gather(1, words[:, None])  # [masked, 1]
    return -of_the_words.float().sum() / max(len(words), 1)


# UMP-MG Eq. 9   P(Y | H) = Π_t P(y_t | H, h_t^SA)
def sequence_loss(scores: Tensor, labels: Tensor, texts: int, smoothing: float = 0.0) -> Tensor:
    """-log P(Y | H) a text, from the scores, [steps, N + 1], and labels of all texts' steps.

    Ours: `smoothing` spreads that share of each step's target evenly over all labels.
    """
    total = F.cross_entropy(scores, labels, reduction="sum", label_smoothing=smoothing)
    return total / texts
