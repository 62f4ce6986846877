"""Many models on many domains, as one resumable run with one table."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lipscope.analysis.lipschitz import lipschitz
from lipscope.formats.load import READERS
from lipscope.formats.naming import in_order
from lipscope.network.build import identity
from lipscope.network.domains import Domain
from lipscope.network.graph import Network
from lipscope.proof.problem import Question
from lipscope.runtime.errors import InputError, LipscopeError
from lipscope.runtime.pool import Where
from lipscope.runtime.runner import Progress, run
from lipscope.runtime.spreadsheet import write_csv

TABLE = "results.csv"
FOUND = ("lower", "upper", "status", "upper_method", "norm_product", "nodes", "seconds")
COLUMNS = ("model", "domain", *FOUND, "fingerprint", "certificate", "notes", "error")


class _Job(NamedTuple):
    net: Network
    question: Question
    certificate: Path | None


def models_in(path: Path) -> list[Path]:
    """The files of a folder that are named like models, in natural order. A file stands for itself."""
    endings = tuple(ending for known in READERS for ending in known)
    try:
        names = [file.name for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    except NotADirectoryError:
        return [path]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a folder of models.") from error
    if not (models := [name for name in names if name.lower().endswith(endings)]):
        raise InputError(f"{path} holds no model. Their names end in {', '.join(endings)}.")
    return [path / name for name in in_order(models)]


def run_batch(
    models: Sequence[Path],
    domains: Sequence[tuple[str, Domain | None]],
    out: Path,
    *,
    load: Callable[[Path], Network],
    asked: dict[str, Any],
    options: dict[str, Any],
    certificates: bool = False,
    executor: Where = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """A row for each model and domain, also written to `out`. A model that is unreadable or unfit gets an error.

    `asked` holds the arguments of `Question.about` but the domain, and `options` the other keywords of `lipschitz`.
    """
    lipschitz(identity(1), **options)  # so that a bad option fails before the folder is claimed for it
    rows: list[dict[str, Any]] = []
    jobs: dict[int, _Job] = {}
    for path in models:
        net = None
        for number, (name, domain) in enumerate(domains, 1):
            row = dict.fromkeys(COLUMNS) | {"model": path.name, "domain": name}
            try:
                net = net or load(path)
                question = Question.about(net, domain=domain, **asked)
            except LipscopeError as error:
                row |= {"status": "error", "error": str(error)}
            else:
                saved = out.resolve() / f"{path.name}-{number}.cert" if certificates else None
                jobs[len(rows)] = _Job(net, question, saved)
                row |= {"fingerprint": net.fingerprint, "certificate": saved and saved.name}
                row |= {"notes": " ".join(net.source.notes)}
            rows.append(row)
    if not jobs:
        raise InputError(f"No model could be bounded. For {rows[0]['model']}: {rows[0]['error']}")
    described = {
        "models": [(rows[place]["model"], job.net.fingerprint) for place, job in jobs.items()],
        "domains": [domain and domain.to_dict() for _, domain in domains],
        **asked,
        **options,
        "certificates": certificates,
    }
    where: dict[str, Any] = {"executor": executor, "workers": workers, "progress": progress}
    results = run(partial(_bounded, **options), [*jobs.values()], identity=described, out=out, **where)
    for place, result in zip(jobs, results):
        rows[place] |= result
    write_csv(out / TABLE, COLUMNS, (row.values() for row in rows))
    return rows


def _bounded(job: _Job, **options: Any) -> dict[str, Any]:
    result = lipschitz(job.net, **vars(job.question), **options, certificate=bool(job.certificate), workers=1)
    if job.certificate and result.certificate:
        result.certificate.save(job.certificate)
    return {name: getattr(result, name) for name in FOUND}
