"""Fill in a blank with BERT: python -m labs.fill_mask "Paris is the capital of [MASK]." """

import argparse

import torch
from tokenizers import Tokenizer
from torch import Tensor

import attention
import pretrained
from data import Batch, Specials, word_ids
from support.cli import InputError, command

SHOWN = 5  # words


def only(words: list[str], scores: Tensor, tokenizer: Tokenizer) -> Tensor:
    """The scores, [blanks, V], with -inf for every other word."""
    is_wanted = torch.zeros(scores.shape[1], dtype=torch.bool)
    for word in words:
        ids = word_ids(tokenizer, word)
        if len(ids) > 1:
            pieces = " ".join(tokenizer.id_to_token(i) or "" for i in ids)
            raise InputError(f"a blank holds one token, and {word!r} is {len(ids)}: {pieces}")
        is_wanted[ids] = True
    return scores.masked_fill(~is_wanted, -torch.inf)


@command()
@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--among", nargs="+", metavar="WORD", help="choose among these alone")
    parser.add_argument("--encoder", default="tiny")
    args = parser.parse_args()

    attention.fused_attention = attention.attention  # your formula, and not PyTorch's kernel
    bert, tokenizer = pretrained.load(args.encoder)
    encoding = tokenizer.encode(args.text)
    batch = Batch.of([encoding.ids])
    blanks = (batch.ids == Specials.of(tokenizer).mask).nonzero()[:, 0]
    if not len(blanks) or not bert.config.mlm_head or len(batch.ids) > bert.config.positions:
        raise InputError("this needs a short text with [MASK], and an encoder with an MLM head")

    h = bert(bert.embed(batch.ids), batch.lengths, blanks)
    scores = bert.word_scores(bert.transform(h))  # [blanks, V]
    if args.among:
        scores = only(args.among, scores, tokenizer)

    print(*encoding.tokens)
    for probabilities in scores.softmax(dim=-1):
        best = [i for i in probabilities.topk(SHOWN).indices.tolist() if probabilities[i] > 0]
        print(", ".join(f"{tokenizer.id_to_token(i)} {probabilities[i]:.2f}" for i in best))


if __name__ == "__main__":
    main()
