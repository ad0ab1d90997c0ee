"""The top level is what is read beside the papers, and imports go one way."""

import ast

import pytest
from conftest import ROOT

COMMANDS = {"train", "predict", "report", "experiments", "pretrained"}
TOP_LEVEL = {path.stem for path in ROOT.glob("*.py")}


def imported(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    return {module.split(".")[0] for module in modules}


def test_the_top_level_is_small():
    assert COMMANDS < TOP_LEVEL and len(TOP_LEVEL) <= 16


@pytest.mark.parametrize("name", sorted(TOP_LEVEL - COMMANDS))
def test_no_papers_file_imports_support_or_a_command(name):
    assert not imported(ROOT / f"{name}.py") & {"support", *COMMANDS}


def test_support_imports_no_command():
    everything = set().union(*map(imported, ROOT.glob("support/*.py")))
    assert "taxonomy" in everything and not everything & COMMANDS
