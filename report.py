"""Tables and pictures from run folders: python report.py RUN, or python report.py RUN RUN … to compare."""

import argparse
import csv
import statistics
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.nn.functional as F

import benchmarks
import checkpoint
from console import InputError, command, note
from data import Example, digest
from output import as_text
from predict import Classifier

Table = list[list[Any]]  # for `markdown`, the first row is the header
SCORES = {
    "Micro-F1": "micro_f1",
    "Macro-F1": "macro_f1",
    "path Micro-F1": "path_micro_f1",
    "path Macro-F1": "path_macro_f1",
    "exact match": "exact_match",
    "broken paths": "broken_paths",
}


def markdown(table: Table) -> str:
    def cell(value: Any) -> str:  # users' text must not turn into markup
        text = f"{value:.1f}" if isinstance(value, float) else " ".join(str(value).split())
        return "".join("\\" + mark if mark in "\\|<[`*" else mark for mark in text)

    rows = [table[0], ["---"] * len(table[0]), *table[1:]]
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)


def compare(folders: list[Path], names: list[str] | None = None, spread: bool = False) -> Table:
    """Test scores. Runs that differ only in their seed share a row. `spread` gives deviations their own columns."""
    runs = [(checkpoint.read_settings(folder), checkpoint.read(folder / "metrics.json")) for folder in folders]
    ignored = checkpoint.FREE - {"data"} | {"seed", "config", "most_labels", "data_digest", "given_taxonomy"}
    groups = defaultdict(list)
    for i, (settings, metrics) in enumerate(runs):
        words = []
        for key, value in settings.items():  # a row is named by what sets it apart
            if key == "method" or (
                key not in ignored and value and any(other.get(key, value) != value for other, _ in runs)
            ):
                words.append(
                    Path(value).name if key in ("method", "data") else key if value is True else f"{key}={value}"
                )
        identity = [item for item in sorted(settings.items()) if item[0] not in ignored] + [settings["data_digest"]]
        groups[names[i] if names else " ".join(words), repr(identity)].append(metrics)

    columns = {name: ("test", SCORES[name]) for name in ("Micro-F1", "Macro-F1", "exact match")}
    if any("test_threshold" in metrics for _, metrics in runs):
        columns |= {f"{name} (s > 0)": ("test_threshold", SCORES[name]) for name in ("Micro-F1", "Macro-F1")}
    header = [title for name in columns for title in ([name, f"{name} sd"] if spread else [name])]
    table: Table = [["run", "seeds", *header, "parameters", "training seconds"]]
    for (name, _), group in groups.items():
        row: list[Any] = [name, len(group)]
        for split, key in columns.values():
            values = [metrics[split][key] for metrics in group if split in metrics]
            mean = f"{statistics.mean(values):.2f}" if values else ""
            deviation = f"{statistics.stdev(values):.2f}" if len(values) > 1 else ""
            row += [mean, deviation] if spread else [" ± ".join(filter(None, [mean, deviation]))]
        table.append([*row, group[0]["parameters"], round(statistics.mean(metrics["seconds"] for metrics in group))])
    return table


def test_examples(settings: dict[str, Any]) -> list[Example]:
    """A run folder holds no text, so that it can be shared. Read the data again, if it is still what it was."""
    try:
        splits = benchmarks.load(Namespace(**settings)).splits
        if digest(splits) == settings["data_digest"]:
            return splits["test"]
    except (InputError, OSError):
        pass
    note(f"No example texts: {settings['data']} has moved or changed since training.")
    return []


def nearest_words(classifier: Classifier, labels: list[int]) -> Table:
    """HPT §5.4: the 8 words of the vocabulary nearest to a label word, by cosine."""
    model, table = classifier.labeller.model, [["label", "nearest words"]]
    words = F.normalize(model.bert.words.weight[: classifier.tokenizer.get_vocab_size()])
    for label in labels:
        nearest = (words @ model.label_words.vectors[label]).topk(8).indices.tolist()
        table.append(
            [" > ".join(model.tree.paths[label]), ", ".join(classifier.tokenizer.id_to_token(i) or "" for i in nearest)]
        )
    return table


def describe(metrics: dict[str, Any], examples: list[Example]) -> Iterator[tuple[str, list[str], Table]]:
    """The tables of one run: each one's title, header and rows."""
    test, path = metrics["test"], " > ".join
    splits = {"dev": metrics["dev"], "test": test, "test, s > 0": metrics.get("test_threshold")}
    yield "Scores", ["", *SCORES], [[name, *map(s.get, SCORES.values())] for name, s in splits.items() if s]

    rows = [[m, s["micro_f1"], s["macro_f1"]] for m, s in enumerate(test["by_level"], 1)]
    yield "By level", ["level", "Micro-F1", "Macro-F1"], rows

    rows = [["{}–{}".format(*s["train"]), s["micro_f1"], s["macro_f1"]] for s in test["by_frequency"]]
    yield "By training frequency", ["examples per label", "Micro-F1", "Macro-F1"], rows

    worst = sorted((s for s in test["by_label"] if s["gold"]), key=lambda s: (s["f1"], -s["gold"]))[:10]
    rows = [[path(s["path"]), s["f1"], s["gold"], s["predicted"], s["train"]] for s in worst]
    yield "Worst labels", ["label", "F1", "in test", "predicted", "in training"], rows

    rows = []
    for c in test["confusions"]:
        texts = [f"“{examples[row].text[:120]}”" for row in c["rows"] if examples]
        rows.append([path(c["gold"]), path(c["predicted"]), c["count"], " ".join(texts)])
    yield "Commonest confusions", ["label", "taken for", "times", "examples"], rows


def report_run(folder: Path, args: Namespace) -> None:
    classifier, metrics = Classifier.load(folder, "cpu"), checkpoint.read(folder / "metrics.json")
    paths = classifier.labeller.tree.paths
    asked = [label for label, path in enumerate(paths) if args.label in (path[-1], " > ".join(path))]
    if args.label and not asked:
        raise InputError(
            f"{folder} has no label {args.label!r}. Give a name or a path, such as {' > '.join(paths[-1])!r}"
        )
    examples = test_examples(vars(classifier.options))
    for title, header, rows in describe(metrics, examples):
        print(f"## {title}\n\n{markdown([header, *rows])}\n")
    if hasattr(classifier.labeller.model, "label_words"):
        table = nearest_words(classifier, asked or list(range(0, len(paths), 1 + len(paths) // 10)))
        print(f"## Words nearest to a label word\n\n{markdown(table)}\n")

    import plots  # needs matplotlib, as the tables do not

    text = args.text or (examples[0].text if examples else None)
    figures = plots.draw(classifier, checkpoint.read(folder / "history.jsonl"), metrics["test"], text)
    out = checkpoint.fresh_folder((args.out or folder) / "report")
    for name, figure in figures.items():
        with checkpoint.whole(out / f"{name}.png") as file:
            plots.save(figure, file)
    note(f"Pictures in {out}: {', '.join(f'{name}.png' for name in figures)}")


@command()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="+", type=Path, help="folders of finished runs")
    parser.add_argument(
        "--format", choices=["markdown", "csv"], help="of the table that compares runs (default: markdown)"
    )
    parser.add_argument("--out", type=Path, help="where to make the pictures' folder (default: in the run's)")
    parser.add_argument(
        "--text", help="the text for UMP-MG's structure attention (default: the first of the test split)"
    )
    parser.add_argument("--label", help="the label whose nearest words to show (default: some from all over the tree)")
    args = parser.parse_args(argv)
    if args.format == "csv":
        table = compare(list(dict.fromkeys(args.runs)), spread=True)
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(as_text, row) for row in table)
    elif args.format or len(args.runs) > 1:
        print(markdown(compare(list(dict.fromkeys(args.runs)))))
    else:
        report_run(args.runs[0], args)


if __name__ == "__main__":
    main()
