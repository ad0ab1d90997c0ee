"""Models with random weights, and random texts with the lengths of real ones."""

from itertools import product
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from bert import BertConfig
from data import VOCABULARY, Example, SplitTokens, Tokens, learn_tokenizer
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
WORDS = ["".join(letters) for letters in product("ab", *[ascii_lowercase] * 3)]
LEAVES = [(str(leaf % 7), str(leaf)) for leaf in range(134)]  # a tree shaped like WOS's


class Run(NamedTuple):
    model: Any
    settings: Settings
    tokenizer: Tokenizer
    texts: list[str]
    tokens: Tokens
    training_tokens: Tokens  # the same, unless UMP-MG splits their words


def tokenizer_of(words: list[str]) -> Tokenizer:
    """A token a word."""
    ids = {word: i for i, word in enumerate([*SPECIALS, *words])}
    tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def examples_of(kind: str, count: int, words: list[str]) -> list[Example]:
    random = np.random.default_rng(0)
    mean, deviation = LENGTHS[kind]
    lengths = random.gamma((mean / deviation) ** 2, deviation**2 / mean, count).round().astype(int)

    examples = []
    for row, length in enumerate(lengths):
        drawn = random.integers(len(words), size=max(1, length - 2))
        text = " ".join(words[i] for i in drawn)
        examples.append(Example(text, (LEAVES[row % len(LEAVES)],)))
    return examples


def our_run(method: str, encoder: str, kind: str, count: int) -> Run:
    """The model that train.py would build at its defaults, and `count` texts of that kind."""
    if method == "hpt":
        bert = ENCODERS[encoder]
        words = WORDS[: bert.vocabulary - len(SPECIALS)]
        tokenizer = tokenizer_of(words)
    else:
        bert = None
        words = WORDS[: VOCABULARY - 500]  # so that BPE has room for each, and for its pieces
        tokenizer = learn_tokenizer(2 * words)
    examples = examples_of(kind, count, words)
    tree = Taxonomy(LEAVES)
    dataset = Dataset({"train": examples}, tree, "", False, torch.ones(len(tree)), most_labels=2)

    flags = parse(["--method", method, "--data", "wos" if kind == "long" else "clinc150"], METHODS)
    settings = resolve(flags, dataset, bert)
    model = build_model(settings, tree, tokenizer)
    tokens = dataset.tokenise(tokenizer, model, settings.max_length)["train"]
    training_tokens = SplitTokens(tokens, tokenizer) if settings.ump_mg.split_words else tokens
    texts = [example.text for example in examples]
    return Run(model, settings, tokenizer, texts, tokens, training_tokens)
