"""Digests, which tell whether two runs had the same data, code and encoder."""

import hashlib
import json
from pathlib import Path

from data import Splits

ROOT = Path(__file__).parent.parent
AFTER_TRAINING = {"predict.py", "report.py", "experiments.py"}  # no run depends on these
ROWS_AT_ONCE = 1000  # bounds the memory of a digest. Saved digests depend on it


def of_data(splits: Splits) -> str:
    total = hashlib.sha256()
    for name, examples in sorted(splits.items()):
        for first in range(0, len(examples), ROWS_AT_ONCE):
            rows = examples[first : first + ROWS_AT_ONCE]
            total.update(json.dumps([name, rows]).encode())
    return total.hexdigest()


def of_code() -> str:
    total = hashlib.sha256()
    for path in sorted([*ROOT.glob("[!.]*.py"), *ROOT.glob("support/[!.]*.py")]):
        if path.name not in AFTER_TRAINING:
            total.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return total.hexdigest()


def of_encoder(encoder: str | None) -> list[tuple[str, int, int]]:
    """One in a folder may be trained further. Its files' sizes and times show that at once."""
    files = sorted(Path(encoder).glob("*")) if encoder else []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]


CODE_DIGEST = of_code()  # at the start, since what is edited later is not what runs
