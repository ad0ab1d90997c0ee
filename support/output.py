"""Predictions as JSON Lines or CSV, beside the input's own columns."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from support.answers import Answer
from support.cli import InputError, silence
from support.files import whole
from support.json_rows import Row

Writer = Callable[[Row, Answer], None]

# How a cell begins that a spreadsheet would run. A plain number, such as -5, is no formula.
FORMULA = re.compile(r"(?![-+]?[\d.,]+\Z)(\s*[-=+@＝＋－＠]|[\t\r])")


def is_csv(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".csv"


@contextmanager
def destination(path: Path | None) -> Iterator[IO[str]]:
    if path is None:
        try:
            yield sys.stdout
        except BrokenPipeError:  # the reader has had all that it wanted, as with `| head`
            silence(sys.stdout)
        return
    if path.suffix.lower() not in (".csv", ".jsonl", ".json"):
        raise InputError(f"--output {path} must end in .csv or .jsonl")

    refuse_to_overwrite(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    encoding = "utf-8-sig" if is_csv(path) else "utf-8"  # Excel needs the mark to see UTF-8
    with whole(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        yield file
        refuse_to_overwrite(path)  # one that has appeared meanwhile


def refuse_to_overwrite(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and is never overwritten. Choose another --output")


def writer(file: IO[str], path: Path | None, header: list[str], depth: int) -> Writer:
    return csv_writer(file, header, depth) if is_csv(path) else json_writer(file, header)


def free_name(name: str, taken: list[str], prefix: str) -> str:
    while name in taken:
        name = prefix + name
    return name


def json_writer(file: IO[str], header: list[str]) -> Writer:
    """text, paths and scores are ours. An input column of such a name becomes input_paths, say."""
    renamed = {name: free_name(name, header, "input_") for name in ("text", "paths", "scores")}
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def write(row: Row, answer: Answer) -> None:
        line = dict(answer)
        for name, value in row.items():
            is_there = name == "text" and value == answer["text"]
            if not is_there:
                line[renamed.get(name, name)] = value
        file.write(encode(line) + "\n")

    return write


def csv_writer(file: IO[str], header: list[str], depth: int) -> Writer:
    """The input's columns, then the best path by level, all paths, and their scores."""
    levels = [f"level_{m + 1}" for m in range(depth)]
    ours = [free_name(name, header, "predicted_") for name in [*levels, "paths", "scores"]]
    table = csv.writer(file)
    table.writerow(map(as_text, [*header, *ours]))

    def write(row: Row, answer: Answer) -> None:
        given = [row.get(name) for name in header]
        best = answer["paths"][0] if answer["paths"] else []
        by_level = best + [""] * (depth - len(best))
        paths = joined(answer["paths"])
        scores = " | ".join(map(str, answer["scores"]))
        table.writerow(map(as_text, [*given, *by_level, paths, scores]))

    return write


def joined(paths: Iterable[Iterable[str]]) -> str:
    return " | ".join(" > ".join(path) for path in paths)


def as_text(value: Any) -> str:
    """A cell that a spreadsheet will not run: an apostrophe marks it as text."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "'" + text if FORMULA.match(text) else text
