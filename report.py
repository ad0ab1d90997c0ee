"""Tables and pictures from run folders.

python report.py RUN           describes one run
python report.py RUN RUN …     compares several, in a table and in pictures
"""

import argparse
import csv
import sys
from importlib.util import find_spec
from pathlib import Path

import torch.nn.functional as F

from data import Example
from predict import Classifier
from support.cli import InputError, command, note
from support.comparison import compare, read_runs
from support.files import fresh_folder
from support.markdown import Rows, markdown
from support.metrics import Scores
from support.new_texts import split_of_run
from support.output import as_text
from support.run_folder import RunFolder
from support.scoring import by_row_name, on_untested_labels
from taxonomy import Taxonomy

SCORES = {
    "Micro-F1": "micro_f1",
    "Macro-F1": "macro_f1",
    "path Micro-F1": "path_micro_f1",
    "path Macro-F1": "path_macro_f1",
    "exact match": "exact_match",
    "broken paths": "broken_paths",
}
NEAREST = 8  # words, as in HPT §5.4
LISTED = 10  # labels in a table
QUOTED = 120  # characters of an example text


def scores_table(metrics: Scores) -> Rows:
    rows: Rows = [["", *SCORES]]
    for name, scores in by_row_name(metrics).items():
        rows.append([name, *(scores[key] for key in SCORES.values())])
    return rows


# HPT §5.5
def by_level(test: Scores) -> Rows:
    rows: Rows = [["level", "Micro-F1", "Macro-F1"]]
    for level, scores in enumerate(test["by_level"], 1):
        rows.append([level, scores["micro_f1"], scores["macro_f1"]])
    return rows


def by_frequency(test: Scores) -> Rows:
    rows: Rows = [["examples per label", "Micro-F1", "Macro-F1"]]
    for scores in test["by_frequency"]:
        fewest, most = scores["train"]
        rows.append([f"{fewest}–{most}", scores["micro_f1"], scores["macro_f1"]])
    return rows


def worst_labels(test: Scores) -> Rows:
    tested = [label for label in test["by_label"] if label["gold"]]
    tested.sort(key=lambda label: (label["f1"], -label["gold"]))

    rows: Rows = [["label", "F1", "in test", "predicted", "in training"]]
    for label in tested[:LISTED]:
        numbers = [label[key] for key in ("f1", "gold", "predicted", "train")]
        rows.append([" > ".join(label["path"]), *numbers])
    return rows


def confusions(test: Scores, examples: list[Example]) -> Rows:
    rows: Rows = [["label", "taken for", "times", "examples"]]
    for pair in test["confusions"]:
        gold = " > ".join(pair["gold"])
        predicted = " > ".join(pair["predicted"])
        texts = [f"“{examples[row].text[:QUOTED]}”" for row in pair["rows"] if examples]
        rows.append([gold, predicted, pair["count"], " ".join(texts)])
    return rows


def test_examples(run: RunFolder) -> list[Example]:
    try:
        return split_of_run(run, "test")
    except (InputError, OSError) as error:
        note(f"No example texts: {error}")
        return []


# HPT §5.4
def nearest_words(classifier: Classifier, labels: list[int]) -> Rows:
    """The words of BERT's vocabulary that are nearest to each label word, by cosine."""
    tokenizer = classifier.tokenizer
    weights = classifier.calibrated.state_dict()
    words = weights["model.bert.words.weight"][: tokenizer.get_vocab_size()]
    directions = F.normalize(words)  # [V, D]

    rows: Rows = [["label", "nearest words"]]
    for label in labels:
        similarity = directions @ weights["model.label_words.vectors"][label]  # [V]
        ids = similarity.topk(NEAREST).indices.tolist()
        nearest = [tokenizer.id_to_token(i) or "" for i in ids]
        rows.append([" > ".join(classifier.calibrated.tree.paths[label]), ", ".join(nearest)])
    return rows


def labels_to_show(tree: Taxonomy, name: str | None) -> list[int]:
    """Those of this name or path or, without one, some from all over the tree."""
    if name is None:
        return list(range(0, len(tree), 1 + len(tree) // LISTED))

    labels = []
    for label, path in enumerate(tree.paths):
        if name in (path[-1], " > ".join(path)):
            labels.append(label)
    if not labels:
        example = " > ".join(tree.paths[-1])
        raise InputError(f"the run has no label {name!r}. Give a name or a path, as {example!r}")
    return labels


def report_run(run: RunFolder, out: Path | None, text: str | None, label: str | None) -> None:
    classifier = Classifier.load(run.path, "cpu")
    settings = classifier.settings
    labels = labels_to_show(classifier.calibrated.tree, label)
    metrics = run.metrics()
    history = run.history()
    examples = test_examples(run)

    tables = {
        "Scores": scores_table(metrics),
        "By level": by_level(metrics["test"]),
        "By training frequency": by_frequency(metrics["test"]),
        "Worst labels": worst_labels(metrics["test"]),
        "Commonest confusions": confusions(metrics["test"], examples),
    }
    # Only with an MLM head are label words in the space of BERT's own words.
    if settings.has_label_words and not settings.on_sentence_encoder:
        tables["Words nearest to a label word"] = nearest_words(classifier, labels)
    for title, rows in tables.items():
        print(f"## {title}\n\n{markdown(rows)}\n")
    remark = on_untested_labels("test", metrics["test"])
    if remark:
        note(remark)

    from support import plots  # needs matplotlib, as the tables do not

    model = classifier.calibrated.model
    figures = {"learning_curves": plots.learning_curves(history)}
    if settings.method == "ump_mg" and settings.ump_mg.graph != "none":
        batch = classifier.tokenise([text or ""]).batch([0])
        figures["structure_attention"] = plots.structure_attention(model, batch, text)
    plots.save(figures, fresh_folder((out or run.path) / "report"))


def report_runs(folders: list[Path], out: Path | None) -> None:
    groups = read_runs(folders)
    print(markdown(compare(groups)))
    if not find_spec("matplotlib"):  # the table is what was asked for, so this is no error
        note("Pictures need matplotlib. Run: python -m pip install matplotlib")
        return

    from support import plots

    plots.save(plots.side_by_side(groups), fresh_folder((out or folders[0]) / "report"))


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, help="folders of finished runs")
    add("--format", choices=["markdown", "csv"], help="print only the table that compares runs")
    add("--out", type=Path, help="where to make the pictures' folder (default: the first run's)")
    add("--text", help="a text along whose labels to draw UMP-MG's structure attention")
    add("--label", help="the label whose nearest words to show (default: a few)")
    args = parser.parse_args(argv)

    folders = list(dict.fromkeys(args.runs))
    if args.format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        for row in compare(read_runs(folders), spread=True):
            writer.writerow(map(as_text, row))
    elif args.format:
        print(markdown(compare(read_runs(folders))))
    elif len(args.runs) > 1:
        report_runs(folders, args.out)
    else:
        report_run(RunFolder(folders[0]), args.out, args.text, args.label)


if __name__ == "__main__":
    main()
