"""Telling the user of texts that are in a script that the encoder does not know."""

import numpy as np
from tokenizers import Tokenizer

from data import Tokens
from support.cli import note

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Unreadable:
    """Counts the texts of which half the tokens, or more, are unknown. `with` tells the total."""

    def __init__(self, tokenizer: Tokenizer, encoder: str | None):
        ids = map(tokenizer.token_to_id, ["[UNK]", "<unk>"])  # BERT's name, or RoBERTa's
        self.unknown_id = next((i for i in ids if i is not None), -1)
        self.specials_a_text = len(tokenizer.encode(""))
        self.remedy = "--method ump_mg" if encoder == MULTILINGUAL else f"--encoder {MULTILINGUAL}"
        self.texts = 0
        self.unreadable = 0
        self.told = 0

    def __enter__(self) -> "Unreadable":
        return self

    def __exit__(self, *_: object) -> None:
        self.tell()

    def count(self, *parts: Tokens) -> None:
        texts = [text for tokens in parts for text in tokens.texts]
        if not texts:
            return
        lengths = np.array([len(text) for text in texts])
        is_unknown = np.concatenate(texts) == self.unknown_id
        unknown = np.add.reduceat(is_unknown, lengths.cumsum() - lengths, dtype=np.int32)
        self.unreadable += int((2 * unknown >= lengths - self.specials_a_text).sum())
        self.texts += len(texts)
        if not self.told:  # the first at once, since a pipe may never end
            self.tell()

    def tell(self) -> None:
        if self.unreadable > self.told:
            note(
                f"The encoder cannot read {self.unreadable:,} of {self.texts:,} texts: it does not "
                f"know their characters. For other languages, train with {self.remedy}"
            )
        self.told = self.unreadable
