"""One table of several runs' test scores, in which runs that differ only in seed share a row."""

import statistics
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


class Run(NamedTuple):
    folder: Path
    data: str
    seed: int
    kind: dict[str, Any]  # what it shares with its other seeds
    metrics: Scores


def read_run(folder: Path) -> Run:
    run = RunFolder(folder)
    settings = run.settings()
    kind = identity(settings)
    del kind["seed"], kind["most_labels"]  # the second may follow from the first
    return Run(folder, Path(settings.data).name, settings.seed, kind, run.metrics())


def row_name(run: Run, runs: list[Run]) -> str:
    """Its method, and whatever else sets it apart."""
    words = [run.kind["method"]]
    if any(other.data != run.data for other in runs):
        words.append(run.data)
    for key, value in run.kind.items():
        others = [other for other in runs if other.kind.get(key, value) != value]
        if not value or not others or key == "method" or key in NO_FLAGS:
            continue
        if key not in DIGESTS:
            words.append(key if value is True else f"{key}={value}")
        elif any(other.data == run.data for other in others):
            words.append(f"{DIGESTS[key]}={value[:6]}")
    return " ".join(words)


def compare(folders: list[Path], names: list[str] | None = None, spread: bool = False) -> Rows:
    """`spread` gives the standard deviations columns of their own."""
    runs = [read_run(folder) for folder in folders]
    names = names or [row_name(run, runs) for run in runs]
    groups: dict[tuple[str, str], dict[int, Run]] = {}
    for name, run in zip(names, runs, strict=True):
        by_seed = groups.setdefault((name, repr(run.kind)), {})
        first = by_seed.setdefault(run.seed, run)
        if first is not run:
            note(f"Left out: {run.folder}, which repeats {first.folder} with the same --seed")

    splits = {split for run in runs for split in run.metrics}
    columns = {title: place for title, place in COLUMNS.items() if place[0] in splits}
    header = ["run", "seeds"]
    for title in columns:
        header += [title, f"{title} sd"] if spread else [title]
    table: Rows = [[*header, "parameters", "training seconds"]]

    for (name, _), by_seed in groups.items():
        group = [run.metrics for run in by_seed.values()]
        row: list[Any] = [name, len(group)]
        for split, key in columns.values():
            values = [metrics[split][key] for metrics in group if split in metrics]
            row += mean_and_deviation(values, spread)
        seconds = statistics.mean(metrics["seconds"] for metrics in group)
        table.append([*row, group[0]["parameters"], round(seconds)])
    return table


def mean_and_deviation(values: list[float], spread: bool) -> list[str]:
    mean = f"{statistics.mean(values):.2f}" if values else ""
    deviation = f"{statistics.stdev(values):.2f}" if len(values) > 1 else ""
    if spread:
        return [mean, deviation]
    return [f"{mean} ± {deviation}" if deviation else mean]
