"""Running a program's steps on tensors, and reporting every step that cannot be read."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lipscope.formats.options import spelled
from lipscope.formats.program import Step
from lipscope.network.tensors.builder import Builder, Shape, Tensor, Value
from lipscope.network.tensors.limits import Unsupported
from lipscope.runtime.errors import LipscopeError, ModelError

Shapes = Callable[[], Mapping[str, Shape]]  # those that the source knows, worked out only when needed

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)  # what senseless operands cause


class Interpreter:
    """Holds the value of every tensor so far. `shapes` lets it carry on past a step that it cannot read."""

    def __init__(self, builder: Builder, values: Mapping[str, Value], shapes: Shapes) -> None:
        self.builder, self.values, self.shapes = builder, dict(values), shapes
        self.unread: set[str] = set()  # placeholders for results that may be constants
        self.shapeless: set[str] = set()  # those whose shape is not known either

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.builder.place = step
            operands: list[Any] = [self.values[name] if name else None for name in step.inputs]
            blocked = (self.shapeless if step.shape_only else self.unread).intersection(step.inputs)
            if isinstance(step.rule, str):
                self._skip(step, operands, step.rule)
            elif self.shapeless.intersection(step.inputs):
                self._skip(step, operands, None)
            elif reason := self._apply(step, step.rule, operands):
                self._skip(step, operands, None if blocked and reason.startswith("is malformed") else reason)

    def _apply(self, step: Step, rule: Any, operands: list[Any]) -> str | None:
        """Store the step's results, or give the reason why it has none."""
        try:
            with np.errstate(all="ignore"):
                results = rule(*operands)
        except Unsupported as error:
            return str(error)
        except LipscopeError:
            raise
        except MALFORMED as error:
            return f"is malformed ({error})"
        results = results if isinstance(results, list) else [results]
        self._skip(step, operands, "has an output that is not supported", len(results))
        for name, result in zip(step.outputs, results):
            self._store(name, result)
        return None

    def _skip(self, step: Step, operands: list[Any], reason: str | None, first: int = 0) -> None:
        for name in filter(None, step.outputs[first:]):
            shape = self.shapes().get(name)
            if shape is None or not math.prod(shape):
                shape = (1,)
                self.shapeless.add(name)
            self.unread.add(name)
            builder = self.builder
            self._store(
                name, builder.refuse(reason, operands, shape) if reason else builder.placeholder(operands, shape)
            )

    def _store(self, name: str, value: Value) -> None:
        if name and name not in self.values:  # a tensor at which the graph was cut keeps its given value
            self.values[name] = self.builder.named(value, name) if isinstance(value, Tensor) else value

    def require(self, tensor: Tensor, outputs: Sequence[str]) -> None:
        """Refuse a tensor that depends on anything unread, and say how to get round that."""
        faults = self.builder.on_path(self.builder.faults, tensor)
        if not faults:
            return
        lines = ["The model cannot be read as the function that it is:"]
        lines += [f"  {step.operator} {step.outputs[0]!r} {reason}" for step, reason in faults]
        first, last = faults[0].place, faults[-1].place
        if before := self._sound(first.inputs):
            lines.append(f"To bound the part before, cut the graph with {spelled('output', repr(before[0]))}.")
        if last.inputs and last.outputs[0] not in self.shapeless.union(outputs):
            lines.append(f"To bound the part after, cut the graph with {spelled('input', repr(last.outputs[0]))}.")
        if others := self._sound(outputs):
            lines.append(f"These outputs can be read, and chosen with --output: {', '.join(map(repr, others))}.")
        raise ModelError("\n".join(lines))

    def _sound(self, names: Sequence[str]) -> list[str]:
        """Those of these tensors that are computed from the input by steps that were all read."""
        tensors = {name: value for name in names if isinstance(value := self.values.get(name), Tensor)}
        return [name for name, x in tensors.items() if x.index and not self.builder.on_path(self.builder.faults, x)]
