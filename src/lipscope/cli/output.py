"""Results go to stdout and everything else to stderr. Users' text never reaches a terminal as control codes."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from lipscope.runtime.text import jsonable, printable

REFUTED, BAD_INPUT, UNDECIDED, INTERRUPTED = 1, 2, 3, 130


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(jsonable(value), allow_nan=False))


def say_notes(notes: Sequence[str], *, aside: bool = False) -> None:
    """What a result assumes. `aside` keeps it off stdout, for when that holds JSON."""
    for note in notes:
        (warn if aside else say)(f"Note: {note}")


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of text, with their columns lined up."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
