"""Load a pretrained encoder and its tokenizer.

python pretrained.py tiny minilm   fills the cache, so that you can work offline afterwards.
"""

import argparse
import json
import pickle
from dataclasses import replace
from pathlib import Path

from tokenizers import BertWordPieceTokenizer, Tokenizer

from bert import Bert, BertConfig, load_weights, read_weights
from support.cli import InputError, command, in_one_line
from support.hub import SHORT_NAMES, find, find_if_any

# The keys of config.json that would ask for another model than bert.py's. The first value is what
# a file without the key means.
SUPPORTED: dict[str, list[object]] = {
    "model_type": ["bert", "roberta", "xlm-roberta"],
    "hidden_act": ["gelu"],
    "position_embedding_type": ["absolute"],
    "tie_word_embeddings": [True],
    "is_decoder": [False],
}


def read_config(path: Path) -> BertConfig:
    published = json.loads(path.read_bytes())
    for key, values in SUPPORTED.items():
        if published.get(key, values[0]) not in values:
            raise InputError(
                f"{path}: the encoder's {key} is {published[key]!r}. "
                "Only plain BERT, RoBERTa and XLM-RoBERTa can be loaded"
            )

    positions = published["max_position_embeddings"]
    if "roberta" in published.get("model_type", "bert"):  # it counts from after its padding's id
        positions -= published.get("pad_token_id", 1) + 1
    return BertConfig(
        vocabulary=published["vocab_size"],
        width=published["hidden_size"],
        layers=published["num_hidden_layers"],
        heads=published["num_attention_heads"],
        hidden=published["intermediate_size"],
        positions=positions,
        eps=published.get("layer_norm_eps", BertConfig.eps),
        dropout=published.get("hidden_dropout_prob", BertConfig.dropout),
    )


def read_tokenizer(name: str, path: Path) -> Tokenizer:
    if path.name == "vocab.txt":
        tokenizer = from_vocabulary(name, path)
    else:
        tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def from_vocabulary(name: str, path: Path) -> Tokenizer:
    """A bare vocabulary is cased if its settings say so or, without any, if it has capitals."""
    settings = {}
    if name not in SHORT_NAMES:  # ours are known to need none, and must load offline
        settings_file = find_if_any(name, "tokenizer_config.json")
        if settings_file:
            settings = json.loads(settings_file.read_bytes())

    words = path.read_text("utf-8").split()
    plain_words = [word for word in words if word.isascii() and word.isalpha()]
    wordpiece = BertWordPieceTokenizer(
        str(path),
        lowercase=settings.get("do_lower_case", all(word.islower() for word in plain_words)),
        strip_accents=settings.get("strip_accents"),
    )
    return Tokenizer.from_str(wordpiece.to_str())


def load(name: str) -> tuple[Bert, Tokenizer]:
    """`name` is base, minilm or tiny, a name on the Hugging Face hub, or a folder."""
    path = find(name, "config.json")  # throughout, the file to blame
    try:
        config = read_config(path)

        path = find(name, "tokenizer.json", "vocab.txt")
        tokenizer = read_tokenizer(name, path)

        path = find(name, "model.safetensors", "pytorch_model.bin")
        weights = read_weights(path)
        mlm_head = any(key.startswith("cls.predictions.") for key in weights)
        bert = Bert(replace(config, mlm_head=mlm_head))
        load_weights(bert, weights)
    except (InputError, MemoryError, NotImplementedError):  # the last: a lab's blank exercise
        raise
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged, or holds code as well as tensors, so it is not loaded"
        ) from None
    except Exception as error:  # tokenizers raises a bare Exception
        raise InputError(
            f"{path} is cut off, damaged or not this encoder's ({in_one_line(error)}). "
            "Delete it and fetch it again"
        ) from None
    return bert.eval(), tokenizer


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="+", help="base, minilm, tiny, or names on the hub")
    for name in parser.parse_args(argv).encoders:
        bert, _ = load(name)
        print(f"{name}: {bert.config}")


if __name__ == "__main__":
    main()
