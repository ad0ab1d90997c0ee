"""With a sentence encoder, training starts from the untrained classifier, which then competes."""

import pytest
import torch
import torch.nn.functional as F
from conftest import failure, metrics, random_batch, write_corpus
from test_hpt import TOKENIZER, TREE, new_hpt, small_hpt
from test_train import interrupt

import report
import train
from data import Tokens
from predict import Classifier
from support import speedups
from support.calibrated import CalibratedModel
from support.hardware import Hardware
from support.run_folder import RunFolder, read
from support.sentence_encoder import SentenceBert, before_epoch, some_of_each_label


def mean_state(bert, text):
    """The plain way: the text alone, through the layers, and no prompt."""
    ids = torch.tensor(TOKENIZER.encode(text).ids)
    plain = super(type(bert), bert).forward(bert.embed(ids), torch.tensor([len(ids)]))
    return F.normalize(plain.mean(dim=0), dim=0)


def started(texts, paths, epochs):
    model = small_hpt(head=False)
    model.bert.gate.data.zero_()
    tokens = Tokens(TOKENIZER, texts, 64, [TREE.labels([path]) for path in paths])
    for epoch in epochs:
        before_epoch(epoch, CalibratedModel(model, TREE, Hardware("cpu")), TOKENIZER, tokens)
    return model


@pytest.mark.parametrize("epochs", [[0], [0, 1], [0, 1, 2]])
def test_epoch_0_goes_by_names_and_texts_and_training_starts_from_the_names(epochs):
    texts = ["The text", "is about", "oak"]
    model = started(texts, [("animal", "dog"), ("animal", "dog"), ("stone",)], epochs)
    scores = model.predict(Tokens(TOKENIZER, ["about kitten", "The"], 64).batch([0, 1]))[0]

    def cosine(name, own_texts):
        word = 1.5 * mean_state(model.bert, name)
        for text in own_texts if epochs == [0] else []:
            word += mean_state(model.bert, text) / len(own_texts) ** 0.5
        return torch.cosine_similarity(word, mean_state(model.bert, "about kitten"), dim=0)

    wanted = {
        ("animal", "dog"): 20 * cosine("dog", texts[:2]) - 9,
        ("stone",): 20 * cosine("stone", texts[2:]) - 9,
        ("plant", "tree", "oak"): 20 * cosine("oak", []) - 9,
        ("animal",): 5 * cosine("animal", texts[:2]) - 2.25,
    }
    for path, score in wanted.items():
        assert scores[TREE.index[path]].item() == pytest.approx(score.item(), abs=1e-4)


def test_a_label_starts_from_a_few_of_its_texts_wherever_they_stand():
    tokens = Tokens(TOKENIZER, ["The"] * 101, 64, [[0]] * 100 + [[0, 1]])
    rows = some_of_each_label(tokens, 2)
    assert 100 in rows and len(rows) in (8, 9) and sorted(rows)[7] > 20


def test_the_prompt_matters_only_through_the_gate_which_starts_shut():
    assert new_hpt(head=False).bert.gate == 0
    model, batch = small_hpt(head=False), random_batch(TREE)
    for gate, matters in [(0.0, False), (1.0, True)]:
        model.bert.gate.data.fill_(gate)
        before = model.predict(batch)
        model.templates.data.normal_(std=10)
        assert torch.allclose(model.predict(batch), before, atol=1e-5) != matters


@pytest.mark.parametrize("lengths", [(5, 9, 3), (110, 7, 40)])
def test_the_quick_modules_hide_the_prompt_too(lengths):
    model, batch = small_hpt(head=False), random_batch(TREE, lengths)
    plain = model.predict(batch)
    speedups.use_quick_modules(model)
    torch.testing.assert_close(model.predict(batch), plain)


@pytest.fixture(scope="module")
def sentence_flags(flags, sentence_encoder):
    return lambda method, out, *more: flags(method, out, "--encoder", sentence_encoder, *more)


@pytest.mark.parametrize("method", ["hpt", "soft_prompt"])
def test_training_that_does_harm_loses_to_epoch_0(method, sentence_flags, tmp_path):
    train.main(sentence_flags(method, tmp_path, "--epochs", 2, "--lr", 1))
    untrained, *trained = RunFolder(tmp_path).history()
    assert [line["epoch"] for line in trained] == [1, 2] and untrained["loss"] is None
    assert untrained["dev"]["micro_f1"] > 10 + max(line["dev"]["micro_f1"] for line in trained)

    assert metrics(tmp_path)["best_epoch"] == 0
    assert metrics(tmp_path)["dev"]["micro_f1"] == untrained["dev"]["micro_f1"]
    assert Classifier.load(tmp_path).predict("a rock")[0]["paths"]
    report.main([str(tmp_path)])


def test_at_a_constant_rate_too_epoch_0_is_judged_by_its_answers():
    def line(epoch, whole_paths, over_0):
        dev = {"micro_f1": whole_paths, "macro_f1": whole_paths}
        return {"epoch": epoch, "dev": dev, "dev_threshold": {"macro_f1": over_0}}

    history = [line(0, 80, 5), line(1, 70, 30), line(2, 60, 40)]
    assert train.best_epoch(history, "constant") == 0
    assert train.best_epoch(history[1:], "constant") == 2


@pytest.mark.parametrize("more", [[], ["--slot-only"], ["--patience", 1]])
def test_a_run_stopped_after_epoch_0_ends_as_an_unbroken_one(
    more, sentence_flags, tmp_path, monkeypatch
):
    corpus = write_corpus(tmp_path / "x.jsonl", 60)
    more = ["--data", corpus, "--epochs", 2, *more]
    train.main(sentence_flags("hpt", tmp_path / "whole", *more))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        interrupt(patch, in_epoch=1)
        train.main(sentence_flags("hpt", tmp_path / "broken", *more))
    train.main(sentence_flags("hpt", tmp_path / "broken", *more, "--resume"))

    whole, broken = (read(tmp_path / name / "model.pt") for name in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)
    assert ("model.bert.gate" in whole) == ("--slot-only" not in more)


def test_the_gate_learns_at_the_rate_of_new_parameters():
    plain = new_hpt().bert  # `Trainer` takes as new whatever this one lacks
    wrapped = SentenceBert(plain, prompt_length=7)
    assert set(wrapped.parameters()) - set(plain.parameters()) == {wrapped.gate}


def test_slot_only_needs_a_sentence_encoder(flags, tmp_path):
    assert "without an MLM head" in failure(train.main, flags("hpt", tmp_path, "--slot-only"))
