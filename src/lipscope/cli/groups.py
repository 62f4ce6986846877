"""Options that several commands share, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Command = Callable[..., Any]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def gathered(group: type) -> Callable[[Command], Command]:
    """A decorator that replaces a command's parameter of this type by one option for each of the type's fields."""
    options = inspect.signature(group, eval_str=True).parameters

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        (name,) = (parameter.name for parameter in signature.parameters.values() if parameter.annotation is group)

        @functools.wraps(command)
        def wrapper(*first: Any, **arguments: Any) -> Any:
            arguments[name] = group(**{option: arguments.pop(option) for option in options})
            return command(*first, **arguments)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in signature.parameters.values()
            for parameter in (options.values() if own.name == name else [own])
        ]
        wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
