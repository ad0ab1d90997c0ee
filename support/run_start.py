"""Taking a folder to train in, so that no run is overwritten, mixed with another or half made."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from tokenizers import Tokenizer

from support.cli import InputError, as_flag, note, some
from support.dataset import Dataset
from support.files import fresh_folder
from support.run_folder import FILES, NEW_SPLIT, RunFolder, identity
from support.settings import Job, Settings

LOCK = ".lock"


def check_free(job: Job) -> None:
    """--out must be new or empty or, with --resume, hold a run that can go on."""
    if not job.out:
        return
    run = RunFolder(job.out)
    if not run.has("settings.json"):
        names = [path.name for path in run.path.glob("*") if path.suffix != ".partial"]
        if run.path.is_file() or set(names) - {LOCK}:
            raise InputError(f"{run.path} exists, and holds no run. Choose another --out")
    elif not job.resume:
        raise InputError(
            f"{run.path} holds a run. Add --resume to go on with it, or choose another --out"
        )
    elif run.has("model.pt") and not run.has("resume.pt") and not run.is_finished():
        raise InputError(
            f"cannot resume {run.path}: resume.pt is gone, and to start again would overwrite "
            "model.pt, which still predicts. Put resume.pt back, or choose another --out"
        )


def saved_tokenizer(job: Job) -> Tokenizer | None:
    """A resumed run keeps the vocabulary that it has learned."""
    if job.out and RunFolder(job.out).has("model.pt"):
        return RunFolder(job.out).tokenizer()
    return None


def check_same(run: RunFolder, settings: Settings, dataset: Dataset) -> None:
    saved = run.settings()
    is_other_data = saved.data_digest != settings.data_digest
    if is_other_data and run.format() == 1 and dataset.held_out:
        raise InputError(
            f"cannot resume {run.path}: {NEW_SPLIT}. Its model still predicts. "
            "Train anew in another --out, or finish it with that version"
        )
    if is_other_data or (run.has("taxonomy.json") and run.tree().paths != dataset.tree.paths):
        raise InputError(
            f"cannot resume {run.path}: its data was different ({saved.data}, as it was then)"
        )

    old = identity(saved)
    new = identity(settings)
    is_other_code = old.pop("code_digest") != new.pop("code_digest")
    changed = [key for key in new if old.get(key) != new[key]]
    if changed:
        changes = [f"{as_flag(key)} was {old.get(key)}" for key in changed]
        raise InputError(f"cannot resume {run.path} with other settings: {some(changes)}")
    if is_other_code:
        note("The code has changed since this run began. Its epochs so far are the old code's.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, and so frees it however the process ends."""
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is training in {folder}. Wait for it, or choose another --out"
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_to_train(
    settings: Settings, dataset: Dataset, tokenizer: Tokenizer
) -> Iterator[RunFolder]:
    """Start a run's folder, or check that it holds this very run. A failed start leaves none."""
    is_our_folder = not settings.out or not Path(settings.out).exists()
    stem = Path("runs", f"{settings.method}-{Path(settings.data).stem}")
    run = RunFolder(settings.out or fresh_folder(stem))
    run.path.mkdir(parents=True, exist_ok=True)

    is_emptied = False
    try:
        with locked(run.path):
            check_free(settings)  # again: another run may have started meanwhile
            is_resumed = run.has("settings.json")
            if is_resumed:
                check_same(run, settings, dataset)
            try:
                begin(run, settings, dataset, tokenizer)
                yield run
                run.remove("resume.pt")
            except BaseException:
                if run.has("model.pt"):
                    note(
                        f"Stopped. {run.path} has the best model so far. "
                        f"To go on, add --out {run.path} --resume to the command"
                    )
                elif not is_resumed:
                    run.remove(*FILES)
                    is_emptied = True
                raise
    finally:
        if is_emptied or run.is_finished():  # nothing is left for the lock to guard
            run.remove(LOCK)
        if is_emptied and is_our_folder:
            run.path.rmdir()


def begin(run: RunFolder, settings: Settings, dataset: Dataset, tokenizer: Tokenizer) -> None:
    note(f"Run folder: {run.path}")
    if run.is_finished():
        note("This run has finished already.")
    elif not (run.has("model.pt") or run.has("history.jsonl")):
        if settings.resume:
            note("It holds no epoch to resume from, so this run starts from the beginning")
        run.describe(settings, dataset.tree, tokenizer)
