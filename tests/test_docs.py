"""The docs cannot rot: their commands run, and what they name exists."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, from_hub
from test_benchmarks import wos_zip

from labs import make

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("labs/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_commands(page, folder):
    """Run a page's `sh` blocks, with each training cut short. `.ci/run` runs the lines that install."""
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
            [*program, *words[1:]], cwd=folder, capture_output=True, env=os.environ | {"PYTHONUTF8": "1"}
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
    "page", ["README.md", "docs/your-data.md", "labs/README.md", "labs/lab1.md", "labs/lab2.md", "labs/lab3.md"]
)
def test_the_commands_run(page, checkout):
    run_commands(ROOT / page, checkout)


@pytest.mark.hub
def test_adding_a_method(checkout):
    model, name, branch = blocks(page := ROOT / "docs" / "add-a-method.md", "python")
    for file, place, code in [
        ("baselines.py", r"\Z", model),
        ("options.py", r"METHODS =.*\n", name),
        ("train.py", r"specials =.*\n", branch),
    ]:
        source = (checkout / file).read_text("utf-8")
        end = re.search(place, source).end()
        (checkout / file).write_text(source[:end] + code + source[end:], "utf-8")
    run_commands(page, checkout)
    assert (checkout / "runs" / "mine" / "metrics.json").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_what_a_page_names_exists(page):
    text, modules = page.read_text("utf-8"), {path.stem for path in ROOT.glob("*.py")}
    tests = "".join(path.read_text("utf-8") for path in [*ROOT.glob("tests/*.py"), ROOT / "labs" / "test_labs.py"])
    for module, name in re.findall(r"`(\w+)\.([\w.]+)`", text):
        if module in modules and name not in ("py", "json", "jsonl"):
            node = ast.parse((ROOT / f"{module}.py").read_text("utf-8"))
            for part in name.split("."):
                found = [child for child in node.body if getattr(child, "name", None) == part]
                assert found, f"{module}.py has no {name}"
                node = found[0]
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests or name == "test_threshold"
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_readme_names_every_module():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [path.name for path in ROOT.glob("*.py") if f"`{path.name}`" not in readme] == []
