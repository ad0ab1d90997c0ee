"""Write a starter copy of nanohtc, with the exercises' bodies blank: python labs/make.py DIR"""

import argparse
import ast
import shutil
import sys
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXERCISES = {  # in order. name: lab, file, function
    "attention": (1, "attention.py", "attention"),
    "causal_mask": (1, "attention.py", "causal_mask"),
    "published_names": (1, "bert.py", "published_names"),
    "word_scores": (1, "bert.py", "Bert.word_scores"),
    "zmlce": (2, "losses.py", "zmlce"),
    "level_graph": (2, "hpt.py", "level_graph"),
    "edge_weights": (2, "gat.py", "edge_weights"),
    "level_prompt": (2, "hpt.py", "level_prompt"),
    "normalise": (3, "gcn.py", "normalise"),
    "convolution": (3, "gcn.py", "GCN.forward"),
    "structure_aware": (3, "ump_mg.py", "structure_aware"),
    "best_extensions": (3, "ump_mg.py", "best_extensions"),
}
COPIED = [
    "*.py",
    "support/*.py",
    "LICENSE",
    "examples/shop.csv",
    "taxonomies/*",
    "constraints.txt",
    "docs/*",
    "labs/lab*.md",
    "labs/README.md",
    "labs/fill_mask.py",
    "labs/test_labs.py",
]
PYTEST_INI = """[pytest]
testpaths = labs
pythonpath = .
markers = lab
addopts = --tb=short --assert=plain
"""


def locate(source: str, function: str) -> ast.FunctionDef:
    node: ast.AST = ast.parse(source)
    for name in function.split("."):
        node = {getattr(child, "name", None): child for child in ast.iter_child_nodes(node)}[name]
    assert isinstance(node, ast.FunctionDef)
    return node


def with_body(source: str, function: str, body: str) -> str:
    """The source, with all that follows the function's docstring replaced."""
    lines, node = source.splitlines(keepends=True), locate(source, function)
    kept = node.body[0].end_lineno if ast.get_docstring(node) else node.body[0].lineno - 1
    indent = " " * node.body[0].col_offset
    return "".join(
        [
            *lines[:kept],
            *(f"{indent}{line}".rstrip() + "\n" for line in body.splitlines()),
            *lines[node.end_lineno :],
        ]
    )


def fill(folder: Path, name: str, body: str) -> None:
    _, file, function = EXERCISES[name]
    (folder / file).write_text(
        with_body((folder / file).read_text("utf-8"), function, body), "utf-8"
    )


def make(folder: Path, blank: list[str]) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        sys.exit(f"error: {folder} is not empty, and nothing is overwritten. Choose a new folder")
    for path in [path for pattern in COPIED for path in ROOT.glob(pattern)]:
        (folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.relative_to(ROOT))
    (folder / "pytest.ini").write_text(PYTEST_INI)
    for name in blank:
        message = f"exercise {name}: check it with pytest -m lab -k {name}"
        fill(folder, name, f'raise NotImplementedError("{message}")')


def restore(folder: Path, name: str) -> Path:
    """Put our solution in, after saving the file as the student had it."""
    _, file, function = EXERCISES[name]
    source = (ROOT / file).read_text("utf-8")
    node = locate(source, function)
    body = [
        line[node.body[0].col_offset :]
        for line in source.splitlines()[node.body[0].end_lineno : node.end_lineno]
    ]
    locate((folder / file).read_text("utf-8"), function)  # fail before anything is written
    (folder / "attempts").mkdir(exist_ok=True)
    saved = next(
        path for n in count(1) if not (path := folder / "attempts" / f"{name}-{n}.txt").exists()
    )
    shutil.copyfile(folder / file, saved)
    fill(folder, name, "\n".join(body))
    return saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--lab", type=int, choices=[1, 2, 3], help="blank only this lab's exercises"
    )
    parser.add_argument(
        "--restore",
        choices=EXERCISES,
        metavar="NAME",
        help="solve this exercise in an existing DIR",
    )
    args = parser.parse_args()
    if not args.restore:
        blank = [name for name, (lab, _, _) in EXERCISES.items() if args.lab in (None, lab)]
        make(args.folder, blank)
        print(f"Wrote {args.folder}, with these exercises: {', '.join(blank)}")
        return
    _, file, function = EXERCISES[args.restore]
    try:
        saved = restore(args.folder, args.restore)
        print(f"Restored {function} in {file}. The file as you had it is {saved}")
    except SyntaxError as error:
        sys.exit(
            f"error: {file} has a syntax error on line {error.lineno}. "
            "Mend that line or replace it with `pass`"
        )
    except (OSError, KeyError):
        sys.exit(f"error: found no {function} in {args.folder / file}. Is that your starter copy?")


if __name__ == "__main__":
    main()
