"""Results on standard output."""

import json
import math
from collections.abc import Sequence


def table_text(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Lay rows out in aligned columns."""
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print them so."""
    print(table_text(header, rows))


def json_text(content: object) -> str:
    """Give JSON, with lists for arrays, and null for a number that is missing."""
    return json.dumps(_plain(content), indent=2)


def print_json(content: object) -> None:
    """Print that."""
    print(json_text(content))


def _plain(content: object) -> object:
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    if hasattr(content, "tolist"):
        return _plain(content.tolist())
    if isinstance(content, float) and not math.isfinite(content):
        return None
    return content
