"""Folders of every format open and answer as they did. A damaged one is refused."""

import json
import shutil

import pytest
import torch
from conftest import ROOT, failure, metrics, write_corpus
from test_bert import Trap

import predict
import report
import train
from predict import Classifier
from support import run_folder
from support.cli import InputError

SAVED = sorted(path.parent for path in ROOT.glob("tests/format_*/*/expected.json"))
STOPPED = ROOT / "tests" / "format_1" / "stopped"


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_folder_answers_as_it_did_and_reports(folder, tmp_path, capsys):
    classifier = Classifier.load(folder, "cpu")
    for wanted in json.loads((folder / "expected.json").read_text()):
        (got,) = classifier.predict(wanted["text"], wanted.get("top_k"))
        assert got["paths"] == wanted["paths"]
        assert got["scores"] == pytest.approx(wanted["scores"], abs=1e-3)
    report.main([str(folder), "--out", str(tmp_path)])
    assert "animal > cat" in capsys.readouterr().out


def resuming_format_1(tmp_path, data):
    run = shutil.copytree(STOPPED / "run", tmp_path / "run")
    sizes = (
        "--method ump_mg --width 8 --heads 2 --layers 1 --max-length 32 --epochs 3 --state-query"
    )
    return [*sizes.split(), "--data", str(data), "--out", str(run), "--resume"]


def test_a_stopped_run_of_format_1_goes_on_with_its_own_vocabulary(tmp_path):
    train.main([*resuming_format_1(tmp_path, STOPPED / "data"), "--precision", "float32"])
    losses = [line["loss"] for line in run_folder.RunFolder(tmp_path / "run").history()]
    assert losses == pytest.approx(json.loads((STOPPED / "losses.json").read_text()), rel=1e-3)
    assert metrics(tmp_path / "run") and Classifier.load(tmp_path / "run").predict("a rock")


def test_the_new_split_is_named_as_the_cause(tmp_path, capsys, monkeypatch):
    data = write_corpus(tmp_path / "toy.jsonl")
    assert "held out other rows" in failure(train.main, resuming_format_1(tmp_path, data))
    monkeypatch.chdir(tmp_path)
    report.main([str(ROOT / "tests" / "format_1" / "hpt"), "--out", "."])
    said = capsys.readouterr().err
    assert "held out other rows" in said and "has changed" not in said


@pytest.mark.parametrize("name", ["settings.json", "model.pt", "tokenizer.json", "taxonomy.json"])
def test_a_damaged_run_folder_gets_one_line(name, runs, tmp_path):
    file = shutil.copytree(runs["hpt"], tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:200])
    assert "damaged" in failure(predict.main, [file.parent, "x"])


def test_a_run_folder_runs_no_code(runs, tmp_path):
    torch.save(Trap(tmp_path / "ran"), shutil.copytree(runs["hpt"], tmp_path / "run") / "model.pt")
    with pytest.raises(InputError, match="more than data"):
        Classifier.load(tmp_path / "run")
    assert not (tmp_path / "ran").exists()


@pytest.fixture(params=["today", "format 1"])
def folder(request, runs, tmp_path):
    source = runs["hpt"] if request.param == "today" else ROOT / "tests" / "format_1" / "hpt"
    return shutil.copytree(source, tmp_path / "run")


def test_zeros_among_the_weights_are_noticed(folder):
    content = bytearray((folder / "model.pt").read_bytes())
    content[20_000:20_100] = bytes(100)
    (folder / "model.pt").write_bytes(content)
    assert "model.pt is damaged" in failure(predict.main, [folder, "x"])


def test_a_label_renamed_out_of_order_is_noticed(folder):
    file = folder / "taxonomy.json"
    file.write_text(file.read_text().replace('"animal"', '"zoo"'))
    assert "renamed or reordered" in failure(predict.main, [folder, "x"])


@pytest.mark.parametrize("name, content", [("history.jsonl", ""), ("metrics.json", "{}")])
def test_an_emptied_record_gets_one_line(name, content, folder):
    (folder / name).write_text(content)
    assert f"{name} is missing, damaged" in failure(report.main, [folder])


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("taxonomy.json", '"several": false', '"several": true'),
        ("tokenizer.json", '"rock"', '"rack"'),
        ("settings.json", '"no_injection": false', '"no_injection": true'),
    ],
)
def test_an_edit_that_would_change_answers_is_noticed(name, old, new, runs, tmp_path):
    file = shutil.copytree(runs["hpt"], tmp_path / "run") / name
    file.write_text(file.read_text().replace(old, new))
    assert f"{name} is not the one" in failure(predict.main, [file.parent, "x"])


def test_other_line_ends_and_moved_data_are_no_damage(runs, tmp_path):
    folder = shutil.copytree(runs["hpt"], tmp_path / "run")
    for name in run_folder.DESCRIPTION:
        content = (folder / name).read_bytes().replace(b"toy.jsonl", b"moved.jsonl")
        (folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    assert Classifier.load(folder).predict("rock") == Classifier.load(runs["hpt"]).predict("rock")
