"""Models with random weights, and random texts with the lengths of real ones."""

from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from bert import BertConfig
from data import VOCABULARY, Example, Tokens
from support.dataset import Dataset
from support.flags import parse
from support.settings import Settings, resolve
from taxonomy import Taxonomy
from train import METHODS, build_model

ENCODERS = {
    "base": BertConfig(30522, 768, 12, 12, 3072, 512),
    "minilm": BertConfig(30522, 384, 6, 12, 1536, 512, mlm_head=False),
    "tiny": BertConfig(30522, 128, 2, 2, 512, 512),
}
LENGTHS = {"long": (282, 100), "short": (11, 4)}  # mean and deviation in tokens: WOS's, CLINC150's
SPECIALS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LEAVES = [(str(leaf % 7), str(leaf)) for leaf in range(134)]  # a tree shaped like WOS's


def tokenizer_of(size: int) -> Tokenizer:
    """Its words are the numbers of their ids."""
    words = [*SPECIALS, *map(str, range(len(SPECIALS), size))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def examples_of(kind: str, count: int, vocabulary: int) -> list[Example]:
    random = np.random.default_rng(0)
    mean, deviation = LENGTHS[kind]
    lengths = random.gamma((mean / deviation) ** 2, deviation**2 / mean, count).round().astype(int)

    examples = []
    for row, length in enumerate(lengths):
        words = random.integers(len(SPECIALS), vocabulary, max(1, length - 2))
        examples.append(Example(" ".join(map(str, words)), (LEAVES[row % len(LEAVES)],)))
    return examples


def our_model(method: str, encoder: str, kind: str, count: int) -> tuple[Any, Settings, Tokens]:
    """The model that train.py would build, and `count` texts of that kind for it."""
    bert = ENCODERS[encoder] if method == "hpt" else None
    tokenizer = tokenizer_of(bert.vocabulary if bert else VOCABULARY)
    examples = examples_of(kind, count, tokenizer.get_vocab_size())
    tree = Taxonomy(LEAVES)
    dataset = Dataset({"train": examples}, tree, "", False, torch.ones(len(tree)), most_labels=2)

    argv = ["--method", method, "--data", "wos" if kind == "long" else "clinc150"]
    if method == "ump_mg":
        argv += ["--beam", "1", "--no-neighbours"]  # as in the rival
    settings = resolve(parse(argv, METHODS), dataset, bert)
    model = build_model(settings, tree, tokenizer)
    return model, settings, dataset.tokenise(tokenizer, model, settings.max_length)["train"]
