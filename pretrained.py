"""A pretrained encoder's files, from a folder or the Hugging Face hub, and its tokenizer."""

import json
import pickle
import sys
from pathlib import Path

from tokenizers import BertWordPieceTokenizer, Tokenizer

from bert import Bert, Config, load_weights, read_weights
from console import InputError
from hub import SHORT_NAMES, find, find_if_any


def read_config(path: Path) -> Config:
    c = json.loads(path.read_bytes())
    supported: dict[str, list[object]] = {
        "model_type": ["bert", "roberta", "xlm-roberta"],
        "hidden_act": ["gelu"],
        "position_embedding_type": ["absolute"],
        "tie_word_embeddings": [True],
        "is_decoder": [False],
    }
    for key, values in supported.items():
        if c.get(key, values[0]) not in values:
            raise InputError(f"{path}: the encoder's {key} is {c[key]!r}. Only BERT, RoBERTa and XLM-R are read")
    skipped = c.get("pad_token_id", 1) + 1 if "roberta" in c.get("model_type", "") else 0
    return Config(
        vocabulary=c["vocab_size"],
        width=c["hidden_size"],
        layers=c["num_hidden_layers"],
        heads=c["num_attention_heads"],
        hidden=c["intermediate_size"],
        positions=c["max_position_embeddings"] - skipped,
        eps=c.get("layer_norm_eps", 1e-12),
        dropout=c.get("hidden_dropout_prob", 0.1),
    )


def read_tokenizer(name: str, path: Path) -> Tokenizer:
    if path.name == "tokenizer.json":
        tokenizer = Tokenizer.from_file(str(path))
    else:  # a bare vocabulary is cased if its settings say so or, without any, if it has capitals
        settings = None if name in SHORT_NAMES else find_if_any(name, "tokenizer_config.json")
        stated = json.loads(settings.read_bytes()) if settings else {}
        uncased = not any(
            word.isascii() and word.isalpha() and not word.islower() for word in path.read_text("utf-8").split()
        )
        wordpiece = BertWordPieceTokenizer(
            str(path), lowercase=stated.get("do_lower_case", uncased), strip_accents=stated.get("strip_accents")
        )
        tokenizer = Tokenizer.from_str(wordpiece.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load(name: str) -> tuple[Bert, Tokenizer]:
    """`name` is a short name, a name on the hub, or a folder."""
    try:
        config = read_config(path := find(name, "config.json"))
        tokenizer = read_tokenizer(name, path := find(name, "tokenizer.json", "vocab.txt"))
        weights = read_weights(path := find(name, "model.safetensors", "pytorch_model.bin"))
        config.mlm_head = any(key.startswith("cls.predictions.") for key in weights)
        bert = Bert(config)
        load_weights(bert, weights)
    except (InputError, NotImplementedError):  # the second: a lab's blank exercise
        raise
    except pickle.UnpicklingError:
        raise InputError(f"{path} is damaged, or holds code as well as tensors, so it is not loaded") from None
    except Exception as error:  # tokenizers raises a bare Exception
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(
            f"{path} is cut off, damaged or not this encoder's ({cause}). Delete it and fetch it again"
        ) from None
    return bert.eval(), tokenizer


if __name__ == "__main__":  # python pretrained.py tiny minilm: fill the cache, to work offline afterwards
    from console import command

    with command():
        for encoder in sys.argv[1:]:
            print(f"{encoder}: {load(encoder)[0].config}")
