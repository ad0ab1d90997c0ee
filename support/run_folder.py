"""The run folder's format: saving, loading and resuming. docs/runs.md describes its files."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from bert import BertConfig
from hpt import HPTConfig
from support.cli import InputError, in_one_line, note
from support.files import remove_partial_files, whole
from support.metrics import Scores
from support.settings import Settings, fields_of
from taxonomy import Taxonomy
from ump_mg import UMPMGConfig

FORMAT = 2
DESCRIPTION = ["settings.json", "tokenizer.json", "taxonomy.json"]  # written once, at the start
FILES = [*DESCRIPTION, "model.pt", "resume.pt", "history.jsonl", "metrics.json"]

# These say where and how a run is computed, and not what, so they may change when it is resumed.
# The data is known by its digest. Saved checksums depend on this set: it may only gain new flags.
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
    "label_separator",
}

History = list[Scores]  # a line an epoch
State = dict[str, Tensor]


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = Path(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def is_finished(self) -> bool:
        return self.has("metrics.json")

    # Reading.

    def format(self) -> int:
        saved = read(self.path / "settings.json")
        if not isinstance(saved, dict) or saved.get("format") not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.path} is not a run folder of a format up to {FORMAT}. "
                "If a later nanohtc wrote it, upgrade"
            )
        return saved["format"]

    def settings(self) -> Settings:
        saved = read(self.path / "settings.json")
        if self.format() == 1:
            saved = settings_from_format_1(saved)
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
        history = read(self.path / "history.jsonl")
        with self.blaming("history.jsonl"):
            for line in history or [{}]:
                require(line, "epoch", "loss", "dev")
        return history

    def metrics(self) -> Scores:
        metrics = read(self.path / "metrics.json")
        with self.blaming("metrics.json"):
            require(metrics, "dev", "test", "parameters", "seconds")
        return metrics

    def load_best(self, model: nn.Module) -> None:
        self.load(model, read(self.path / "model.pt"), "model.pt")

    def load(self, model: nn.Module, state: State, name: str) -> None:
        is_format_1 = self.format() == 1
        with self.blaming(name):
            if is_format_1:
                state = state_from_format_1(state, self)
            checksums = state.pop("checksums")

        for file, saved, found in zip(DESCRIPTION, checksums, self.checksums(), strict=True):
            if not torch.equal(saved, found):
                raise InputError(
                    f"{self.path / file} is not the one that {name} was trained with: it has been "
                    "edited, or one of the two is from another run. Copy both again"
                )
        with self.blaming(name):
            model.load_state_dict(state)

    def checksums(self) -> Tensor:
        """They tie the weights to the files that say what the weights mean. Spacing may change."""
        saved = read(self.path / "settings.json")
        settings = {key: value for key, value in saved.items() if key not in FREE}
        contents = [json.dumps(settings, sort_keys=True).encode()]
        contents += [(self.path / name).read_bytes() for name in DESCRIPTION[1:]]

        digests = [hashlib.sha256(content.translate(None, b" \t\r\n")) for content in contents]
        return torch.tensor([list(digest.digest()) for digest in digests], dtype=torch.uint8)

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

    def describe(self, settings: Settings, tree: Taxonomy, tokenizer: Tokenizer) -> None:
        """Begin a run. From here to its end there is a resume.pt."""
        write(self.path / "settings.json", {"format": FORMAT, **settings_to_json(settings)})
        write(self.path / "tokenizer.json", json.loads(tokenizer.to_str()))
        write(self.path / "taxonomy.json", tree_to_json(tree))
        write(self.path / "resume.pt", {"history": []})

    def state_of(self, model: nn.Module) -> State:
        return model.state_dict() | {"checksums": self.checksums()}

    def save_best(self, model: nn.Module) -> None:
        write(self.path / "model.pt", self.state_of(model))

    def save_for_resume(
        self, model: nn.Module, optimiser: Optimizer, scaler: GradScaler, history: History
    ) -> None:
        state = {
            "model": self.state_of(model),
            "optimiser": optimiser.state_dict(),
            "scaler": scaler.state_dict(),
            "history": history,
        }
        write(self.path / "resume.pt", state)
        write(self.path / "history.jsonl", history)

    def resume(self, model: nn.Module, optimiser: Optimizer, scaler: GradScaler) -> History:
        """Put all three as they were after the last epoch, if there was one."""
        state = read(self.path / "resume.pt")
        with self.blaming("resume.pt"):
            if not state["history"]:
                return []
            weights = state["model"]
        if not self.has("model.pt"):
            raise InputError(f"{self.path} has lost model.pt. Put it back, or choose another --out")

        self.load(model, weights, "resume.pt")
        with self.blaming("resume.pt"):
            if self.format() == 1:
                weights = state_from_format_1(weights, self)
                reorder_from_format_1(state["optimiser"], weights, model, optimiser)
            optimiser.load_state_dict(state["optimiser"])
            if state["scaler"]:  # one that was not in use has no state
                scaler.load_state_dict(state["scaler"])
        write(self.path / "history.jsonl", state["history"])
        note(f"Resuming after epoch {state['history'][-1]['epoch']}")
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


def require(content: Scores, *keys: str) -> None:
    for key in keys:
        if key not in content:
            raise ValueError(f"it has no {key!r}")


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
    settings = Settings(
        **fields_of(Settings, saved),
        hpt=HPTConfig(**fields_of(HPTConfig, saved)),
        ump_mg=UMPMGConfig(**fields_of(UMPMGConfig, saved)),
        bert=BertConfig(**saved["config"]) if saved["config"] else None,
    )
    # A run without this key is from before the flag, and so read its slots only.
    return replace(settings, slot_only=saved.get("slot_only", settings.on_sentence_encoder))


def tree_to_json(tree: Taxonomy) -> dict[str, Any]:
    return {
        "paths": tree.paths,
        "stops": tree.stops,
        "several": tree.several,
        "empty": tree.empty,
        "words": tree.names,
    }


def tree_from_json(saved: dict[str, Any]) -> Taxonomy:
    paths = list(map(tuple, saved["paths"]))
    stops = map(tuple, saved["stops"])
    tree = Taxonomy(paths, stops, saved["several"], saved["empty"], names=saved["words"])
    if tree.paths != paths:  # the weights know a label by its place
        raise ValueError("its labels have been renamed or reordered")
    return tree


# Format 1, as it is read today. Its files are left as they are, even when its run is resumed.

NEW_SPLIT = "an earlier nanohtc trained it, which held out other rows of the data for dev and test"


UMP_MG_NAMES = {
    "model.extractor.": "model.labels.extractor.",
    "model.labels.weight": "model.labels.table.weight",
    "model.out.": "model.labels.out.",
}


def settings_from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Its UMP-MG is the variant --state-query."""
    is_ump_mg = saved.get("method") == "ump_mg"
    return saved | {"label_separator": "|", "code_digest": "", "state_query": is_ump_mg}


def state_from_format_1(state: State, run: RunFolder) -> State:
    """Any label could end a path, at a price of 0. There were no checksums."""
    if run.settings().method == "ump_mg":
        for old, new in UMP_MG_NAMES.items():
            state = {name.replace(old, new): tensor for name, tensor in state.items()}
    return {"prices": torch.zeros(len(run.tree()) + 1), "checksums": run.checksums()} | state


def reorder_from_format_1(
    saved: dict[str, Any], weights: State, model: nn.Module, optimiser: Optimizer
) -> None:
    """An optimiser's state knows parameters by their order, which was that of the saved weights."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    for saved_group, group in zip(saved["param_groups"], optimiser.param_groups, strict=True):
        now = [names[parameter] for parameter in group["params"]]
        then = sorted(now, key=list(weights).index)
        saved_group["params"] = [saved_group["params"][then.index(name)] for name in now]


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
            check_archive(path)
            return torch.load(path, "cpu", weights_only=True)  # tensors only: no code runs
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        return json.loads(path.read_bytes())
    except MemoryError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{path.parent} has no {path.name}: it is not a run folder, "
            "or its run did not get that far"
        ) from None
    except Exception:  # zipfile and torch.load raise many kinds
        raise InputError(
            f"{path} is damaged, or holds more than data, so it is not loaded. Copy it again"
        ) from None


def check_archive(path: Path) -> None:
    """A .pt file is a zip, with a checksum for each tensor. PyTorch writes them, but reads none."""
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile
