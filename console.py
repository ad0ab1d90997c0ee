"""What the commands say: notes and errors on standard error, results on standard output."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from tqdm import tqdm


class InputError(ValueError):
    """Something that the user can mend. The message is one line, and says how."""


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    """An argparse type."""

    def number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise ValueError
        return kind(text)

    number.__name__ = f"positive {kind.__name__}"  # as argparse calls it in a message
    return number


@contextmanager
def command() -> Iterator[None]:
    """Decorates a `main`: UTF-8 output on every system, and one line in place of a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        yield
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except torch.OutOfMemoryError:
        sys.exit(
            "error: out of GPU memory. Train with --accumulate 4 (the same batch, in 4 parts), or use --device cpu."
        )
    except ModuleNotFoundError as error:
        sys.exit(f"error: this needs {error.name}. Run: python -m pip install {error.name}")
    except KeyboardInterrupt:
        sys.exit(130)
