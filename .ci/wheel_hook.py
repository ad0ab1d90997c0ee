"""Builds the flat modules into the package `nanohtc`, so that installing claims no name such as `data`."""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError(
                "nanohtc has no editable install: drop -e. In a checkout, `python train.py` runs your edits"
            )
        self.scratch = tempfile.TemporaryDirectory()
        sources = {path.stem: path.read_text("utf-8") for path in Path(self.root).glob("*.py")}
        siblings = "|".join(sources)
        for name, source in (sources | {"__init__": ""}).items():
            source = re.sub(rf"(?m)^( *)from ({siblings}) import", r"\1from nanohtc.\2 import", source)
            source = re.sub(rf"(?m)^( *)import ({siblings})\b", r"\1from nanohtc import \2", source)
            (path := Path(self.scratch.name, f"{name}.py")).write_text(source, "utf-8")
            build_data["force_include"][str(path)] = f"{name}.py"
