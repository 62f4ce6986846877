"""Draw the README's picture: python benchmarks/picture.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lipscope as ls

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    result = ls.lipschitz(ls.load(ROOT / "examples/pendulum.onnx"), domain=ls.Box([-1, -4], [1, 4]))
    seconds, lower, upper = np.array([moment for moment in result.history if moment.lower]).T
    figure = Figure(figsize=(6.4, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.axhline(result.norm_product, color="grey", linestyle=":", label="product of norms")
    axes.step(seconds, upper, where="post", label="proven by a certificate")
    axes.step(seconds, lower, where="post", label="shown by a pair of inputs")
    axes.fill_between(seconds, lower, upper, step="post", alpha=0.12)
    axes.set(
        xlabel="seconds", ylabel="Lipschitz constant", yscale="log", ylim=(lower[0] / 1.5, 2 * result.norm_product)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(ROOT / "docs/figures/narrowing.png", dpi=110)
