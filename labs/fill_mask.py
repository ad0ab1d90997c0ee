"""Fill in a blank with BERT: python -m labs.fill_mask "Paris is the capital of [MASK]." """

import argparse

import torch

import attention
import pretrained
from data import Batch, Specials
from support.cli import InputError, command


@command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--encoder", default="tiny")
    args = parser.parse_args()
    attention.fused_attention = attention.attention  # your formula, and not PyTorch's kernel
    model, tokenizer = pretrained.load(args.encoder)
    encoding = tokenizer.encode(args.text)
    batch = Batch.of([encoding.ids])
    rows = (batch.ids == Specials.of(tokenizer).mask).nonzero()[:, 0]
    if not len(rows) or not model.config.mlm_head or len(batch.ids) > model.config.positions:
        raise InputError(
            "this needs a short text with [MASK] in it, and an encoder with an MLM head"
        )
    with torch.no_grad():
        h = model.transform(model(model.embed(batch.ids), batch.lengths, rows))
        best = model.word_scores(h).softmax(dim=-1).topk(5)
    print(*encoding.tokens)
    for probabilities, words in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(
            ", ".join(
                f"{tokenizer.id_to_token(word)} {p:.2f}"
                for word, p in zip(words, probabilities, strict=True)
            )
        )


if __name__ == "__main__":
    main()
