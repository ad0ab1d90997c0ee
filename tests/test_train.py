import errno
import json
import subprocess
import sys
import time
from argparse import Namespace

import pytest
import torch
from conftest import PATHS, ROOT, WORDS, failure, write_corpus, write_encoder

import checkpoint
import loop
import train
from bert import Config
from options import fill_defaults, parse
from predict import Classifier


def metrics(folder):
    return checkpoint.read(folder / "metrics.json")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt(monkeypatch, in_epoch, error=KeyboardInterrupt):
    epoch = loop.Trainer.epoch

    def failing(self, tokens, number):
        if number == in_epoch:
            raise error
        return epoch(self, tokens, number)

    monkeypatch.setattr(loop.Trainer, "epoch", failing)


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_a_finished_run(method, runs):
    assert sorted(contents(runs[method])) == sorted(set(checkpoint.FILES) - {"resume.pt"})
    assert metrics(runs[method])["test"]["micro_f1"] > 90
    assert ("test_threshold" in metrics(runs[method])) == (method == "hpt")
    assert len(checkpoint.read(runs[method] / "history.jsonl")) == (24 if method == "hpt" else 12)


@pytest.mark.parametrize(
    "method, more",
    [
        ("flat", []),
        ("soft_prompt", []),
        ("hard-prompt", []),
        ("hpt", ["--accumulate", 2, "--connections", "random", "--no-mlm"]),
    ]
    + [("ump_mg", ["--graph", graph]) for graph in ("none", "undirected", "bottom_up", "both")]
    + [("ump_mg", ["--encoder", "ENCODER", "--new-lr-factor", 1])],
)
def test_each_method_and_variant_learns(method, more, flags, encoder, tmp_path):
    train.main(flags(method, tmp_path, *(encoder if word == "ENCODER" else word for word in more)))
    assert metrics(tmp_path)["test"]["micro_f1"] > 70
    assert Classifier.load(tmp_path).predict("we saw a rock")[0]["paths"] == [["stone"]]


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_several_paths_and_no_mlm_head(method, flags, tmp_path, capsys):
    more = ["--encoder", write_encoder(tmp_path / "e", head=False), "--lr", 2e-3] if method == "hpt" else []
    train.main(flags(method, tmp_path / "run", "--data", write_corpus(tmp_path / "x.jsonl", 600, several=True), *more))
    paths = Classifier.load(tmp_path / "run").predict(f"we saw {WORDS[2]} {WORDS[5]} here")[0]["paths"]
    assert sorted(map(tuple, paths)) == [PATHS[2], PATHS[5]]
    assert ("no MLM head" in capsys.readouterr().err) == (method == "hpt")


def test_default_folders_are_fresh_and_the_data_is_described(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "few").mkdir()
    for name in ("train", "val", "test"):
        write_corpus(tmp_path / "few" / f"{name}.jsonl", 30)
    for _ in range(2):
        train.main(
            [
                "--data",
                "few",
                "--encoder",
                str(encoder),
                "--epochs",
                "1",
                "--max-length",
                "12",
                "--train-fraction",
                "0.5",
            ]
        )
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["hpt-few-1", "hpt-few-2"]
    said = capsys.readouterr().err
    for part in (
        "15 train, 30 dev, 30 test",
        "3 / 3 / 4 by level",
        "one path",
        "100.0% of training",
        "fewer than 5",
        "Overlap: test",
    ):
        assert part in said


def test_base_gets_the_papers_settings():
    options = parse(["--data", "wos"])
    fill_defaults(options, Config(30522, 768, 12, 12, 3072, 512), 100)
    chosen = [
        getattr(options, name)
        for name in ("encoder", "lr", "new_lr_factor", "batch_size", "schedule", "patience", "max_length")
    ]
    assert chosen == ["base", 3e-5, 1, 16, "constant", 6, 512]
    options = parse(["--data", "wos", "--method", "ump-mg"])
    fill_defaults(options, None, 100)
    assert (options.width, options.heads, options.layers, options.batch_size, options.lr) == (256, 8, 6, 64, 1e-3)


@pytest.mark.parametrize(
    "scores, falling, stops",
    [
        ([50] + [49] * 5, True, False),
        ([50] + [49] * 6, True, True),
        ([0] * 20, True, False),
        ([0.3] + [0] * 20, True, False),
        ([0] * 20, False, True),
    ],
)
def test_early_stopping(scores, falling, stops):
    history = [
        {
            "epoch": i,
            "loss": 1 / i if falling else 1,
            "dev": {"micro_f1": 5, "macro_f1": 5},
            "dev_threshold": {"macro_f1": score},
        }
        for i, score in enumerate(scores, 1)
    ]
    assert loop.out_of_patience(history, Namespace(patience=6, schedule="constant")) == stops


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_resuming_after_kill_9_gives_the_unbroken_run(method, flags, runs, tmp_path):
    process = subprocess.Popen([sys.executable, ROOT / "train.py", *flags(method, tmp_path)])
    while not (tmp_path / "history.jsonl").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (tmp_path / "metrics.json").exists()
    assert Classifier.load(tmp_path).predict(["bark"])[0]["paths"]
    train.main(flags(method, tmp_path, "--resume"))
    assert metrics(tmp_path)["test"] == metrics(runs[method])["test"]
    torch.testing.assert_close(*(checkpoint.read(f / "model.pt") for f in (tmp_path, runs[method])), rtol=0, atol=0)
    assert sorted(contents(tmp_path)) == sorted(contents(runs[method]))


def test_nothing_is_overwritten(flags, runs, tmp_path):
    before, folder = contents(runs["hpt"]), runs["hpt"]
    assert "holds a run" in failure(train.main, flags("hpt", folder))
    assert "--lr was 0.005" in failure(train.main, flags("hpt", folder, "--resume", "--lr", 0.1))
    assert "data was different" in failure(
        train.main, flags("hpt", folder, "--resume", "--data", write_corpus(tmp_path / "x.jsonl", 239))
    )
    train.main(flags("hpt", folder, "--resume"))
    assert contents(folder) == before
    for out in (tmp_path, tmp_path / "x.jsonl"):
        assert "holds no run" in failure(train.main, flags("hpt", out, "--resume"))


@pytest.mark.parametrize("in_epoch", [1, 3])
def test_ctrl_c(in_epoch, flags, tmp_path, monkeypatch):
    interrupt(monkeypatch, in_epoch)
    with pytest.raises(SystemExit, match="130"):
        train.main(flags("hpt", tmp_path / "run"))
    assert (tmp_path / "run").exists() == (tmp_path / "run" / "model.pt").exists() == (in_epoch > 1)


def test_a_full_disk_keeps_the_best_model(flags, runs, tmp_path, monkeypatch):
    save, calls = torch.save, []

    def filling(content, file):
        calls.append(file.write(b"half") if len(calls) == 4 else save(content, file))
        if len(calls) == 5:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", filling)
    assert "disk full" in failure(train.main, flags("ump_mg", tmp_path))
    assert Classifier.load(tmp_path).predict(["bark"])[0]["paths"] and not list(tmp_path.glob(".*"))
    train.main(flags("ump_mg", tmp_path, "--resume"))
    assert metrics(tmp_path)["test"] == metrics(runs["ump_mg"])["test"]


def test_a_loss_that_is_not_finite_stops_the_run(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "learning_rate", lambda _, progress: 1e38 if progress > 0.2 else 1)
    assert "not finite" in failure(train.main, flags("hpt", tmp_path))
    assert all(tensor.isfinite().all() for tensor in checkpoint.read(tmp_path / "model.pt").values())


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_diverging_in_an_epochs_last_step(method, flags, tmp_path):
    assert "not finite" in failure(train.main, flags(method, tmp_path, "--batch-size", 999, "--lr", 1e30))


def test_out_of_memory_names_accumulate(flags, tmp_path, monkeypatch):
    interrupt(monkeypatch, 1, torch.OutOfMemoryError)
    assert "--accumulate" in failure(train.main, flags("hpt", tmp_path))


@pytest.mark.parametrize(
    "more, message",
    [
        (["--max-length", 999], "limit of 128"),
        (["--max-length", 8], "no room"),
        (["--device", "abacus"], "abacus"),
        (["--data", "nowhere.csv"], "nowhere.csv"),
        (["--graph-heads", 5], "divide"),
        (["--method", "ump_mg", "--split-words"], "own encoder"),
    ],
)
def test_a_start_that_fails_leaves_no_folder(more, message, flags, tmp_path):
    assert message in failure(train.main, flags("hpt", tmp_path / "run", *more))
    assert not (tmp_path / "run").exists()


def test_a_slow_run_says_so_once(runs, capsys):
    classifier = Classifier.load(runs["hpt"], "cpu")
    trainer = loop.Trainer(classifier.labeller, classifier.options)
    for seconds in (1, 3600, 3600):
        trainer.say_if_slow(seconds, 10 * seconds)
    assert capsys.readouterr().err.count("--encoder minilm") == 1


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_a_run_folder_of_format_1_still_opens(method):
    folder = ROOT / "tests" / "format_1" / method
    for wanted in json.loads((folder / "expected.json").read_text()):
        (got,) = Classifier.load(folder, "cpu").predict(wanted["text"])
        assert got["paths"] == wanted["paths"] and got["scores"] == pytest.approx(wanted["scores"], abs=1e-3)
