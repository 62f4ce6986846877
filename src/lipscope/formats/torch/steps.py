"""An ATen call as a step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lipscope.formats.program import Step
from lipscope.formats.torch.operators import JUMPING, RULES
from lipscope.network.tensors.limits import JUMPS, UNKNOWN


@dataclass(frozen=True)
class Named:
    """An argument that is another node's result."""

    name: str


def step(
    operator: str, arguments: Mapping[str, Any], outputs: Sequence[str], reference: Callable[..., Any] | None = None
) -> Step:
    """`arguments` has the schema's names and order. `reference` takes them too, with arrays in place."""
    inputs = list(dict.fromkeys(named_in(list(arguments.values()))))

    def filled(values: Sequence[Any]) -> dict[str, Any]:
        return {key: _filled(argument, dict(zip(inputs, values))) for key, argument in arguments.items()}

    def rule(*values: Any) -> Any:
        (_, first), *others = filled(values).items()
        return RULES[operator](first, **dict(others))

    refusal = JUMPS if operator in JUMPING else UNKNOWN
    run = reference and (lambda *arrays: reference(filled(arrays)))
    return Step(operator, inputs, outputs, rule if operator in RULES else refusal, operator == "sym_size", run)


def named_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, Named):
        yield argument.name
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from named_in(item)


def _filled(argument: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(argument, Named):
        return values[argument.name]
    return [_filled(item, values) for item in argument] if isinstance(argument, list | tuple) else argument
