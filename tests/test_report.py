import csv
import shutil
import subprocess
import sys
from itertools import product

import pytest
from conftest import failure, parse, write_corpus, write_encoder

import experiments
import report
import train
from bench import alternatives
from labs import make
from predict import Classifier
from support import run_folder
from support.comparison import Seeds, against_shots, lines, read_runs
from support.dataset import load_dataset
from support.markdown import markdown
from support.named_data import load


@pytest.mark.parametrize("method, pictures", [("hpt", []), ("ump_mg", ["structure_attention"])])
def test_one_run(method, pictures, runs, tmp_path, capsys):
    report.main([str(runs[method]), "--out", str(tmp_path), "--text", "a $ rock^{ $"])
    out = capsys.readouterr().out
    assert "## Worst labels" in out and ("## Words nearest" in out) == (method == "hpt")
    assert {path.stem for path in (tmp_path / "report-1").iterdir()} == {
        "learning_curves",
        *pictures,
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


def test_no_nearest_words_without_an_mlm_head(flags, sentence_encoder, tmp_path, capsys):
    train.main(flags("hpt", tmp_path / "run", "--encoder", sentence_encoder, "--epochs", 1))
    report.main([str(tmp_path / "run")])
    out = capsys.readouterr().out
    assert "Worst labels" in out and "nearest" not in out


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


def few_shot_runs(runs, tmp_path):
    """Two methods at K = 4 and 1, over two seeds. Each score is 10 K + seed, and 1 more for HPT."""
    folders = []
    for method, k, seed in product(runs, (4, 1), (0, 2)):
        folder = shutil.copytree(runs[method], tmp_path / f"{method}-{k}-{seed}")
        settings = run_folder.read(folder / "settings.json")
        changes = {"seed": seed, "shots": k, "epochs": 20 // k}
        run_folder.write(folder / "settings.json", settings | changes)

        metrics = run_folder.read(folder / "metrics.json")
        test = metrics["test"]
        for place, part in [(0, test), *enumerate(test["by_level"], 1)]:
            part["micro_f1"] = 50 + k
            part["macro_f1"] = 10 * k + seed + (method == "hpt") - place
        run_folder.write(folder / "metrics.json", metrics)
        folders.append(folder)
    return folders


def drawn_means(axes):
    return {bars.get_label(): list(bars[0].get_ydata()) for bars in axes.containers}


def test_several_runs_are_drawn_side_by_side(runs, tmp_path, monkeypatch):
    folders = few_shot_runs(runs, tmp_path)
    drawn = {}
    with monkeypatch.context() as patch:
        patch.setattr("support.plots.save", lambda figures, _: drawn.update(figures))
        report.main(list(map(str, folders)))

    micro, macro = drawn["f1_by_shots"].axes
    assert drawn_means(micro) == {"hpt": [51, 54], "ump_mg": [51, 54]}
    assert drawn_means(macro) == {"hpt": [12, 42], "ump_mg": [11, 41]}
    one_shot, four_shots = drawn["f1_by_level"].axes
    assert drawn_means(one_shot) == {"hpt": [11, 10, 9], "ump_mg": [10, 9, 8]}
    assert four_shots.get_title() == "--shots 4"
    assert len(drawn_means(drawn["f1_by_frequency"].axes[0])["hpt"]) == 5

    report.main([str(runs["hpt"]), str(runs["ump_mg"]), "--out", str(tmp_path / "out")])
    saved = {path.stem for path in (tmp_path / "out" / "report-1").iterdir()}
    assert saved == {"f1_by_level", "f1_by_frequency"}


def test_a_row_is_named_by_what_was_chosen_and_not_by_what_follows_from_it():
    def group(encoder, lr, epochs, shots=2):
        kind = {"method": "hpt", "encoder": encoder, "shots": shots, "lr": lr, "epochs": epochs}
        return Seeds("shop", kind | {"data_digest": "a", "train_fraction": 1}, [])

    groups = [group("base", 1, 99), group("tiny", 5, 25), group("tiny", 5, 20, shots=8)]
    assert list(lines(groups)) == ["hpt encoder=base", "hpt encoder=tiny"]
    assert list(lines([*groups[:2], group("tiny", 7, 25)]))[1:] == [
        "hpt encoder=tiny lr=5",
        "hpt encoder=tiny lr=7",
    ]


def test_runs_are_compared_without_matplotlib(runs, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    report.main([str(runs["hpt"]), str(runs["ump_mg"])])
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 2 + 2 and "Pictures need matplotlib" in err


def test_the_few_shot_table_has_a_column_for_each_k(runs, tmp_path):
    header, hpt, _ = against_shots(read_runs(few_shot_runs(runs, tmp_path)))
    assert header[1:] == ["K = 4", "K = 1"]
    assert hpt == ["hpt", "54.00 ± 0.00 / 42.00 ± 1.41", "51.00 ± 0.00 / 12.00 ± 1.41"]


def test_the_few_shot_table_is_trained(encoder, corpus, tmp_path, capsys, monkeypatch):
    rows = [row for row in experiments.TABLES["few_shot"] if row.startswith("flat")]
    monkeypatch.setitem(experiments.TABLES, "few_shot", rows)
    flags = ["--seeds", 1, "--out", tmp_path, "--data", corpus, "--encoder", encoder, "--epochs", 1]
    experiments.main(["few_shot", *map(str, flags)])
    out, err = capsys.readouterr()
    header, _, row = out.splitlines()
    assert header.endswith("K = 1 | K = 2 | K = 4 | K = 8 |") and row.startswith("| flat |")
    assert all(f"Rows: {6 * k} train" in err for k in (1, 2, 4, 8))


def test_markdown_keeps_text_as_text():
    assert markdown([["a|b"], ["<i>\n[x](y)"]]).splitlines()[::2] == [
        "| a\\|b |",
        "| \\<i> \\[x](y) |",
    ]


def test_markdown_escapes_emphasis_entities_and_mathematics():
    assert markdown([["_a_ ~b~ &lt; $c$"]]).splitlines()[0] == r"| \_a\_ \~b\~ \&lt; \$c\$ |"


def test_a_repeated_seed_counts_once_and_other_code_is_another_row(runs, tmp_path, capsys):
    again, edited = (shutil.copytree(runs["hpt"], tmp_path / name) for name in "ab")
    settings = run_folder.read(edited / "settings.json") | {"seed": 1, "code_digest": "abc"}
    run_folder.write(edited / "settings.json", settings)
    report.main([str(runs["hpt"]), str(again), str(edited), "--format", "csv"])
    out, err = capsys.readouterr()
    rows = list(csv.DictReader(out.splitlines()))
    assert [row["seeds"] for row in rows] == ["1", "1"] and rows[1]["run"] == "hpt code=abc"
    assert f"Left out: {again}" in err


@pytest.mark.parametrize("more", [[], ["--text", "we saw a rock"]])
def test_no_text_is_drawn_unless_the_user_names_one(more, runs, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr("support.plots.save", lambda figures, _: drawn.update(figures))
    report.main([str(runs["ump_mg"]), "--out", str(tmp_path), *more])
    quoted = " for “we saw a rock”" if more else ""
    assert drawn["structure_attention"].get_suptitle() == "Structure attention (Eq. 8)" + quoted


@pytest.mark.parametrize(
    "table, flag",
    [
        ("main", "--method=flat"),
        ("ablations", "--seed=3"),
        ("low_resource", "--train-fraction=0.5"),
        ("variants", "--graph=none"),
        ("few_shot", "--shots=3"),
    ],
)
def test_a_table_overrides_no_flag_in_silence(table, flag):
    name, value = flag.split("=")
    assert f"sets {name} itself" in failure(experiments.main, [table, flag])
    assert f"sets {name} itself" in failure(experiments.main, [table, name, value])


def test_a_run_is_done_only_for_this_data_and_this_code(encoder, tmp_path):
    make.make(checkout := tmp_path / "nanohtc", [])
    source = (checkout / "experiments.py").read_text("utf-8")
    (checkout / "experiments.py").write_text(source.replace(": METHODS,", ': ["flat"],'), "utf-8")
    data = write_corpus(tmp_path / "x.jsonl", 60)

    def is_done():
        flags = ["--seeds", "1", "--data", data, "--encoder", encoder, "--epochs", "1"]
        command = [sys.executable, "experiments.py", "main", *flags]
        return (
            b"is done"
            in subprocess.run(command, cwd=checkout, capture_output=True, check=True).stderr
        )

    assert [is_done(), is_done()] == [False, True]
    with (checkout / "losses.py").open("a") as file:
        file.write("CHOSEN = 0.5\n")
    assert not is_done()
    write_corpus(data, 61)
    assert not is_done()


def test_a_table_goes_on_without_the_hard_prompt_if_it_must(corpus, tmp_path, capsys):
    encoder = write_encoder(tmp_path / "encoder", head=False)
    flags = ["--seeds", 1, "--out", tmp_path, "--data", corpus, "--encoder", encoder, "--epochs", 1]
    experiments.main(["main", *map(str, flags)])
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 2 + 4 and "Skipped: hard_prompt" in err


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
        len(out.splitlines()) == 2 + 8
        and err.count("is done") == 1
        and len(list(tmp_path.iterdir())) == 12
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
