"""What the commands say: notes and errors on standard error, results on standard output."""

import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import torch
from tqdm import tqdm

# Only CUDA has an exception of its own for this. The CPU and MPS raise a plain RuntimeError.
OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|bad_alloc")
INTERRUPTED = 130  # the shell's exit status for Ctrl-C,
PIPE_CLOSED = 141  # and for a command that was cut short by one such as `| head`


class InputError(ValueError):
    """Something that the user can mend. The message is one line, and says how."""


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few of a list, and how many more there are."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def in_one_line(error: BaseException) -> str:
    """A library's error, to be quoted in one of ours."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def silence(stream: TextIO) -> None:
    """Once its reader has gone, even Python's last flush of it would fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def command() -> Iterator[None]:
    """Decorates a `main`: UTF-8 output on every system, and one line in place of a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        silence(sys.stdout)
        silence(sys.stderr)
        sys.exit(PIPE_CLOSED)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        has_own_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (has_own_type or OUT_OF_MEMORY.search(str(error))):
            raise
        sys.exit(
            "error: out of memory. Train with --accumulate 4 (the same batch, in 4 parts), "
            "a lower --max-length or a smaller --encoder, or use another --device"
        )
    except ModuleNotFoundError as error:
        sys.exit(f"error: this needs {error.name}. Run: python -m pip install {error.name}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
