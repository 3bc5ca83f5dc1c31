"""Results on standard output."""

import json
import math
from collections.abc import Sequence
from typing import Any


def table_text(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(table_text(header, rows))


def json_text(content: Any) -> str:
    return json.dumps(_plain(content), indent=2)


def print_json(content: Any) -> None:
    print(json_text(content))


def _plain(content: Any) -> Any:
    """JSON has no NaN, so a number that is missing becomes null."""
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    if hasattr(content, "tolist"):
        return _plain(content.tolist())
    return None if isinstance(content, float) and not math.isfinite(content) else content
