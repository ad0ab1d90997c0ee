"""Builds the flat modules into the package `nanohtc`, so that installing claims no other name."""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError(
                "nanohtc has no editable install: drop -e. "
                "In a checkout, `python train.py` runs your edits"
            )
        root = Path(self.root)
        modules = list(root.glob("*.py"))
        ours = "|".join(["support", *(path.stem for path in modules)])

        sources = {"__init__.py": ""}
        for path in [*modules, *root.glob("support/*.py")]:
            source = path.read_text("utf-8")
            source = re.sub(rf"(?m)^( *)from ({ours})([ .])", r"\1from nanohtc.\2\3", source)
            source = re.sub(rf"(?m)^( *)import ({ours})\b", r"\1from nanohtc import \2", source)
            sources[path.relative_to(root).as_posix()] = source

        self.scratch = tempfile.TemporaryDirectory()
        for name, source in sources.items():
            path = Path(self.scratch.name, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(source, "utf-8")
            build_data["force_include"][str(path)] = name
