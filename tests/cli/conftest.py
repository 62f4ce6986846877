import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from lipscope.cli.app import main

EXAMPLES = Path(__file__).parents[2] / "examples"


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def lipscope(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the examples."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["lipscope", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def ramp(lipscope):
    """The arguments for a model of 3 relu(x0 - 1) - 3 relu(x0 - 2) + 4 x1, whose constant is 5."""
    np.savez("ramp.npz", W0=[[1.0, 0], [1, 0], [0, 1], [0, -1]], b0=[-1.0, -2, 0, 0], W1=[[3.0, -3, 4, -4]], b1=[0.0])
    return "ramp.npz --activation relu"
