"""What the flags leave open."""

from types import SimpleNamespace

import pytest
from conftest import parse

import experiments
from bench.made_up import ENCODERS
from support.settings import resolve


def settled(*argv, texts=1000):
    flags = parse(argv)
    dataset = SimpleNamespace(
        splits={"train": range(texts)}, given_taxonomy=False, most_labels=2, digest=""
    )
    return resolve(flags, dataset, ENCODERS.get(flags.encoder))


def test_wos_gets_the_papers_settings():
    s = settled("--data", "wos")
    assert (s.encoder, s.lr, s.new_lr_factor, s.batch_size) == ("base", 3e-5, 1, 16)
    assert (s.schedule, s.patience, s.max_length) == ("constant", 6, 512)
    s = settled("--data", "wos", "--method", "ump-mg")
    assert (s.ump_mg.width, s.ump_mg.heads, s.ump_mg.layers) == (256, 8, 6)
    assert (s.encoder, s.batch_size, s.lr) == (None, 64, 1e-3)


@pytest.mark.parametrize(
    "data, usual, with_mlm_head",
    [
        ("shop", "tiny", "tiny"),
        ("rcv1", "base", "base"),
        ("nyt", "base", "base"),
        ("clinc150", "minilm", "base"),
        ("products.csv", "minilm", "base"),
    ],
)
def test_the_default_encoder(data, usual, with_mlm_head):
    assert parse(["--data", data]).encoder == usual
    assert parse(["--data", data, "--method", "hard_prompt"]).encoder == with_mlm_head
    assert experiments.flags_of("flat", 0, ["--data", data]).encoder == with_mlm_head


def test_a_smaller_batch_does_not_cut_the_epochs():
    assert settled().epochs == settled("--batch-size", 4).epochs == 25
    assert settled(texts=4800).epochs == 8
    assert settled("--batch-size", 64, texts=4800).epochs == 16


def test_the_sentence_vector_has_a_recipe_of_its_own():
    def recipe(*more):
        s = settled("--encoder", "minilm", *more)
        return s.lr, s.new_lr_factor, s.epochs

    assert recipe() == recipe("--method", "soft_prompt") == (2e-4, 10, 10)
    assert recipe("--slot-only") == recipe("--method", "flat") == (1e-4, 20, 20)
