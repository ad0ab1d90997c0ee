"""Is every tensor on the right device? test_hardware.py runs this file in a process of its own."""

import re
import sys
from types import SimpleNamespace

import pytest
import second_device
import torch
from conftest import ROOT, metrics, random_batch, write_corpus
from test_hpt import TREE, hard_prompt, small_hpt, soft_prompt
from test_train import interrupt
from test_ump_mg import small

import data
import train
from predict import Classifier
from support.hardware import PRECISIONS, Hardware

DEVICE = second_device.NAME


@pytest.fixture(scope="module", autouse=True)
def device(encoder, sentence_encoder):
    """After the encoders have been written, which transformers does."""
    second_device.install()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("method", train.METHODS)
def test_train_resume_and_predict(method, precision, flags, tmp_path, monkeypatch):
    run = tmp_path / "run"
    corpus = write_corpus(tmp_path / "x.jsonl", 60, several=True)
    more = ["--data", corpus, "--epochs", 2, "--batch-size", 32]
    argv = flags(method, run, *more, "--device", DEVICE, "--precision", precision)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        interrupt(patch, in_epoch=2)
        train.main(argv)
    train.main([*argv, "--resume"])
    assert "test" in metrics(run)

    classifier = Classifier.load(run, DEVICE, precision)
    assert all(map(second_device.is_remote, classifier.calibrated.parameters()))
    (there,) = classifier.predict("we saw a rock", top_k=2)
    (here,) = Classifier.load(run, "cpu").predict("we saw a rock", top_k=2)
    assert sorted(there["scores"]) == pytest.approx(sorted(here["scores"]), abs=0.05)


def test_a_sentence_encoder(flags, sentence_encoder, tmp_path):
    more = ["--encoder", sentence_encoder, "--epochs", 1, "--batch-size", 128]
    train.main(flags("hpt", tmp_path, *more, "--device", DEVICE, "--precision", "bfloat16"))
    assert Classifier.load(tmp_path, DEVICE).predict("we saw a rock")[0]["paths"]


def waits_in_a_step(model, precision="float32"):
    settings = SimpleNamespace(lr=1e-3, new_lr_factor=1, accumulate=1)
    trainer = train.Trainer(model.train().to(DEVICE), None, settings, Hardware(DEVICE, precision))
    texts = SimpleNamespace(batch=lambda _: random_batch(TREE, (15, 29, 13)))
    trainer.step(texts, [0, 1, 2])  # the first makes the optimiser's state
    second_device.waits.clear()
    trainer.step(texts, [0, 1, 2])
    return list(second_device.waits)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("make", [small_hpt, lambda: small_hpt(head=False), small])
def test_a_step_never_waits_for_the_device(make, precision):
    assert waits_in_a_step(make(), precision) == []


def is_sound():
    try:
        with torch.no_grad():
            small(most_labels=0).to(DEVICE).predict(random_batch(TREE))
        models = [small_hpt(), small_hpt(head=False), small(), soft_prompt(), hard_prompt()]
        return not any(map(waits_in_a_step, models))
    except RuntimeError as error:
        assert "same device" in str(error)
        return False


def calls_of_beside():
    for path in [*sorted(ROOT.glob("*.py")), ROOT / "support" / "sentence_encoder.py"]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            if re.search(r"(?<!def )(?<!`)\bbeside\(", line):
                yield module, number


def test_all_is_sound_with_every_beside():
    assert is_sound() and list(calls_of_beside())


@pytest.mark.parametrize("module, line", list(calls_of_beside()))
def test_the_loss_of_any_beside_is_noticed(module, line, monkeypatch):
    def beside(x, other):
        return x if sys._getframe(1).f_lineno == line else data.beside(x, other)

    monkeypatch.setattr(f"{module}.beside", beside)
    assert not is_sound()
