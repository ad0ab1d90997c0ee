"""Several runs' test scores side by side. Runs that differ only in seed share a row."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from support.cli import note
from support.markdown import Rows
from support.metrics import Scores
from support.run_folder import RunFolder, identity

# Each column's title, and where metrics.json has it.
COLUMNS = {
    "Micro-F1": ("test", "micro_f1"),
    "Macro-F1": ("test", "macro_f1"),
    "exact match": ("test", "exact_match"),
    "Micro-F1 (s > 0)": ("test_threshold", "micro_f1"),
    "Macro-F1 (s > 0)": ("test_threshold", "macro_f1"),
}
NO_FLAGS = {"config", "given_taxonomy"}  # these set runs apart, but name no row
DIGESTS = {"data_digest": "data", "code_digest": "code"}

# A setting whose default follows from others names a run only where those are the same.
RECIPE = ["patience", "lr", "new_lr_factor", "schedule", "batch_size"]
FOLLOWS_FROM = {key: ["method", "encoder"] for key in RECIPE}
FOLLOWS_FROM["epochs"] = ["method", "encoder", "data_digest", "train_fraction", "shots"]


class Seeds(NamedTuple):
    """The runs of one kind."""

    data: str
    kind: dict[str, Any]  # the settings that they share
    metrics: list[Scores]  # of each seed

    @property
    def shots(self) -> int | None:
        return self.kind["shots"]

    def test(self, key: str) -> list[Any]:
        return [metrics["test"][key] for metrics in self.metrics]


def read_runs(folders: list[Path]) -> list[Seeds]:
    groups: dict[str, Seeds] = {}
    first_with: dict[tuple[str, int], Path] = {}
    for folder in folders:
        run = RunFolder(folder)
        settings = run.settings()
        kind = identity(settings)
        del kind["seed"], kind["most_labels"]  # the second may follow from the first

        first = first_with.setdefault((repr(kind), settings.seed), folder)
        if first != folder:
            note(f"Left out: {folder}, which repeats {first} with the same --seed")
            continue
        group = groups.setdefault(repr(kind), Seeds(Path(settings.data).name, kind, []))
        group.metrics.append(run.metrics())
    return list(groups.values())


def row_name(group: Seeds, groups: list[Seeds], without: str = "") -> str:
    """Its method, and whatever else sets it apart."""
    words = [group.kind["method"]]
    if any(other.data != group.data for other in groups):
        words.append(group.data)
    for key, value in group.kind.items():
        others = [other for other in groups if other.kind.get(key, value) != value]
        for cause in FOLLOWS_FROM.get(key, []):
            others = [other for other in others if other.kind[cause] == group.kind[cause]]
        if not value or not others or key in {"method", without, *NO_FLAGS}:
            continue
        if key not in DIGESTS:
            words.append(key if value is True else f"{key}={value}")
        elif any(other.data == group.data for other in others):
            words.append(f"{DIGESTS[key]}={value[:6]}")
    return " ".join(words)


def compare(groups: list[Seeds], names: Sequence[str] = (), spread: bool = False) -> Rows:
    """A row for each kind of run. `spread` gives the standard deviations columns of their own."""
    names = names or [row_name(group, groups) for group in groups]
    splits = {split for group in groups for split in group.metrics[0]}
    columns = {title: place for title, place in COLUMNS.items() if place[0] in splits}
    header = ["run", "seeds"]
    for title in columns:
        header += [title, f"{title} sd"] if spread else [title]
    table: Rows = [[*header, "parameters", "training seconds"]]

    for name, (_, _, runs) in zip(names, groups, strict=True):
        row: list[Any] = [name, len(runs)]
        for split, key in columns.values():
            values = [metrics[split][key] for metrics in runs if split in metrics]
            row += mean_and_deviation(values, spread)
        seconds = statistics.mean(metrics["seconds"] for metrics in runs)
        table.append([*row, runs[0]["parameters"], round(seconds)])
    return table


def mean_and_deviation(values: list[float], spread: bool = False) -> list[str]:
    mean = f"{statistics.mean(values):.2f}" if values else ""
    deviation = f"{statistics.stdev(values):.2f}" if len(values) > 1 else ""
    if spread:
        return [mean, deviation]
    return [f"{mean} ± {deviation}" if deviation else mean]


def lines(groups: list[Seeds]) -> dict[str, list[Seeds]]:
    """Runs that differ only in --shots are the points of one line. It gets a short name."""
    found: dict[str, list[Seeds]] = {}
    for group in groups:
        rivals = [
            other
            for other in groups
            if other.kind["method"] == group.kind["method"] or other.data != group.data
        ]
        found.setdefault(row_name(group, rivals, without="shots"), []).append(group)
    return found


def against_shots(groups: list[Seeds]) -> Rows:
    """A row for each line, and a column for each --shots. Every line must have them all."""
    shots = dict.fromkeys(group.shots for group in groups)
    table: Rows = [["Micro-F1 / Macro-F1", *(f"K = {k}" for k in shots)]]
    for name, points in lines(groups).items():
        row = [name]
        for point in points:
            [micro] = mean_and_deviation(point.test("micro_f1"))
            [macro] = mean_and_deviation(point.test("macro_f1"))
            row.append(f"{micro} / {macro}")
        table.append(row)
    return table
