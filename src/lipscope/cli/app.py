"""The `lipscope` command. Command modules import NumPy and the rest only when they run, so help is quick."""

import sys

import typer

from lipscope.cli.batch import batch
from lipscope.cli.bound import bound
from lipscope.cli.check import check
from lipscope.cli.inspect import inspect
from lipscope.cli.layers import layers
from lipscope.cli.output import BAD_INPUT, warn
from lipscope.cli.predict import predict
from lipscope.cli.radius import radius
from lipscope.cli.report import report
from lipscope.cli.sensitivity import sensitivity
from lipscope.cli.study import study
from lipscope.runtime.errors import LipscopeError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def lipscope() -> None:
    """How far can a neural network's output move when its input moves? Proven answers, with evidence.

    Exit codes: 0 done, 1 a claim is refuted, 2 bad input, 3 undecided.
    """


app.command()(bound)
app.command()(check)
app.command()(sensitivity)
app.command()(radius)
app.command()(report)
app.command()(batch)
app.command()(inspect)
app.command()(layers)
app.command()(predict)
app.command()(study)


def main() -> None:
    try:
        app()
    except LipscopeError as error:
        warn(f"Error: {error}")
        sys.exit(BAD_INPUT)
