import random
import re

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from data import Batch, SplitTokens, Tokens, learn_tokenizer, word_ids

TOKENIZER = learn_tokenizer(["a elephant"] * 2)


def test_long_texts_are_cut_counted_and_keep_their_sep():
    texts = ["elephant " * words for words in (2, 49, 50, 400)] * 300
    tokens = Tokens(TOKENIZER, texts, 50)
    assert [len(text) for text in tokens.texts] == [3, 50, 50, 50] * 300
    assert {text[-1] for text in tokens.texts} == {1} and tokens.cut == 600


def test_batches_for_prediction_hold_each_row_once_longest_first():
    tokens = Tokens(TOKENIZER, ["a " * words for words in (1, 30, 1, 4, 1, 4, 1, 4, 1)], 99)
    assert list(tokens.by_length(10, 3)) == [[1], [3, 5], [7, 0], [2, 4, 6], [8]]


def test_a_name_is_spelled_as_inside_a_sentence():
    tokenizer = Tokenizer(models.WordLevel({"cat": 0, "Ġcat": 1}))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)  # as in RoBERTa
    assert word_ids(tokenizer, "cat") == [1]


def test_three_merges_in_ten_are_undone():
    split = SplitTokens(Tokens(TOKENIZER, ["a"] * 5000, 9), TOKENIZER)
    is_split = split.batch(range(5000)).lengths == 3
    assert is_split.float().mean().item() == pytest.approx(0.3, abs=0.02)


def test_bpe_is_the_same_on_every_run_and_reads_chinese():
    texts = ["my parcel is late", "late parcels, later refunds", "我的包裹迟到了"] * 3
    assert len({learn_tokenizer(texts).to_str() for _ in range(4)}) == 1
    ids = Batch.of([learn_tokenizer(texts).encode("包裹到了").ids]).ids
    assert 0 not in ids and len(ids.unique()) == 5


def test_split_words_spell_the_same_text_follow_the_seed_and_keep_to_the_limit():
    texts = ["my parcel is late", "late parcels, later refunds"] * 3
    tokenizer = learn_tokenizer(texts)

    def spelled(seed, chance=0.3, limit=99):
        torch.manual_seed(seed)
        split = SplitTokens(Tokens(tokenizer, texts, limit, [[0]] * 6), tokenizer, chance)
        return tuple(map(tokenizer.id_to_token, split.batch([0]).ids))

    ways = {spelled(seed) for seed in range(9)}
    assert (
        len(ways) > 3
        and set(map("".join, ways)) == {"▁my▁parcel▁is▁late[SEP]"}
        and spelled(1) in ways
    )
    assert spelled(0, chance=1, limit=6) == (*"▁my▁p", "[SEP]")


def test_no_piece_is_a_long_number_or_a_long_word():
    texts = ["card 4111111111111111 of Wolfeschlegelstein, id AB90210-77, a crocodile"] * 9
    pieces = learn_tokenizer(texts).get_vocab()
    assert "▁card" in pieces and max(map(len, pieces)) == 10
    assert not any(re.search(r"\d{3}", piece) for piece in pieces)


def test_an_unbroken_string_is_learned_from_and_read_in_short_parts():
    blob = "".join(random.Random(0).choices("abcdefgh", k=10_000)) + "z" * 500_000
    tokenizer = learn_tokenizer([blob])
    assert "z" not in tokenizer.get_vocab()
    parts = tokenizer.pre_tokenizer.pre_tokenize_str(blob)
    assert max(len(part) for part, _ in parts) == 101
