"""Many recordings at once, on local processes or a Dask cluster."""

import multiprocessing
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..errors import FlowwalkError, InputError, missing_extra
from ..files import refuse_existing, remove, write_json
from ..recordings.opening import Source
from .comparison import read_metrics
from .formulas import Tally
from .job import Job, Watcher, evaluate
from .report import write_report

_RANKINGS = ("velocity_error", "flow_synthesis_error", "d1_noc", "d1_all", "fl_all")


@contextmanager
def executor_for(scheduler: str | None, workers: int) -> Iterator[Executor]:
    """A cluster's workers need the same package, and the same paths to the data and the results."""
    if scheduler is None:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            try:
                yield pool
            finally:
                pool.shutdown(cancel_futures=True)
        return
    with missing_extra("cluster"):
        from distributed import Client
    with Client(scheduler, timeout=10) as client:
        yield client.get_executor(pure=False)


def evaluate_fleet(
    sources: Sequence[Source], template: Job, executor: Executor, watch: Watcher = lambda items, _: items
) -> dict[str, Any]:
    """Each recording gets a folder in `template.out`, beside the pooled result, which lists those that failed."""
    out = template.out
    if (out / "metrics.json").exists() and "recordings" not in read_metrics(out):
        refuse_existing(out, ("metrics.json",), template.overwrite)
    jobs = [
        replace(template, source=source.absolute(), out=out.absolute() / folder)
        for source, folder in zip(sources, _folders(sources), strict=True)
    ]
    futures = {executor.submit(_attempt, job): job for job in jobs}
    for _ in watch(as_completed(futures), len(futures)):
        pass
    outcomes = [
        (job, f"its worker failed: {future.exception()!r}" if future.exception() else future.result())
        for future, job in futures.items()
    ]
    done = [(job, outcome) for job, outcome in outcomes if not isinstance(outcome, str)]
    failed = [f"{job.source.name}: {outcome}" for job, outcome in outcomes if isinstance(outcome, str)]
    if not done:
        raise InputError(f"no recording could be evaluated. {failed[0]}")

    pooled = {"metrics": Tally(), "baseline": Tally()}
    for _, result in done:
        for side, tally in pooled.items():
            for name, (total, count) in result["sums"][side].items():
                tally.add_ratio(name, total, count)
    ranked_by = next((name for name in _RANKINGS if all(name in result["metrics"] for _, result in done)), _RANKINGS[1])
    entries = [
        {"name": result["name"], "folder": job.out.name, "value": result["metrics"].get(ranked_by)}
        for job, result in done
    ]
    summary = {key: done[0][1][key] for key in ("format", "flowwalk", "models", "backend", "quality", "settings")} | {
        "name": f"{len(done)} recordings",
        **{side: tally.means() for side, tally in pooled.items()},
        "problems": failed + [f"{result['name']}: {problem}" for _, result in done for problem in result["problems"]],
        "failed": failed,
        "skipped_frames": sum(result["skipped_frames"] for _, result in done),
        "ranked_by": ranked_by,
        "recordings": sorted(entries, key=lambda entry: -(entry["value"] or 0)),
    }
    remove(out / "metrics.json")
    write_report(out / "report.html", summary)
    write_json(out / "metrics.json", summary)
    return summary


def _attempt(job: Job) -> dict[str, Any] | str:
    try:
        return evaluate(job, reuse=True)
    except (FlowwalkError, OSError) as error:
        return str(error)


def _folders(sources: Sequence[Source]) -> list[str]:
    """Named after the recording, with its parent folders where names repeat."""
    for depth in range(1, 64):
        names = [
            "-".join([*source.path.absolute().parts[1:][-depth:], *filter(None, [source.sequence])])
            for source in sources
        ]
        names = [re.sub(r"[^\w.-]", "_", name).lstrip(".") for name in names]
        if len(set(names)) == len(names):
            return names
    raise InputError("a recording is given twice")
