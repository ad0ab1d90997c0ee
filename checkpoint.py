"""The run folder. It knows no model, and docs/runs.md describes its files."""

import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

import torch

from console import InputError, note, some

FORMAT = 1
FILES = ["settings.json", "tokenizer.json", "taxonomy.json", "model.pt", "resume.pt", "history.jsonl", "metrics.json"]
# These settings may change when a run is resumed. The data is compared by its content, not by where it lies.
FREE = {"out", "resume", "device", "precision", "compile", "accumulate", "data", "data_dir", "encoding"}


@contextmanager
def whole(path: Path, mode: str = "wb", **how: Any) -> Iterator[IO[Any]]:
    """A file to write, which takes its name only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open(mode, **how) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def fresh_folder(stem: Path) -> Path:
    """Make STEM-1, or the first of STEM-2, STEM-3, … that does not exist."""
    numbers = count(1)
    while True:
        try:
            (folder := Path(f"{stem}-{next(numbers)}")).mkdir(parents=True)
            return folder
        except FileExistsError:
            stem.parent.mkdir(parents=True, exist_ok=True)  # raises if a file is in the way


def write(path: Path, content: Any) -> None:
    """Tensors to .pt, a list to .jsonl, anything else to .json."""
    try:
        with whole(path) as file:
            if path.suffix == ".pt":
                torch.save(content, file)
            else:
                lines, indent = (content, None) if path.suffix == ".jsonl" else ([content], 1)
                file.writelines(f"{json.dumps(line, ensure_ascii=False, indent=indent)}\n".encode() for line in lines)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
        raise InputError(f"could not write {path} ({str(error).splitlines()[0]}). Is the disk full?") from None


def read(path: Path) -> Any:
    try:
        if path.suffix == ".pt":
            return torch.load(path, "cpu", weights_only=True)  # tensors only: no code runs
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{path.parent} has no {path.name}: it is not a run folder, or its run did not get that far"
        ) from None
    except (ValueError, RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise InputError(f"{path} is damaged, or holds more than data, so it is not loaded. Copy it again") from None


def read_settings(folder: Path) -> dict[str, Any]:
    settings = read(folder / "settings.json")
    if not isinstance(settings, dict) or settings.get("format") != FORMAT:
        raise InputError(f"{folder} is not a run folder of format {FORMAT}. If a later nanohtc wrote it, upgrade")
    return settings


def remove(folder: Path, names: list[str]) -> None:
    """Remove these files of ours, and what a killed process left half written."""
    for path in [*(folder / name for name in names), *folder.glob(".*.partial")]:
        path.unlink(missing_ok=True)


def check_free(out: str | None, resume: bool) -> None:
    if not out:
        return
    if ((folder := Path(out)) / "settings.json").exists():
        if not resume:
            raise InputError(f"{folder} holds a run. Add --resume to go on with it, or choose another --out")
    elif folder.exists() and (folder.is_file() or any(path.suffix != ".partial" for path in folder.iterdir())):
        raise InputError(f"{folder} exists, and holds no run. Choose another --out")


def check_same(folder: Path, settings: dict[str, Any]) -> None:
    old = read_settings(folder)
    if old["data_digest"] != settings["data_digest"]:
        raise InputError(f"cannot resume {folder}: its data was different (--data {old['data']}, as it was then)")
    changed = [key for key in settings if key not in FREE and old.get(key) != settings[key]]
    if were := [f"--{key.replace('_', '-')} was {old.get(key)}" for key in changed]:
        raise InputError(f"cannot resume {folder} with other settings: {some(were)}")


@contextmanager
def run_folder(out: str | None, stem: Path, files: dict[str, Any]) -> Iterator[Path]:
    """Start a run's folder with these files, or check that it holds this very run. A start that fails leaves none."""
    check_free(out, files["settings.json"]["resume"])  # again: another run may have started meanwhile
    made = not out or not Path(out).exists()
    folder = Path(out) if out else fresh_folder(stem)
    if resumed := (folder / "settings.json").exists():
        check_same(folder, files["settings.json"])
    folder.mkdir(parents=True, exist_ok=True)
    if files["settings.json"]["resume"] and not resumed:
        note(f"{folder} holds no run to resume, so this one starts from the beginning")
    try:
        for name, content in files.items():
            if not (folder / name).exists():
                write(folder / name, content)
        note(f"Run folder: {folder}")
        yield folder
    except BaseException:
        if (folder / "model.pt").exists():
            note(f"Stopped. {folder} has the best model so far. To go on, add --out {folder} --resume to the command")
        elif not resumed:
            remove(folder, FILES)
            if made:
                folder.rmdir()
        raise
