import errno
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from conftest import PATHS, ROOT, WORDS, failure, metrics, write_corpus, write_encoder

import train
from predict import Classifier
from support import progress, run_folder
from support.hardware import Hardware
from ump_mg import StructureExtractor


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt(monkeypatch, in_epoch, error=KeyboardInterrupt):
    epoch = train.Trainer.epoch

    def failing(self, tokens, number):
        if number == in_epoch:
            raise error
        return epoch(self, tokens, number)

    monkeypatch.setattr(train.Trainer, "epoch", failing)


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_a_finished_run(method, runs):
    assert sorted(contents(runs[method])) == sorted(set(run_folder.FILES) - {"resume.pt"})
    assert metrics(runs[method])["test"]["micro_f1"] > 90
    assert ("test_threshold" in metrics(runs[method])) == (method == "hpt")
    assert len(run_folder.read(runs[method] / "history.jsonl")) == (24 if method == "hpt" else 12)


@pytest.mark.parametrize(
    "method, more",
    [
        ("flat", []),
        ("soft_prompt", []),
        ("hard-prompt", []),
        ("hpt", ["--accumulate", 2, "--connections", "random", "--no-mlm"]),
    ]
    + [
        ("ump_mg", ["--graph", graph])
        for graph in ("none", "undirected", "bottom_up", "both", "no_edges")
    ]
    + [("ump_mg", ["--encoder", "ENCODER", "--new-lr-factor", 1])],
)
def test_each_method_and_variant_learns(method, more, flags, encoder, tmp_path):
    train.main(flags(method, tmp_path, *(encoder if word == "ENCODER" else word for word in more)))
    assert metrics(tmp_path)["test"]["micro_f1"] > 70
    assert Classifier.load(tmp_path).predict("we saw a rock")[0]["paths"] == [["stone"]]


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_several_paths_and_no_mlm_head(method, flags, tmp_path, capsys):
    more = (
        ["--encoder", write_encoder(tmp_path / "e", head=False), "--lr", 2e-3]
        if method == "hpt"
        else []
    )
    train.main(
        flags(
            method,
            tmp_path / "run",
            "--data",
            write_corpus(tmp_path / "x.jsonl", 600, several=True),
            *more,
        )
    )
    paths = Classifier.load(tmp_path / "run").predict(f"we saw {WORDS[2]} {WORDS[5]} here")[0][
        "paths"
    ]
    assert sorted(map(tuple, paths)) == [PATHS[2], PATHS[5]]
    assert ("no MLM head" in capsys.readouterr().err) == (method == "hpt")


@pytest.mark.parametrize("state_query", [False, True])
def test_a_trained_ump_mg_needs_its_graph_unless_the_state_asks(
    state_query, flags, corpus, tmp_path, monkeypatch
):
    train.main(flags("ump_mg", tmp_path, *["--state-query"] * state_query))
    whole = Classifier.load(tmp_path).score(corpus)["micro_f1"]
    plain = StructureExtractor.forward

    def all_alike(extractor):
        nodes = plain(extractor)
        return nodes.mean(dim=0).expand_as(nodes)

    monkeypatch.setattr(StructureExtractor, "forward", all_alike)
    cost = whole - Classifier.load(tmp_path).score(corpus)["micro_f1"]
    assert whole > 90 and (cost >= 3) != state_query


def test_default_folders_are_fresh_and_the_data_is_described(
    encoder, tmp_path, monkeypatch, capsys
):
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
        "Overlap: 30 of 30 test rows",
    ):
        assert part in said


def test_what_was_read_is_shown_and_so_is_what_is_amiss(flags, tmp_path, capsys):
    rows = "".join(f"{'γάτα ' * (i < 7)}{'x' * i or 'y'},A/B\n" for i in range(30))
    (tmp_path / "x.csv").write_text("text,labels\n" + rows, "utf-8")
    train.main(flags("flat", tmp_path / "run", "--data", tmp_path / "x.csv", "--epochs", 1))
    said = capsys.readouterr().err
    assert said.count('["A/B"]') == 3 and "No hierarchy was found" in said
    assert "cannot read 2 of 30 texts" in said


def test_a_run_that_a_closed_pipe_cuts_short_is_a_failure(flags, tmp_path):
    command = [sys.executable, ROOT / "train.py", *flags("hpt", tmp_path / "run")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 141


@pytest.mark.parametrize("lost", ["resume.pt", "model.pt"])
def test_a_run_that_has_lost_a_file_is_not_resumed(lost, flags, tmp_path, monkeypatch):
    interrupt(monkeypatch, 2)
    with pytest.raises(SystemExit, match="130"):
        train.main(flags("hpt", tmp_path))
    (tmp_path / lost).unlink()
    before = contents(tmp_path)
    assert lost in failure(train.main, flags("hpt", tmp_path, "--resume"))
    assert contents(tmp_path) == before


def test_a_crash_just_after_the_first_best_model_is_resumed(flags, runs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(run_folder.RunFolder, "save_for_resume", None)
        train.main(flags("ump_mg", tmp_path))
    train.main(flags("ump_mg", tmp_path, "--resume"))
    assert metrics(tmp_path)["test"] == metrics(runs["ump_mg"])["test"]


def test_the_rate_warms_up_for_a_tenth_and_then_falls_to_0():
    shares = [train.rate_share("decay", done) for done in (0, 0.05, 0.1, 0.55, 1)]
    assert shares == pytest.approx([0, 0.5, 1, 0.5, 0])
    assert train.rate_share("constant", 0.02) == train.rate_share("constant", 0.9) == 1


def test_a_run_follows_the_schedule_and_sees_each_text_once_an_epoch(flags, tmp_path, monkeypatch):
    step, rates, seen = train.Trainer.step, [], []

    def watched(self, texts, rows, share):
        loss = step(self, texts, rows, share)
        rates.append([group["lr"] for group in self.optimiser.param_groups])
        seen.append(rows)
        return loss

    monkeypatch.setattr(train.Trainer, "step", watched)
    train.main(flags("hpt", tmp_path, "--epochs", 2, "--batch-size", 40))
    shares = [0.5, *((1 - done / 100) / 0.9 for done in range(15, 100, 10))]
    assert rates == [pytest.approx([5e-3 * share, 1e-2 * share]) for share in shares]
    first, second = sum(seen[:5], []), sum(seen[5:], [])
    assert first != second and sorted(first) == sorted(second) == list(range(len(first)))


def test_the_best_epoch_is_the_papers_at_a_constant_rate_and_else_by_both_f1s():
    history = [
        {
            "epoch": i,
            "dev": {"micro_f1": ours, "macro_f1": 5},
            "dev_threshold": {"macro_f1": theirs},
        }
        for i, (ours, theirs) in enumerate([(50, 30), (70, 20), (60, 30), (70, 10), (0, 0)], 1)
    ]
    assert train.best_epoch(history, "constant") == 3
    assert train.best_epoch(history, "decay") == 4


def test_the_best_epochs_model_is_kept_and_tested(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "best_epoch", lambda *_: 1)
    for epochs in (1, 3):
        more = ["--epochs", epochs, "--schedule", "constant"]
        train.main(flags("ump_mg", tmp_path / str(epochs), *more))
    assert metrics(tmp_path / "1")["test"] == metrics(tmp_path / "3")["test"]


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
    assert (
        train.is_over(history, SimpleNamespace(epochs=99, patience=6, schedule="constant")) == stops
    )


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_a_folder_is_locked_until_kill_9_and_then_resumes_as_if_unbroken(
    method, flags, runs, tmp_path
):
    process = subprocess.Popen([sys.executable, ROOT / "train.py", *flags(method, tmp_path)])
    while not (tmp_path / "history.jsonl").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    assert "another process is training" in failure(train.main, flags(method, tmp_path, "--resume"))
    process.kill()
    process.wait()
    assert not (tmp_path / "metrics.json").exists()
    assert Classifier.load(tmp_path).predict(["bark"])[0]["paths"]
    train.main(flags(method, tmp_path, "--resume"))
    assert metrics(tmp_path)["test"] == metrics(runs[method])["test"]
    torch.testing.assert_close(
        *(run_folder.read(f / "model.pt") for f in (tmp_path, runs[method])), rtol=0, atol=0
    )
    assert sorted(contents(tmp_path)) == sorted(contents(runs[method]))


def test_nothing_is_overwritten(flags, runs, tmp_path):
    before, folder = contents(runs["hpt"]), runs["hpt"]
    assert "holds a run" in failure(train.main, flags("hpt", folder))
    assert "--lr was 0.005" in failure(train.main, flags("hpt", folder, "--resume", "--lr", 0.1))
    assert "data was different" in failure(
        train.main,
        flags("hpt", folder, "--resume", "--data", write_corpus(tmp_path / "x.jsonl", 239)),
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
        calls.append(file.write(b"half") if len(calls) == 5 else save(content, file))
        if len(calls) == 6:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", filling)
    assert "disk full" in failure(train.main, flags("ump_mg", tmp_path))
    assert Classifier.load(tmp_path).predict(["bark"])[0]["paths"] and not list(
        tmp_path.glob("*.partial")
    )
    train.main(flags("ump_mg", tmp_path, "--resume"))
    assert metrics(tmp_path)["test"] == metrics(runs["ump_mg"])["test"]


def test_a_loss_that_is_not_finite_stops_the_run(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "rate_share", lambda _, progress: 1e38 if progress > 0.2 else 1)
    assert "not finite" in failure(train.main, flags("hpt", tmp_path))
    assert all(
        tensor.isfinite().all() for tensor in run_folder.read(tmp_path / "model.pt").values()
    )


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_diverging_in_an_epochs_last_step(method, flags, tmp_path):
    assert "not finite" in failure(
        train.main, flags(method, tmp_path, "--batch-size", 999, "--lr", 1e30)
    )


def failing_allocation():
    try:
        torch.empty(2**60, dtype=torch.uint8)
    except RuntimeError as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        failing_allocation(),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB)"),
        MemoryError(),
    ],
)
def test_out_of_memory_names_accumulate(error, flags, tmp_path, monkeypatch):
    interrupt(monkeypatch, 1, error)
    assert "--accumulate" in failure(train.main, flags("hpt", tmp_path))


def test_another_runtime_error_keeps_its_traceback(flags, tmp_path, monkeypatch):
    interrupt(monkeypatch, 1, RuntimeError("shapes cannot be multiplied"))
    with pytest.raises(RuntimeError, match="shapes"):
        train.main(flags("hpt", tmp_path))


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


def test_a_slow_run_says_so_once(capsys, monkeypatch):
    monkeypatch.setattr(progress.EpochBar, "has_warned", False)
    for seconds, warnings in [(2, 0), (600, 1), (600, 0)]:
        with progress.EpochBar(1, 100, SimpleNamespace(epochs=5), Hardware("cpu")) as bar:
            bar.started -= seconds
            bar.advance(10, torch.ones(()))
        assert capsys.readouterr().err.count("an epoch takes about 100 minutes") == warnings
