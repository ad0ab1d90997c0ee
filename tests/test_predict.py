import csv
import io
import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from conftest import PATHS, ROOT, WORDS, failure, parse

import predict
import train
from predict import Classifier
from support import named_data, run_folder
from support.cli import InputError


@pytest.fixture(params=["hpt", "ump_mg"])
def run(request, runs):
    return runs[request.param]


def printed(capsys, *argv):
    predict.main([str(word) for word in argv])
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_arguments_standard_input_and_python_agree(run, tmp_path, capsys, monkeypatch):
    texts, moved = (
        [f"we saw a {WORDS[0]}", "", f"it is the {WORDS[2]}"],
        shutil.copytree(run, tmp_path / "moved"),
    )
    answers = Classifier.load(moved).predict(texts)
    assert [answer["paths"] for answer in answers] == [[list(PATHS[0])], [], [list(PATHS[2])]]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(texts).encode())))
    assert printed(capsys, moved, *texts) == printed(capsys, moved) == answers


def test_it_streams(run):
    assert next(Classifier.load(run).stream(itertools.repeat("we saw a rock"), chunk=8))[
        "paths"
    ] == [["stone"]]


def test_an_open_pipe_is_answered_line_by_line_and_a_closed_one_is_no_error(runs):
    command = [sys.executable, ROOT / "predict.py", runs["hpt"]]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, bufsize=0) as process, ThreadPoolExecutor() as pool:
        try:
            for sent, text in [(b"a rock\ncaf\xc3", "a rock"), (b"\xa9 bark\r\n", "café bark")]:
                process.stdin.write(sent)
                line = pool.submit(process.stdout.readline).result(timeout=60)
                assert json.loads(line)["text"] == text
            process.stdout.close()
            process.stdin.write(b"one more\n")
            assert process.wait(timeout=60) == 0 and not process.stderr.read()
        finally:
            process.kill()


def test_a_column_of_a_data_frame_with_gaps_but_not_the_frame(runs):
    classifier = Classifier.load(runs["hpt"])
    frame = pd.DataFrame({"Title": ["we saw a rock", None, float("nan"), pd.NA]})
    for column in (frame.Title, frame.Title.astype("string"), frame.Title.to_numpy()):
        paths = [answer["paths"] for answer in classifier.predict(column)]
        assert paths == [[["stone"]], [], [], []]
    for table in (frame[["Title"]], frame.to_numpy(), {"Title": ["a rock"]}):
        with pytest.raises(InputError, match="Give one column"):
            classifier.predict(table)


def test_texts_in_an_unknown_script_are_counted(runs, tmp_path, capsys):
    classifier = Classifier.load(runs["hpt"])
    classifier.predict(["we saw a rock", "a rock, γάτα here today"])
    assert not capsys.readouterr().err
    list(classifier.stream(["γάτα", "a rock", "a rock", "σκύλος μου"], chunk=2))
    first, total = capsys.readouterr().err.splitlines()
    assert "1 of 2 texts" in first and "2 of 4 texts" in total and "multilingual" in total
    (tmp_path / "x.csv").write_text("text,labels\nγάτα,stone\n", "utf-8")
    classifier.score(tmp_path / "x.csv")
    assert "cannot read 1 of 1 texts" in capsys.readouterr().err


def test_half_an_emoji_in_another_column_is_passed_on(runs, tmp_path, capsys):
    (tmp_path / "x.jsonl").write_text('{"text": "a rock", "name": "Jo \\ud83d"}')
    (row,) = printed(capsys, runs["hpt"], "--input", tmp_path / "x.jsonl")
    assert row["name"] == "Jo \ud83d" and row["paths"]


def test_top_k(run):
    classifier = Classifier.load(run)
    (plain,), (more,) = (
        classifier.predict("a purr meow"),
        classifier.predict("a purr meow", top_k=4),
    )
    assert (
        more["paths"][0] == plain["paths"][0]
        and len(set(map(tuple, more["paths"])) & set(PATHS)) == 4
    )
    assert (
        more["scores"][1:] == sorted(more["scores"][1:], reverse=True)
        and sum(more["scores"]) <= 1.001
    )
    assert len(classifier.predict("purr", top_k=99)[0]["paths"]) == len(PATHS)


def test_min_confidence_stops_at_the_deepest_sure_label(run):
    classifier = Classifier.load(run)
    classifier.calibrated.calibration[:] = torch.tensor(
        [[0, 3.0], [0, 1.0], [0, -1.0]]
    )  # 0.95, 0.73, 0.27
    paths = [
        classifier.predict("we saw a purr", min_confidence=p)[0]["paths"]
        for p in (0.2, 0.5, 0.9, 0.99)
    ]
    assert paths == [[["animal", "cat", "kitten"]], [["animal", "cat"]], [["animal"]], []]


def test_columns_are_kept_and_no_text_becomes_a_formula(runs, tmp_path, capsys):
    (tmp_path / "in.csv").write_text(
        'Title,text,paths,=n\nwe saw a rock,@t,=1+1,-5\n,,,\n" +bark",x,y,-5+A1\n'
    )
    argv = [runs["hpt"], "--input", tmp_path / "in.csv", "--text", "title"]
    first, empty, _ = printed(capsys, *argv)
    assert first | {"scores": 0} == {
        "text": "we saw a rock",
        "paths": [["stone"]],
        "scores": 0,
        "Title": "we saw a rock",
        "input_text": "@t",
        "input_paths": "=1+1",
        "=n": "-5",
    }
    assert empty["paths"] == []
    printed(capsys, *argv, "--output", tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0] == [
        "Title",
        "text",
        "paths",
        "'=n",
        "level_1",
        "level_2",
        "level_3",
        "predicted_paths",
        "scores",
    ]
    assert rows[1][:-1] == ["we saw a rock", "'@t", "'=1+1", "-5", "stone", "", "", "stone"]
    assert rows[2] == [""] * 9 and rows[3][:4] == ["' +bark", "x", "y", "'-5+A1"]
    assert "never overwritten" in failure(predict.main, [*argv, "--output", tmp_path / "in.csv"])


def test_a_broken_input_writes_nothing(runs, tmp_path):
    (tmp_path / "in.csv").write_text("text,n\nrock,1\nrock,1,2\n")
    assert "row 3" in failure(
        predict.main,
        [runs["hpt"], "--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"],
    )
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_score_gives_the_runs_test_scores_and_counts_unknown_labels(run, corpus, tmp_path, capsys):
    test = named_data.load(parse(["--data", str(corpus)])).splits["test"]
    run_folder.write(
        tmp_path / "x.jsonl", [{"text": text, "labels": paths} for text, paths in test]
    )
    scores = Classifier.load(run, "cpu").score(tmp_path / "x.jsonl")
    assert scores.items() <= run_folder.read(run / "metrics.json")["test"].items()
    (tmp_path / "x.csv").write_text("text,labels\nwe saw a rock,STONE > flint\n")
    predict.main([str(run), "--input", str(tmp_path / "x.csv"), "--score"])
    out, err = capsys.readouterr()
    assert "66.67" in out and "stone > flint" in err
    assert "rows labelled" in out and "Labels with no row in x.csv: 9" in err


def test_a_runs_own_rows_are_written_beside_their_true_paths(runs, corpus, tmp_path, capsys):
    dev = named_data.load(parse(["--data", corpus])).splits["dev"]
    rows = printed(capsys, runs["hpt"], "--split", "dev")
    assert [[row["text"], row["true_paths"]] for row in rows] == json.loads(json.dumps(dev))
    printed(capsys, runs["hpt"], "--split", "dev", "--output", tmp_path / "x.csv")
    first = next(csv.DictReader((tmp_path / "x.csv").read_text("utf-8-sig").splitlines()))
    assert first["true_paths"] == " > ".join(dev[0].paths[0]) and first["scores"]


def test_score_reads_names_as_training_did(flags, tmp_path):
    (tmp_path / "x.taxonomy").write_text("Root\tPets\nPets\tCats\n")
    (tmp_path / "train.csv").write_text(
        "text,labels\n" + "".join(f"cat {i},Cats\n" for i in range(20))
    )
    train.main(flags("ump_mg", tmp_path / "run", "--data", tmp_path, "--epochs", 1))
    (tmp_path / "x.taxonomy").unlink()
    assert Classifier.load(tmp_path / "run").score(tmp_path / "train.csv")["micro_f1"] == 100


def test_a_txt_file_is_lines_unless_it_has_tabs(runs, tmp_path, capsys):
    for content in ("rock, text\n", "id\ttext\n1\trock, text\n"):
        (tmp_path / "x.txt").write_text(content)
        assert [
            row["text"] for row in printed(capsys, runs["hpt"], "--input", tmp_path / "x.txt")
        ] == ["rock, text"]
