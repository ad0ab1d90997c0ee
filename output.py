"""Predictions as JSON Lines or CSV, beside the input's own columns."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from checkpoint import whole
from console import InputError
from tables import Row

Writer = Callable[[Row, Row], object]  # takes an input row and its answer
FORMULA = re.compile(r"(?![-+]?[\d.,]+\Z)(\s*[-=+@＝＋－＠]|[\t\r])")  # a plain number is none


@contextmanager
def destination(path: Path | None) -> Iterator[IO[str]]:
    if path is None:
        yield sys.stdout
        return
    if path.suffix.lower() not in (".csv", ".jsonl", ".json"):
        raise InputError(f"--output {path} must end in .csv or .jsonl")
    if path.exists():
        raise InputError(f"{path} exists, and is never overwritten. Choose another --output")
    path.parent.mkdir(parents=True, exist_ok=True)
    encoding = "utf-8-sig" if path.suffix.lower() == ".csv" else "utf-8"  # Excel needs the mark to see UTF-8
    with whole(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        yield file
        if path.exists():
            raise InputError(f"{path} has appeared meanwhile, and is never overwritten. Choose another --output")


def free_name(name: str, taken: list[str], prefix: str) -> str:
    return free_name(prefix + name, taken, prefix) if name in taken else name


def json_writer(file: IO[str], header: list[str]) -> Writer:
    """text, paths and scores are always ours. An input column of such a name becomes input_paths, and so on."""
    moved = {name: free_name(name, header, "input_") for name in ("text", "paths", "scores")}
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def write(row: Row, answer: Row) -> None:
        kept = {
            moved.get(name, name): value for name, value in row.items() if name != "text" or value != answer["text"]
        }
        file.write(encode(answer | kept) + "\n")

    return write


def as_text(value: Any) -> str:
    """A cell that a spreadsheet will not run: an apostrophe marks it as text."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return "'" + text if FORMULA.match(text) else text


def csv_writer(file: IO[str], header: list[str], depth: int) -> Writer:
    """The input's columns, then the best path by level, all paths, and their scores."""
    ours = [*(f"level_{m + 1}" for m in range(depth)), "paths", "scores"]
    writer = csv.writer(file)
    writer.writerow(map(as_text, [*header, *(free_name(name, header, "predicted_") for name in ours)]))

    def write(row: Row, answer: Row) -> None:
        best = (answer["paths"] or [[]])[0]
        paths, scores = " | ".join(map(" > ".join, answer["paths"])), " | ".join(map(str, answer["scores"]))
        writer.writerow(map(as_text, [*map(row.get, header), *best, *[""] * (depth - len(best)), paths, scores]))

    return write
