"""The docs cannot rot: their commands run, and what they name exists."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from operator import attrgetter

import pytest
from conftest import ROOT, from_hub
from test_named_data import wos_zip

from labs import make

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("labs/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_commands(page, folder):
    """Run a page's `sh` blocks, with each training cut short. `.ci/run` runs those that install."""
    ran = 0
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if "pip" in words:
            continue
        if words[0] == "cd":
            folder = folder / words[1]
            continue
        if words[1] in ("train.py", "experiments.py"):
            words += ["--epochs", "1", "--data-dir", str(folder / "corpora")]
            words += ["--encoder", "tiny"] * ("ump_mg" not in words) + ["--train-fraction", "0.2"]
        program = [sys.executable] if words[0] == "python" else [sys.executable, "-m", words[0]]
        if "pytest" in words:  # the student has solved the exercises by now
            for name in make.EXERCISES:
                make.restore(folder, name)
        done = subprocess.run(
            [*program, *words[1:]],
            cwd=folder,
            capture_output=True,
            env=os.environ | {"PYTHONUTF8": "1"},
        )
        assert done.returncode == 0, f"{line}\n{done.stdout.decode()}\n{done.stderr.decode()}"
        ran += 1
    assert ran


@pytest.fixture
def checkout(tmp_path):
    from_hub("tiny")
    make.make(folder := tmp_path / "nanohtc", [])
    shutil.copy(ROOT / "labs" / "make.py", folder / "labs")
    (folder / "corpora" / "wos").mkdir(parents=True)
    (folder / "corpora" / "wos" / "WebOfScience.zip").write_bytes(wos_zip())
    rows = "".join(f"{thing} {i},pets,{thing}s\n" for i in range(20) for thing in ("cat", "dog"))
    for name in ("products.csv", "new.csv"):
        (folder / name).write_text("Title,Cat1,Cat2\n" + rows)
    return folder


@pytest.mark.hub
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/your-data.md",
        "labs/README.md",
        "labs/lab1.md",
        "labs/lab2.md",
        "labs/lab3.md",
    ],
)
def test_the_commands_run(page, checkout):
    run_commands(ROOT / page, checkout)


@pytest.mark.hub
def test_adding_a_method(checkout):
    page = ROOT / "docs" / "add-a-method.md"
    with (checkout / "baselines.py").open("a", encoding="utf-8") as file:
        file.writelines(blocks(page, "python"))

    source = (checkout / "train.py").read_text("utf-8")
    for diff in blocks(page, "diff"):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1
        source = source.replace(old, new)
    (checkout / "train.py").write_text(source, "utf-8")

    run_commands(page, checkout)
    assert (checkout / "runs" / "mine" / "metrics.json").exists()


MODULES = [*ROOT.glob("*.py"), *ROOT.glob("support/[a-z]*.py")]
SOURCES = [*MODULES, *ROOT.glob("bench/*.py"), *ROOT.glob("labs/*.py"), *ROOT.glob("tests/*.py")]
USERS_FILES = r".*\.(csv|tsv|txt|json|jsonl|xlsx|pt|bin|safetensors|taxonomy|png)|U\.S\."


def is_ours_or_pytorchs(name):
    """As `hpt.HPT.loss`, `HPT.loss`, `support.speedups.prepare` or `torch.topk`."""
    scopes = [vars(importlib.import_module(path.stem)) for path in ROOT.glob("*.py")]
    importlib.import_module("bench.speed")
    for scope in [sys.modules, *scopes]:
        first, _, rest = name.partition(".")
        try:
            attrgetter(rest)(scope[first])
            return True
        except (KeyError, AttributeError):
            pass
    return False


def stale_names(text):
    source = "".join(path.read_text("utf-8") for path in SOURCES if path.name != "test_docs.py")
    files = {str(path.relative_to(ROOT)) for path in SOURCES} | {path.name for path in SOURCES}
    for name in re.findall(r"`([\w./-]+)`", text):
        if name.endswith(".py"):
            is_there = name in files
        elif re.fullmatch(r"--[\w-]+", name):
            is_there = f'"{name}"' in source or f'"{name.replace("--no-", "--")}"' in source
        elif name.startswith("test_"):
            is_there = f"def {name}(" in source or f'"{name}"' in source
        elif re.fullmatch(r"[a-z]+_\w+|[A-Z][a-z]+[A-Z]\w+", name):
            is_there = re.search(rf"\b{name}\b", source)
        elif re.fullmatch(r"[A-Za-z]\w*(\.\w+)+", name) and not re.fullmatch(USERS_FILES, name):
            is_there = is_ours_or_pytorchs(name)
        else:
            continue  # not the name of any code
        if not is_there:
            yield name


def test_a_stale_name_is_found():
    stale = [
        "loop.py",
        "loop.Trainer",
        "hpt.Variant",
        "HPT.maskable",
        "test_it",
        "--lr2",
        "fill_in",
    ]
    assert list(stale_names(" ".join(f"`{name}`" for name in [*stale, "HPT.loss"]))) == stale


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_what_a_page_names_exists(page):
    text = page.read_text("utf-8")
    assert list(stale_names(text)) == []
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_readme_names_every_module():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [path.name for path in MODULES if f"`{path.name}`" not in readme] == []
