"""Time every public function and command on networks of five kinds, small and large, with default options.

    python benchmarks/everything.py [NETWORK ...]

Each row runs in a fresh process. Functions are timed after the imports and commands from start to end.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
from measure import LIPSCOPE, alone, header, peak, row, timed

import lipscope as ls
from lipscope.runtime.text import interval


def networks():
    """Each name's PyTorch module and input shape."""
    from torch import nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return (x + super().forward(x)).relu()

    def chain(sizes, activation=nn.ReLU):
        return nn.Sequential(*[m for ends in pairwise(sizes) for m in (nn.Linear(*ends), activation())][:-1]), sizes[:1]

    def conv(inputs, outputs, stride=1):
        return nn.Conv2d(inputs, outputs, 3, stride, 1)

    def block(channels):
        return Residual(conv(channels, channels), nn.ReLU(), conv(channels, channels))

    def images(side, width, *layers):
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, 10)), (3, side, side)

    return {
        "deep": chain([4, *[16] * 6, 2]),
        "deeper": chain([12, *[48] * 24, 4]),
        "wide": chain([20, 200, 3]),
        "wider": chain([300, 3000, 10]),
        "smooth": chain([3, 24, 24, 2], nn.Tanh),
        "smoother": chain([40, 400, 400, 8], nn.GELU),
        "conv": images(12, 72, conv(3, 4), nn.ReLU(), nn.MaxPool2d(2), conv(4, 8, 2), nn.ReLU()),
        "residual": images(32, 1024, conv(3, 8, 2), nn.ReLU(), conv(8, 16, 2), nn.ReLU(), block(16), block(16)),
    }


def export(folder):
    import torch

    torch.manual_seed(7)
    for name, (module, shape) in networks().items():
        (folder / name).mkdir()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module.eval(), torch.zeros(1, *shape), folder / name / "model.onnx", dynamo=False)
        np.save(folder / name / "inputs.npy", np.random.default_rng(0).random((200, *shape)))
    return list(networks())


def bracket(result):
    return interval(result.lower, result.upper, 4)


BOX = {"domain": ls.Box(0.45, 0.55)}
FUNCTIONS = {
    "upper_bound": lambda net, x: f"{ls.upper_bound(net).value:.4g}",
    "lower_bound": lambda net, x: f"{ls.lower_bound(net).value:.4g}",
    "lipschitz": lambda net, x: bracket(ls.lipschitz(net)),
    "lipschitz, box, max-norm": lambda net, x: bracket(ls.lipschitz(net, p="inf", **BOX)),
    "lipschitz, 1-norm": lambda net, x: bracket(ls.lipschitz(net, p=1)),
    "conditioning, box": lambda net, x: "U " + bracket(ls.conditioning(net, **BOX).U),
    "robust_radius": lambda net, x: bracket(ls.robust_radius(net, x[0])),
}
COMMANDS = {  # with the functions behind them: load, lipschitz, check, layers, sensitivity, robust_radii, make_report
    "inspect": "inspect model.onnx",
    "bound": "bound model.onnx --certificate proof",
    "check": "check model.onnx proof",
    "layers": "layers model.onnx",
    "sensitivity": "sensitivity model.onnx --lower 0.45 --upper 0.55 --inputs 0,1,2",
    "radius": "radius model.onnx inputs.npy",
    "report": "report model.onnx -o report.html",
    "batch": "batch models --out results",
}
WITHOUT_MODEL = ["--help", "predict --inputs 64 --width 512 --depth 3", "study pointwise --quick --out pointwise"]


def call(name, folder):
    net, inputs = ls.load(folder / "model.onnx"), np.load(folder / "inputs.npy")
    ls.lipschitz(ls.identity(1))
    return *timed(FUNCTIONS[name], net, inputs), peak()


def command(line, folder):
    start = time.perf_counter()
    process = subprocess.Popen(
        [LIPSCOPE, *line.split()], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB" + " (failed)" * bool(status)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        names = alone(export, Path(scratch))
        folders = [Path(scratch, name) for name in sys.argv[1:] or names]
        header("function", *(folder.name for folder in folders))
        for name in FUNCTIONS:
            results = (alone(call, name, folder) for folder in folders)
            row(name, *(f"{shown}<br>{seconds:.2f} s, {megabytes:.0f} MB" for shown, seconds, megabytes in results))
        header("command", *(folder.name for folder in folders))
        for folder in folders:
            (folder / "models").mkdir()
            (folder / "models" / "model.onnx").hardlink_to(folder / "model.onnx")
        for name, line in COMMANDS.items():
            row(name, *(command(line, folder) for folder in folders))
        header("command", "time and memory")
        for line in WITHOUT_MODEL:
            row(f"`{line}`", command(line, scratch))


if __name__ == "__main__":
    main()
