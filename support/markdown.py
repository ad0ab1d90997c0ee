"""Markdown tables, in which users' text stays text."""

import re
from collections.abc import Sequence
from typing import Any

Rows = list[list[Any]]  # the first is the header

MARKUP = re.compile(r"[\\|<\[`*_~&$]")


def markdown(rows: Rows) -> str:
    header, *body = rows
    rule = ["---"] * len(header)
    return "\n".join(line(cells) for cells in [header, rule, *body])


def line(cells: Sequence[Any]) -> str:
    return "| " + " | ".join(map(cell, cells)) + " |"


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    text = " ".join(str(value).split())
    return MARKUP.sub(r"\\\g<0>", text)
