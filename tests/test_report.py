import csv
import shutil

import pytest
from conftest import ROOT, parse, write_corpus

import experiments
import report
import train
from bench import alternatives
from predict import Classifier
from support import run_folder
from support.dataset import load_dataset
from support.markdown import markdown
from support.named_data import load


@pytest.mark.parametrize(
    "method, picture", [("hpt", "gat_attention"), ("ump_mg", "structure_attention")]
)
def test_one_run(method, picture, runs, tmp_path, capsys):
    report.main([str(runs[method]), "--out", str(tmp_path), "--text", "a $ rock^{ $"])
    out = capsys.readouterr().out
    assert "## Worst labels" in out and ("## Words nearest" in out) == (method == "hpt")
    assert {path.stem for path in (tmp_path / "report-1").iterdir()} == {
        "learning_curves",
        "f1_by_level",
        "f1_by_frequency",
        picture,
    }


def test_examples_come_from_the_data_and_not_from_the_run_folder(flags, tmp_path, capsys):
    data, run = write_corpus(tmp_path / "x.jsonl"), tmp_path / "run"
    train.main(flags("hpt", run, "--data", data, "--epochs", 1, "--lr", 1e-6))
    confusion = run_folder.read(run / "metrics.json")["test"]["confusions"][0]
    text, paths = load(parse(["--data", str(data)])).splits["test"][confusion["rows"][0]]
    assert paths == (tuple(confusion["gold"]),) and not any(
        text.encode() in path.read_bytes() for path in run.iterdir()
    )
    capsys.readouterr()
    report.main([str(run)])
    assert text in capsys.readouterr().out
    data.unlink()
    report.main([str(run)])
    assert "No example texts" in capsys.readouterr().err


def test_nearest_words_are_by_cosine(runs):
    classifier = Classifier.load(runs["hpt"], "cpu")
    model = classifier.calibrated.model
    bark, rock, leaf = map(classifier.tokenizer.token_to_id, ["bark", "rock", "leaf"])
    words = model.bert.words.weight.data
    words[rock] = words[bark] + 0.1 * words[rock]
    words[leaf] *= 1000  # the nearest by a dot product, to about half of all vectors
    model.label_words.vectors.data[1] = words[bark] + 1e-5 * words[leaf]
    _, (label, nearest) = report.nearest_words(classifier, [1])
    assert label == "animal > cat" and nearest.split(", ")[:2] == ["bark", "rock"]


def test_seeds_share_a_row(runs, tmp_path, capsys):
    folders = [shutil.copytree(runs["hpt"], tmp_path / str(seed)) for seed in range(2)]
    for seed, folder in enumerate(folders):
        run_folder.write(
            folder / "settings.json", run_folder.read(folder / "settings.json") | {"seed": seed}
        )
        metrics = run_folder.read(folder / "metrics.json")
        metrics["test"]["micro_f1"] = 80 + 2 * seed
        run_folder.write(folder / "metrics.json", metrics)
    report.main([*map(str, folders), str(runs["ump_mg"]), "--format", "csv"])
    first, second = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (first["seeds"], first["Micro-F1"], first["Micro-F1 sd"], second["seeds"]) == (
        "2",
        "81.00",
        "1.41",
        "1",
    )


def test_markdown_keeps_text_as_text():
    assert markdown([["a|b"], ["<i>\n[x](y)"]]).splitlines()[::2] == [
        "| a\\|b |",
        "| \\<i> \\[x](y) |",
    ]


def test_a_table_skips_the_runs_that_are_done(encoder, corpus, tmp_path, capsys):
    flags = [
        "--seeds",
        "1",
        "--out",
        str(tmp_path),
        "--data",
        str(corpus),
        "--encoder",
        str(encoder),
        "--epochs",
        "1",
    ]
    experiments.main(["main", *flags])
    assert len(capsys.readouterr().out.splitlines()) == 2 + 5
    experiments.main(["variants", *flags])
    out, err = capsys.readouterr()
    assert (
        len(out.splitlines()) == 2 + 6
        and err.count("is done") == 1
        and len(list(tmp_path.iterdir())) == 10
    )


@pytest.mark.parametrize("several", [False, True])
def test_the_svm_alternative(several, tmp_path):
    corpus = load_dataset(
        parse(["--data", str(write_corpus(tmp_path / "x.jsonl", several=several))])
    )
    features, tree = alternatives.tf_idf(corpus.splits), corpus.tree
    assert (
        alternatives.fit_and_score(
            lambda C: alternatives.LinearSVC(C=C), [1], features, corpus.splits, tree
        )["micro_f1"]
        > 95
    )


@pytest.mark.parametrize("method", ["hpt", "ump_mg"])
def test_a_run_folder_of_format_1_still_reports(method, tmp_path, capsys):
    report.main([str(ROOT / "tests" / "format_1" / method), "--out", str(tmp_path)])
    assert "animal > cat" in capsys.readouterr().out
