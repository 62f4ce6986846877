"""Fit the constants of `lipscope predict`, and measure its error on architectures that the fit has not seen.

    python benchmarks/fit_predict.py FOLDER [--workers N]

The searches are kept in FOLDER, so a stopped run resumes. Use a new folder after the search has changed.
The result replaces src/lipscope/theory/fitted.json.
"""

import json
import math
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import nnls
from scipy.stats import qmc

import lipscope as ls
from lipscope.cli.progress import Scheduler, Workers, progress_bar
from lipscope.runtime.files import atomic_write
from lipscope.studies.layers import random_layer
from lipscope.theory import fitted
from lipscope.theory.ensemble import Ensemble
from lipscope.theory.rate import growth

FITTING, HELD_OUT = 64, 24  # architectures for each norm
FITTING_KINDS = [("paper", "zero"), ("torch", None), ("paper", "zero"), ("paper", "gaussian")]
HELD_OUT_KINDS = [("paper", "zero"), ("torch", None), ("kaiming", "zero"), ("xavier", "uniform")]


def spread_over(ranges, count, seed):
    """Sizes that cover the ranges evenly in their logarithms, with a tenth of them at each end."""
    low, high = np.log(list(ranges)).T
    shares = np.clip(qmc.Halton(len(low), rng=seed).random(count) * 1.25 - 0.125, 0, 1)
    return np.exp(low + shares * (high - low))


def architectures():
    points = []
    for index, p in enumerate(fitted.NORMS):
        for held_out, count, kinds in (False, FITTING, FITTING_KINDS), (True, HELD_OUT, HELD_OUT_KINDS):
            sizes = np.rint(spread_over(fitted.FITTED.values(), count, 2 * index + held_out)).astype(int)
            for place, (d, width, depth) in zip(np.random.default_rng(index).permutation(count), sizes):
                init, bias = kinds[place % len(kinds)]
                point = {"d": d, "width": width, "depth": depth, "p": p, "init": init, "bias": bias}
                points.append(point | {"held_out": held_out, "seed": len(points)})
    seen = {(point["d"], point["width"], point["depth"]) for point in points if not point["held_out"]}
    return [p for p in points if not p["held_out"] or (p["d"], p["width"], p["depth"]) not in seen]


def search(d, width, depth, p, init, bias, held_out, seed):
    return ls.lower_bound(ls.theory.random_network(d, width, depth, bias, seed, init=init), p=p).value


def layers():
    sizes = spread_over([fitted.FITTED_COLUMNS, (8, 256)], 96, 0)
    return [
        {"m": round(n * ratio), "n": round(n), "held_out": i >= 64, "seed": i} for i, (n, ratio) in enumerate(sizes)
    ]


def condition(m, n, held_out, seed):
    return ls.conditioning(random_layer(m, n, "gaussian", seed), budget=0.5, workers=1).beta.lower


def ensemble_of(row):
    return Ensemble.of(row["d"], row["width"], row["depth"], init=row["init"])


def fit_slope(rows):
    terms = np.array([fitted.slope_terms(ensemble_of(row), row["bias"] != "zero") for row in rows])
    logs = np.log([row["value"] / ensemble_of(row).gain / growth(row["d"], row["p"]) for row in rows])
    inverse = np.linalg.pinv(terms)
    left_out = (logs - terms @ inverse @ logs) / (1 - np.diag(terms @ inverse))  # each residual, had it not been fitted
    variance = nnls(np.array([fitted.variance_terms(ensemble_of(row)) for row in rows]), left_out**2)[0]
    return {"mean": np.round(inverse @ logs, 5).tolist(), "variance": np.round(variance, 6).tolist()}


def slope_errors(rows, fits):
    guesses = [fitted.largest_slope(ensemble_of(row), row["p"], row["bias"] != "zero", fits) for row in rows]
    median, low, high = np.array([(guess.median, guess.low, guess.high) for guess in guesses]).T
    return errors(median, rows["value"]) | {
        "within_range": round(np.mean((low <= rows["value"]) & (rows["value"] <= high)), 3)
    }


def errors(guesses, truth):
    median, high = np.round(np.quantile(np.abs(guesses / truth - 1), [0.5, 0.9], method="inverted_cdf"), 3)
    return {"count": len(truth), "median_error": median, "error_at_90%": high}


def fit_beta(rows):
    """Least squares, reweighted towards the median, since beta has a long tail near the threshold."""
    rows = rows.where(np.isfinite(rows["value"]))
    terms, logs = (
        np.array([fitted.beta_terms(row["m"], row["n"]) for row in rows]),
        np.log(rows["value"] / math.sqrt(2)),
    )
    weights = np.ones(len(logs))
    for _ in range(50):
        fit = np.linalg.lstsq(terms * weights[:, None], logs * weights)[0]
        weights = 1 / np.sqrt(np.abs(logs - terms @ fit) + 1e-3)
    return np.round(fit, 5).tolist()


def main(folder: Path, workers: Workers = None, scheduler: Scheduler = None):
    tables = {}
    for name, trial, points in ("slopes", search, architectures()), ("layers", condition, layers()):
        with progress_bar(name) as progress:
            tables[name] = ls.study(trial, points, scheduler, folder / name, workers=workers, progress=progress)
    slopes, unseen = tables["slopes"].where(held_out=False), tables["slopes"].where(held_out=True)
    slope, beta = [fit_slope(slopes.where(p=p)) for p in fitted.NORMS], fit_beta(tables["layers"].where(held_out=False))
    report = {f"p = {p:g}": slope_errors(rows, slope) for p, rows in unseen.groups("p")}
    report["all norms"] = slope_errors(unseen, slope)
    others = tables["layers"].where(held_out=True)
    guesses = np.array([fitted.expected_beta(row["m"], row["n"], beta) for row in others])
    report["beta"] = errors(guesses, others["value"])
    with atomic_write(fitted.CONSTANTS) as file:
        file.write(json.dumps({"slope": slope, "beta": beta, "held_out": report}, indent=1).encode() + b"\n")
    for name, figures in report.items():
        print(f"{name:10}", *(f"{key} {value}" for key, value in figures.items()), sep="   ")


if __name__ == "__main__":
    typer.run(main)
