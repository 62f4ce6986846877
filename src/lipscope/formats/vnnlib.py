"""The input boxes of a VNN-LIB 1.0 property."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipscope.formats.text import quoted, read_text
from lipscope.network.domains import Box
from lipscope.runtime.errors import InputError
from lipscope.runtime.files import PathLike

MAX_BYTES, MAX_NESTING, MAX_BOXES = 2**26, 32, 1024
MAX_BOUNDS = 2**24  # in all the boxes together

TOKEN = re.compile(r";.*|[()]|[^\s();]+")
INPUT, OUTPUT = re.compile(r"X_([0-9]{1,9})"), re.compile(r"Y_[0-9]+")
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
SIDES = {"<=": "upper", "<": "upper", ">=": "lower", ">": "lower", "=": "both"}  # of X in (op X number)
IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")

Bounds = frozenset[tuple[int, float, float]]  # all of these hold: input i lies between two numbers
ANYWHERE: list[Bounds] = [frozenset()]


@dataclass(frozen=True)
class Property:
    """The boxes whose union a property ranges over, and what was left out in reading it."""

    boxes: list[Box]
    notes: list[str]


def read_vnnlib(path: PathLike) -> Property:
    """Read bounds on single inputs, joined by `and` and `or`. A side that no bound closes is infinite."""
    reader, text = _Reader(), read_text(path, MAX_BYTES)
    try:
        for command in reader.commands(text):
            reader.obey(command)
    except ValueError as error:
        line = text.count("\n", 0, reader.position) + 1
        raise InputError(f"{path}, line {line}: {error}") from error
    size = len(reader.inputs)
    if not size or reader.inputs != set(range(size)):
        missing = min(set(range(size + 1)) - reader.inputs)
        raise InputError(f"{path} does not declare the input X_{missing}. Add (declare-const X_{missing} Real).")
    alternatives = _conjunction([[frozenset(reader.common)], reader.alternatives], size)
    sides = [_sides(bounds, size) for bounds in alternatives]
    filled = {both.tobytes(): both for both in sides if (both[0] <= both[1]).all()}
    try:
        boxes = [Box(*both) for both in filled.values() or sides]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Property(boxes, [f"The constraints on outputs in {path} are ignored."] * reader.constrains_outputs)


class _Reader:
    """Raises ValueError about the command that starts at `position`."""

    def __init__(self) -> None:
        self.position, self.constrains_outputs = 0, False
        self.inputs: set[int] = set()
        self.common: set[tuple[int, float, float]] = set()  # the bounds that every box has
        self.alternatives = ANYWHERE

    def commands(self, text: str) -> Any:
        """Each top-level expression, as nested lists of words."""
        stack: list[list[Any]] = []
        for match in TOKEN.finditer(text):
            token = match[0]
            self.position = self.position if stack else match.start()
            if token == "(":
                stack.append([])
                if len(stack) > MAX_NESTING:
                    raise ValueError(f"parentheses are nested more than {MAX_NESTING} deep.")
            elif token.startswith(";"):
                continue
            elif not stack:
                raise ValueError(f"{quoted(token)} is outside any command. In VNN-LIB a comment starts with ';'.")
            elif token != ")":
                stack[-1].append(token)
            elif len(stack) > 1:
                stack[-2].append(stack.pop())
            else:
                yield stack.pop()
        if stack:
            raise ValueError("this command's parentheses are never closed. Is the file cut short?")

    def obey(self, command: list[Any]) -> None:
        match command:
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                if found := INPUT.fullmatch(name):
                    self.inputs.add(int(found[1]))
                elif not OUTPUT.fullmatch(name):
                    raise ValueError(f"variables must be named X_0, X_1... and Y_0, Y_1..., not {quoted(name)}.")
            case ["assert", formula]:
                if len(options := self.options(formula)) == 1:
                    self.common |= options[0]
                else:
                    self.alternatives = _conjunction([self.alternatives, options], len(self.inputs))
            case [str(word), *_] if word in IGNORED:
                pass
            case _:
                raise ValueError(f"{_shown(command)} is neither a VNN-LIB 1.0 declaration of a Real nor an assert.")

    def options(self, formula: Any) -> list[Bounds]:
        """The sets of bounds of which the formula requires one."""
        words = _words(formula)
        if not any(map(INPUT.fullmatch, words)) and any(map(OUTPUT.fullmatch, words)):
            self.constrains_outputs = True
            return ANYWHERE
        match formula:
            case ["and", _, *_]:
                return _conjunction([self.options(part) for part in formula[1:]], len(self.inputs))
            case ["or", _, *_]:
                return list(dict.fromkeys(option for part in formula[1:] for option in self.options(part)))
            case _ if any(map(OUTPUT.fullmatch, words)):
                self.constrains_outputs = True
                return ANYWHERE
            case [str(relation), str(name), value] if relation in SIDES and INPUT.fullmatch(name):
                return self.bound(name, SIDES[relation], value)
            case [str(relation), value, str(name)] if relation in SIDES and INPUT.fullmatch(name):
                return self.bound(name, {"upper": "lower", "lower": "upper"}.get(SIDES[relation], "both"), value)
        raise ValueError(f"{_shown(formula)} does not compare one input with a number, so it is not a side of a box.")

    def bound(self, name: str, side: str, value: Any) -> list[Bounds]:
        index, number = int(name[2:]), _number(value)
        if index not in self.inputs:
            raise ValueError(f"{name} is not declared. Put (declare-const {name} Real) before this.")
        return [frozenset([(index, -math.inf if side == "upper" else number, math.inf if side == "lower" else number)])]


def _conjunction(parts: list[list[Bounds]], size: int) -> list[Bounds]:
    options = [frozenset().union(*(part[0] for part in parts if len(part) == 1))]
    for part in (part for part in parts if len(part) > 1):
        longest = max(size, max(map(len, options)) + max(map(len, part)))
        if (count := len(options) * len(part)) > MAX_BOXES or count * longest > MAX_BOUNDS:
            raise InputError(f"The limit is {MAX_BOXES:,} boxes with {MAX_BOUNDS:,} bounds in all. Split the property.")
        options = list(dict.fromkeys(first | second for first in options for second in part))
    return options


def _sides(bounds: Bounds, size: int) -> Any:
    sides = np.repeat([[-math.inf], [math.inf]], size, axis=1)
    for index, lower, upper in bounds:
        sides[:, index] = max(sides[0, index], lower), min(sides[1, index], upper)
    return sides + 0.0  # so that -0.0 and 0.0 make the same box


def _number(value: Any) -> float:
    match value:
        case str() if NUMBER.fullmatch(value):
            return float(value)
        case ["-", inner]:
            return -_number(inner)
    raise ValueError(f"{_shown(value)} is not a number such as -0.25. A box compares each input with numbers.")


def _words(expression: Any) -> list[str]:
    return [expression] if isinstance(expression, str) else [word for part in expression for word in _words(part)]


def _shown(expression: Any) -> str:
    def spelled(part: Any) -> str:
        return part if isinstance(part, str) else f"({' '.join(map(spelled, part))})"

    return quoted(spelled(expression))
