"""Writing files so that none is ever half written, and none is overwritten by chance."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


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


def remove_partial_files(folder: Path) -> None:
    """What `whole` leaves behind in a process that is killed."""
    for path in folder.glob(".*.partial"):
        path.unlink(missing_ok=True)


def fresh_folder(stem: Path) -> Path:
    """Make STEM-1, or the first of STEM-2, STEM-3, … that does not exist."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        folder = Path(f"{stem}-{number}")
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            number += 1
