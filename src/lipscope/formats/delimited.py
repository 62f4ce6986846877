"""Numbers in CSV and similar text, as spreadsheets, pandas, R and NumPy save them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from lipscope.formats.text import quoted, read_text
from lipscope.network.arrays import Floats
from lipscope.runtime.errors import InputError
from lipscope.runtime.files import PathLike

MAX_BYTES = 2**30
DELIMITERS = ";\t|,"  # the first that the data holds is theirs, and otherwise spaces are
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")  # either thousands or a decimal comma
MISSING = re.compile(r"#?N/?A|NULL|NONE|#[A-Z/0]+[!?]|#{4,}", re.IGNORECASE)  # cells that are no comment or heading


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool


def read_delimited(path: PathLike) -> tuple[Floats, list[str]]:
    """The rows of numbers, and the columns' names if there is a header.

    Titles above the data, empty rows, `#` comments and an unnamed index column are left out.
    """
    lines = read_text(path, MAX_BYTES).replace("\N{MINUS SIGN}", "-").split("\n")
    try:
        return _table(_rows(lines))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error


def _table(rows: Iterator[Row]) -> tuple[Floats, list[str]]:
    above: list[Row] = []
    for first in rows:
        if not first.comment and not _is_heading(first.cells):
            break
        above.append(first)
    else:
        raise ValueError("it holds no row of numbers.")
    width = len(first.cells)
    names = next((row.cells for row in reversed(above) if len(row.cells) == width), [])
    if not names and width > 3 and first.cells == [*map(str, range(width))]:
        raise ValueError(f"line {first.line} may be data or columns' numbers. Remove it, or write its 0 as 0.0.")
    skip = int(width > 1 and names[:1] in ([""], ["Unnamed: 0"]))  # pandas and R write their index so
    marks, values = _DecimalMarks(), []
    for row in (row for row in chain([first], rows) if not row.comment):
        if len(row.cells) != width:
            raise ValueError(f"line {row.line} has {len(row.cells)} values, but line {first.line} has {width}.")
        values.append(_numbers(row, marks.as_points(row.cells[skip:], row.line), skip))
    marks.confirm()
    return np.array(values), names[skip:]


def _rows(lines: list[str]) -> Iterator[Row]:
    """The rows that hold anything, without their empty cells at the end."""
    data = [line.partition("#")[0].strip() for line in lines[-1000:] if re.match(r"[^#]*[0-9]", line)] or [""]
    delimiter = next((mark for mark in DELIMITERS if mark in data[-1]), None)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        delimiter, lines = declared[1], ["", *lines[1:]]
    if delimiter is None:
        delimiter, lines = " ", [" ".join(line.split()).replace("# ", "#", 1) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            first = cells[0].strip()
            comment = first.startswith("#") and not (MISSING.fullmatch(first) and (cells[1:] or first.strip("#")))
            yield Row(reader.line_num, [*map(str.strip, [first.lstrip("#" * comment), *cells[1:]])], comment)


def _is_heading(cells: list[str]) -> bool:
    """Text alone, or text beside columns that are named by counting."""
    numbers = [cell for cell in cells if _is_number(cell.replace(",", "")) or MISSING.fullmatch(cell)]
    counting = any(numbers == [*map(str, range(start, start + len(numbers)))] for start in (0, 1))
    return not numbers or (counting and len(numbers) < len(cells) and (len(numbers) > 2 or not cells[0]))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _numbers(row: Row, cells: list[str], skipped: int) -> Floats:
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([float(cell) if _is_number(cell) else np.nan for cell in cells])
    if np.isnan(values).any():
        column = int(np.isnan(values).argmax()) + skipped
        found = f"holds {quoted(row.cells[column])}" if row.cells[column] else "is empty"
        raise ValueError(f"line {row.line}, column {column + 1} {found}. Write a plain number, or remove it.")
    return values


class _DecimalMarks:
    """Commas within cells are decimal marks if no cell has a point, and some cell cannot be grouping thousands."""

    def __init__(self) -> None:
        self.first: dict[str, str] = {}  # where each mark was first seen
        self.sure = False

    def as_points(self, cells: list[str], line: int) -> list[str]:
        joined = "".join(cells)
        for mark in ".,":
            if mark in joined and mark not in self.first:
                self.first[mark] = f"{quoted(next(cell for cell in cells if mark in cell))} on line {line}"
        if "," not in joined:
            return cells
        self.sure = self.sure or any("," in cell and not GROUPED.fullmatch(cell) for cell in cells)
        return [cell.replace(",", ".") for cell in cells]

    def confirm(self) -> None:
        advice = "Save the numbers with decimal points and no separators of thousands."
        if len(self.first) == 2:
            raise ValueError(f"{self.first[',']} has a comma, but {self.first['.']} has a point. {advice}")
        if "," in self.first and not self.sure:
            raise ValueError(f"the comma of {self.first[',']} may mark thousands or decimals. {advice}")
