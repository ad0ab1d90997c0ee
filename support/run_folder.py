"""The run folder's format: saving, loading and resuming. docs/runs.md describes its files."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from bert import BertConfig
from hpt import HPTConfig
from support.cli import InputError, as_flag, in_one_line, note, some
from support.files import fresh_folder, remove_partial_files, whole
from support.metrics import Scores
from support.settings import Job, Settings, fields_of
from taxonomy import Taxonomy
from ump_mg import UMPMGConfig

FORMAT = 1
FILES = [
    "settings.json",
    "tokenizer.json",
    "taxonomy.json",
    "model.pt",
    "resume.pt",
    "history.jsonl",
    "metrics.json",
]

# These say where and how a run is computed, and not what, so they may change when it is resumed.
# The data is known by its digest.
FREE = {
    "out",
    "resume",
    "device",
    "precision",
    "compile",
    "accumulate",
    "data",
    "data_dir",
    "encoding",
}

History = list[Scores]  # a line an epoch


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = Path(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def is_finished(self) -> bool:
        return self.has("metrics.json")

    # Reading.

    def settings(self) -> Settings:
        saved = read(self.path / "settings.json")
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise InputError(
                f"{self.path} is not a run folder of format {FORMAT}. "
                "If a later nanohtc wrote it, upgrade"
            )
        with self.blaming("settings.json"):
            return settings_from_json(saved)

    def tree(self) -> Taxonomy:
        saved = read(self.path / "taxonomy.json")
        with self.blaming("taxonomy.json"):
            return tree_from_json(saved)

    def tokenizer(self) -> Tokenizer:
        with self.blaming("tokenizer.json"):
            return Tokenizer.from_file(str(self.path / "tokenizer.json"))

    def history(self) -> History:
        return read(self.path / "history.jsonl")

    def metrics(self) -> Scores:
        return read(self.path / "metrics.json")

    def load_best(self, model: nn.Module) -> None:
        state = read(self.path / "model.pt")
        with self.blaming("model.pt"):
            model.load_state_dict(state)

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tokenizers raises a bare Exception
            raise InputError(
                f"{self.path / name} is missing, damaged or from another run "
                f"({in_one_line(error)}). Copy it again"
            ) from None

    # Training. Saved in this order, a crash between two files repeats an epoch at worst.

    def save_best(self, model: nn.Module) -> None:
        write(self.path / "model.pt", model.state_dict())

    def save_for_resume(
        self, model: nn.Module, optimiser: Optimizer, scaler: GradScaler, history: History
    ) -> None:
        state = {
            "model": model.state_dict(),
            "optimiser": optimiser.state_dict(),
            "scaler": scaler.state_dict(),
            "history": history,
        }
        write(self.path / "resume.pt", state)
        write(self.path / "history.jsonl", history)

    def resume(self, model: nn.Module, optimiser: Optimizer, scaler: GradScaler) -> History:
        """Put all three as they were after the last epoch, if there was one."""
        if not self.has("resume.pt"):
            return []

        state = read(self.path / "resume.pt")
        with self.blaming("resume.pt"):
            model.load_state_dict(state["model"])
            optimiser.load_state_dict(state["optimiser"])
            if state["scaler"]:  # one that was not in use has no state
                scaler.load_state_dict(state["scaler"])
        write(self.path / "history.jsonl", state["history"])
        note(f"Resuming after epoch {len(state['history'])}")
        return state["history"]

    def finish(self, scores: Scores, model: nn.Module, history: History, best_epoch: int) -> None:
        totals = {
            "best_epoch": best_epoch,
            "parameters": sum(p.numel() for p in model.parameters()),
            "seconds": sum(line["seconds"] for line in history),
        }
        write(self.path / "metrics.json", scores | totals)

    def remove(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        remove_partial_files(self.path)


def check_free(job: Job) -> None:
    """--out must be new or empty or, with --resume, hold a run."""
    if not job.out:
        return
    folder = Path(job.out)
    if (folder / "settings.json").exists():
        if not job.resume:
            raise InputError(
                f"{folder} holds a run. Add --resume to go on with it, or choose another --out"
            )
    elif folder.is_file() or any(path.suffix != ".partial" for path in folder.glob("*")):
        raise InputError(f"{folder} exists, and holds no run. Choose another --out")


def check_same(run: RunFolder, settings: Settings) -> None:
    saved = run.settings()
    if saved.data_digest != settings.data_digest:
        raise InputError(
            f"cannot resume {run.path}: its data was different ({saved.data}, as it was then)"
        )

    old = identity(saved)
    new = identity(settings)
    changes = [f"{as_flag(key)} was {old.get(key)}" for key in new if old.get(key) != new[key]]
    if changes:
        raise InputError(f"cannot resume {run.path} with other settings: {some(changes)}")


@contextmanager
def open_to_train(settings: Settings, tree: Taxonomy, tokenizer: Tokenizer) -> Iterator[RunFolder]:
    """Start a run's folder, or check that it holds this very run. A failed start leaves none."""
    check_free(settings)  # again: another run may have started meanwhile
    is_our_folder = not settings.out or not Path(settings.out).exists()
    stem = Path("runs", f"{settings.method}-{Path(settings.data).stem}")
    run = RunFolder(settings.out or fresh_folder(stem))
    run.path.mkdir(parents=True, exist_ok=True)

    is_resumed = run.has("settings.json")
    if is_resumed:
        check_same(run, settings)
    elif settings.resume:
        note(f"{run.path} holds no run to resume, so this one starts from the beginning")

    try:
        describe(run, settings, tree, tokenizer)
        note(f"Run folder: {run.path}")
        if run.is_finished():
            note("This run has finished already.")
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
            if is_our_folder:
                run.path.rmdir()
        raise


def describe(run: RunFolder, settings: Settings, tree: Taxonomy, tokenizer: Tokenizer) -> None:
    """Write the three files that never change."""
    files = {
        "settings.json": {"format": FORMAT, **settings_to_json(settings)},
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "taxonomy.json": tree_to_json(tree),
    }
    for name, content in files.items():
        if not run.has(name):
            write(run.path / name, content)


def identity(settings: Settings) -> dict[str, Any]:
    """What makes a run this run and no other."""
    return {key: value for key, value in settings_to_json(settings).items() if key not in FREE}


# The layout of settings.json and taxonomy.json.


def settings_to_json(settings: Settings) -> dict[str, Any]:
    """One key a flag. Of the methods' own flags, only this method's are there."""
    saved = asdict(settings)
    own = {"hpt": saved.pop("hpt"), "ump_mg": saved.pop("ump_mg")}
    saved["config"] = saved.pop("bert")
    return {"method": settings.method} | saved | own.get(settings.method, {})


def settings_from_json(saved: dict[str, Any]) -> Settings:
    """A method's flag that is not there has its default."""
    return Settings(
        **fields_of(Settings, saved),
        hpt=HPTConfig(**fields_of(HPTConfig, saved)),
        ump_mg=UMPMGConfig(**fields_of(UMPMGConfig, saved)),
        bert=BertConfig(**saved["config"]) if saved["config"] else None,
    )


def tree_to_json(tree: Taxonomy) -> dict[str, Any]:
    return {
        "paths": tree.paths,
        "stops": tree.stops,
        "several": tree.several,
        "empty": tree.empty,
        "words": tree.names,
    }


def tree_from_json(saved: dict[str, Any]) -> Taxonomy:
    paths = map(tuple, saved["paths"])
    stops = map(tuple, saved["stops"])
    return Taxonomy(paths, stops, saved["several"], saved["empty"], names=saved["words"])


# One file.


def write(path: Path, content: Any) -> None:
    """Tensors to .pt, a list to .jsonl, and anything else to .json."""
    try:
        with whole(path) as file:
            if path.suffix == ".pt":
                torch.save(content, file)
            elif path.suffix == ".jsonl":
                for line in content:
                    file.write(json.dumps(line, ensure_ascii=False).encode() + b"\n")
            else:
                file.write(json.dumps(content, ensure_ascii=False, indent=1).encode() + b"\n")
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
        raise InputError(
            f"could not write {path} ({in_one_line(error)}). Is the disk full?"
        ) from None


def read(path: Path) -> Any:
    try:
        if path.suffix == ".pt":
            return torch.load(path, "cpu", weights_only=True)  # tensors only: no code runs
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{path.parent} has no {path.name}: it is not a run folder, "
            "or its run did not get that far"
        ) from None
    except (ValueError, RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise InputError(
            f"{path} is damaged, or holds more than data, so it is not loaded. Copy it again"
        ) from None
